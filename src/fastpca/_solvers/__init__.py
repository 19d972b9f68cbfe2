"""From a source to its leading components: a planner, one file per route, one finish."""
