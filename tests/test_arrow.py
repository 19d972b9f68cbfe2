"""Arrow streams and Parquet. The same numbers in an array are the oracle."""

import gc
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact

import fastpca
from fastpca import PCA, diagnostics, selection
from fastpca._tables import open_table, streams

pytestmark = pytest.mark.usefixtures("backend")

NAMES = ["a", *(f"e[{j}]" for j in range(7))]


def arrow_table(X):
    lists = pa.FixedSizeListArray.from_arrays(X[:, 1:].ravel(), X.shape[1] - 1)
    return pa.table({"a": X[:, 0], "e": lists.cast(pa.list_(lists.type.value_type))})


class Exporter:
    """Another library's object, which has only the stream."""

    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


def reader(table):
    return table.to_reader(max_chunksize=70)


def one_file(table, folder):
    pq.write_table(table, folder / "all.parquet", row_group_size=170)
    return folder / "all.parquet"


def many_files(table, folder):
    for name, rows in enumerate([slice(1), slice(0), slice(1, 250), slice(250, None)]):
        pq.write_table(table[rows], folder / f"{name}.parquet", row_group_size=37)
    return folder


FILES = {
    "file": lambda *given: pq.ParquetFile(one_file(*given)),
    "dataset": lambda *given: ds.dataset(many_files(*given)),
    "filtered": lambda *given: ds.dataset(many_files(*given)).filter(ds.field("a").is_valid()),
    "in memory": lambda table, _: ds.dataset(table),
    "lazy": lambda *given: pl.scan_parquet(many_files(*given) / "*.parquet"),
    "exporter": lambda table, _: Exporter(pa.Table.from_batches(reader(table))),
}


@pytest.fixture
def X(rng):
    return rng.normal(5, np.arange(1, 9), (600, 8)) + np.linspace(0, 9, 600)[:, None]


@pytest.fixture
def little_memory():
    with fastpca.config_context(working_memory=0.03):
        yield


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("working_memory", [1024, 0.015])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_files_are_exact(form, working_memory, dtype, X, tmp_path, rng):
    given, weights = FILES[form](arrow_table(X := X.astype(dtype)), tmp_path), rng.random(600)
    with fastpca.config_context(working_memory=working_memory):
        assert open_table(given).is_chunked == (working_memory < 1)
        assert_exact(PCA(3).fit(given, sample_weight=weights), X, sample_weight=weights)
        scores = (model := PCA(3)).fit_transform(given)
    assert_exact(model, X)
    assert (list(model.feature_names_in_), scores.dtype) == (NAMES, dtype)
    assert_allclose(scores, (X - X.mean(axis=0)) @ model.components_.T, atol=1e-4)


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("solver", ["auto", "arpack"])
def test_wide_files(form, solver, tmp_path, rng):
    X = rng.standard_normal((40, 3)) @ rng.standard_normal((3, 500)) + rng.random((40, 500))
    with fastpca.config_context(working_memory=0.15):
        assert_exact(PCA(2, svd_solver=solver).fit(FILES[form](arrow_table(X), tmp_path)), X)


@pytest.mark.parametrize(
    "model",
    [
        PCA(2, svd_solver="full"),
        PCA(2, standardize=True, feature_weight=[1, 0, 2, 1, 1, 1, 0, 1]),
        fastpca.IncrementalPCA(2),
        fastpca.KernelPCA(2, kernel="rbf", gamma=0.01),
        fastpca.ProbabilisticPCA(2),
        fastpca.ResistantPCA(1, random_state=0),
        fastpca.RobustPCA(),
        fastpca.SparsePCA(2, alpha=0.1),
        fastpca.TruncatedSVD(2),
    ],
    ids=repr,
)
def test_every_estimator_takes_a_file_and_a_stream(model, X, tmp_path):
    table, expected = arrow_table(X[:300]), model.fit_transform(X[:300])
    for given in (FILES["dataset"](table, tmp_path), reader(table)):
        assert_allclose(model.fit_transform(given), expected, atol=1e-5)


@pytest.mark.usefixtures("little_memory")
def test_diagnostics_and_set_output(X, tmp_path):
    pytest.importorskip("polars")
    given, plain = FILES["file"](arrow_table(X), tmp_path), PCA(2).fit(X)
    model = PCA(2).set_output(transform="polars").fit(given)
    assert_allclose(model.transform(given)["pca1"], plain.transform(X)[:, 1])
    for measure in (diagnostics.hotelling_t2, diagnostics.squared_residuals):
        assert_allclose(measure(model, given), measure(plain, X))
    assert selection.elbow(given).n_components == selection.elbow(X).n_components
    with pytest.raises(ValueError, match="feature names should match"):
        model.transform(FILES["file"](arrow_table(X[:, :5]), tmp_path))


@pytest.mark.usefixtures("little_memory")
def test_a_tall_file_is_read_once_and_in_small_batches(X, tmp_path):
    heights = []

    class Watched(pq.ParquetFile):
        def iter_batches(self, *arguments):
            for batch in super().iter_batches(*arguments):
                heights.append(len(batch))
                yield batch

    PCA(2).fit(Watched(one_file(arrow_table(X), tmp_path)))
    assert sum(heights) == len(X)
    assert max(heights) < 100


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(
    ("start", "stop", "value", "message"),
    [
        (433, 434, None, "'e' has no list at row index 433"),
        (250, 600, [1.0] * 6, "'e' has a list of 6 at row index 250, but of 7"),
        (433, 434, [np.inf] * 7, r"infinity in column 'e\[0\]', at row index 433"),
    ],
)
def test_a_bad_row_is_named_by_its_place_in_the_whole(
    form, start, stop, value, message, X, tmp_path
):
    rows = X[:, 1:].tolist()
    rows[start:stop] = [value] * (stop - start)
    with pytest.raises(ValueError, match=message):
        PCA(2).fit(FILES[form](pa.table({"a": X[:, 0], "e": rows}), tmp_path))


def test_text_in_a_file_is_refused_with_the_way_to_leave_it_out(X, tmp_path):
    path = one_file((table := arrow_table(X)).append_column("id", [["x"] * 600]), tmp_path)
    with pytest.raises(ValueError, match=r"column 'id' has type string.*schema=schema"):
        PCA(2).fit(pq.ParquetFile(path))
    assert_exact(PCA(2).fit(ds.dataset(path, schema=table.schema)), X)
    assert_exact(PCA(2).fit(pl.scan_parquet(path).select("a", "e")), X)
    for greedy in (pq.ParquetDataset(path), ds.dataset(path).scanner()):
        with pytest.raises(TypeError, match=r"Pass pyarrow\.dataset"):
            PCA(2).fit(greedy)


def test_a_dataset_follows_its_schema_and_partitions(X, tmp_path):
    for year, part in enumerate([arrow_table(X[:200]), arrow_table(X[200:]).select(["e", "a"])]):
        (folder := tmp_path / f"year={year}").mkdir()
        one_file(part, folder)
    assert_exact(PCA(2).fit(ds.dataset(tmp_path)), X)
    assert_exact(PCA(2).fit(ds.dataset(tmp_path).filter(ds.field("a") > 9)), X[X[:, 0] > 9])
    assert_exact(
        PCA(2).fit(ds.dataset(tmp_path, partitioning="hive")), np.c_[X, np.arange(600) >= 200]
    )


@pytest.mark.parametrize("form", FILES)
def test_no_rows(form, X, tmp_path):
    table = arrow_table(X)[:0]
    with pytest.raises(ValueError, match="empty"):
        PCA(1).fit(Exporter(table) if form == "exporter" else FILES[form](table, tmp_path))


@pytest.mark.usefixtures("little_memory")
def test_a_query_whose_order_changes_is_refused(X, rng):
    def shuffled(frame):
        return frame[rng.permutation(len(frame))]

    query = pl.from_arrow(arrow_table(X)).lazy().map_batches(shuffled)
    assert_exact(PCA(2).fit(query), X)  # One pass takes any order.
    with pytest.raises(ValueError, match=r"another order.*sort the query"):
        PCA(2, svd_solver="full").fit(query)


ONCE = {"reader": reader, "exporter": lambda table: Exporter(reader(table))}


@pytest.mark.parametrize("form", ONCE)
def test_a_small_stream_is_kept_while_the_user_holds_it(form, X):
    stream, before = ONCE[form](arrow_table(X)), len(streams._spent)
    scores = (model := PCA(2)).fit_transform(stream)
    assert_exact(model, X)
    assert_array_equal(model.transform(stream), scores)
    del stream
    gc.collect()
    assert len(streams._spent) <= before


def test_an_exporter_that_starts_again_is_read_again(X):
    PCA(2).fit(exporter := Exporter(arrow_table(X)))
    exporter.source = arrow_table(X[:50])
    assert PCA(2).fit(exporter).n_samples_ == 50


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("form", ONCE)
@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_large_stream_is_refused(form, is_repeated, X):
    table = pa.concat_tables([arrow_table(X[:70])] * 20) if is_repeated else arrow_table(X)
    with pytest.raises(ValueError, match=r"only once.*working_memory.*IncrementalPCA"):
        PCA(2).fit(ONCE[form](table))


@pytest.mark.parametrize("wrap", [lambda stream: stream, Exporter])
def test_a_failure_in_mid_stream_is_not_taken_for_its_end(wrap, X):
    def batches():
        yield from reader(arrow_table(X))
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        PCA(2).fit(wrap(pa.RecordBatchReader.from_batches(arrow_table(X).schema, batches())))


@pytest.mark.parametrize("wrap", [lambda table: table, Exporter])
def test_types_and_gaps_of_plain_columns(wrap):
    columns = {
        "bits": [True, None, False, True] * 5,
        "halves": np.arange(20, dtype="f2"),
        "decimals": [Decimal("-1.25"), Decimal("7e20"), None, Decimal("0.5")] * 5,
        "integers": [None, 3, -2, 2**40] * 5,
    }
    expected = np.array([[np.nan if v is None else v for v in c] for c in columns.values()], float)
    table = open_table(wrap(pa.table(columns)[9:]))
    assert_allclose(table.read(slice(None), slice(None), table.dtype), expected.T[9:], 1e-15)
    with pytest.raises(ValueError, match="column 'id' has type string"):
        open_table(wrap(pa.table(columns | {"id": ["x"] * 20})))


def test_dictionaries_and_large_integers(rng):
    X = rng.integers(0, 50, (60, 2))
    plain = pa.table({"a": X[:, 0] + 2**60, "b": X[:, 1]})
    for given in (Exporter(plain), plain.set_column(0, "a", plain["a"].dictionary_encode())):
        assert_allclose(PCA().fit(given).singular_values_, np.linalg.svdvals(X - X.mean(axis=0)))


def test_exported_memory_is_released(X):
    gc.collect()
    before = pa.total_allocated_bytes()
    PCA(2).fit(Exporter(pa.table({"e": X.tolist()})))
    gc.collect()
    assert pa.total_allocated_bytes() <= before


def test_pyarrow_is_not_needed(backend):
    pytest.importorskip("polars")
    script = f"""if True:
        import sys
        sys.modules["pyarrow"] = None
        import fastpca, polars
        fastpca.set_config(backend={backend!r})
        frame = polars.DataFrame({{"a": [1, 3], "e": [[0.0, 2.0], [4.0, 4.0]]}})
        class Exporter:
            __arrow_c_stream__ = frame.__arrow_c_stream__
        for X in (frame, frame.lazy(), Exporter()):
            assert fastpca.decompose(X, 1).mean.tolist() == [2, 2, 3]
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("form", ["ipc", "csv"])
def test_datasets_in_other_formats(form, X, tmp_path):
    ds.write_dataset(pa.table(dict(zip("abcdefgh", X.T, strict=True))), tmp_path, format=form)
    with fastpca.config_context(working_memory=0.03):
        assert_exact(PCA(2).fit(ds.dataset(tmp_path, format=form)), X)


def test_a_refused_stream_is_not_fitted_without_its_first_rows(rng):
    stream = reader(arrow_table(rng.normal(size=(3000, 8))))
    with fastpca.config_context(working_memory=0.01), pytest.raises(ValueError, match="only once"):
        PCA().fit(stream)
    for model in (PCA(), fastpca.IncrementalPCA()):
        with pytest.raises(ValueError, match="lost its first rows"):
            model.fit(stream)


def test_the_index_that_pandas_saved_is_no_column(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(90, 3)), np.arange(90) ** 2, list("abc")).rename_axis(
        "id"
    )
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for given in (ds.dataset(path), pq.ParquetFile(path), pq.read_table(path)):
        assert_allclose(PCA().fit(given).transform(frame), PCA().fit_transform(frame))
