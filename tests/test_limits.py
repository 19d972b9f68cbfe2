"""Control limits, the bootstrap and shrinkage, against what new rows and other samples do."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from libraries import h5py
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastpca
from fastpca import PCA, IncrementalPCA, ProbabilisticPCA, SparsePCA, TruncatedSVD, diagnostics
from fastpca._models.analysis.limits import sample_limit

pytestmark = pytest.mark.usefixtures("backend")


def factors(n, d, rng, rank=3):
    return rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) + rng.normal(size=(n, d))


def statistics(model, X):
    return np.c_[diagnostics.hotelling_t2(model, X), diagnostics.squared_residuals(model, X)]


def true_dof(X, count):
    rest = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[count:] ** 2
    return rest.sum() ** 2 / (rest**2).sum()


@pytest.mark.parametrize(
    ("n", "d", "model"),
    [(40, 40, PCA(3)), (40, 300, PCA(0.8, standardize=True)), (120, 30, TruncatedSVD(12))],
)
def test_one_new_row_in_twenty_passes_a_limit_of_95_percent(n, d, model, rng):
    alarms = []
    for _ in range(8):
        X, new = np.split(factors(n + 400, d, rng), [n])
        limits = diagnostics.control_limits(model.fit(X), X, confidence=0.95)
        alarms.append((statistics(model, new) > limits).mean(axis=0))
    assert_allclose(np.mean(alarms, axis=0), 0.05, atol=0.028)


def test_few_rows_are_left_out_one_by_one(rng):
    X, left_out = factors(12, 7, rng), []
    for row in range(12):
        rest = np.delete(X, row, axis=0)
        x = (X[row] - rest.mean(axis=0)) / rest.std(axis=0, ddof=1)
        values, vectors = np.linalg.eigh(np.corrcoef(rest.T))
        squares = (x @ vectors) ** 2
        left_out.append([(squares / values)[-2:].sum(), squares[:-2].sum()])
    expected = [sample_limit(values, np.ones(12), 0.99) for values in np.transpose(left_out)]
    for model in (PCA, IncrementalPCA, ProbabilisticPCA):
        assert_allclose(diagnostics.control_limits(model(2, standardize=True).fit(X), X), expected)


def test_a_small_sample_gives_pearsons_quantile(rng):
    values = rng.chisquare(4, 80) + 5
    level = stats.norm.cdf(stats.t.ppf(0.99, 79) * (1 + 1 / 80) ** 0.5)
    moments = stats.skew(values, bias=False), values.mean(), values.std(ddof=1)
    assert_allclose(sample_limit(values, np.ones(80), 0.99), stats.pearson3.ppf(level, *moments))


@pytest.mark.parametrize("size", [30, 1e4])
def test_one_bad_cell_in_the_fit_does_not_lift_the_limits(size, rng):
    X = factors(300, 20, rng)
    clean = diagnostics.control_limits(PCA(4, standardize=True).fit(X), X)
    X[100, 5] += size * X[:, 5].std()
    assert_allclose(diagnostics.control_limits(PCA(4, standardize=True).fit(X), X), clean, 0.3)


@pytest.mark.parametrize("count", [5, 25])
def test_replicates_do_not_vouch_for_each_other(count, rng):
    rows = factors(320, 200, rng).repeat(3, axis=0) + rng.normal(0, 0.3, (960, 200))
    model = PCA(count).fit(X := rows[:60])
    limit = diagnostics.control_limits(model, X).q
    q = diagnostics.squared_residuals(model, rows[60:])
    assert 0.95 < limit / np.quantile(q, 0.99) < 1.3


def test_limits_hold_for_rows_with_heavy_tails(rng):
    X, new = np.split(factors(12_000, 8, rng) / rng.chisquare(4, (12_000, 1)) ** 0.5, [4000])
    model = PCA(3).fit(X)
    alarms = statistics(model, new) > diagnostics.control_limits(model, X)
    assert_allclose(alarms.mean(axis=0), 0.01, atol=0.005)


def test_out_of_fold_limits_do_not_depend_on_how_rows_are_held(rng, tmp_path):
    X = factors(14, 6, rng)
    expected = np.array(diagnostics.control_limits(model := PCA(2).fit(X), X))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["X"] = X
        for held in (sp.csc_array(X), pd.DataFrame(X), da.from_array(X, (8, 6)), file["X"]):
            assert_allclose(diagnostics.control_limits(model, held), expected)
    for data, unit in ((X.astype("f"), 1), (X * 1e120, 1e240), (X * 1e-120, 1e-240), (X + 1e9, 1)):
        found = diagnostics.control_limits(PCA(2).fit(data), data)
        assert_allclose(found, expected * [1, unit], 1e-3)
    padded, weights = np.pad(X, ((0, 3), (0, 1)), constant_values=99), np.arange(17) < 14
    padded[:, 6] = np.nan
    model = PCA(2, feature_weight=[1] * 6 + [0]).fit(padded, sample_weight=weights)
    assert_allclose(diagnostics.control_limits(model, padded, sample_weight=weights), expected)


def test_limits_of_a_model_with_every_component(rng):
    X, new = np.split(factors(520, 100, rng), [20])
    assert diagnostics.control_limits(PCA().fit(X[:, :4]), X[:, :4]).q == 0
    model = PCA().fit(X)
    assert (statistics(model, new) > diagnostics.control_limits(model, X)).mean() < 0.05


def test_iterative_fits_and_tiny_ones_get_the_textbook_limits(rng):
    X = factors(30, 5, rng)
    gaps = np.where(np.eye(30, 5), np.nan, X)
    for model, rows in ((SparsePCA(2), X), (ProbabilisticPCA(2), gaps), (PCA(1), X[:3])):
        expected = diagnostics.control_limits(model.fit(rows), rows, method="theory")
        assert diagnostics.control_limits(model, rows) == expected
        with pytest.raises(ValueError, match=r"iterative|4 or more"):
            diagnostics.control_limits(model, rows, method="out-of-fold")


@pytest.mark.parametrize("shape", [(60, 8), (200, 70), (40, 300)])
@pytest.mark.parametrize("solver", ["covariance_eigh", "full"])
@pytest.mark.parametrize("first", [1, 1e5])
def test_direct_routes_know_the_spread_of_what_they_leave(shape, solver, first, rng):
    X = rng.normal(size=shape) / np.arange(1, shape[1] + 1)
    X[:, 0] *= first
    expected = true_dof(X, 2)
    assert_allclose(fastpca.decompose(X, 2, svd_solver=solver).noise_dof, expected, 1e-3)
    stream = IncrementalPCA(2)
    for batch in np.array_split(X, 20):
        stream.partial_fit(batch).transform(batch)
    limits = diagnostics.control_limits(PCA(2, svd_solver=solver).fit(X))
    for model in (PCA(2).fit(X), PCA(5).fit(X).truncate(2), PCA().fit(X).truncate(2), stream):
        assert_allclose(diagnostics.control_limits(model), limits, 0.05)


@pytest.mark.parametrize("shape", [(900, 400), (400, 1500)])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("power", [0.5, 1])
def test_iterative_routes_estimate_it(shape, solver, power, rng):
    X = rng.normal(size=shape) / np.arange(1, shape[1] + 1) ** power
    found = fastpca.decompose(X, 2, svd_solver=solver, random_state=0)
    assert found.solver_report.route in ("krylov", "randomized")
    assert 0.6 < found.noise_dof / true_dof(X, 2) < 1.6


@pytest.mark.parametrize(
    ("n", "d", "k"), [(40, 15, 3), (40, 400, 3), (600, 30, 3), (40, 400, 25), (40, 400, None)]
)
def test_the_limit_of_q_needs_no_rows(n, d, k, rng):
    ratios = []
    for _ in range(8):
        X, new = np.split(factors(n + 1000, d, rng), [n])
        model = PCA(k).fit(X)
        true = np.quantile(diagnostics.squared_residuals(model, new), 0.99)
        ratios.append(diagnostics.control_limits(model).q / true)
    assert_allclose(np.mean(ratios), 1, atol=0.1)


def test_a_model_stored_without_the_spread_keeps_its_upper_bound(rng):
    model = PCA(3).fit(factors(200, 40, rng))
    del model._noise_dof
    total, last = model.noise_variance_ * 37, model.explained_variance_[-1]
    typical = min(last, total)
    expected = typical * stats.chi2.ppf(0.99, total / typical)
    assert_allclose(diagnostics.control_limits(pickle.loads(pickle.dumps(model))).q, expected)


def test_the_bootstrap_agrees_with_one_by_hand(rng):
    X = factors(50, 4, rng, rank=2) * [3, 2, 1, 1]
    model, draws = PCA(1).fit(X), np.random.default_rng(7).multinomial(50, [0.02] * 50, 119)
    pairs = [np.linalg.eigh(np.cov(X.T, fweights=counts)) for counts in draws]
    variances = np.sort([values[-1] for values, _ in pairs])
    axes = np.array([vectors[:, -1] for _, vectors in pairs])
    axes = np.sort(axes * np.sign(axes @ model.components_.T), axis=0)
    found = diagnostics.bootstrap(model, X, n_resamples=119, random_state=7)
    assert_allclose(found.variances[:, 0], model.explained_variance_**2 / variances[[-3, 2]])
    assert_allclose(found.components[:, 0], axes[[2, -3]])
    assert_array_equal(pickle.loads(pickle.dumps(found)).variances, found.variances)


def test_intervals_cover_the_true_variances_of_wide_data(rng):
    truth, covered = np.array([60, 15]), []
    for _ in range(10):
        X = rng.normal(size=(40, 200)) * np.r_[truth, np.ones(198)] ** 0.5
        lower, upper = diagnostics.bootstrap(PCA(2).fit(X), X, n_resamples=39).variances
        covered.append((lower < truth) & (truth < upper) & (upper < 4 * lower))
    assert np.mean(covered) >= 0.75


def test_the_bootstrap_follows_counts_order_and_signs(rng):
    X, options = rng.normal(size=(60, 3)) * [9, 3, 1], {"n_resamples": 79}
    once = diagnostics.bootstrap(model := PCA(2).fit(X), X, **options)
    counts = np.tile([70, 140], 30)
    counted = PCA(2).fit(X, sample_weight=counts)
    often = diagnostics.bootstrap(counted, X, sample_weight=counts, **options)
    assert_allclose(np.ptp(often.variances, 0) / np.ptp(once.variances, 0), 0.1, atol=0.05)
    model.components_ = -model.components_[::-1]
    turned = diagnostics.bootstrap(model, sp.csr_array(X), **options)
    assert_allclose(turned.components, -once.components[::-1, ::-1], atol=1e-9)
    assert_allclose(turned.variances, once.variances[:, ::-1])


@pytest.mark.parametrize(("n", "d"), [(50, 1500), (80, 80), (400, 10)])
@pytest.mark.parametrize("count", [2, 5, None])
def test_shrinkage_predicts_the_size_of_new_scores(n, d, count, rng):
    errors = []
    for _ in range(6):
        spreads = np.r_[np.array([12, 5]) * max(d / n, 1) ** 0.5, np.ones(d - 2)] ** 0.5
        X, new = np.split(rng.normal(size=(n + 300, d)) * spreads, [n])
        model = PCA(count).fit(X)
        true = np.sqrt((model.transform(new) ** 2).mean(axis=0)[:5] / model.explained_variance_[:5])
        errors.append(diagnostics.shrinkage(model)[:5] - true)
    assert_allclose(np.mean(errors, axis=0), 0, atol=0.12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: diagnostics.bootstrap(PCA(2).fit(X), X[:9]), "the 30 rows of the fit"),
        (lambda X: diagnostics.control_limits(PCA(2).fit(X), X * 2), "other variances.*held-out"),
        (lambda X: diagnostics.bootstrap(PCA(2).fit(X), X, n_resamples=38), "n_resamples=39 "),
        (lambda X: diagnostics.bootstrap(PCA(2).fit(X), X * np.nan), "NaN"),
        (lambda X: diagnostics.bootstrap(SparsePCA(2).fit(X), X), "iterative"),
        (lambda X: diagnostics.shrinkage(SparsePCA(2).fit(X)), "held-out"),
        (lambda X: diagnostics.control_limits(PCA(2).fit(X), method="out-of-fold"), "as X"),
    ],
)
def test_refusals(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(factors(30, 5, rng))


def test_the_bootstrap_names_the_components_that_resamples_lack(rng):
    X = factors(12, 30, rng)
    with pytest.warns(UserWarning, match=r"only \d components"):
        diagnostics.bootstrap(PCA(10).fit(X), X, n_resamples=39)
