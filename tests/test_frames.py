"""Input that is read from its buffers, converted once, or selected once. NumPy is the oracle."""

import gc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal
from oracle import peak_bytes

import fastpca
from fastpca import PCA
from fastpca._tables import open_table
from fastpca._tables.views import Selected

pytestmark = pytest.mark.usefixtures("backend")

TYPES = ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
FLOAT64 = np.dtype(float)


def arrow_table(columns, gaps):
    """In uneven chunks, one of them empty, that start inside their buffers and differ by column."""
    chunked = {}
    for j, (name, values) in enumerate(columns.items()):
        whole = pa.array(np.r_[values[:3], values], mask=np.r_[[False] * 3, gaps[:, j]])[3:]
        chunked[name] = pa.chunked_array([whole[: j + 1], whole[:0], whole[j + 1 : 40], whole[40:]])
    return pa.table(chunked)


HOLDERS = {
    "arrow": arrow_table,
    "arrow batch": lambda *given: arrow_table(*given).combine_chunks().to_batches()[0],
    "polars": lambda *given: pl.from_arrow(arrow_table(*given), rechunk=False),
    "arrow-backed": lambda *given: arrow_table(*given).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": lambda columns, gaps: pd.DataFrame(columns).convert_dtypes().mask(gaps),
    "objects": lambda columns, gaps: pd.DataFrame(columns).astype(object).mask(gaps, None),
    "categories": lambda columns, gaps: pd.DataFrame(columns).astype("category").mask(gaps),
    "reversed": lambda *given: HOLDERS["nullable"](*given)[::-1].copy()[::-1],
    "decimals too": lambda *given: HOLDERS["polars"](*given).cast({"i2": pl.Decimal(9, 2)}),
    "lists": lambda *given: HOLDERS["objects"](*given).to_numpy().tolist(),
    "object array": lambda *given: HOLDERS["objects"](*given).to_numpy(),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("n", [50, 7000])
def test_every_block_has_the_columns_values_and_gaps(holder, n, rng):
    columns = {name: rng.integers(-100, 100, n).astype(name) for name in TYPES}
    columns |= {"bool": rng.random(n) < 0.5, "u8": rng.integers(0, 2**40, n, np.uint64)}
    gaps = (rng.random((n, len(TYPES))) < 0.1) & (np.arange(len(TYPES)) % 3 != 1)
    expected = np.where(gaps, np.nan, np.array([*columns.values()], float).T)
    table = open_table(HOLDERS[holder](columns, gaps))
    gc.collect()
    every, some = slice(None), np.array([9, 0, 3])
    indices = [(every, every), (slice(5, 45), some), (slice(None, None, 7), slice(2, 5))]
    for rows, chosen in [*indices, (np.array([41, 0, 41, n - 1]), every)]:
        assert_array_equal(table.read(rows, chosen, FLOAT64), expected[rows, chosen])
    assert_array_equal(table.for_many_passes().read(every, every, FLOAT64), expected)


@pytest.mark.parametrize("form", [np.asarray, np.transpose, np.flip, pd.DataFrame])
def test_every_half_precision_number_widens_exactly(form):
    X = form(np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64))
    with np.errstate(invalid="ignore"):
        found = open_table(X).read(slice(None), slice(None), FLOAT64)
        assert_array_equal(found, np.asarray(X).astype(float))


def test_lists_with_other_numbers_are_left_to_numpy():
    for odd in (Decimal("2.5"), np.float32(2.5), "2.5"):
        assert_array_equal(PCA(1).fit([[1, 0.5], (3, odd)]).mean_, [2, 1.5])


def joined(X):
    return pd.concat([pd.Series(column.copy()) for column in X.T], axis=1)


@pytest.mark.parametrize("form", [joined, lambda X: pd.DataFrame(X).astype("Float64")])
def test_a_frame_is_not_copied_beyond_working_memory(form, backend, rng):
    if backend == "numpy":
        pytest.skip("The reference's own blocks are as large as this frame.")
    X = rng.standard_normal((300, 4)) @ rng.standard_normal((4, 4000)) + rng.random((300, 4000))
    frame, model = form(X), PCA(2)
    expected = np.linalg.svdvals(X - X.mean(axis=0))[:2]
    assert_allclose(model.fit(frame).singular_values_, expected)
    with fastpca.config_context(working_memory=8):
        assert peak_bytes(model.fit, frame) < X.nbytes
    assert_allclose(model.singular_values_, expected)


@pytest.mark.parametrize("form", [pd.DataFrame, lambda data: pl.DataFrame(data), pa.table])
@pytest.mark.parametrize("n", [20, 300])
def test_a_copy_never_rounds_large_integers(form, n, rng):
    X = rng.integers(0, 50, (n, 400))
    frame = form({f"x{j}": column + 2**60 * (j == 3) for j, column in enumerate(X.T)})
    expected = np.linalg.svdvals(X - X.mean(axis=0))[:2]
    assert_allclose(PCA(2).fit(frame).singular_values_, expected, 1e-10)


@pytest.fixture
def dummies(rng):
    frame = pd.DataFrame({"age": rng.integers(5, size=200), "town": rng.zipf(1.3, 200) % 40})
    return pd.get_dummies(frame, columns=["town"], sparse=True)


def test_sparse_columns_take_the_sparse_route(dummies):
    assert open_table(dummies).kind == "sparse"
    X, model = dummies.to_numpy(float), PCA(3).fit(dummies)
    assert_allclose(model.singular_values_, np.linalg.svdvals(X - X.mean(axis=0))[:3])
    assert_allclose(model.transform(dummies), (X - X.mean(0)) @ model.components_.T, atol=1e-12)
    assert list(model.feature_names_in_) == list(dummies)
    far = dummies.assign(age=dummies["age"] + 2**60)
    assert_allclose(PCA(3).fit(far).singular_values_, model.singular_values_)
    with pytest.raises(ValueError, match=r"NaN.*column 'gaps', at row index 0"):
        model.fit(dummies.assign(gaps=pd.arrays.SparseArray([np.nan] * 200)))


@pytest.mark.parametrize(
    "model",
    [
        PCA(2, svd_solver="full"),
        PCA(2, standardize=True),
        fastpca.IncrementalPCA(2),
        fastpca.KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        fastpca.KernelPCA(2, kernel="rbf"),
        fastpca.ProbabilisticPCA(2),
        fastpca.ResistantPCA(1, random_state=0),
        fastpca.RobustPCA(),
        fastpca.SparsePCA(2, alpha=0.1),
        fastpca.TruncatedSVD(2),
    ],
    ids=repr,
)
def test_every_estimator_takes_a_sparse_frame(model, dummies, rng):
    frame = dummies.assign(age=rng.standard_normal(200), size=rng.standard_normal(200) / 2)
    dense = pd.DataFrame(frame.to_numpy(float), columns=frame.columns)
    assert_allclose(model.fit_transform(frame), model.fit_transform(dense), atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf", lambda a, b: np.minimum(a, b).sum()])
def test_kernels_read_a_sparse_frame_as_dense(kernel, dummies):
    dense = pd.DataFrame(dummies.to_numpy(float), columns=dummies.columns)
    found, expected = (fastpca.KernelPCA(1, kernel=kernel).fit(X) for X in (dummies, dense))
    assert_allclose(scores := found.transform(dummies), expected.transform(dense), atol=1e-9)
    if not callable(kernel):
        assert_allclose(
            *(model.inverse_transform(scores) for model in (found, expected)), atol=1e-6
        )


@pytest.mark.parametrize("types", [[">f8"] * 3, [">f4", "<f8", ">i2"]], ids=str)
@pytest.mark.parametrize("n", [50, 30_000])
def test_big_endian_frames(n, types, rng):
    X = rng.integers(0, 99, (n, 3))
    frame = pd.DataFrame({j: X[:, j].astype(stored) for j, stored in enumerate(types)})
    assert_allclose(PCA(2).fit_transform(frame), PCA(2).fit_transform(X), atol=1e-8)


MASKED = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "frame": joined,
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "bytes": lambda X: scipy.sparse.csr_matrix(X.astype(np.uint8)),
}


@pytest.mark.parametrize("form", MASKED)
@pytest.mark.parametrize("working_memory", [1024, 0.25])
def test_a_mask_gives_the_fit_of_its_columns(form, working_memory, rng):
    X = rng.poisson(rng.random((200, 1)) * rng.random(3000) * 2).astype(float)
    kept, given = rng.random(3000) < 0.2, MASKED[form](X)
    with fastpca.config_context(working_memory=working_memory):
        model = PCA(2, feature_weight=kept).fit(given)
        view = Selected(open_table(given), np.flatnonzero(kept))
        assert (view.for_many_passes() is view) == (working_memory < 1)
    centered = X - X.mean(axis=0)
    assert_allclose(model.singular_values_, np.linalg.svdvals(centered[:, kept])[:2])
    assert_allclose(model.mean_, X.mean(axis=0))
    assert_allclose(model.transform(given), centered @ model.components_.T, atol=1e-10)


@pytest.mark.parametrize("form", [*MASKED][:-1])
def test_a_mask_keeps_the_users_column_numbers(form, rng):
    X, kept = rng.random((20, 90)), np.arange(90) % 3 == 1
    X[5, 0] = np.nan
    assert np.isnan(PCA(2, feature_weight=kept).fit(MASKED[form](X)).mean_).tolist() == [
        j == 0 for j in range(90)
    ]
    X[7, 40] = np.inf
    with pytest.raises(ValueError, match="infinity in column 40, at row index 7"):
        PCA(2, feature_weight=kept).fit(MASKED[form](X))
