"""Threads, processes and Ctrl-C."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from oracle import with_spectrum
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController, threadpool_limits

import fastpca
from fastpca import PCA, _backends
from fastpca._core import blas_threads, machine, progress, threads
from fastpca._core.schedule import Schedule, add
from fastpca._operators.dense import DenseBlocks

pytestmark = pytest.mark.usefixtures("backend")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

CASES = [
    ((60_000, 30), 4, "auto"),
    ((3000, 500), None, "auto"),
    ((100, 20_000), 5, "auto"),
    ((20_000, 20), None, "full"),
    ((3000, 400), 3, "randomized"),
    ((300, 60), None, "auto"),
]


@pytest.fixture
def _quiet_blas():
    """Here the BLAS keeps its threads."""


def assert_exact(model, X, **options):
    with threadpool_limits(1):
        oracle.assert_exact(model, X, **options)


def data(case):
    shape = CASES[case][0]
    return np.random.default_rng(case).standard_normal(shape) * 0.5 ** np.arange(shape[1]).clip(
        max=8
    )


def fit(case, **config):
    _, k, solver = CASES[case]
    with fastpca.config_context(**config):
        return PCA(k, svd_solver=solver, iterated_power=20, random_state=0).fit(data(case))


def blas_counts():
    """The counts in force. While we hold a limit, threadpoolctl reports those it will restore."""
    _, shared, per_thread = blas_threads._libraries()
    return [library.get() for library in shared + per_thread]


@pytest.fixture
def _two_blas_threads(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    with threadpool_limits(2):
        if not blas_threads._libraries().shared or set(blas_counts()) != {2}:
            pytest.skip("needs a BLAS with one thread count for the process")
        yield


two_blas_threads = pytest.mark.usefixtures("_two_blas_threads")


@contextlib.contextmanager
def another_thread_holding(limit):
    inside, done = threading.Event(), threading.Event()
    holder = threading.Thread(
        target=blas_threads.call, args=(limit, lambda: inside.set() or done.wait())
    )
    holder.start()
    inside.wait()
    try:
        yield done
    finally:
        done.set()
        holder.join()


@pytest.mark.parametrize("n_threads", [1, 2, 7])
@pytest.mark.parametrize("case", range(len(CASES)))
def test_any_number_of_threads_is_right_and_repeatable(case, n_threads):
    first, second = (fit(case, n_threads=n_threads) for _ in range(2))
    assert_exact(first, data(case))
    assert_array_equal(first.components_, second.components_)


@pytest.mark.parametrize("order", "CF")
def test_krylov_on_threads(order, force_route, rng):
    force_route("krylov")
    X = np.asarray(with_spectrum((3001, 411), "power law", rng, offset=50), order=order)
    weights = rng.random(len(X))
    with fastpca.config_context(n_threads=3):
        model = PCA(5, standardize=True).fit(X, sample_weight=weights)
    assert_exact(model, X, standardize=True, sample_weight=weights)


def test_overlapping_fits_give_the_same_bits_and_restore_the_blas(backend):
    before = blas_counts()
    cases = list(range(len(CASES)))
    alone = [fit(case, backend=backend, n_threads=2) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: fit(case, backend=backend, n_threads=2), cases * 2))
        limited = pool.map(lambda n: fit(1, backend=backend, n_threads=1 + n % 2), range(4))
    for model in limited:
        assert_exact(model, data(1))
    for expected, found in zip(alone * 2, together, strict=True):
        assert_array_equal(found.components_, expected.components_)
    assert blas_counts() == before


def test_outside_limits_are_honored(monkeypatch):
    fastpca.set_config(n_threads=None)
    if blas_threads.outside_limit() is None:
        pytest.skip("needs a BLAS that threadpoolctl can limit")
    with threadpool_limits(1):
        assert threads.available() == 1
        with fastpca.config_context(n_threads=3):
            assert threads.available() == 3


def test_openmps_variable_counts_as_it_was_at_import(monkeypatch):
    fastpca.set_config(n_threads=None)
    before = threads.available()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.available() == before  # It was meant for child processes.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    script = "from fastpca._core import threads; print(threads.available())"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child():
    expected = fit(0, n_threads=2)  # The parent's helpers are running now.

    def in_child():
        assert_array_equal(fit(0, n_threads=2).components_, expected.components_)
        assert_exact(fit(1, n_threads=2), data(1))

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize("workers", ["loky", "threading"])
def test_joblib_workers(workers, backend):
    def in_worker(X):
        with fastpca.config_context(backend=backend):
            return PCA(4).fit(X)

    X = data(0)
    for model in joblib.Parallel(2, backend=workers)(
        joblib.delayed(in_worker)(X) for _ in range(2)
    ):
        assert_exact(model, X)


def test_arrays_and_files_can_be_fitted_after_the_main_thread_ends(backend):
    script = """if True:
        import atexit, threading, numpy, fastpca
        X = numpy.eye(200_000, 20)
        class File:
            shape, __getitem__ = X.shape, X.__getitem__
        def fit():
            threading.main_thread().join()
            with fastpca.config_context(n_threads=2):
                print(*(len(fastpca.decompose(data, 2).components) for data in (X, File())))
        threading.Thread(target=fit).start()
        atexit.register(lambda: print(len(fastpca.decompose(File(), 3).components)))
    """
    environment = {**os.environ, "FASTPCA_BACKEND": backend}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert output.split() == [b"2", b"2", b"3"]


@pytest.fixture
def _hear_ctrl_c():
    """A shell's background jobs start with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_hear_ctrl_c")
@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
def test_ctrl_c_stops_a_pass_between_steps(solver, n_threads, monkeypatch, rng):
    # Hundreds of steps over a few hundred distinct numbers.
    endless = np.lib.stride_tricks.sliding_window_view(rng.random(2_000_400), 400)
    steps, read_rows, before = [], DenseBlocks.read, blas_counts()

    def interrupt_the_third(self, rows):
        steps.append(rows)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return read_rows(self, rows)

    model = PCA(2, svd_solver=solver)
    with monkeypatch.context() as patch, fastpca.config_context(n_threads=n_threads):
        patch.setattr(DenseBlocks, "read", interrupt_the_third)
        with pytest.raises(KeyboardInterrupt):
            model.fit(endless)
    assert len(steps) < 12
    assert max(rows.stop - rows.start for rows in steps) < len(endless) / 10
    assert blas_counts() == before
    assert_exact(model.fit(data(0)), data(0))


def test_ctrl_c_at_any_call_leaves_the_blas_as_it_was():
    before, calls_left = blas_counts(), 0

    def interrupt(frame, event, argument):
        nonlocal calls_left
        calls_left -= event in ("call", "c_return")
        if calls_left == 0:
            raise KeyboardInterrupt  # This also ends the profiling.

    for moment in itertools.count(1):
        calls_left = moment
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            blas_threads.call(1, abs, 0)
            sys.setprofile(None)
        assert blas_counts() == before
        assert blas_threads.call(2, abs, -1) == 1
        if calls_left > 0:
            break


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_under_our_limit_gets_its_threads_back():
    before, fork = blas_counts(), multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: assert_array_equal(blas_counts(), before), daemon=True)
    with another_thread_holding(1):
        child.start()
    child.join(120)
    assert child.exitcode == 0


@posix
@two_blas_threads
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_a_threaded_call():
    child = multiprocessing.get_context("fork").Process(target=int, daemon=True)
    with another_thread_holding(2) as done:
        threading.Timer(0.2, done.set).start()
        child.start()
        assert done.is_set()
    child.join(120)
    assert blas_threads.call(2, blas_counts) == blas_counts()


@two_blas_threads
def test_a_fork_that_is_held_up_leaves_calls_one_thread(monkeypatch):
    monkeypatch.setattr(blas_threads, "FORK_SECONDS", 0.01)
    blas_threads._turns.before_fork(-1)
    try:
        assert set(blas_threads.call(2, blas_counts)) == {1}
    finally:
        blas_threads._turns.after_fork(-1)
    assert set(blas_counts()) == {2}


@two_blas_threads
@pytest.mark.parametrize("ours_ends_first", [True, False])
def test_a_limit_set_during_our_call_restores_the_true_count(ours_ends_first):
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
        ours.enter_context(another_thread_holding(1))
        theirs.enter_context(threadpool_limits(1))
        (ours if ours_ends_first else theirs).close()
        assert set(blas_counts()) == {1}
    assert set(blas_counts()) == {2}


@two_blas_threads
def test_only_serial_calls_overlap_on_windows(monkeypatch):
    monkeypatch.setattr(blas_threads, "THREADED_CALLS_MAY_OVERLAP", False)
    with another_thread_holding(1) as done:
        assert not blas_threads.call(1, done.is_set)
    with another_thread_holding(2) as done:
        threading.Timer(0.2, done.set).start()
        assert blas_threads.call(2, done.is_set)


@two_blas_threads
def test_fits_beside_kmeans_leave_the_blas_its_threads(backend, rng):
    X = rng.standard_normal((300, 100))

    def fits():
        with fastpca.config_context(backend=backend, n_threads=1):
            return [PCA().fit(X) for _ in range(10)]

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(fits)
        while not fitting.done():
            KMeans(3, max_iter=2, random_state=0).fit(X)
    assert_exact(fitting.result()[-1], X)
    assert set(blas_counts()) == {2}


@two_blas_threads
def test_no_more_threads_than_cores(monkeypatch):
    monkeypatch.setattr(threads, "_OPENMP_LIMIT", "")
    with threadpool_limits(5), fastpca.config_context(n_threads=None), ThreadPoolExecutor() as pool:
        assert threads.available() == 2
        # The limit also holds in a thread other than the one that threadpoolctl obeys.
        assert set(pool.submit(blas_threads.call, 7, blas_counts).result()) == {2}
        assert set(blas_counts()) == {5}


@two_blas_threads
@pytest.mark.parametrize(
    "work",
    [
        lambda X: fastpca.ResistantPCA(30).fit(X),
        lambda X: fastpca.SparsePCA(30, tol=1).fit(X),
        lambda X: fastpca.diagnostics.promax(PCA(30).fit(X)),
    ],
)
def test_numpys_lapack_runs_under_our_limit(work, monkeypatch, rng):
    seen = set()
    for name in ("eigh", "svd", "qr", "lstsq", "inv"):

        def watched(*args, routine=getattr(np.linalg, name), **kwargs):  # noqa: B008
            if args[0].size > _backends.UNTHREADED_ENTRIES:
                seen.update(blas_counts())
            return routine(*args, **kwargs)

        monkeypatch.setattr(np.linalg, name, watched)
    with fastpca.config_context(n_threads=1):
        work(rng.standard_normal((100, 40)))
    assert seen == {1}


def mock_blas(monkeypatch, *controllers):
    found = SimpleNamespace(lib_controllers=controllers)
    monkeypatch.setattr(ThreadpoolController, "select", lambda self, user_api: found)
    monkeypatch.setattr(blas_threads, "_libraries", functools.cache(_find_libraries))


_find_libraries = blas_threads._libraries.__wrapped__


def mock_mkl(path, count):
    """Like MKL, it has a count for the process, which each thread can override."""
    own = threading.local()

    def set_own(new):
        old, own.count = getattr(own, "count", 0), new
        return old

    symbols = SimpleNamespace(
        MKL_Get_Max_Threads=lambda: getattr(own, "count", 0) or count,
        MKL_Set_Num_Threads_Local=set_own,
    )
    return SimpleNamespace(filepath=path, internal_api="mkl", dynlib=symbols)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"scs.libs/blas.so": 1, "numpy.libs/blas.so": 5, "scipy.libs/blas.so": 3}, 3),
        ({"cvxopt/.dylibs/blas.dylib": 1, "lib/blas.dylib": 4}, 4),
        ({"scs/.dylibs/blas.dylib": 1}, 8),  # SciPy is on Accelerate.
        ({"scs.libs/blas.so": 6, "scipy/.dylibs/blas.dylib": 1}, 1),
    ],
)
def test_the_default_follows_scipys_blas(counts, expected, monkeypatch):
    mock_blas(monkeypatch, *(mock_mkl(f"/env/{path}", count) for path, count in counts.items()))
    monkeypatch.setattr(machine, "cores", lambda: 8)
    monkeypatch.setattr(threads, "_OPENMP_LIMIT", "")
    with fastpca.config_context(n_threads=None):
        assert threads.available() == expected


def test_a_count_for_each_thread_reaches_the_helpers(monkeypatch):
    mock_blas(monkeypatch, mock_mkl("/env/lib/libmkl_rt.so", 8))
    both_are_in = threading.Barrier(2)

    def counts_of_both():
        return Schedule(2, [[0], [1]]).reduce(
            lambda _: [both_are_in.wait(60), blas_counts()][1], add
        )

    assert blas_threads.call(1, counts_of_both) == [1, 1]
    assert counts_of_both() == [8, 8]
    with another_thread_holding(1):
        assert blas_threads.call(1, blas_counts) == [1]
        assert blas_counts() == [8]


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    expected = fit(1, n_threads=2)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with progress.computation(), progress.one_call("decomposing"):
        found = fit(1, n_threads=2)
    assert_array_equal(found.components_, expected.components_)
    assert threads.overlap(lambda: None, lambda: 7) == 7


def test_ctrl_c_during_a_read_stops_the_work_beside_it():
    blocks, started = [], threading.Event()

    def block(number):
        blocks.append(number)
        started.set()
        time.sleep(0.01)

    def read():
        started.wait(60)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.overlap(lambda: Schedule(1, [range(3000)]).each(block), read)
    assert 0 < len(blocks) < 3000


@pytest.mark.parametrize("n_threads", [2, 5])
@pytest.mark.parametrize("shape", [(5000, 200, 9), (9, 200, 5000), (9, 50_001, 40)])
def test_a_product_is_cut_along_its_longest_side(shape, n_threads, rng):
    left, right = (rng.integers(-9, 9, size) for size in (shape[:2], shape[:0:-1]))
    with fastpca.config_context(n_threads=n_threads):
        product = _backends.current().matmul(left.astype(float), right.T.astype(float))
    assert_array_equal(product, left @ right.T)
