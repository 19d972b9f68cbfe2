"""Probabilistic PCA, against the Gaussian formulas with the whole covariance."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_same_fit, peak_bytes
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning

from fastpca import PCA, ProbabilisticPCA

pytestmark = pytest.mark.usefixtures("backend")


def with_gaps(rng, n, d, share=0.2, noise=0.3):
    """Rank 3 and noise, whole and with gaps."""
    X = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + rng.normal(5, noise, (n, d))
    gaps = rng.random((n, d)) < share
    gaps[0] = False
    return X, np.where(gaps, np.nan, X)


def conditioned(mean, covariance, X):
    """Each row's expected values, and its log-likelihood."""
    filled, scores = X.astype(float), np.zeros(len(X))
    for i, seen in enumerate(~np.isnan(X)):
        inner, gap = covariance[np.ix_(seen, seen)], X[i, seen] - mean[seen]
        weights = np.linalg.solve(inner, gap)
        filled[i, ~seen] = mean[~seen] + covariance[np.ix_(~seen, seen)] @ weights
        scores[i] = -(gap @ weights + np.linalg.slogdet(2 * np.pi * inner)[1]) / 2
    return filled, scores


@settings(max_examples=25)
@given(
    st.sampled_from([(80, 6), (25, 60), (60, 2)]),
    st.integers(0, 3),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_posteriors_and_a_likelihood_that_never_falls(shape, k, standardize, seed):
    rng = np.random.default_rng(seed)
    X = np.asarray(
        with_gaps(rng, *shape, share=rng.choice([0.03, 0.4]))[1], order=rng.choice(["C", "F"])
    )
    X[1] = np.nan
    model = ProbabilisticPCA(min(k, shape[1]), standardize=standardize, tol=1e-6).fit(X)
    filled, scores = conditioned(model.mean_, model.get_covariance(), X)
    assert_allclose(model.impute(X), filled, atol=1e-8)
    assert_allclose(model.score_samples(X), scores, atol=1e-8)
    assert_allclose(model.transform(X), model.transform(filled), atol=1e-8)
    assert_array_equal(model.impute(X)[~np.isnan(X)], X[~np.isnan(X)])
    assert_array_equal(model.impute(X)[1], model.mean_)
    assert (np.diff(model.log_likelihoods_) >= 0).all()
    most_likely = model.get_covariance() * (1 - 1 / np.count_nonzero(scores))
    assert_allclose(model.log_likelihoods_[-1], conditioned(model.mean_, most_likely, X)[1].mean())


def test_em_reaches_the_maximum(rng):
    X = with_gaps(rng, 30, 4, noise=1)[1]

    def loss(p):
        covariance = np.outer(p[:4], p[:4]) + np.exp(p[8]) * np.eye(4)
        return -conditioned(p[4:8], covariance, X)[1].mean()

    best = minimize(loss, np.r_[1, 0, 0, 1, np.nanmean(X, axis=0), 0])
    assert_allclose(ProbabilisticPCA(1).fit(X).log_likelihoods_[-1], -best.fun, atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 8), (20, 50)], ids=str)
def test_complete_data_has_a_closed_form_that_em_agrees_with(shape, rng):
    X = with_gaps(rng, *shape)[0]
    model, pca = ProbabilisticPCA(3).fit(X), PCA(3).fit(X)
    assert_allclose(model.transform(X), pca.transform(X))
    assert_allclose(model.noise_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-3].mean())
    assert_allclose(
        model.score(X), multivariate_normal(model.mean_, model.get_covariance()).logpdf(X).mean()
    )
    by_em = ProbabilisticPCA(3, tol=0).fit(np.r_[X, np.full((1, shape[1]), np.nan)])
    assert (model.n_iter_, by_em.solver_report_.route) == (1, "em")
    assert_same_fit(by_em, model, 1e-6)


def test_the_score_rises_with_each_iteration_and_giving_up_warns(rng):
    X, scores = with_gaps(rng, 60, 12, share=0.6)[1], []
    for max_iter in range(1, 6):
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            model = ProbabilisticPCA(4, max_iter=max_iter).fit(X)
        assert (model.n_iter_, model.converged_) == (max_iter, False)
        scores.append(model.score(X))
    assert (np.diff(scores) > 0).all()


@pytest.mark.parametrize("k", [3, 5])
def test_exactly_low_rank_data_is_completed(k, rng):
    whole, X = with_gaps(rng, 200, 20, noise=0)
    assert_allclose(ProbabilisticPCA(k).fit(X).impute(X), whole, atol=1e-5)
    assert_allclose(ProbabilisticPCA(k).fit(whole).impute(X), whole, atol=1e-5)


def test_units_offsets_and_constants(rng):
    X = with_gaps(rng, 300, 8)[1]
    plain, standard = (
        ProbabilisticPCA(3, standardize=flag).fit(X).impute(X) for flag in (False, True)
    )
    for factor in (1e-170, 1e160):
        assert_allclose(
            ProbabilisticPCA(3).fit(X * factor).impute(X * factor) / factor, plain, atol=1e-3
        )
    assert_allclose(ProbabilisticPCA(3).fit(X + 1e10).impute(X + 1e10) - 1e10, plain, atol=1e-3)
    units = np.geomspace(1e-9, 1e9, 8)
    model = ProbabilisticPCA(3, standardize=True).fit(X * units)
    assert_allclose(model.impute(X * units) / units, standard, atol=1e-3)
    assert_allclose(model.scale_, np.nanstd(X, axis=0, ddof=1) * units)
    constant = X * 0 + 0.1
    assert_array_equal(ProbabilisticPCA(2, standardize=True).fit(constant).impute(constant), 0.1)


def test_a_huge_column_does_not_hide_the_others(rng):
    whole, X = with_gaps(rng, 500, 12, noise=0.1)
    X = np.c_[X, np.where(rng.random(500) < 0.2, np.nan, 1e9 * rng.standard_normal(500))]
    errors = (ProbabilisticPCA(4).fit(X).impute(X)[:, :-1] - whole)[np.isnan(X[:, :-1])]
    assert errors.std() < 0.15


def test_frames_masks_and_float32(rng):
    X = with_gaps(rng, 50, 5)[1]
    model = ProbabilisticPCA(2)
    expected, names = model.fit(X).impute(X), list("abcde")
    masked = np.ma.masked_equal(np.nan_to_num(X, nan=99), 99)
    frame = pd.DataFrame(X, range(7, 57), names).astype("Float64")
    assert_allclose(model.fit(masked).impute(masked), expected)
    pd.testing.assert_frame_equal(
        model.fit(frame).impute(frame), pd.DataFrame(expected, frame.index, names)
    )
    assert model.impute(pl.DataFrame(X, names, orient="row").fill_nan(None)).columns == names
    single = X.astype(np.float32)
    results = (
        model.fit(single).impute(single),
        model.transform(single),
        model.components_,
        model.sample(),
    )
    assert {result.dtype.name for result in results} == {"float32"}
    assert_allclose(results[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "column 'b' is empty"), (np.inf, "infinity in column 'b'")]
)
def test_bad_columns_are_named(value, message):
    frame = pd.DataFrame({"a": [np.nan, 2, 4], "b": [1.0, 0, 5]})
    model = ProbabilisticPCA(0).fit(frame)
    with pytest.raises(ValueError, match=message):
        model.fit(frame.assign(b=value))
    assert_allclose(model.mean_, [3, 2])
    with pytest.raises(ValueError, match="ProbabilisticPCA"):
        PCA().fit(frame)


def test_samples_and_bic(rng):
    X = with_gaps(rng, 300, 8)[1]
    model = ProbabilisticPCA(3, standardize=True).fit(X)
    drawn = model.sample(40_000, random_state=0)
    assert_allclose(np.cov(drawn.T), model.get_covariance(), atol=0.15)
    assert_allclose(drawn.mean(axis=0), model.mean_, atol=0.05)
    assert np.argmin([ProbabilisticPCA(k).fit(X).bic(X) for k in range(5)]) == 3


def test_wide_data_needs_no_square_matrix(rng):
    X = with_gaps(rng, 40, 8000)[1]
    model = ProbabilisticPCA(3, tol=1e-4)
    assert peak_bytes(lambda: model.fit(X).score(X)) < 12 * X.nbytes


@pytest.mark.parametrize("shared", [0, 3])
def test_missing_blocks_do_not_trap_em(shared, rng):
    X = with_gaps(rng, 300, 12, noise=0.5)[0]
    X[:150, : 6 - shared] = X[150:, 6:] = np.nan
    assert_allclose(ProbabilisticPCA(3).fit(X).noise_variance_, 0.25, rtol=0.2)
