"""Dask arrays and DataFrames, on the local scheduler and on worker processes."""

import os
import signal
import sys
import uuid
from functools import partial
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SPECTRA, assert_exact, assert_same_fit, with_spectrum

import fastpca
from fastpca import (
    PCA,
    IncrementalPCA,
    KernelPCA,
    ProbabilisticPCA,
    ResistantPCA,
    TruncatedSVD,
    diagnostics,
    plot,
)
from fastpca._tables import dask as dask_inputs

pytestmark = pytest.mark.usefixtures("backend")


def unknown(X):
    array = da.from_array(X, (len(X) // 3, X.shape[1] // 2))
    return array[da.from_array(np.ones(len(X), bool), len(X) // 3)]


FORMS = {
    "rows": lambda X: da.from_array(X, (len(X) // 11, -1)),
    "uneven": lambda X: da.from_array(X, ((1, 0, len(X) - 4, 3), -1)),
    "columns": lambda X: da.from_array(X, (-1, X.shape[1] // 4)),
    "tiles": lambda X: da.from_array(X, (len(X) // 3, X.shape[1] // 2)),
    "unknown": unknown,
    "sparse": lambda X: FORMS["tiles"](X).map_blocks(sp.csr_array),
    "frame": lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=3),
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture(autouse=True)
def _rows_stay_with_dask(monkeypatch):
    for name in ("chunks", "convert", "in_memory"):
        monkeypatch.setattr(dask_inputs.DaskTable, name, None)


@forms
@pytest.mark.parametrize("shape", [(300, 12), (24, 90)], ids=str)
def test_the_same_fit_and_lazy_maps(form, shape, rng):
    X = with_spectrum(shape, "power law", rng, offset=100)
    for make in (PCA, TruncatedSVD, partial(IncrementalPCA, whiten=True)):
        model, expected = make(4).fit(form(X)), make(4).fit(X)
        assert_allclose(model.components_, expected.components_, atol=1e-8)
        assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-9)
        scores = model.transform(form(X))
        rows = model.inverse_transform(scores)
        assert (type(scores), type(rows), rows.shape[1]) == (da.Array, da.Array, shape[1])
        assert_allclose(scores.compute(), expected.transform(X), atol=1e-6)
        assert_allclose(rows.compute(), expected.inverse_transform(expected.transform(X)))


@forms
@pytest.mark.parametrize("shape", [(200, 12), (24, 90)], ids=str)
def test_options_and_extreme_units(form, shape, rng):
    X = with_spectrum(shape, "power law", rng, offset=3) * 1e150
    weights, columns = rng.integers(0, 3, len(X)), rng.integers(0, 3, shape[1])
    weights[: len(X) // 3] = 0
    make = partial(PCA, 3, standardize=True, feature_weight=columns)
    model = make().fit(form(X), sample_weight=da.from_array(weights))
    assert_same_fit(model, make().fit(X, sample_weight=weights))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_contract(spectrum, dtype, rng):
    for shape, form in (((900, 60), "rows"), ((40, 400), "columns")):
        X = with_spectrum(shape, spectrum, rng, 1e3, dtype)
        for model in (PCA(23), PCA(svd_solver="full"), IncrementalPCA(23)):
            assert_exact(model.fit(FORMS[form](X)), X)


def test_krylov_and_cross_validation(force_route, rng):
    X = with_spectrum((500, 400), "steep", rng, offset=10)
    narrow = X[:, :12] + rng.normal(0, 1e-3, (500, 12))
    assert PCA("cv", random_state=0).fit(FORMS["tiles"](narrow)).n_components_ == (
        PCA("cv", random_state=0).fit(narrow).n_components_
    )
    force_route("krylov")
    assert_exact(PCA(3).fit(FORMS["tiles"](X)), X)


@pytest.mark.parametrize("form", ["rows", "unknown", "sparse", "frame"])
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, TruncatedSVD])
def test_tall_data_is_computed_once_and_maps_compute_nothing(kind, form, rng):
    # Dask reuses an equal expression, so each case has its own list.
    reads, data = [uuid.uuid4()], FORMS[form](rng.standard_normal((330, 6)))

    def counted(block):
        reads.append(np.prod(block.shape))
        return block

    data = (data.map_partitions if form == "frame" else data.map_blocks)(counted, meta=data._meta)
    model = kind(2).fit(data)
    model.inverse_transform(model.transform(data))
    assert (sum(reads[1:]), model.solver_report_.passes) == (330 * 6, 1)


def test_a_lazy_result_outlives_a_refit(rng):
    X = rng.random((33, 4), np.float32)
    model = IncrementalPCA(2).partial_fit(X)
    expected, lazy = model.transform(X), model.transform(FORMS["rows"](X))
    model.components_[:] = 0
    model.fit(X[::-1] ** 2)
    assert lazy.dtype == np.float32
    assert_allclose(lazy.compute(), expected, atol=1e-6)


def test_kernel_and_other_maps(rng):
    X = rng.random((44, 4))
    for model in (KernelPCA(2, kernel="rbf").fit(X), ProbabilisticPCA(2).fit(X)):
        scores = model.transform(FORMS["tiles"](X))
        assert_allclose(scores.compute(), model.transform(X), atol=1e-12)
        rows = model.inverse_transform(scores).compute()
        assert_allclose(rows, model.inverse_transform(model.transform(X)), atol=1e-5)


def test_work_that_fetches_rows(monkeypatch, rng):
    monkeypatch.undo()
    X = rng.random((44, 4))
    for form in (FORMS["frame"], unknown):
        for model in (KernelPCA(2, kernel="rbf"), ProbabilisticPCA(2), PCA(2)):
            expected = model.fit(X).transform(X)
            assert_allclose(model.fit(form(X)).transform(X), expected, atol=1e-9)
        assert_allclose(
            diagnostics.hotelling_t2(model, form(X)), diagnostics.hotelling_t2(model, X)
        )
        assert_allclose(model.score(form(X)), model.score(X))


def test_frames_keep_their_names_and_bad_input_is_refused(rng):
    frame = pd.DataFrame({"a": rng.random(30), "b": rng.integers(9, size=30), "c": 1.0})
    data = dd.from_pandas(frame, npartitions=4)
    model = PCA(2).fit(data[data.a > 0.9 * (data.index < 10)])
    assert_array_equal(model.feature_names_in_, ["a", "b", "c"])
    for call, given, message in [
        (model.transform, data[["b", "a", "c"]], "feature names should match"),
        (model.inverse_transform, da.ones((5, 3)), "has 2 components"),
        (model.fit, data.assign(c="word"), "column 'c' holds something other"),
        (model.fit, data.assign(c=pd.Timestamp(0)), "column 'c' has type"),
        (model.fit, data[data.a > 2], "is empty"),
        (
            model.fit,
            data.map_partitions(
                lambda part: part[["b", "a", "c"]], meta=frame, enforce_metadata=False
            ),
            "another order",
        ),
        (model.fit, da.ones((9, 2)).map_blocks(lambda block: np.c_[block, block]), "other columns"),
        (model.fit, data.a, "must be 2D"),
        (model.fit, da.ones((2, 2, 2)), "must be 2D"),
        (model.fit, da.ones((9, 2), dtype=complex), "Complex"),
        (model.fit, da.ones((9, 2), chunks=(3, 2)).map_blocks(lambda block: block[1:]), "2 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(given)


def test_wide_frames_from_files(tmp_path, rng):
    frame = pd.DataFrame(rng.random((30, 90))).rename(columns=str)
    frame = frame.assign(flag=frame["0"] > 0.5, count=pd.array(rng.integers(9, size=30), "Int64"))
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    data, names = dd.read_parquet(tmp_path), list(frame.columns[-40:])
    found, expected = (PCA(2).fit(rows[rows["1"] > 0.1][names]) for rows in (data, frame))
    assert_same_fit(found, expected)


def test_frames_by_set_output_keep_the_index(rng):
    frame = pd.DataFrame(rng.random((30, 3)), range(100, 130))
    model, data = PCA(2).set_output(transform="pandas"), dd.from_pandas(frame, npartitions=4)
    pd.testing.assert_frame_equal(model.fit_transform(data), model.fit_transform(frame))
    pytest.importorskip("polars")
    assert model.set_output(transform="polars").transform(data).columns == ["pca0", "pca1"]


def joined(frame):
    left, right = frame.iloc[:, :3], frame.iloc[:, 3:]
    return (
        dd.from_pandas(left, 6).clear_divisions().join(dd.from_pandas(right, 5).clear_divisions())
    )


SHUFFLES = {
    "shuffle": lambda frame: dd.from_pandas(frame, 6).shuffle("c0"),
    "join": joined,
    "groupby": lambda frame: (
        dd.from_pandas(frame.rename_axis("key"), 6)
        .clear_divisions()
        .reset_index()
        .groupby("key")
        .mean(split_out=4)
    ),
}


@pytest.mark.parametrize("shuffled", SHUFFLES.values(), ids=SHUFFLES)
class TestShuffledFrames:
    """Each computation gives their rows in another order."""

    def test_fits(self, shuffled, rng):
        for shape in ((40, 90), (90, 7)):
            frame = pd.DataFrame(rng.standard_normal(shape)).add_prefix("c")
            for model, given in [(PCA(3), shuffled(frame)), (TruncatedSVD(3), shuffled(frame))]:
                assert_allclose(
                    model.fit(given).components_, model.fit(frame).components_, atol=1e-9
                )
            assert_exact(PCA(3).fit(shuffled(frame).values), frame.to_numpy())

    def test_scores_keep_their_labels(self, shuffled, rng):
        frame = pd.DataFrame(rng.standard_normal((90, 7))).add_prefix("c")
        model = PCA(3).set_output(transform="pandas").fit(frame)
        assert_allclose(model.transform(shuffled(frame)).sort_index(), model.transform(frame))

    def test_pairing_rows_needs_persist(self, shuffled, monkeypatch, rng):
        monkeypatch.undo()
        frame = pd.DataFrame(rng.standard_normal((90, 7))).add_prefix("c")
        data, model = shuffled(frame), ResistantPCA(2, random_state=0).fit(frame)
        for call in (
            lambda X: PCA(1).fit(X, sample_weight=np.ones(90)),
            lambda X: PCA(1).fit(frame.to_numpy(), sample_weight=X.c0 > 0),
            lambda X: IncrementalPCA(1).partial_fit(X, sample_weight=X.c0 > 0),
            lambda X: diagnostics.hotelling_t2(model, X),
            lambda X: plot.scores(model, X, color=X.c0),
            lambda X: plot.outlier_map(model, X),
            lambda X: plot.control_chart(model, X),
        ):
            with pytest.raises(ValueError, match=r"another order.*persist"):
                call(data)
            call(data.persist())
        data = data.persist()
        assert_allclose(
            PCA(1).fit(data, sample_weight=data.c0 > 0).mean_, frame[frame.c0 > 0].mean()
        )
        found = diagnostics.hotelling_t2(model, data).sort_index()
        assert_allclose(found, diagnostics.hotelling_t2(model, frame))


def test_objects_are_read_as_numbers(rng):
    X = rng.random((12, 30))
    assert_exact(PCA(2).fit(FORMS["tiles"](X.astype(object))), X)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        mock.patch.dict(os.environ),  # The cluster sets thread counts in it.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_workers(client):
    with dask.config.set(scheduler=client):
        yield client


@pytest.mark.filterwarnings("ignore::ResourceWarning")
class TestOnWorkers:
    """With worker processes."""

    def test_the_same_bits_as_on_the_local_scheduler(self, on_workers, rng):
        for shape, form in (
            ((2000, 30), "rows"),
            ((30, 900), "columns"),
            ((300, 9), "frame"),
            ((300, 9), "sparse"),
        ):
            X = with_spectrum(shape, "steep", rng, offset=5)
            for model in (PCA(8), IncrementalPCA(8), PCA(standardize=True)):
                found = model.fit(FORMS[form](X)).components_
                assert_allclose(
                    model.transform(FORMS[form](X)).compute(), model.transform(X), atol=1e-9
                )
                with dask.config.set(scheduler="sync"):
                    assert_array_equal(found, model.fit(FORMS[form](X)).components_)

    @pytest.mark.parametrize("shape", [(3000, 30), (30, 3000)], ids=str)
    def test_weights_and_triangles_travel(self, on_workers, shape, rng):
        X, weights = with_spectrum(shape, "steep", rng), rng.random(shape[0])
        for model in (PCA(20), PCA(20, svd_solver="full")):
            model.fit(FORMS["tiles"](X), sample_weight=weights)
            assert_exact(model, X, sample_weight=weights)

    @pytest.mark.parametrize("name", ["shuffle", "join"])
    def test_shuffled_frames(self, on_workers, name, rng):
        frame = pd.DataFrame(rng.standard_normal((20, 30))).add_prefix("c")
        with on_workers.as_current():
            data = SHUFFLES[name](frame)
            assert_exact(PCA(3).fit(data), frame.to_numpy())
            with pytest.raises(ValueError, match="persist"):
                PCA(3).fit(data, sample_weight=np.ones(20))

    @pytest.mark.parametrize("form", ["rows", "unknown", "columns"])
    def test_a_nan_in_one_block(self, on_workers, form, rng):
        X = rng.random((44, 60))
        model = PCA(2).fit(X)
        before, X[30, 50] = model.components_.copy(), np.nan
        with pytest.raises(ValueError, match=r"NaN .* column 50, at row index 30\."):
            model.fit(FORMS[form](X))
        assert_array_equal(model.components_, before)
        with pytest.raises(ValueError, match=r"NaN .* column 50"):
            model.transform(FORMS[form](X)).compute()

    @pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
    @pytest.mark.parametrize("backend", [fastpca.get_config()["backend"]], indirect=True)
    def test_a_worker_killed_in_mid_fit(self, client, tmp_path):
        X = da.random.default_rng(0).normal(5, np.arange(1, 21), (40_000, 20), chunks=(500, 20))
        mark = tmp_path / "killed"

        def die_once(block, block_id):
            if block_id[0] == 41 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return block

        # The new worker is sent Dask's settings, so they must not hold the client. Closing a
        # cluster whose worker is not back can hang.
        with client.as_current(), dask.config.set(scheduler="distributed"):
            expected = fastpca.decompose(X, 5)
            found = fastpca.decompose(X.map_blocks(die_once, meta=np.empty((0, 0))), 5)
            client.wait_for_workers(2, 120)
        assert mark.exists()
        assert_array_equal(found.components, expected.components)
        assert_array_equal(found.singular_values, expected.singular_values)
