"""A pytest plugin that runs scikit-learn's installed tests of PCA on fastpca.PCA."""

import pytest

import fastpca

# A listed test must fail, with the given text in its report. Every other test must pass.
EXPECTED_FAILURES = {
}


@pytest.fixture(autouse=True)
def _swap(request, monkeypatch):
    monkeypatch.setattr(request.module, "PCA", fastpca.PCA)
