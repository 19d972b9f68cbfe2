"""Data on disk, through the real libraries, and the progress bar."""

import io
import sys
import threading
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from libraries import anndata, h5py, zarr
from numpy.testing import assert_allclose
from oracle import assert_exact, assert_same_fit, peak_bytes, with_spectrum

import fastpca
from fastpca import PCA, IncrementalPCA, KernelPCA, TruncatedSVD
from fastpca._core import progress as _progress
from fastpca._tables.chunks import stack_chunks
from fastpca._tables.open import open_table

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def _little_memory():
    with fastpca.config_context(working_memory=0.25):
        yield


little_memory = pytest.mark.usefixtures("_little_memory")


class Rows:
    """It has a shape and slices of rows, and no more. It notes what is read."""

    def __init__(self, X, chunks=None):
        self.X, self.shape, self.chunks, self.reads = X, X.shape, chunks, []

    def __getitem__(self, rows):
        self.reads.append((rows.start, rows.stop))
        return self.X[rows].copy()


@pytest.fixture(params=["memmap", "h5py", "zarr", "anndata csr", "anndata csc"])
def store(request, tmp_path):
    files = []

    def put(X):
        path = tmp_path / "data.h5ad"
        if request.param == "memmap":
            X.tofile(path)
            return np.memmap(path, X.dtype, "r", shape=X.shape)
        if request.param == "zarr":
            return zarr.array(X, chunks=(128, 16), store=path)
        if request.param == "h5py":
            files.append(h5py.File(path, "w"))
            return files[0].create_dataset("X", data=X, chunks=(64, 8), compression="gzip")
        anndata.AnnData(sp.csr_matrix(X).asformat(request.param[-3:])).write_h5ad(path)
        backed = anndata.read_h5ad(path, backed="r")
        files.append(backed.file)
        return backed.X

    yield put
    for file in files:
        file.close()


@little_memory
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_libraries(store, dtype, rng):
    X = with_spectrum((3000, 24), "power law", rng, 1, dtype) * (rng.random((3000, 24)) < 0.5)
    stored, tolerance = store(X), 1e-4 if dtype == np.float32 else 1e-9
    for kind in (PCA, IncrementalPCA, TruncatedSVD):
        model = kind(4)
        scores = model.fit_transform(stored)
        assert_exact(model, X, center=kind is not TruncatedSVD)
        assert scores.dtype == dtype
        assert_allclose(scores, model.transform(X), atol=tolerance)


@little_memory
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("spectrum", ["power law", "one giant"])
@pytest.mark.parametrize(
    ("route", "shape"),
    [
        ("scatter", (900, 40)),
        ("gram", (50, 700)),
        ("krylov", (400, 380)),
        ("svd", (900, 40)),
        ("svd", (40, 700)),
    ],
)
def test_every_route(kind, spectrum, route, shape, force_route, rng):
    X, weights = with_spectrum(shape, spectrum, rng, 100), rng.random(shape[0])
    weights[: len(X) // 3] = 0
    force_route("svd" if (route, spectrum) == ("gram", "one giant") else route)
    model = PCA(3).fit(Rows(kind(X)), sample_weight=weights)
    assert_exact(model, X, sample_weight=weights)
    assert_allclose(model.score_samples(Rows(kind(X))), model.score_samples(X), rtol=1e-6)


@little_memory
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_one_aligned_pass_however_the_mean_drifts(kind, rng):
    X = with_spectrum((20_000, 10), "power law", rng) + np.geomspace(1, 30, 20_000)[:, None]
    rows, model = Rows(X, chunks=(300, 10)), kind(3)
    assert peak_bytes(model.fit, rows) < X.nbytes / 2
    starts, stops = np.array(rows.reads).T
    assert ([0, *stops[:-1]], stops[-1]) == (list(starts), len(X))
    assert not (starts % 300).any()
    assert model.solver_report_.passes == 1
    assert_exact(model, X)


@little_memory
def test_the_next_chunk_is_fetched_while_this_one_is_used(rng):
    X, both_are_busy = rng.standard_normal((3000, 10)), threading.Barrier(2)

    class Watched(Rows):
        def __getitem__(self, part):
            if part.start:
                both_are_busy.wait(60)
            return super().__getitem__(part)

    def copy(chunk):
        if chunk.first_row + chunk.shape[0] < len(X):
            both_are_busy.wait(60)
        return chunk.array

    assert_allclose(stack_chunks(open_table(Watched(X)), copy), X, 0)


class OneThreadRows(Rows):
    """Like a database's cursor, or h5py within ``items()``, it serves only one thread."""

    def __getitem__(self, rows):
        assert threading.current_thread() is threading.main_thread()
        return super().__getitem__(rows)


@little_memory
@pytest.mark.parametrize("shape", [(900, 12), (30, 400)], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        PCA(2),
        PCA(2, svd_solver="full"),
        TruncatedSVD(2),
        IncrementalPCA(2),
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        fastpca.ProbabilisticPCA(2),
        fastpca.ResistantPCA(2, random_state=0),
        fastpca.RobustPCA(),
        fastpca.SparsePCA(2),
    ],
    ids=repr,
)
def test_only_the_calling_thread_reads(model, shape, monkeypatch, rng):
    monkeypatch.setattr("fastpca._core.threads.LEAST_SHARE_SECONDS", 1e-9)
    X = with_spectrum(shape, "power law", rng, 1)
    scores = model.fit(OneThreadRows(X)).transform(OneThreadRows(X))
    assert_allclose(scores, model.transform(X), atol=1e-8)
    found = model.inverse_transform(OneThreadRows(np.tile(scores, (4000 // len(X), 1))))
    assert_allclose(found[: len(X)], model.inverse_transform(scores), atol=1e-8)


# With little memory, a read takes up to 655 rows of 10 float64.
HEIGHTS = (100, 400, 1, 599, 1000, 300, 300, 300)
ALIGNED_STOPS = [501, 1100, 1755, 2400, 3000]


class RectilinearRows(Rows):
    """It describes its chunks as a rectilinear Zarr array does."""

    def __init__(self, X):
        self.X, self.shape, self.read_chunk_sizes, self.reads = X, X.shape, (HEIGHTS, (10,)), []

    @property
    def chunks(self):
        raise NotImplementedError


@little_memory
@pytest.mark.parametrize(
    "kind",
    [RectilinearRows, partial(Rows, chunks=(HEIGHTS, 10))],
    ids=["as in Zarr", "as in xarray"],
)
def test_reads_align_with_chunks_of_several_heights(kind, rng):
    X = with_spectrum((3000, 10), "power law", rng)
    assert_exact(PCA(2).fit(rows := kind(X)), X)
    assert rows.reads == list(pairwise([0, *ALIGNED_STOPS]))


@little_memory
@pytest.mark.parametrize("heights", [(100, 200), (2000, 2000, 5), (0, 3000, 0)], ids=str)
def test_heights_that_are_out_of_date(heights, rng):
    """A slice of a DataArray keeps those of the whole."""
    X = with_spectrum((3000, 10), "power law", rng)
    assert_exact(PCA(2).fit(Rows(X, chunks=(heights, 10))), X)


@pytest.fixture
def _rectilinear_chunks():
    pytest.importorskip("zarr", minversion="3.2")  # It needs Python 3.12.
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


@little_memory
@pytest.mark.parametrize(
    "grid",
    [{"chunks": [HEIGHTS, (4, 6)]}, {"chunks": (50, 2), "shards": [(100, 900, 2000), (4, 6)]}],
    ids=["chunks", "shards"],
)
@pytest.mark.usefixtures("_rectilinear_chunks")
def test_rectilinear_zarr(grid, rng):
    X = with_spectrum((3000, 10), "power law", rng, 1)
    stored = zarr.create_array({}, shape=X.shape, dtype=X.dtype, **grid)
    stored[:] = X
    for kind in (PCA, IncrementalPCA):
        scores = (model := kind(3)).fit_transform(stored)
        assert_exact(model, X)
        assert_allclose(scores, model.transform(X), atol=1e-9)
    stops = [rows.stop for rows, _ in open_table(stored).chunks()]
    assert stops == ([650, 1300, 1950, 2600, 3000] if "shards" in grid else ALIGNED_STOPS)


@little_memory
@pytest.mark.parametrize("factor", [1, 1e170])
def test_options_and_any_scale(factor, rng):
    X = with_spectrum((2000, 12), "power law", rng, 3) * factor
    X[5, 2] = np.nan
    options = {"standardize": True, "feature_weight": np.arange(12) - 2.0 != 0}
    found, expected = (PCA(0.7, **options).fit(data) for data in (Rows(X), X))
    assert_allclose(found.components_, expected.components_, atol=1e-10)
    assert_allclose(found.mean_, expected.mean_)


@little_memory
def test_errors_name_the_row_and_stop_the_reading(rng):
    X = rng.standard_normal((9000, 10))
    model, X[2345, 7] = PCA(2).fit(X), np.inf
    kernel = KernelPCA(2, kernel="rbf").fit(X[:30])
    for call in (PCA(2).fit, IncrementalPCA(2).partial_fit, model.transform, kernel.transform):
        with pytest.raises(ValueError, match=r"infinity in column 7, at row index 2345\b"):
            call(rows := Rows(X))
        assert max(stop for _, stop in rows.reads) < 4000
    rows.shape = (9500, 10)
    X[2345, 7] = 0
    with pytest.raises(ValueError, match="must give those rows"):
        PCA(2).fit(rows)
    assert_allclose(kernel.transform(Rows(X)), kernel.transform(X))


def test_data_that_fits_is_kept_between_passes(force_route, rng):
    X = with_spectrum((400, 380), "power law", rng, 1)
    force_route("krylov")
    with fastpca.config_context(working_memory=3):
        model = PCA(3).fit(rows := Rows(X))
    assert sum(stop - start for start, stop in rows.reads) <= 2 * len(X)
    assert_same_fit(model, PCA(3).fit(X))


class Terminal(io.StringIO):
    """Stands in for standard error."""

    def isatty(self):
        return True


@pytest.mark.parametrize(
    "work",
    [
        lambda X: PCA(2).fit(X),
        lambda X: PCA(2).fit(sp.csr_array(X * (X > 1))),
        lambda X: PCA(2).fit(X[:9]).transform(Rows(X)),
        lambda X: IncrementalPCA(2).fit(X),
        lambda X: KernelPCA(2, kernel="rbf").fit(X[:400]),
    ],
)
@pytest.mark.parametrize(
    ("delay", "stream", "progress", "shows"),
    [
        (0, Terminal, True, True),
        (0, Terminal, False, False),
        (0, io.StringIO, True, False),
        (999, Terminal, True, False),
    ],
)
def test_a_bar_shows_only_for_long_work_on_a_terminal(
    work, delay, stream, progress, shows, monkeypatch, rng
):
    monkeypatch.setattr(_progress, "DELAY_SECONDS", delay)
    # Only the calling thread draws, and a helper might take every block of work this short.
    monkeypatch.setattr("fastpca._core.threads._Pool.call", lambda *_: None)
    monkeypatch.setattr("sys.stderr", stderr := stream())
    with fastpca.config_context(progress=progress, working_memory=8):
        work(rng.standard_normal((20_000, 20)))
    assert ("fastpca, pass" in stderr.getvalue()) == shows


@pytest.mark.parametrize("name", ["stderr", "stdout"])
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_missing_or_closed_stream_does_not_stop_a_fit(name, is_closed, monkeypatch, rng):
    (closed := io.TextIOWrapper(io.BytesIO())).close()
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", Terminal())
    monkeypatch.setattr(sys, name, closed if is_closed else None)
    with fastpca.config_context(working_memory=1):
        assert_exact(PCA(2).fit(Rows(X := rng.standard_normal((9000, 20)))), X)


def test_a_long_call_gets_a_bar_and_tqdm_is_optional(monkeypatch):
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", stderr := Terminal())
    written = threading.Event()
    stderr.flush = lambda: stderr.getvalue() and written.set()
    with _progress.computation(), _progress.one_call("decomposing"):
        assert written.wait(60)
    assert "decomposing" in stderr.getvalue()
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert KernelPCA(2, kernel="rbf").fit(np.arange(400.0)[:, None] / 99).eigenvalues_.all()
