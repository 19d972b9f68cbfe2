"""Columns of equal-length lists, in each library. The same numbers in an array are the oracle."""

import gc
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact, peak_bytes

import fastpca
from fastpca import PCA, ProbabilisticPCA, diagnostics
from fastpca._tables import open_table

pytestmark = pytest.mark.usefixtures("backend")

FLOAT64 = np.dtype(float)


def fixed(X):
    return pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])


def in_chunks(X, kind=pa.list_):
    """Uneven chunks, one of them empty, that start inside their buffers."""
    whole = fixed(np.r_[X[:3], X])[3:].cast(kind(pa.from_numpy_dtype(X.dtype)))
    return pa.chunked_array([whole[:1], whole[:0], whole[1:21], whole[21:]])


ALONE = {
    "arrow": fixed,
    "arrow slice": lambda X: fixed(np.r_[X[:3], X, X])[3 : 3 + len(X)],
    "arrow chunks": in_chunks,
    "arrow large": lambda X: in_chunks(X, pa.large_list),
    "polars array": pl.Series,
    "polars list": lambda X: pl.from_arrow(in_chunks(X), rechunk=False),
    "pandas arrays": lambda X: pd.Series(list(X)),
    "pandas lists": lambda X: pd.Series(X.tolist()),
    "pandas arrow": lambda X: pd.Series(pd.arrays.ArrowExtensionArray(in_chunks(X))),
    "extension array": lambda X: pd.arrays.ArrowExtensionArray(in_chunks(X)),
    "objects": lambda X: pd.Series(list(X)).to_numpy(),
}
FRAMES = {
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.combine_chunks().to_batches()[0],
    "polars": lambda table: pl.from_arrow(table, rechunk=False),
    "pandas": lambda table: table.to_pandas(),
    "pandas lists": lambda table: pd.DataFrame(table.to_pydict()),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
NAMES = ["a", "b", "e[0]", "e[1]", "e[2]", "f[0]", "f[1]", "c"]


def mixed(X):
    columns = X[:, 0], X[:, 1], in_chunks(X[:, 2:5]), fixed(X[:, 5:7]), X[:, 7]
    return pa.table(dict(zip("abefc", columns, strict=True)))


@pytest.fixture
def X(rng):
    return rng.normal(5, np.arange(1, 9), (60, 8))


def assert_blocks(table, X):
    gc.collect()
    every, some = slice(None), np.array([7, 0, 3, 2])
    for rows, columns in [
        (every, every),
        (slice(5, 45), some),
        (slice(None, None, 7), slice(1, 6)),
        (slice(None, None, 7), some),
        (np.array([41, 0, 41, 59]), every),
        (np.array([41, 0]), slice(None, None, 3)),
    ]:
        assert_array_equal(table.read(rows, columns, FLOAT64), X[rows, columns])
    assert_array_equal(table.for_many_passes().read(every, every, FLOAT64), X)


@pytest.mark.parametrize("form", ALONE)
@pytest.mark.parametrize("dtype", ["bool", "i1", "u8", "f4", "f8"])
@pytest.mark.parametrize("working_memory", [1024, 1e-4])
def test_every_block_of_a_column(form, dtype, working_memory, rng):
    X = rng.integers(0, 3, (60, 8)).astype(dtype)
    with fastpca.config_context(working_memory=working_memory):
        assert_blocks(table := open_table(ALONE[form](X)), X)
    assert (table.dtype == np.float32) == (dtype == "f4" and form != "pandas lists")


@pytest.mark.parametrize("form", ALONE)
def test_a_column_alone_gives_a_model_for_plain_vectors(form, X):
    assert_exact(model := PCA(3).fit(given := ALONE[form](X)), X)
    assert not hasattr(model, "feature_names_in_")
    assert_allclose(model.transform(given), model.transform(X), atol=1e-12)


@pytest.mark.parametrize("form", FRAMES)
def test_lists_among_other_columns(form, X, tmp_path):
    assert_blocks(open_table(frame := FRAMES[form](mixed(X))), X)
    assert_exact(model := PCA(3).fit(frame), X)
    fastpca.save(model, tmp_path / "model")
    expected = (X - X.mean(axis=0)) @ model.components_.T
    for each in (fastpca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert list(each.feature_names_in_) == NAMES
        for rows in (frame, mixed(X), pd.DataFrame(X, columns=NAMES)):
            assert_allclose(each.transform(rows), expected, atol=1e-12)
    with pytest.raises(ValueError, match="feature names should match"):
        model.transform(FRAMES[form](mixed(X).set_column(3, "f", fixed(X[:, :3]))))


@pytest.mark.parametrize("form", ["arrow", "arrow slice", "polars array"])
def test_one_chunk_of_floats_is_read_in_place(form, X):
    column = ALONE[form](X)
    held = column.to_numpy() if form == "polars array" else column.values.to_numpy()
    assert np.shares_memory(open_table(column).array, held)
    assert np.shares_memory(open_table(pa.table({"e": fixed(X)})).array, X)


def test_tensors_are_flat_rows(X):
    assert_exact(PCA(2).fit(pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 2, 4))), X)


def test_objects_are_not_copied_beyond_working_memory(backend, rng):
    if backend == "numpy":
        pytest.skip("The reference's own blocks are as large as this column.")
    X = rng.standard_normal((20_000, 100))
    column, model = pd.Series(list(X)), PCA(2)
    with fastpca.config_context(working_memory=8):
        assert peak_bytes(model.fit, column) < X.nbytes / 2
    assert_exact(model, X)


def test_a_frames_type_is_that_of_its_columns_together(X):
    lists = fixed(X.astype("f4"))
    for other, dtype in [(X[:, 0] > 5, np.float32), (X[:, 0], np.float64)]:
        assert PCA(2).fit(pa.table({"e": lists, "x": other})).components_.dtype == dtype


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize("working_memory", [1024, 1e-3])
def test_large_integers_in_lists_are_exact(form, working_memory, rng):
    X = rng.integers(0, 50, (60, 8))
    frame = FRAMES[form](mixed(X + 2**60 * (np.arange(8) % 3 == 0)))
    with fastpca.config_context(working_memory=working_memory):
        found = PCA(2).fit(frame).singular_values_
    assert_allclose(found, np.linalg.svdvals(X - X.mean(axis=0))[:2], 1e-10)


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize(
    ("row", "value", "message"),
    [
        (0, None, "column 'e' has no list at row index 0"),
        (33, None, "column 'e' has no list at row index 33"),
        (0, [], "column 'e' has an empty list at row index 0"),
        (33, [1.0] * 7, "column 'e' has a list of 7 at row index 33, but of 8 at row index 0"),
        (33, [1.0] * 7 + [None], r"NaN.*column 'e\[7\]', at row index 33"),
    ],
)
def test_a_bad_row_is_named(form, row, value, message, X):
    rows, model = X.tolist(), PCA(2).fit(X)
    rows[row], before = value, model.components_
    whole = pa.array(rows)
    with pytest.raises(ValueError, match=message):
        model.fit(FRAMES[form](pa.table({"e": pa.chunked_array([whole[:21], whole[21:]])})))
    assert model.components_ is before


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)), "no list at row index 1"),
        (pa.array([["a"], ["b"]]), "list of string"),
        (pl.Series(np.ones((3, 2, 2))), "one flat list"),
        (pd.Series(list(np.ones((3, 2, 2)))), r"shape \(2, 2\) at row index 0"),
        (pd.Series(np.ones((3, 2, 2)).tolist()), r"shape \(2, 2\) at row index 0"),
        (pd.Series([[1, 2], 3.0]), "no list at row index 1"),
        (pd.Series([[1, 2], [3, "x"]]), "column 1 holds something other than numbers"),
        (pd.Series(list(np.eye(2) * 1j)), "list of complex"),
        (pa.array([], pa.list_(pa.float32())), "empty"),
        (pl.Series([1.0, 2.0]), "2D"),
        (pa.chunked_array([[1.0, 2.0]]), "2D"),
    ],
)
def test_other_columns_are_refused(column, message):
    with pytest.raises(ValueError, match=message):
        PCA(1).fit(column)


@pytest.mark.parametrize("form", ["pandas", "polars"])
def test_null_entries_are_gaps(form, X):
    X[4, 3] = np.nan
    entries = pa.array(X[:, 2:5].ravel(), from_pandas=True)
    frame = FRAMES[form](mixed(X).set_column(2, "e", pa.FixedSizeListArray.from_arrays(entries, 3)))
    imputed = ProbabilisticPCA(2).fit(frame).impute(frame)
    assert list(imputed.columns) == NAMES
    assert_allclose(imputed.to_numpy(), ProbabilisticPCA(2).fit(X).impute(X), 1e-6)


@pytest.mark.parametrize("in_frame", [False, True])
def test_results_keep_the_index(in_frame, X, rng):
    column = pd.Series(list(X), index := pd.Index(np.arange(60)[::-1] + 100), name="e")
    given, weights = column.to_frame() if in_frame else column, pd.Series(rng.random(60), index)
    assert_exact(PCA(2).fit(given, sample_weight=weights[::-1]), X, sample_weight=weights.values)
    model = PCA(2).set_output(transform="pandas")
    assert model.fit_transform(given).index.equals(index)
    assert diagnostics.hotelling_t2(model, given).index.equals(index)
