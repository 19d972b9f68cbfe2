"""Measure two installed builds with asv, and fail if the second is worse than the first."""

import argparse
import itertools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
REPEATS = 3  # Of a measurement that looks worse. Noise only ever adds time, so the best one counts.
MEMORY_NOISE = 2**20


def measure(folder, implementation, patterns):
    """The best sample of each benchmark, by its name without the implementation."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = json.loads((HERE / "asv.conf.json").read_text())
        config = Path(scratch, "asv.conf.json")
        places = {"repo": HERE.parent, "benchmark_dir": HERE / "suite", "results_dir": scratch}
        config.write_text(json.dumps(settings | places | {"env_dir": scratch}, default=str))
        command = ["asv", "run", f"--config={config}", "--python=same", "--set-commit-hash=HEAD"]
        command += ["--record-samples", "--show-stderr", "--attribute=rounds=1"]
        command += [f"--bench=(?=.*'{implementation}'\\)$){pattern}" for pattern in patterns]
        environment = os.environ | {"ASV_PYTHONPATH": str(folder.resolve())}
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        if run.returncode:
            sys.exit(run.stdout + run.stderr)
        (path,) = Path(scratch).glob("*/*-*.json")
        return dict(_best_samples(json.loads(path.read_text())))


def _best_samples(stored):
    for benchmark, row in stored["results"].items():
        found = dict(zip(stored["result_columns"], row, strict=False))
        cases = itertools.product(*found["params"])
        samples = found.get("samples") or itertools.repeat(None)
        for case, value, drawn in zip(cases, found["result"], samples, strict=False):
            if value is not None and not math.isnan(value):
                yield f"{benchmark}({', '.join(case[:-1])}", min(drawn or [value])


def is_worse(name, before, after, factor):
    return after > factor * before + MEMORY_NOISE * ("memory" in name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, type=Path, help="made by pip install --target")
    parser.add_argument("--first", default="native", help="the first build's backend")
    parser.add_argument("--bench", default=r"pca\.(?!Large)", help="a pattern for the names")
    parser.add_argument("--factor", type=float, default=1.2, help="the least ratio that is worse")
    options = parser.parse_args()
    builds = list(enumerate(zip(options.folders, [options.first, "native"], strict=True)))

    best, patterns = defaultdict(lambda: [math.inf] * 2), [f".*(?:{options.bench})"]
    for turn in range(1 + REPEATS):
        for side, build in builds[:: -1 if turn % 2 else 1]:
            print(f"Measuring {build[0].name}{', again' * bool(turn)}...", file=sys.stderr)
            for name, value in measure(*build, patterns).items():
                best[name][side] = min(best[name][side], value)
        worse = [name for name, pair in best.items() if is_worse(name, *pair, options.factor)]
        if not worse:
            break
        patterns = [re.escape(name) + "," for name in worse]

    print("| Benchmark | " + " | ".join(folder.name for folder in options.folders) + " | Ratio | |")
    print("|---|--:|--:|--:|---|")
    for name, (before, after) in sorted(best.items()):
        unit, scale = ("MB", 1e-6) if "memory" in name else ("ms", 1e3)
        cells = [f"{value * scale:.3g} {unit}" for value in (before, after)]
        cells += [f"{after / before:.2f}" if before else "", "WORSE" * (name in worse)]
        print(f"| {name}) | " + " | ".join(cells) + " |")
    sys.exit(bool(worse))


if __name__ == "__main__":
    main()
