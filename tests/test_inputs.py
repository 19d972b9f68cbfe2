"""Every way to hand over the data, and every way to get that wrong."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastpca import PCA

pytestmark = pytest.mark.usefixtures("backend")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def names(X):
    return [f"x{j}" for j in range(X.shape[1])]


def mixed(X, *types):
    frame = pd.DataFrame(X, columns=names(X))
    return frame.astype(dict(zip(frame.columns, types, strict=False)))


FORMS = {
    "bool": lambda X: X > 40,
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "long double": lambda X: X.astype(np.longdouble),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(">f8"),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed both": lambda X: np.flip(np.flip(X).copy()),
    "unaligned": unaligned,
    "read-only": read_only,
    "nothing masked": np.ma.masked_invalid,
    "lists": lambda X: X.tolist(),
    "pandas": pd.DataFrame,
    "pandas, by column": lambda X: pd.concat([pd.Series(column) for column in X.T], axis=1),
    "pandas, mixed": lambda X: mixed(X, "int8", "float32", object, "category"),
    "pandas, nullable": lambda X: mixed(X, "Int64", "Float64", "UInt8"),
    "pandas, sparse": lambda X: mixed(X, "Sparse[float]"),
    "polars": pl.DataFrame,
    "polars, mixed": lambda X: pl.DataFrame(X).cast(
        {"column_0": pl.Int8, "column_1": pl.Decimal(9, 2)}
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(50, 5), (6, 30), (30_000, 9)], ids=str)
def test_forms_of_input(form, shape, rng):
    X = rng.integers(0, 100, shape).astype(np.float64)
    given, weights = FORMS[form](X), rng.random(shape[0])
    X = (X > 40).astype(float) if form == "bool" else X
    before = copy.deepcopy(given)
    for solver, sample_weight in (("auto", None), ("auto", weights), ("full", None)):
        model = PCA(3, svd_solver=solver, copy=False)
        scores = model.fit_transform(given, sample_weight=sample_weight)
        assert scores.dtype == np.float64
        assert scores.flags.c_contiguous
        assert_allclose(scores, PCA(3).fit_transform(X, sample_weight=sample_weight), atol=1e-8)
    assert_array_equal(np.asarray(given), np.asarray(before))


@pytest.mark.parametrize(
    "form", [np.asarray, pd.DataFrame, pl.DataFrame, lambda X: X.astype(">f4")]
)
def test_float32_stays_float32(form, rng):
    X = rng.standard_normal((50, 5), dtype=np.float32)
    model = PCA(2, whiten=True, standardize=True).fit(form(X))
    scores = model.transform(form(X))
    results = [scores, model.inverse_transform(scores), model.score_samples(form(X))]
    results += [model.get_covariance(), model.get_precision(), model.noise_variance_]
    results += [
        v
        for name, v in vars(model).items()
        if name.endswith("_") and name != "feature_names_in_" and isinstance(v, np.ndarray)
    ]
    assert {result.dtype.name for result in results} == {"float32"}


def test_mixed_precisions_give_float64(rng):
    X = rng.standard_normal((50, 5))
    assert PCA(2).fit(X).transform(X.astype(np.float32)).dtype == np.float64
    assert PCA(2).fit(X.astype(np.float32)).transform(X).dtype == np.float64


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
@pytest.mark.parametrize("shape", [(20, 5), (50_001, 5), (20, 3000)], ids=str)
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nan_and_infinity_are_located(value, cause, shape, solver, dtype, rng):
    X = rng.standard_normal(shape).astype(dtype)
    model = PCA(2, svd_solver=solver, whiten=True).fit(X)
    X[-2, 3] = value
    for method in (model.fit, model.transform, model.score_samples):
        with pytest.raises(ValueError, match=rf"{cause}.* column 3, at row index {len(X) - 2}"):
            method(X)


def table(**columns):
    return {"a": [1.0, 2.0, 4.0], "b": [3.0, 1.0, 2.0], **columns}


DATES = np.arange(3).astype("datetime64[D]")

BAD_DATA = {
    "masked": (np.ma.masked_equal([[1, 2], [3, 9], [4, 4]], 9), ValueError, "NaN.*column 1"),
    "None": ([[1, 2], [3, None]], ValueError, "NaN.*column 1"),
    "pandas NaN": (pd.DataFrame(table(c=[1, np.nan, 2])), ValueError, "NaN.*column 'c'"),
    "pandas NA": (pd.DataFrame(table(c=pd.array([1, None, 2]))), ValueError, "NaN.*column 'c'"),
    "pandas text": (pd.DataFrame(table(c=list("xyz"))), ValueError, "column 'c'.*Encode"),
    "pandas dates": (pd.DataFrame(table(c=DATES)), TypeError, "column 'c' has type datetime"),
    "pandas complex": (
        pd.DataFrame(table(c=[1j, 0, 1])),
        ValueError,
        "column 'c' has type complex",
    ),
    "polars null": (pl.DataFrame(table(c=[1, None, 2])), ValueError, "NaN.*column 'c'"),
    "polars text": (pl.DataFrame(table(c=list("xyz"))), ValueError, "column 'c' has type String"),
    "polars dates": (pl.DataFrame(table(c=DATES)), TypeError, "column 'c' has type Date"),
    "text": ([[1, 2, "x"], [3, 4, "y"]], ValueError, "column 2 holds something other than"),
    "dates": (DATES.reshape(3, 1), ValueError, "datetime64"),
    "dates among objects": (np.array([[1, day] for day in DATES], object), TypeError, "column 1"),
    "complex": (np.eye(3) * 1j, ValueError, "Complex"),
    "one axis": (np.ones(3), ValueError, "2D.*Reshape"),
    "series": (pd.Series([1.0, 2.0]), ValueError, "2D.*Reshape"),
    "three axes": (np.ones((3, 3, 3)), ValueError, "2D"),
    "lazy frame": (pl.LazyFrame(table()), TypeError, "not LazyFrame"),
    "ragged": ([[1, 2], [3]], ValueError, "one length"),
    "no rows": (np.ones((0, 3)), ValueError, "empty.*0 sample"),
    "no columns": (pd.DataFrame(index=range(3)), ValueError, "empty.*0 feature"),
    "sparse, complex": (scipy.sparse.eye_array(3) * 1j, ValueError, "Complex"),
}


def assert_refused(model, error, message, X, **fit_options):
    before = dict(vars(model))
    with pytest.raises(error, match=message):
        model.fit(X, **fit_options)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.fixture
def fitted():
    return PCA(1).fit(pd.DataFrame({"p": [1, 2, 4], "q": [0, 5, 1]}))


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_is_named_and_leaves_the_model_alone(case, fitted):
    X, error, message = BAD_DATA[case]
    assert_refused(fitted, error, message, X)


@pytest.mark.parametrize(
    "weights", [[1, 1], [1, -1, 1], [1, np.nan, 1], [0, 0, 0], ["a"] * 3, [1j] * 3]
)
def test_bad_weights(weights, fitted):
    assert_refused(fitted, ValueError, "sample_weight", np.eye(3), sample_weight=weights)
    assert_refused(
        fitted.set_params(feature_weight=weights), ValueError, "feature_weight", np.eye(3)
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"n_components": k} for k in (-1, 4, 1.0, 0.0, 2.5, "all", [1], np.nan)),
        *({"n_components": k, "svd_solver": "arpack"} for k in (0, 3, 0.5, "mle")),
        *({"n_components": k, "svd_solver": "randomized"} for k in (0, 0.5, "mle")),
        *({name: "yes"} for name in PCA().get_params()),
        {"tol": -1},
        {"whiten_eps": np.inf},
        {"n_oversamples": 0},
        {"iterated_power": -1},
        {"random_state": -1},
    ],
    ids=str,
)
def test_bad_parameters(options, fitted):
    assert_refused(fitted.set_params(**options), ValueError, next(iter(options)), np.eye(3))


def test_new_rows_must_match_the_fit(fitted):
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(pd.DataFrame({"q": [1], "p": [2]}))
    with pytest.warns(UserWarning, match="valid feature names"):
        fitted.transform(np.ones((1, 2)))
    with pytest.raises(ValueError, match="3 columns, but the model has 1"):
        fitted.inverse_transform(np.ones((1, 3)))
    with pytest.raises(ValueError, match="NaN"):
        fitted.inverse_transform([[np.nan]])
    assert not hasattr(fitted.fit(np.eye(2)), "feature_names_in_")
    with pytest.raises(ValueError, match="3 features, but PCA is expecting 2"):
        fitted.transform(np.ones((1, 3)))


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score", "score_samples"])
def test_unfitted(method):
    with pytest.raises(NotFittedError):
        getattr(PCA(), method)(np.eye(2))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_each_column_of_a_frame_has_its_own_rounding(frame, rng):
    single = rng.standard_normal((2, 500), dtype=np.float32)
    seconds = 1.7e9 + rng.uniform(0, 60, 500)
    X = frame({"t": seconds, "a": single[0], "b": single[1], "sum": single[0] + single[1]})
    for standardize in (False, True):
        scores = PCA(whiten=True, standardize=standardize).fit_transform(X)
        assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 1, 0])
