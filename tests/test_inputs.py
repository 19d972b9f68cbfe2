"""Every way to hand over the data, and every way to get that wrong."""

import copy
import io
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastpca import (
    PCA,
    IncrementalPCA,
    KernelPCA,
    ProbabilisticPCA,
    ResistantPCA,
    RobustPCA,
    SparsePCA,
    TruncatedSVD,
    decompose,
)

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


def misread(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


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
    "path": ("rows.parquet", TypeError, "Open the file first"),
    "masked rows": (list(np.ma.masked_equal([[1, 2], [3, 9]], 9)), ValueError, "NaN.*column 1"),
    "masked deque": (
        deque(np.ma.masked_equal([[1, 2], [3, 9]], 9)),
        ValueError,
        "NaN.*column 1",
    ),
    "ragged masked rows": ([np.ma.ones(2), np.ma.ones(3)], ValueError, "one length"),
    "decimal commas": (misread("a;b\n1;2,5\n2;3,5", sep=";"), ValueError, "'b'.*decimal=','"),
    "decimal commas, list": ([[1, "2"], [2, "-1.234,5"]], ValueError, "column 1.*decimal=','"),
    "decimal commas, text": (np.array([["1", "2,5"]] * 2), ValueError, "column 1.*decimal=','"),
    "printed vectors": (misread("e\n[0.5 1.]\n[2. 3.]"), ValueError, "'e'.*vectors.*into text"),
    "decimal commas, polars": (pl.DataFrame(table(c=["1", None, "2,5"])), ValueError, "decimal_c"),
    "semicolons": (misread("a;b\n1;2\n2;3"), ValueError, "wrong separator.*sep=';'"),
    "semicolons and commas": (misread("a;b\n1,5;2,5\n2,5;3,5"), ValueError, "sep=';'.*decimal"),
    "tabs": (misread("a\tb\n1\t2\n2\t3"), ValueError, r"wrong separator.*sep='\\t'"),
    "semicolons, polars": (pl.read_csv(b"a;b\n1;2\n2;3"), ValueError, "separator=';'"),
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


def objects(values):
    return pd.Series(list(values), dtype=object)


NANOSECONDS = DATES.astype("datetime64[ns]")
ENCODED = pa.array(NANOSECONDS).dictionary_encode()
HIDDEN = {
    "complex objects": pd.DataFrame(table(c=objects(np.arange(3) + 1j))),
    "long complex objects": pd.DataFrame(table(c=objects(np.ones(3, np.clongdouble)))),
    "complex categories": pd.DataFrame(table(c=pd.Categorical(np.arange(3) + 1j))),
    "date objects": pd.DataFrame(table(c=objects(NANOSECONDS))),
    "duration objects": pd.DataFrame(table(c=objects(NANOSECONDS - NANOSECONDS[0]))),
    "timestamp objects": pd.DataFrame(table(c=objects(pd.to_datetime(DATES)))),
    "date categories": pd.DataFrame(table(c=pd.Categorical(DATES))),
    "zoned categories": pd.DataFrame(table(c=pd.Categorical(pd.to_datetime(DATES, utc=True)))),
    "period categories": pd.DataFrame(table(c=pd.Categorical(pd.period_range("2020", periods=3)))),
    "pandas dictionary": pd.DataFrame(table(c=pd.arrays.ArrowExtensionArray(ENCODED))),
    "arrow dates": pa.table(table(c=NANOSECONDS)),
    "arrow dictionary": pa.table(table(c=ENCODED)),
    "arrow batch": pa.record_batch(table(c=ENCODED)),
    "polars objects": pl.DataFrame(table(c=pl.Series([1j, 2j, 3j], dtype=pl.Object))),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_dates_and_complex_numbers_are_refused_wherever_they_hide(case, fitted):
    assert_refused(fitted, ValueError, "column 'c'", HIDDEN[case])
    with pytest.raises(ValueError, match="column 'c'"):
        PCA(1).fit(pd.DataFrame(table(c=[1, 5, 2]))).transform(HIDDEN[case])


def test_a_list_of_masked_rows_keeps_its_gaps(rng):
    X = np.ma.masked_greater(rng.standard_normal((50, 4)), 1.5)
    rows = [row if row.mask.any() else row.tolist() for row in X]
    expected = ProbabilisticPCA(1).fit(X.filled(np.nan)).explained_variance_
    assert_allclose(ProbabilisticPCA(1).fit(rows).explained_variance_, expected)


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_a_group_is_told_from_an_array(library, fitted, tmp_path):
    module = pytest.importorskip(library)
    group = module.File(tmp_path / "a.h5", "w") if library == "h5py" else module.group()
    matrix, inner = scipy.sparse.csr_array(np.eye(3)), group.create_group("X")
    for part in ("data", "indices", "indptr"):
        inner[part] = getattr(matrix, part)
    assert_refused(fitted, ValueError, "parts of a sparse matrix.*csr_array", inner)
    assert_refused(fitted, ValueError, r"group of arrays.*X\[name\]", group)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_saved_index_warns_once_at_the_callers_line(read, rng):
    text = pd.DataFrame(rng.standard_normal((30, 3)), columns=list("abc")).to_csv()
    X, stream = read(io.StringIO(text)), IncrementalPCA(1)
    kinds = PCA, IncrementalPCA, KernelPCA, ProbabilisticPCA, ResistantPCA, SparsePCA, TruncatedSVD
    calls = [kind(1).fit_transform for kind in kinds]
    for call in (*calls, RobustPCA().fit, decompose, stream.partial_fit):
        with pytest.warns(UserWarning, match="index that was saved.*index_col=0") as seen:
            call(X)
        assert [warning.filename for warning in seen] == [__file__]
    assert stream.partial_fit(X).n_samples_seen_ == 60  # Any warning would be an error here.
    assert not PCA(1, feature_weight=[0, 1, 1, 1]).fit(X).components_[0, 0]
    assert not decompose(X, 1, feature_weight=[0, 1, 1, 1]).components[0, 0]


@pytest.mark.parametrize("algorithm", ["auto", "randomized"])
@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("n", [1, 5])
def test_truncated_svd_has_as_many_columns_as_asked(n, form, algorithm, rng):
    X = rng.standard_normal((n, 30)) * (np.arange(30) < 12)
    model = TruncatedSVD(10, algorithm=algorithm, random_state=0)
    scores, V = model.fit_transform(form(X)), model.components_
    assert_allclose(V @ V.T, np.eye(10), atol=1e-6)
    assert_allclose(model.singular_values_, np.pad(np.linalg.svdvals(X), (0, 10 - n)), 1e-5)
    assert_allclose(model.explained_variance_, scores.var(axis=0), atol=1e-5)
    assert_allclose(model.inverse_transform(scores), X, atol=1e-5)
