"""Integers past 2**53 must give what the same rows give when they are moved near 0."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastpca
from fastpca import (
    PCA,
    IncrementalPCA,
    KernelPCA,
    ProbabilisticPCA,
    ResistantPCA,
    SparsePCA,
    diagnostics,
    selection,
)

pytestmark = pytest.mark.usefixtures("backend")

# Times in nanoseconds, an ordinary column, and times before 1970. float64's spacing there is 256.
ORIGIN = np.array([17 * 10**17 + 77, 17 * 10**17 + 77, 0, -(2**62) - 333])


def near_zero(rng, n=120):
    sent = rng.integers(0, 300, n)
    return np.c_[sent, sent + rng.integers(0, 40, n), rng.integers(0, 90, (n, 2))]


def frame(X, *types):
    """The ordinary column is of floats, so that NumPy alone would round the others."""
    table = pd.DataFrame(X).astype({2: float})
    return table.astype(dict(zip((0, 1, 3), types, strict=False)))


def named(X):
    return frame(X).rename(columns=str)


class File:
    """Rows that can only be read by slices."""

    def __init__(self, X):
        self.X, self.shape, self.dtype = X, X.shape, X.dtype

    def __getitem__(self, rows):
        return self.X[rows]


def library(name):
    return pytest.importorskip(name)


HOLDERS = {
    "array": np.asarray,
    "big-endian": lambda X: X.astype(">i8"),
    "masked": lambda X: np.ma.array(X, mask=np.zeros(X.shape, bool)),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "lists with floats": lambda X: [(a, b, float(c), d) for a, b, c, d in X.tolist()],
    "pandas": pd.DataFrame,
    "pandas, mixed": lambda X: frame(X, "uint64", object, "category"),
    "pandas, nullable": lambda X: frame(X, "Int64", "UInt64", "int64[pyarrow]"),
    "polars": lambda X: pl.from_pandas(named(X)).cast({"0": pl.UInt64, "1": pl.Int128}),
    "arrow": lambda X: library("pyarrow").table(named(X)),
    "file": File,
    "dask": lambda X: library("dask.array").from_array(X, (50, 2)),
    "dask frame": lambda X: library("dask.dataframe").from_pandas(named(X), npartitions=3),
    "csr": sp.csr_array,
    "csc": sp.csc_array,
    "torch": lambda X: library("torch").asarray(X),
    "device": lambda X: library("array_api_strict").asarray(X),
}
MODELS = [
    PCA(whiten=True),
    PCA(3, standardize=True),
    IncrementalPCA(3, whiten=True, standardize=True),
    ProbabilisticPCA(2),
    ResistantPCA(2, standardize=True),
    SparsePCA(2),
    KernelPCA(3),
    KernelPCA(3, kernel="rbf", gamma="median"),
    KernelPCA(3, kernel="laplacian", gamma=0.01),
]


def assert_same(found, expected, tolerance=1e-9):
    expected = np.asarray(expected)
    assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_estimator_and_holder(holder, rng):
    X, new = near_zero(rng), near_zero(rng, 7)
    given, given_new = (HOLDERS[holder](rows + ORIGIN) for rows in (X, new))
    for model in MODELS:
        if isinstance(model, SparsePCA) and sp.issparse(given):
            continue
        right = clone(model).fit(X.astype(float))
        with fastpca.config_context(working_memory=0.005 if holder == "file" else 64):
            found = clone(model).fit(given)
            assert_same(found.transform(given_new), right.transform(new))
        assert_same(found.explained_variance_, right.explained_variance_)
        if hasattr(found, "score") and not isinstance(model, KernelPCA):
            assert_same(found.score(given_new), right.score(new))
        if not isinstance(model, KernelPCA):
            for statistic in (diagnostics.hotelling_t2, diagnostics.correlations):
                assert_same(statistic(found, given), statistic(right, X))


def test_the_variance_of_a_delay_between_two_times():
    sent = 17 * 10**17 + 10**6 * np.repeat(np.arange(500), 2)
    X = np.c_[sent, sent] + np.tile([[3, -3], [-3, 3]], (500, 1))
    assert_allclose(PCA().fit(X).explained_variance_[1], 18 * 1000 / 999, 1e-9)


@pytest.mark.parametrize("route", ["scatter", "gram", "krylov", "svd"])
@pytest.mark.parametrize("holder", ["array", "dask", "dask frame", "csr", "device"])
def test_every_route_with_weights(route, holder, force_route, rng):
    X = np.c_[near_zero(rng, 330), rng.integers(0, 60, (330, 300))] // 30  # Far under the spacing.
    weights, origin = rng.random(330), np.pad(ORIGIN, (0, 300))
    right = PCA(2).fit(X.astype(float), sample_weight=weights)
    force_route(route)
    found = PCA(2).fit(HOLDERS[holder](X + origin), sample_weight=weights).to_host()
    assert_allclose(found.explained_variance_, right.explained_variance_, 1e-12)
    assert_same(found.components_, right.components_)


@pytest.mark.parametrize("holder", [np.asarray, lambda X: library("torch").asarray(X)])
def test_the_ends_of_the_range(holder, rng):
    X = near_zero(rng)
    expected = PCA(2).fit_transform(X)
    assert_same(PCA(2).fit_transform(holder(X + np.iinfo(np.int64).min)), expected)
    top = X.astype(np.uint64) + np.uint64(2**64 - 1 - int(X.max()))
    assert_same(PCA(2).fit_transform(holder(top)), expected)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("standardize", [False, True])
def test_exact_columns_whiten_unless_they_are_constant_or_sums(kind, standardize, rng):
    a, b = rng.integers(0, 2, 300), rng.integers(0, 5, 300)
    X = np.c_[a, b, a + b, 0 * a] + ORIGIN[0]
    scores = kind(whiten=True, standardize=standardize).fit_transform(X)
    assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 0, 0])


def test_beside_ignored_and_tiny_columns(rng):
    X, weights = near_zero(rng), [1, 0, 1, 2]
    given = frame(X + ORIGIN)
    given[2] *= 1e-200
    options = {"standardize": True, "feature_weight": weights}
    assert_same(PCA(**options).fit_transform(given), PCA(**options).fit_transform(X))


def test_a_stream_of_single_rows(rng):
    X, model = near_zero(rng, 40), IncrementalPCA(whiten=True)
    for row in (X + ORIGIN).tolist():
        model = pickle.loads(pickle.dumps(model.partial_fit([row])))
    assert_same(model.transform(X + ORIGIN), PCA(whiten=True).fit_transform(X))


@pytest.mark.parametrize(
    "holder",
    [
        lambda X: X,
        list,
        lambda X: X.tolist(),
        lambda X: X.astype(object).filled(np.nan).tolist(),
        lambda X: pd.DataFrame(dict(enumerate(map(pd.array, X.T.tolist())))),
        lambda X: pl.DataFrame(X.tolist(), orient="row"),
        lambda X: pl.DataFrame(X.tolist(), orient="row").to_arrow(),
    ],
)
def test_gaps(holder, rng):
    X = np.ma.array(near_zero(rng), mask=rng.random((120, 4)) < 0.1)
    X[0, 0] = np.ma.masked
    given, model = holder(X + ORIGIN), ProbabilisticPCA(2, standardize=True, tol=1e-13)
    found, right = clone(model).fit(given), clone(model).fit(X)
    assert_same(found.transform(given), right.transform(X), 1e-5)
    assert_same(found.score_samples(given), right.score_samples(X), 1e-5)
    assert_allclose(np.asarray(found.impute(given)), right.impute(X) + ORIGIN, 1e-15, 1e-2)


def test_distances_and_rules(rng):
    X = near_zero(rng)
    found, right = ResistantPCA(2).fit(X + ORIGIN), ResistantPCA(2).fit(X)
    assert_same(found.orthogonal_distances_, right.orthogonal_distances_)
    assert_array_equal(found.outliers_, right.outliers_)
    for rule in (selection.cross_validation, selection.parallel_analysis):
        curves = (rule(rows, random_state=0) for rows in (X + ORIGIN, X))
        # The last error of cross-validation is divided by almost 0, which magnifies its rounding.
        assert_same(
            *(c.curve[:-1] if c.threshold is None else [c.curve, c.threshold] for c in curves)
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"fit_inverse_transform": True}, {"eigen_solver": "nystroem", "n_landmarks": 40}],
    ids=str,
)
def test_kernel_maps_survive_a_file(options, tmp_path, rng):
    X, model = near_zero(rng), KernelPCA(3, kernel="rbf", gamma=1e-4, random_state=0, **options)
    right = clone(model).fit(X)
    fastpca.save(model.fit(X + ORIGIN), tmp_path / "model")
    found = fastpca.load(tmp_path / "model")
    assert_array_equal(found.X_fit_, (X + ORIGIN).astype(float))
    assert_same(scores := found.transform(X + ORIGIN), right.transform(X))
    assert_same(found.score(X + ORIGIN), right.score(X), 1e-5)
    rows = right.inverse_transform(scores) + ORIGIN
    assert_allclose(found.inverse_transform(scores), rows, 1e-15, 1e-2)
    assert_same(found.fit(X).transform(X), right.transform(X))


@pytest.mark.parametrize("hold", [np.asarray, frame, lambda X: [*X[0, :2].tolist(), 0.5, 1]])
def test_a_projector_does_not_round_them(hold, rng):
    X = near_zero(rng) + ORIGIN
    with pytest.raises(TypeError, match=r"round integers this large.*model\.transform"):
        PCA(2).fit(X).to_projector()(hold(X))


@pytest.mark.parametrize("weights", [None, [0, 1, 1, 1]])
def test_correlations_and_rotations(weights, rng):
    X = near_zero(rng)
    found, right = (PCA(2, feature_weight=weights).fit(rows) for rows in (X + ORIGIN, X))
    assert_allclose(diagnostics.correlations(found, X + ORIGIN), diagnostics.correlations(right, X))
    assert_allclose(diagnostics.varimax(found).loadings, diagnostics.varimax(right).loadings, 1e-6)
