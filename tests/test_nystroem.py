"""The Nyström approximation."""

import numpy as np
import pytest
import scipy.sparse
from kernel_oracle import assert_kernel_contract, centered, kernel_matrix
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_swiss_roll

from fastpca import KernelPCA

pytestmark = pytest.mark.usefixtures("backend")


def nystroem(count, n_landmarks=None, **options):
    options = {"kernel": "rbf", "random_state": 0} | options
    return KernelPCA(count, eigen_solver="nystroem", n_landmarks=n_landmarks, **options)


def test_the_default_landmarks_give_the_top_ten_within_two_percent(rng):
    X = rng.standard_normal((2500, 12))
    model, exact = nystroem(10).fit(X), KernelPCA(10, kernel="rbf").fit(X)
    assert model.solver_report_.route == "nystroem"
    assert_allclose(model.eigenvalues_, exact.eigenvalues_, rtol=0.02)
    assert_allclose(model.explained_variance_ratio_, exact.explained_variance_ratio_, rtol=0.02)
    assert (model.eigenvalues_ <= exact.eigenvalues_).all()


@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_scores_are_centered_orthogonal_and_near_the_exact_ones(form, offset):
    X = form(make_swiss_roll(600, random_state=0)[0] + offset)
    model, exact = nystroem(4, 150, gamma=0.005), KernelPCA(4, kernel="rbf", gamma=0.005)
    scores = model.fit_transform(X)
    assert scores.dtype == X.dtype
    assert_allclose(scores, model.transform(X), atol=1e-6)
    assert_allclose(scores, exact.fit_transform(X), atol=2e-3)
    assert_allclose(scores.mean(axis=0), 0, atol=1e-6)
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(4), atol=1e-5)


def test_landmarks_that_span_the_feature_space_are_exact(rng):
    X = rng.standard_normal((200, 2)) + 1
    model = nystroem(8, 30, kernel="poly", degree=2).fit(X)
    assert_kernel_contract(model, X)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)
    assert not model.transform(X)[:, 5:].any()
    assert nystroem(None, 30, kernel="poly", degree=2).fit_transform(X).shape == (200, 5)
    assert_kernel_contract(nystroem(3, 200).fit(X), X)
    assert nystroem(None, 30).fit_transform(np.ones((50, 2))).shape == (50, 0)


def test_a_precomputed_kernel_that_is_indefinite(rng):
    X = rng.standard_normal((220, 5)) @ rng.standard_normal((5, 5))
    K = (X * [1, 1, 1, -1, -1]) @ X[:200].T
    model = nystroem(3, 40, kernel="precomputed").fit(K[:200])
    assert_kernel_contract(model, K=K[:200])
    expected = centered(K[200:], K[:200]) @ model.eigenvectors_ / np.sqrt(model.eigenvalues_)
    assert_allclose(model.transform(K[200:]), expected, atol=1e-8)
    with pytest.warns(UserWarning, match="positive part"):
        assert nystroem(None, 40, kernel="precomputed").fit_transform(K[:200]).shape == (200, 3)


def test_a_callable(rng):
    X = rng.standard_normal((60, 2))
    model = nystroem(3, 20, kernel=lambda x, y: (x @ y / 2 + 1) ** 2).fit(X)
    assert_kernel_contract(model, K=kernel_matrix("poly", X, degree=2))


def test_the_seed_chooses_the_landmarks(rng):
    X = rng.standard_normal((200, 5))
    first, again, other = (nystroem(2, 20, random_state=s).fit_transform(X) for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert abs(first - other).max() > 1e-3


def test_too_few_landmarks(rng):
    with pytest.raises(ValueError, match="n_components=9 exceeds n_landmarks=5"):
        nystroem(9, 5).fit(rng.random((20, 2)))


@pytest.mark.parametrize(
    ("kernel", "change", "gamma", "tolerance"),
    [
        ("sigmoid", lambda X: X, 1, 0.02),
        ("sigmoid", lambda X: X, None, 0.02),
        ("poly", lambda X: X + 1000, None, 0.02),
        ("poly", lambda X: X * [100, 1, 1, 1, 1], None, 1e-3),
    ],
)
def test_indefinite_and_graded_kernels(kernel, change, gamma, tolerance, rng):
    X = change(rng.standard_normal((1200, 5)))
    exact = np.linalg.eigvalsh(centered(kernel_matrix(kernel, X, gamma=gamma)))[:-11:-1]
    model = KernelPCA(10, kernel=kernel, gamma=gamma, eigen_solver="nystroem", random_state=0)
    scores = model.set_params(n_landmarks=600).fit_transform(X)
    assert_allclose(model.eigenvalues_, exact, rtol=tolerance)
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(10), atol=1e-9)
    assert_allclose(model.transform(X), scores, atol=1e-7 * abs(scores).max())
