"""Sparse input gets the dense answer, in place."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_contract, assert_exact, assert_same_fit, peak_bytes, prepared

from fastpca import PCA, IncrementalPCA, TruncatedSVD

pytestmark = pytest.mark.usefixtures("backend")
FORMATS = [sp.csr_array, sp.csc_array]


def counts(rng, n, d, density=0.05, dtype=np.float64):
    """Dense, with columns whose fill and size fall."""
    fill = np.minimum(density * np.linspace(2, 0.1, d), 1)
    X = rng.integers(1, 9, (n, d)) * (rng.random((n, d)) < fill) * np.arange(1, d + 1) ** -0.3
    return X.astype(dtype)


@given(
    st.sampled_from([(1, 5), (9, 1), (40, 7), (30, 200), (500, 60), (60, 60)]),
    st.sampled_from([0.02, 0.1, 0.6, 5]),
    st.sampled_from([1, 3, None, 0.8]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 2**32),
)
def test_any_options_meet_the_contract(shape, density, k, dtype, seed):
    rng, (n, d) = np.random.default_rng(seed), shape
    X = counts(rng, n, d, density, dtype)
    X[:, rng.random(d) < 0.05] += rng.choice([0, 5, 2000])
    options = {
        "center": bool(rng.random() < 0.8),
        "standardize": bool(rng.integers(2)),
        "feature_weight": np.r_[1, rng.integers(0, 3, d - 1)] if rng.integers(2) else None,
    }
    weights = np.r_[1, rng.integers(0, 4, n - 1)] if rng.integers(2) else None
    dense = PCA(**options).fit(X, sample_weight=weights)
    k = min(k, dense.n_components_) if isinstance(k, int) else k
    S, model = rng.choice(FORMATS)(X), PCA(k, **options)
    scores = model.fit_transform(S, sample_weight=weights)
    dense.set_params(n_components=k).fit(X, sample_weight=weights)
    if n > 1 and (weights is None or weights.sum() > 1):
        assert_exact(model, X, sample_weight=weights, **options)
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    assert (model.n_components_, scores.dtype) == (dense.n_components_, dtype)
    assert_allclose(model.noise_variance_, dense.noise_variance_, rtol=20 * tolerance, atol=1e-12)
    assert_allclose(scores, model.transform(X), atol=tolerance * (1 + abs(scores).max()))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("route", "shape"),
    [("scatter", (9000, 90)), ("gram", (90, 900)), ("krylov", (9000, 400)), ("svd", (900, 60))],
)
@pytest.mark.parametrize(("dtype", "start"), [(np.float32, 2020), (np.float64, 1.7e9)])
def test_a_full_column_far_from_zero(kind, route, shape, dtype, start, force_route, rng):
    X = counts(rng, *shape)
    X[:, 3], X[:, 7] = start + rng.integers(0, 5, len(X)), start + 0.1
    X = X.astype(dtype)
    force_route(route, *[dtype] * (route == "krylov"))
    model = PCA(5).fit(kind(X))
    assert_exact(model, X)
    expected = prepared(X)[0] @ model.components_.T
    for rows in (slice(None), slice(1)):
        assert_allclose(
            model.transform(kind(X[rows])), expected[rows], atol=100 * np.finfo(dtype).eps
        )


@pytest.mark.parametrize("stored", [bool, np.uint8, np.int64, np.longdouble, np.float32])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "wide indices"])
def test_formats_and_types(form, stored, rng):
    X = counts(rng, 60, 12, 0.1).astype(stored)
    S = sp.csr_matrix(X).asformat(form.replace("wide indices", "csr"))
    if form == "wide indices":
        S.indices, S.indptr = S.indices.astype(np.int64), S.indptr.astype(np.int64)
    assert_same_fit(PCA(3).fit(S), PCA(3).fit(X), 1e-4 if stored == np.float32 else 1e-9)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("stored", [bool, np.uint8, np.float64])
@pytest.mark.parametrize("repeats", [True, False])
def test_duplicate_and_unsorted_entries(kind, stored, repeats, rng):
    indices = np.concatenate([rng.choice(40, 6, replace=repeats) for _ in range(40)])
    S = kind((rng.integers(1, 200, 240).astype(stored), indices, np.arange(41) * 6), (40, 40))
    X, before = S.toarray(), S.copy()
    S.has_canonical_format = True  # The flag is not to be trusted.
    S.data.flags.writeable = S.indices.flags.writeable = False
    model = PCA(4, standardize=True)
    assert_allclose(model.fit_transform(S), model.transform(X), atol=1e-10)
    assert_same_fit(model, PCA(4, standardize=True).fit(X))
    assert_array_equal(S.indices, before.indices)


@pytest.mark.parametrize("k", [None, 0.9, "mle", 0])
def test_every_form_of_n_components_and_no_entries(k, rng):
    for X in (counts(rng, 80, 20), np.zeros((30, 6))):
        found, expected = PCA(k).fit(sp.csr_array(X)), PCA(k).fit(X)
        assert_allclose(
            found.explained_variance_ratio_, expected.explained_variance_ratio_, atol=1e-14
        )
        assert_allclose(found.transform(sp.csr_array(X)), found.transform(X), atol=1e-13)


@pytest.mark.parametrize("factor", [1e160, 1e-170])
@pytest.mark.parametrize("kind", [PCA, TruncatedSVD, IncrementalPCA])
def test_any_scale(kind, factor, rng):
    S = sp.csc_array(counts(rng, 200, 20))
    found, expected = kind(3).fit(S * factor), kind(3).fit(S)
    assert_allclose(found.components_, expected.components_, atol=1e-10)
    assert_allclose(found.explained_variance_ratio_, expected.explained_variance_ratio_)
    assert_allclose(found.singular_values_ / factor, expected.singular_values_)


@pytest.mark.parametrize("kind", FORMATS)
def test_nan_is_named_unless_its_column_is_ignored(kind, rng):
    X = counts(rng, 50, 8, 0.1)
    model, X[31, 5] = PCA(2).fit(X), np.nan
    for call in (PCA(2).fit, model.transform, model.score, TruncatedSVD().fit):
        with pytest.raises(ValueError, match=r"NaN.*column 5, at row index 31"):
            call(kind(X))
    model.set_params(feature_weight=np.arange(8) != 5)
    assert_allclose(model.fit_transform(kind(X)), model.fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("kind", [*FORMATS, sp.bsr_array])
@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 2, 9), ("indices", 0, -1), ("indptr", 0, 1), ("indptr", 2, 8), ("indptr", -1, 99)],
)
def test_a_corrupt_structure_is_refused(kind, part, place, value):
    S = kind(np.eye(9))
    model, getattr(S, part)[place] = PCA(2).fit(S), value
    for call in (PCA(2).fit, model.transform, TruncatedSVD().fit, IncrementalPCA().partial_fit):
        with pytest.raises(ValueError, match=f"corrupt: its {part}"):
            call(S)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("d", [150, 900])
def test_the_matrix_is_not_copied(kind, d, rng):
    n = 10**7 // d
    S = kind(sp.random_array((n, d), density=0.1, random_state=rng) * np.arange(1.0, d + 1) ** -1)
    assert peak_bytes(PCA(2).fit, S) < S.data.nbytes + S.indices.nbytes + 8 * d * d


@pytest.mark.parametrize("kind", FORMATS)
def test_empty_columns_cost_no_more_than_the_result(kind, rng):
    S = kind(sp.random_array((100, 200_000), density=1e-4, random_state=rng))
    model = TruncatedSVD(10)
    assert peak_bytes(model.fit_transform, S) < 2 * model.components_.nbytes
    used = np.unique(S.nonzero()[1])
    assert_contract(S[:, used].toarray(), model.singular_values_, model.components_[:, used])
    narrow = sp.hstack([S[:, used], sp.csr_array((100, 3000))], format=S.format)
    found, expected = (PCA(3, whiten=True).fit(X) for X in (narrow, narrow.toarray()))
    assert_same_fit(found, expected)
    assert_allclose(
        found.transform(narrow[:2]), expected.transform(narrow[:2].toarray()), atol=1e-9
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_truncated_svd_is_exact_on_noise(dtype, rng):
    S = sp.random_array((1500, 500), density=0.02, format="csr", dtype=dtype, random_state=rng)
    model = TruncatedSVD(20).fit(S)
    assert_contract(S.toarray().astype(float), model.singular_values_, model.components_)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_truncated_svd_variances_do_not_cancel(kind, rng):
    X = rng.standard_normal((200, 6)) + 1e7
    model = TruncatedSVD(3).fit(kind(X))
    A = prepared(X)[0]
    variances = (A @ model.components_.T).var(axis=0)
    assert_allclose(model.explained_variance_, variances, rtol=1e-7)
    assert_allclose(model.explained_variance_ratio_, variances / A.var(axis=0).sum(), rtol=1e-7)


def test_float32_passes_suffice_beside_a_large_first_component(force_route, rng):
    X = counts(rng, 3000, 500, 0.1, np.float32)
    X[:, :3] = 8
    force_route("krylov", np.float32)
    model = TruncatedSVD(8).fit(sp.csr_array(X))
    assert_contract(X.astype(float), model.singular_values_, model.components_)


@pytest.mark.parametrize("standardize", [False, True])
def test_single_cell_counts(standardize, data_folder):
    with np.load(data_folder / "pbmc700.npz") as file:
        S = sp.csr_array((file["data"], file["indices"], file["indptr"]), tuple(file["shape"]))
    model = PCA(30, standardize=standardize).fit(S)
    assert_exact(model, S.toarray(), standardize=standardize)


def test_scores_do_not_depend_on_the_other_rows(rng):
    X = (rng.standard_normal((300, 3)) * [3, 1, 1] + [1e6, 0, 0]).astype(np.float32)
    model, batch = PCA(2).fit(sp.csr_array(X)), np.r_[np.zeros((900, 3), X.dtype), X]
    assert_allclose(model.transform(sp.csr_array(batch))[900:], model.transform(X), atol=1e-5)


def test_wide_data_with_a_timestamp_is_not_made_dense(rng):
    seconds = sp.csr_array(1.7e9 + 3e7 * rng.random((700, 1)))
    S = sp.hstack(
        [seconds, sp.random_array((700, 3000), density=0.01, random_state=rng)], format="csr"
    )
    model = PCA(30).fit(S)
    assert model.solver_report_.route != "svd"
    assert_exact(model, S.toarray())
