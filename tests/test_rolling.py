"""Moving windows: each one against an SVD of its own rows."""

import io
import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from oracle import (
    CONTRACT,
    REPEATING,
    SPECTRA,
    assert_contract,
    peak_bytes,
    precise_variances,
    prepared,
    repeating,
    with_spectrum,
)

import fastpca
from fastpca import rolling
from fastpca._build import NATIVE
from fastpca._core import machine
from fastpca._methods.rolling import fit, plan

FIELDS = ("components", "explained_variance", "explained_variance_ratio", "scores", "labels")
TALL, WIDE = (90, 7, 24), (50, 31, 12)  # Rows, columns and window.
shapes = pytest.mark.parametrize(("n", "d", "window"), [TALL, WIDE], ids=["tall", "wide"])
scalings = pytest.mark.parametrize("standardize", [False, True])
pytestmark = pytest.mark.usefixtures("backend")


def factors(n, d, rng):
    return rng.normal(size=(n, d)) / np.arange(1, d + 1) @ rng.normal(size=(d, d)) + 5


def assert_windows(result, X, window, standardize=False, every=1):
    """The result's labels must be positions."""
    t, f = CONTRACT[result.components.dtype.name]
    for i, end in list(enumerate(result.labels))[::every]:
        A = prepared(X[end + 1 - window : end + 1], standardize=standardize)[0]
        values = result.explained_variance[i].astype(float) * (window - 1)
        assert_contract(A, np.sqrt(values), result.components[i])
        total = (A * A).sum()
        assert_allclose(result.explained_variance_ratio[i], values / (total or 1), t, f * f)
        assert_allclose(result.scores[i], result.components[i] @ A[-1], t, f * total**0.5)
    assert (np.einsum("wkj,wkj->wk", result.components[1:], result.components[:-1]) > -t).all()


def assert_same(found, expected, tolerance=0.0):
    for name in FIELDS:
        assert_allclose(getattr(found, name), getattr(expected, name), tolerance, tolerance)


@pytest.fixture
def handed(monkeypatch):
    """The first rows of the windows that went to the general fit."""
    starts, solve_alone = [], fit.solve_alone

    def record(table, task, start):
        starts.append(int(start))
        return solve_alone(table, task, start)

    monkeypatch.setattr(fit, "solve_alone", record)
    return starts


@shapes
@scalings
@pytest.mark.parametrize("step", [1, 2, 5, 13, 30])
@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float64", "F"), ("float32", "C")])
def test_the_fast_loop_is_exact(n, d, window, standardize, step, dtype, order, rng, handed):
    X = factors(n, d, rng).astype(dtype, order=order)
    result = rolling(X, window, 4, step, standardize)
    assert_array_equal(result.labels, np.arange(window - 1, n, step))
    assert {getattr(result, name).dtype.name for name in FIELDS[:4]} == {dtype}
    assert_windows(result, X, window, standardize)
    first = fastpca.decompose(X[:window], 4, standardize=standardize)
    assert_allclose(result.components[0], first.components, atol=CONTRACT[dtype][0])
    assert not handed


@pytest.mark.parametrize("name", ["baseline", "avx2", "avx512"])
def test_sizes_around_the_edges_of_vectors(name, backend, rng, handed):
    if backend != "native" or not NATIVE:
        pytest.skip("only the extension has instruction sets")
    from fastpca._native import dispatch

    if name not in dispatch.instruction_sets():
        pytest.skip("this CPU lacks it")
    before = dispatch.instruction_set()
    dispatch.use_instruction_set(name)
    try:
        for size in (1, 2, 3, 4, 5, 8, 9, 16, 17, 37):
            for window, d in ((2 * size + 3, size), (size + 1, 2 * size + 25)):
                X = rng.normal(size=(window + 10, d))
                assert_windows(rolling(X, window, size, 1, size % 2 == 1), X, window, size % 2 == 1)
    finally:
        dispatch.use_instruction_set(before)
    assert not handed


@pytest.mark.parametrize("shape", [(60, 25), (25, 60)], ids=str)
@pytest.mark.parametrize("name", SPECTRA)
def test_hard_spectra(shape, name, rng):
    # Every window holds the same rows, in another order.
    X = np.tile(with_spectrum(shape, name, rng, offset=100), (2, 1))
    for k in (3, 8, 22):
        assert_windows(rolling(X, shape[0], k, 7), X, shape[0])


@pytest.mark.parametrize("name", REPEATING)
@pytest.mark.parametrize("shape", [(700, 6), (20, 600)], ids=str)
def test_rounding_errors_that_do_not_average_out(name, shape, rng):
    for ratio in (100, 3000):
        X = np.tile(repeating(shape, name, ratio, rng), (2, 1))[: shape[0] * 3 // 2]
        assert_windows(rolling(X, shape[0], 3), X, shape[0], every=shape[0] // 5)


@shapes
def test_small_components_are_measured_in_the_fast_loop(n, d, window, rng, handed):
    basis = np.linalg.qr(rng.normal(size=(d, 4))).Q.T
    X = rng.normal(size=(n, 4)) * [1, 0.1, 0.01, 3e-4] @ basis
    assert_windows(rolling(X, window, 4), X, window)
    assert not handed


@shapes
@scalings
@pytest.mark.parametrize("size", [1e9, 1e70])
def test_an_outlier_leaves_no_trace(n, d, window, standardize, size, rng, handed):
    X = factors(n, d, rng)
    X[25] *= size
    assert_windows(rolling(X, window, 3, standardize=standardize), X, window, standardize)
    assert set(handed) <= set(range(26 - window, 26))


def test_no_drift_along_a_long_trend(rng):
    X = factors(20_000, 4, rng) + np.arange(20_000)[:, None] * [3, 0, -1, 0] + [0, 1e12, 0, 0]
    assert_windows(rolling(X, 30, 4), X, 30, every=397)


@shapes
@scalings
def test_constant_stretches(n, d, window, standardize, rng, handed):
    X = factors(n, d, rng)
    X[:30, 1], X[:30, 2], X[-window - 2 :] = 0.1, 0, 1e6 / 3
    result = rolling(X, window, 3, standardize=standardize)
    assert_windows(result, X, window, standardize)
    assert not result.components[: 31 - window, :, 1:3].any()
    assert not np.signbit(result.components[: 31 - window, :, 1:3]).any()
    assert not result.explained_variance_ratio[-3:].any()
    assert min(handed) > 30 - window


def test_a_column_that_varies_only_by_rounding_is_not_scaled_up(rng):
    X = factors(40, 4, rng)
    X[:, 0] = np.where(rng.random(40) < 0.5, 0.1 + 0.2, 0.3)
    result, expected = (rolling(Z, 20, 2, standardize=True) for Z in (X, X[:, 1:]))
    assert_allclose(result.explained_variance, expected.explained_variance)


@shapes
@scalings
@pytest.mark.parametrize("unit", [1e-300, 1e-170, 1e-70, 1e300])
def test_units_change_nothing(n, d, window, standardize, unit, rng):
    X = factors(n, d, rng)
    units = np.where(np.arange(d) == 2, unit, 1) if standardize else unit
    found, expected = (rolling(Z, window, 3, 9, standardize) for Z in (X * units, X))
    assert_allclose(found.components, expected.components, atol=1e-9)
    assert_allclose(found.explained_variance_ratio, expected.explained_variance_ratio)
    assert_allclose(found.scores / (1 if standardize else unit), expected.scores, atol=1e-9)


def test_mixed_units_keep_their_digits(rng):
    X = factors(30, 5, rng) * [1e-8, 1e8, 1, 1e-3, 1e3]
    result = rolling(X, 20, 5, 5)
    expected = [precise_variances(X[start : start + 20]) for start in (0, 5, 10)]
    assert_allclose(result.explained_variance, expected, 2e-9)


@scalings
@pytest.mark.parametrize("first", [1_700_000_000_000_000_000, 0])
def test_timestamps_are_not_rounded(standardize, first, rng):
    ticks, others = rng.integers(1, 9, 60).cumsum(), factors(60, 3, rng)
    frame = pd.DataFrame(others).assign(time=1_700_000_000_000_000_000 + ticks)
    frame.loc[0, "time"] = first
    result = rolling(frame, 20, 3, standardize=standardize)
    exact = np.column_stack([others, (frame["time"] - frame["time"][1]).to_numpy(float)])
    assert_windows(result, exact, 20, standardize)


HOLDERS = {
    "lists": np.ndarray.tolist,
    "bytes": lambda X: X.astype(np.uint8),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "pandas": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.Int64}),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "dask": lambda X: pytest.importorskip("dask.array").from_array(X, chunks=(17, -1)),
    "hdf5": lambda X: (
        pytest.importorskip("h5py").File(io.BytesIO(), "w").create_dataset("X", data=X)
    ),
}


@shapes
@pytest.mark.parametrize("holder", HOLDERS)
def test_data_as_people_hold_it(n, d, window, holder, rng, monkeypatch):
    X = rng.poisson(2, (n, d)).astype(float)
    expected = rolling(X, window, 2, 3, True)
    assert_same(rolling(HOLDERS[holder](X), window, 2, 3, True), expected, 1e-9)
    monkeypatch.setattr(plan, "LARGEST_MATRIX", 0)
    assert_same(rolling(HOLDERS[holder](X), window, 2, 3, True), expected, 1e-9)


def test_labels_come_from_the_index_and_survive_a_pickle(rng):
    frame = pd.DataFrame(factors(20, 3, rng), pd.date_range("2020-01-01", periods=20, tz="UTC"))
    stored = pickle.dumps(rolling(frame, 8, 2, 4))
    assert b"fastpca._" not in stored
    pd.testing.assert_index_equal(pickle.loads(stored).labels, frame.index[[7, 11, 15, 19]])


def test_signs_follow_a_turning_component(rng):
    angles = np.linspace(0, np.pi, 3000)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    result = rolling(directions * rng.normal(size=(3000, 1)), 20, 1)
    assert_allclose(result.components[:, 0], directions[10:-9], atol=0.02)


def test_gaps_are_named_or_skipped(rng):
    X = factors(60, 3, rng)
    X[[25, 27], [1, 0]] = np.nan
    frame = pd.DataFrame(X, [f"day {i}" for i in range(60)], list("abc"))
    message = r"column 'b', at row index 25 \(day 25\). Pass skip_gaps=True to fit the 20 of 26"
    with pytest.raises(ValueError, match=message):
        rolling(frame, 10, 2, 2)
    result = rolling(X, 10, 2, 2, skip_gaps=True)
    assert_array_equal(result.labels, [*range(9, 25, 2), *range(37, 60, 2)])
    assert_windows(result, X, 10)
    with pytest.raises(ValueError, match="Every window has a gap"):
        rolling(X, 40, 2, skip_gaps=True)
    X[50, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in column 2, at row index 50"):
        rolling(X, 10, 2, skip_gaps=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 1}, "at least 2 rows"),
        ({"window": 11}, "the input has 10"),
        ({"window": "30D"}, "'window' parameter"),
        ({"n_components": 0.9}, "'n_components' parameter"),
        ({"n_components": 5}, "at most 4 components"),
        ({"window": 3, "n_components": 4}, "at most 3 components"),
        ({"step": 0}, "'step' parameter"),
        ({"standardize": "yes"}, "'standardize' parameter"),
        ({"skip_gaps": 1}, "'skip_gaps' parameter"),
    ],
    ids=str,
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        rolling(np.eye(10, 4), **{"window": 5, "n_components": 2} | options)


def test_a_result_too_large_is_refused_before_any_row_is_read(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2**30)
    with pytest.raises(MemoryError, match=r"999,901 windows.*GiB.*larger step"):
        rolling(np.broadcast_to(np.nan, (10**6, 1000)), 100, 10)


@scalings
def test_wide_windows_need_no_matrix_of_the_columns(standardize, rng):
    X = rng.normal(size=(20, 4000))
    assert peak_bytes(rolling, X, 10, 2, 1, standardize) < 20 * X.nbytes


def test_large_windows_with_a_clear_gap_are_left_to_an_iteration(rng, handed):
    X = rng.normal(size=(603, 2)) @ rng.normal(size=(2, 500)) + rng.normal(0, 0.1, (603, 500))
    assert_windows(rolling(X, 600, 2), X, 600, every=3)
    assert handed == [0, 1, 2, 3]


@pytest.mark.parametrize(("n", "d", "window"), [(3000, 6, 40), (400, 600, 8)])
def test_the_bits_repeat_on_any_number_of_threads(n, d, window, rng):
    X = factors(n, d, rng)
    expected = rolling(X, window, 3)
    for n_threads in (1, 5):
        with fastpca.config_context(n_threads=n_threads):
            assert_same(rolling(X, window, 3), expected)


def test_ctrl_c_is_heard_between_blocks(rng, monkeypatch):
    blocks, solve_block = [], fit.solve_block

    def interrupt_the_third(table, task):
        blocks.append(table.shape[0])
        if len(blocks) == 3:
            signal.raise_signal(signal.SIGINT)
        return solve_block(table, task)

    monkeypatch.setattr(fit, "solve_block", interrupt_the_third)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            rolling(rng.normal(size=(20_000, 60)), 100, 1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert sum(blocks) < 10_000


def test_it_does_not_load_scikit_learn(backend):
    script = f"""if True:
        import sys, fastpca
        fastpca.set_config(backend={backend!r})
        fastpca.rolling([[1, 2], [3, 5], [3, 5]], 2, 1)
        assert not {{"sklearn", "pandas"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@scalings
def test_treasury_yields(standardize, data_folder, handed):
    yields = pd.read_csv(data_folder / "treasury_yields.csv", index_col=0)
    X = yields.drop(columns=["1m", "2m"]).to_numpy()
    result = rolling(X, 250, 10, standardize=standardize, skip_gaps=True)
    assert_windows(result, X, 250, standardize, every=23)
    assert not handed
