"""Covariance, precision and likelihood."""

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from fastpca import PCA

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("shape", "k"), [((60, 5), 0), ((60, 5), 2), ((60, 5), 5), ((9, 20), 3)])
@pytest.mark.parametrize("whiten", [False, True])
def test_whitening_changes_nothing(shape, k, whiten, rng):
    X, new = rng.standard_normal((2, *shape)) * np.arange(1, shape[1] + 1) + 7
    model, expected = PCA(k, whiten=whiten).fit(X), sklearn.decomposition.PCA(k, svd_solver="full")
    expected.fit(X)
    assert_allclose(model.get_covariance(), expected.get_covariance(), atol=1e-10)
    assert_allclose(model.get_precision(), expected.get_precision(), atol=1e-10)
    assert_allclose(model.score_samples(new), expected.score_samples(new))


@pytest.mark.parametrize("k", [2, 5])
def test_the_model_is_in_the_units_of_the_data(k, rng):
    X = rng.standard_normal((60, 5)) @ rng.standard_normal((5, 5)) * [1, 10, 0.1, 3, 50]
    model = PCA(k, standardize=True, feature_weight=[1, 2, 3, 2, 1]).fit(X)
    covariance = model.get_covariance()
    assert_allclose(model.score_samples(X), multivariate_normal(model.mean_, covariance).logpdf(X))
    assert_allclose(covariance @ model.get_precision(), np.eye(5), atol=1e-8)
    assert np.allclose(covariance, np.cov(X.T)) == (k == 5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("shape", "rank", "k"), [((8, 40), 8, None), ((8, 40), 8, 7), ((50, 9), 3, 3)]
)
def test_a_singular_model_has_no_density(shape, rank, k, dtype, rng):
    X = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    model = PCA(k).fit(X.astype(dtype))
    assert_array_equal(model.score_samples(rng.standard_normal((3, shape[1]))), -np.inf)
    with pytest.raises(np.linalg.LinAlgError, match="fewer components"):
        model.get_precision()


def test_a_small_residual_beside_a_giant_component(rng):
    X = rng.standard_normal((200, 4)) * [1e10, 1, 1, 1]
    model = PCA(1).fit(X)
    small = X / [1e10, 1, 1, 1]
    expected = PCA(1).fit(small * [1e4, 1, 1, 1]).score_samples(small * [1e4, 1, 1, 1])
    assert_allclose(model.score_samples(X), expected - np.log(1e6), rtol=1e-6)


@pytest.mark.parametrize("k", [1, 2])
def test_precision_beside_giant_columns(k, rng):
    units = np.array([1e9, 1e7 if k == 2 else 1, 2, 3])
    model = PCA(k).fit(rng.standard_normal((200, 4)) * units)
    outer = np.outer(units, units)
    product = (model.get_precision() * outer) @ (model.get_covariance() / outer)
    assert_allclose(product, np.eye(4), atol=1e-8)
