"""Probabilistic PCA, against the Gaussian formulas with the whole covariance."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from libraries import pl
from numpy.linalg import slogdet
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_same_fit, peak_bytes
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from fastpca import PCA, ProbabilisticPCA, load, save
from fastpca._methods.missing import choose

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


def variational(Y, W, C, noise):
    """For centered rows, term by term: the bound, the expected rows, and their expected scatter."""
    (k, d), counts = W.shape, (~np.isnan(Y)).sum(axis=0)
    filled, scatter, prior = Y.copy(), np.zeros((d, d)), W @ W.T / d + C

    def divergence(mean, covariance, prior):
        ratio = np.linalg.solve(prior, covariance)
        return (ratio.trace() + mean @ np.linalg.solve(prior, mean) - k - slogdet(ratio)[1]) / 2

    bound = np.log(2 * np.pi * np.e * noise / counts).sum() / 2  # The means' entropy.
    bound -= sum(divergence(w, C, prior) for w in W.T)
    for row, seen in zip(filled, ~np.isnan(Y), strict=True):
        V, U, m = W[:, seen], W[:, ~seen], seen.sum()
        spread = np.linalg.inv(np.eye(k) + (V @ V.T + m * C) / noise)
        z = spread @ V @ row[seen] / noise
        squares = np.sum((row[seen] - z @ V) ** 2) + (V.T @ spread @ V).trace()
        squares += m * (z @ C @ z + (C @ spread).trace()) + (noise / counts[seen]).sum()
        bound -= (squares / noise + m * np.log(2 * np.pi * noise)) / 2
        bound -= divergence(z, spread, np.eye(k))
        row[~seen] = z @ U
        if m:
            scatter += np.outer(row, row) + np.eye(d) * C.trace() * (d - m) / d
            scatter[np.ix_(~seen, ~seen)] += U.T @ spread @ U + noise * np.eye(d - m)
    return bound, filled, scatter


def posterior_of(model):
    errors = model._loading_errors
    return model._loadings, errors @ errors.T, model._residual_deviation**2


def relative_error(model, whole, X):
    """The RMSE in the gaps, over that of the columns' means."""
    errors = (model.fit(X).impute(X) - whole, np.nanmean(X, axis=0) - whole)
    return np.divide(*(np.linalg.norm(error[np.isnan(X)]) for error in errors))


@settings(max_examples=25)
@given(
    st.sampled_from([(80, 6), (25, 60), (60, 2)]),
    st.integers(0, 3),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_posteriors_and_an_objective_that_never_falls(shape, k, standardize, seed):
    rng = np.random.default_rng(seed)
    X = np.asarray(
        with_gaps(rng, *shape, share=rng.choice([0.03, 0.4]))[1], order=rng.choice(["C", "F"])
    )
    X[1] = np.nan
    model = ProbabilisticPCA(min(k, shape[1]), standardize=standardize, tol=1e-6).fit(X)
    scale = model.scale_ if standardize else np.ones(shape[1])
    bound, filled, _ = variational((X - model.mean_) / scale, *posterior_of(model))
    filled = filled * scale + model.mean_
    scores = conditioned(model.mean_, model.get_covariance(), X)[1]
    assert_allclose(model.impute(X), filled, atol=1e-8)
    assert_allclose(model.score_samples(X), scores, atol=1e-8)
    assert_allclose(model.transform(X), model.transform(filled), atol=1e-8)
    assert_array_equal(model.impute(X)[~np.isnan(X)], X[~np.isnan(X)])
    assert_array_equal(model.impute(X)[1], model.mean_)
    assert (np.diff(model.log_likelihoods_) >= 0).all()
    bound -= ((~np.isnan(X)).sum(axis=0) - 1) @ np.log(scale)
    assert_allclose(model.log_likelihoods_[-1], bound / len(X), atol=1e-4)


def test_em_reaches_the_maximum(rng):
    X = with_gaps(rng, 20, 4, noise=1)[1] + 3 * rng.standard_normal((20, 1))

    def loss(p):
        return -variational(X - p[4:8], p[None, :4], np.exp(p[None, 8:9]), np.exp(p[9]))[0] / 20

    best = minimize(loss, np.r_[3, 3, 3, 3, np.nanmean(X, axis=0), -2, 0], tol=1e-4)
    assert_allclose(ProbabilisticPCA(1).fit(X).log_likelihoods_[-1], -best.fun, atol=1e-6)


@pytest.mark.parametrize("shape", [(60, 8), (15, 50)], ids=str)
def test_variances_are_those_of_the_expected_scatter(shape, rng):
    X = with_gaps(rng, *shape, share=0.3)[1]
    model = ProbabilisticPCA(2).fit(X)
    covariance = variational(X - model.mean_, *posterior_of(model))[2] / (len(X) - 1)
    V, variances = model.components_, model.explained_variance_
    assert_allclose(variances, np.diag(V @ covariance @ V.T))
    assert_allclose(model.explained_variance_ratio_, variances / covariance.trace())
    assert_allclose(model.get_covariance().trace(), covariance.trace())


@pytest.mark.parametrize("shape", [(100, 10), (30, 200)], ids=str)
def test_one_gap_gives_nearly_pca_even_for_components_that_the_prior_drops(shape, rng):
    whole = with_gaps(rng, *shape)[0]
    X = whole.copy()
    X[0, 0] = np.nan
    model = ProbabilisticPCA(8).fit(X)
    whole[0, 0] = model.impute(X)[0, 0]
    expected = ProbabilisticPCA(8).fit(whole)
    assert len(model._loadings) < 8
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=0.01)
    assert_allclose(model.noise_variance_, expected.noise_variance_, rtol=0.01)
    assert_allclose(abs(model.components_ @ expected.components_.T), np.eye(8), atol=0.05)


def test_a_fit_of_complete_data_imputes_by_its_covariance(rng):
    whole, X = with_gaps(rng, 40, 6)
    model = ProbabilisticPCA().fit(whole)
    assert model.n_components_ == 5
    assert_allclose(model.impute(X), conditioned(model.mean_, model.get_covariance(), X)[0])
    # Nothing of an earlier posterior is left.
    assert_array_equal(ProbabilisticPCA().fit(X).fit(whole).impute(X), model.impute(X))


@pytest.mark.parametrize("shape", [(100, 30), (20, 100), (300, 10)], ids=str)
def test_the_default_count_and_too_large_a_one_impute_as_well_as_the_rank(shape, rng):
    whole, X = with_gaps(rng, *shape)
    right, default, large = (ProbabilisticPCA(k) for k in (3, None, 9))
    errors = [relative_error(model, whole, X) for model in (right, default, large)]
    assert max(errors) < 1.05 * errors[0] < 0.4
    assert default.n_components_ in (3, 4)
    assert_array_equal(ProbabilisticPCA().fit(X).components_, default.components_)


@pytest.mark.parametrize(("shape", "k"), [((6, 400), 2), ((60, 20), None), ((20, 20), 19)], ids=str)
def test_noise_is_imputed_as_well_as_by_the_means(shape, k, rng):
    whole = rng.standard_normal(shape)
    X = np.r_[whole[:2], np.where(rng.random(shape) < 0.3, np.nan, whole)[2:]]
    assert relative_error(model := ProbabilisticPCA(k), whole, X) < 1.03
    assert model.n_components_ >= 1


def test_hidden_cells_refuse_factors_that_the_prior_would_keep(data_folder, rng):
    """The noise of these spectra is far larger at some wavelengths than at others."""
    whole = np.load(data_folder / "tablets.npz")["X"][:, 450:]
    X = np.where(rng.random(whole.shape) < 0.15, np.nan, whole)
    default, large = ProbabilisticPCA(tol=1e-5), ProbabilisticPCA(16, tol=1e-5)
    assert relative_error(default, whole, X) < 0.8 * relative_error(large, whole, X)
    assert default.n_components_ < 16 == len(large._loadings)


@pytest.mark.parametrize("shape", [(600, 20), (20, 600)], ids=str)
def test_large_tables_choose_on_a_sample(shape, monkeypatch, rng):
    sizes, trial = [], choose._trial
    monkeypatch.setattr(choose, "SAMPLE_SIDE", 50)
    monkeypatch.setattr(choose, "SAMPLE_CELLS", 0)
    monkeypatch.setattr(choose, "_trial", lambda S, *rest: sizes.append(S.size) or trial(S, *rest))
    X = with_gaps(rng, *shape)[1]
    X[1:, 0] = np.nan  # The sample may have nothing of this column.
    assert ProbabilisticPCA().fit(X).n_components_ in (3, 4)
    assert max(sizes) < X.size / 5


@pytest.mark.parametrize("n", [2, 3, 4])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_every_count_on_tiny_tables(n, d, rng):
    X = rng.standard_normal((n, d))
    X[0, 0] = np.nan
    for k in (None, *range(min(n, d) + 1)):
        model = ProbabilisticPCA(k).fit(X)
        assert np.isfinite(model.impute(X)).all()
        V = model.components_
        assert_allclose(V @ V.T, np.eye(model.n_components_ if k is None else k), atol=1e-12)


def test_factors_smaller_than_the_errors_of_the_start_are_found(rng):
    sizes, axes = np.geomspace(1, 1e-3, 6), np.linalg.qr(rng.standard_normal((14, 6)))[0].T
    whole = rng.standard_normal((400, 6)) * sizes @ axes + rng.normal(0, 1e-4, (400, 14))
    model = ProbabilisticPCA(6).fit(np.where(rng.random(whole.shape) < 0.2, np.nan, whole))
    assert_allclose(model.explained_variance_, PCA(6).fit(whole).explained_variance_, rtol=0.05)
    assert_allclose(model.noise_variance_, 1e-8, rtol=0.15)


def test_a_truncated_model_imputes_like_a_smaller_one(rng):
    X = with_gaps(rng, 500, 20, share=0.05)[1]
    model, smaller = ProbabilisticPCA(3).fit(X), ProbabilisticPCA(1).fit(X).impute(X)
    gap = np.linalg.norm(model.truncate(1).impute(X) - smaller)
    assert gap < 0.1 * np.linalg.norm(model.impute(X) - smaller)


def test_stored_models_answer_as_they_did(tmp_path, rng):
    old = load(Path(__file__).parent / "stored" / "version-1-gaps.npz")
    rows = pd.DataFrame([[np.nan, 1, 3], [2, np.nan, np.nan]], columns=old.feature_names_in_)
    assert_allclose(old.impute(rows), [[1.341649239, 1, 3], [2, 1.904864185, 2.129831929]])
    assert_allclose(old.transform(rows), [[-1.175101621], [0.236179874]])
    assert_allclose(old.score_samples(rows), [-1.918511243, -0.636696489])
    X = with_gaps(rng, 30, 6)[1]
    for model in (ProbabilisticPCA(0).fit(X), ProbabilisticPCA(3).fit(X).truncate(2)):
        save(model, tmp_path / "model.npz")
        assert_array_equal(load(tmp_path / "model.npz").impute(X), model.impute(X))
    del model._loading_errors
    with pytest.raises(ValueError, match="do not agree"):
        save(model, tmp_path / "model.npz") or load(tmp_path / "model.npz")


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


def test_the_objective_rises_with_each_iteration_and_giving_up_warns(rng):
    X, scores = with_gaps(rng, 60, 12, share=0.6)[1], []
    for max_iter in range(1, 6):
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            model = ProbabilisticPCA(4, max_iter=max_iter).fit(X)
        assert (model.n_iter_, model.converged_) == (max_iter, False)
        scores.append(model.log_likelihoods_[-1])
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


@pytest.mark.parametrize("k", [None, 3, 8, 10])
def test_constant_columns_change_nothing_in_the_others(k, rng):
    X = with_gaps(rng, 30, 8)[1]
    wider = np.c_[X[:, :5] * 0 + 7, X]
    found, expected = ProbabilisticPCA(k).fit(wider), ProbabilisticPCA(k and min(k, 8)).fit(X)
    assert_allclose(found.impute(wider), np.c_[np.full((30, 5), 7), expected.impute(X)])
    assert_allclose(found.get_covariance().trace(), expected.get_covariance().trace())
    assert_allclose(found.components_[:8, 5:], expected.components_, atol=1e-8)


def test_a_huge_column_does_not_hide_the_others(rng):
    whole, X = with_gaps(rng, 500, 12, noise=0.1)
    X = np.c_[X, np.where(rng.random(500) < 0.2, np.nan, 1e9 * rng.standard_normal(500))]
    errors = (ProbabilisticPCA(4).fit(X).impute(X)[:, :-1] - whole)[np.isnan(X[:, :-1])]
    assert errors.std() < 0.15


@pytest.mark.parametrize("k", [None, 12])
def test_spare_factors_do_no_harm_in_mixed_units(k, rng):
    whole, X = with_gaps(rng, 200, 14, noise=0.1)
    for units in (np.geomspace(1e-6, 1e6, 14), np.r_[np.ones(13), 1e9]):
        model = ProbabilisticPCA(k).fit(X * units)
        assert (model.impute(X * units) / units - whole)[np.isnan(X)].std() < 0.6
        expected = PCA(3).fit(whole * units).explained_variance_[0]
        assert_allclose(model.explained_variance_[0], expected, rtol=0.1)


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


def test_bad_columns_are_named():
    frame = pd.DataFrame({"a": [np.nan, 2, 4], "b": [1.0, 0, 5]})
    model = ProbabilisticPCA(0).fit(frame)
    with pytest.raises(ValueError, match="infinity in column 'b'"):
        model.fit(frame.assign(b=np.inf))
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


def test_the_default_count_looks_past_factors_of_single_large_columns(rng):
    X = load_breast_cancer().data
    gaps = rng.random(X.shape) < 0.1
    held = np.where(gaps, np.nan, X)
    default, most = (ProbabilisticPCA(k).fit(held).impute(held) - X for k in (None, 29))
    assert np.linalg.norm(default) < 1.15 * np.linalg.norm(most)


def test_a_start_with_factors_of_very_different_sizes_is_evaluated_soundly(rng):
    """The patterns' matrices have huge conditions, and a poor inverse would lose real factors."""
    X = load_breast_cancer().data
    held = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    objectives = ProbabilisticPCA(29).fit(held).log_likelihoods_
    assert objectives[0] > 8
    assert_allclose(objectives[-1], 18.6343, atol=1e-3)


def test_of_several_starts_one_that_lost_a_real_factor_is_not_preferred():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(60, 3)) * np.geomspace(1, 0.3, 3) @ rng.normal(size=(3, 12))
    X += 0.4 * rng.normal(size=X.shape)
    gaps = (rng.random(X.shape) < 0.55) & (np.arange(60) > 1)[:, None]
    held = np.where(gaps, np.nan, X)
    assert np.std((ProbabilisticPCA(3).fit(held).impute(held) - X)[gaps]) < 0.68
