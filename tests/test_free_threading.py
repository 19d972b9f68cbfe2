"""Many threads on the same models and inputs, which matters most on free-threaded Python."""

import os
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from oracle import assert_exact, with_spectrum
from sklearn.base import clone

import fastpca
from fastpca import PCA, IncrementalPCA
from fastpca._build import NATIVE

N_THREADS = 6
ROUNDS = int(os.environ.get("FASTPCA_TEST_EXAMPLES", "60"))
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys
from fastpca import _native
for module in pkgutil.iter_modules(_native.__path__, "fastpca._native."):
    importlib.import_module(module.name)
sys.exit(sys._is_gil_enabled())
"""


def together(work):
    """The results of ``work(i)`` in each of several threads, which start at once."""
    start, settings = threading.Barrier(N_THREADS), fastpca.get_config()

    def run(i):
        with fastpca.config_context(**settings):
            start.wait(60)
            return work(i)

    with ThreadPoolExecutor(N_THREADS) as pool:
        return list(pool.map(run, range(N_THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
@pytest.mark.skipif(not NATIVE, reason="this build has no extension")
def test_no_module_turns_the_gil_on():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    subprocess.run([sys.executable, "-c", IMPORT_EVERY_MODULE], env=environment, check=True)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (PCA(3), np.asarray),
        (PCA(3), np.ndarray.tolist),
        (PCA(3, standardize=True), lambda X: pd.DataFrame(X).astype({0: "f4"})),
        (PCA(3, svd_solver="full"), np.float32),
        (fastpca.TruncatedSVD(3), sp.csr_array),
        (IncrementalPCA(3), np.asarray),
        (fastpca.KernelPCA(3, kernel="rbf"), np.asarray),
        (fastpca.ProbabilisticPCA(2), lambda X: np.where(X[0] < X, X, np.nan)[1:]),
        (fastpca.ResistantPCA(2, random_state=0), np.asarray),
        (fastpca.RobustPCA(), np.asarray),
        (fastpca.SparsePCA(2, alpha=0.01, random_state=0), np.asarray),
    ],
    ids=lambda value: getattr(value, "__name__", repr(value)),
)
def test_one_model_and_one_input_give_every_thread_the_same_bits(model, form, backend, monkeypatch):
    monkeypatch.setattr("fastpca._core.threads.LEAST_SHARE_SECONDS", 1e-9)
    X = with_spectrum((200, 12), "power law", np.random.default_rng(0), 1)
    X[0] = np.quantile(X, 0.05, axis=0)
    X, model = form(X), clone(model)
    expected = model.fit(X).transform(X)

    def work(i):
        for _ in range(max(ROUNDS // 60, 1)):
            assert_array_equal((model.fit(X) if i % 2 else model).transform(X), expected)
            assert_array_equal(model.transform(X), expected)

    together(work)


def test_a_reader_sees_one_whole_fit_of_a_model_that_is_being_refitted(backend, rng):
    sets = [with_spectrum((40, 6), "power law", rng, offset) for offset in (1, 9)]
    rows, model = sets[0][:3], PCA(2, whiten=True)
    answers = {model.fit(X).transform(rows).tobytes() for X in sets}

    def work(i):
        seen = set()
        for turn in range(5 * ROUNDS):
            if i % 2:
                model.fit(sets[turn % 2])
            seen.add(model.transform(rows).tobytes())
        return seen

    assert set.union(*together(work)) <= answers


def test_a_stream_loses_no_batch(backend, rng):
    X = with_spectrum((N_THREADS * ROUNDS * 4, 8), "power law", rng, 1)
    model, batches = IncrementalPCA(3), X.reshape(N_THREADS, ROUNDS, 4, 8)

    def work(i):
        for turn, batch in enumerate(batches[i]):
            model.partial_fit(batch)
            if turn % 8 == i:
                model.transform(batch)

    together(work)
    assert model.n_samples_seen_ == len(X)
    assert_exact(model, X)


def test_a_list_that_changes_while_it_is_read_does_not_crash(backend):
    values = np.arange(20_000.0)
    rows = [values.tolist(), (-values).tolist()]
    model = PCA(1).fit(rows)

    def work(i):
        for _ in range(ROUNDS):
            if i < 2:
                fresh = values.tolist()
                rows[i].clear()
                rows[i].extend(fresh)
            else:
                with suppress(ValueError, IndexError, RuntimeError):
                    model.transform(rows)

    together(work)
