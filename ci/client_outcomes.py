"""A pytest plugin that writes down how each test ended, for `compare_clients.py`."""

import json
from pathlib import Path

import pytest

from fastpca._models.base import Estimator

outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, help="the JSON file to write")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Count the fits that reach fastpca, since a test without any shows nothing."""
    outcome = outcomes[item.nodeid] = {"status": "passed", "fits": 0}

    def counting(model, *arguments):
        outcome["fits"] += 1
        return with_fit(model, *arguments)

    with pytest.MonkeyPatch.context() as patcher:
        with_fit = Estimator._with_fit
        patcher.setattr(Estimator, "_with_fit", counting)
        return (yield)


def pytest_runtest_logreport(report):
    outcome = outcomes[report.nodeid]
    outcome["answers"] = dict(report.user_properties)
    if not report.passed:
        outcome.update(status=report.outcome, error=report.longreprtext)


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(outcomes))
