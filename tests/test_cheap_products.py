"""Products in int16, bytes and float32: their routines, their error model and the fits on them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from libraries import h5py
from numpy.testing import assert_allclose, assert_array_equal
from oracle import (
    REPEATING,
    SPECTRA,
    assert_exact,
    assert_same_fit,
    precise_singular_values,
    prepared,
    repeating,
    true_errors,
    with_spectrum,
)

import fastpca
from fastpca import PCA, IncrementalPCA, TruncatedSVD
from fastpca._build import NATIVE
from fastpca._core.types import Block
from fastpca._solvers import foresight, leading, solve
from fastpca._solvers.problem import Attempt

if not NATIVE:
    pytest.skip("built without the extension", allow_module_level=True)

from fastpca._native import dispatch
from fastpca._native.totals import Totals

dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])
sizes = st.one_of(st.integers(1, 40), st.sampled_from([63, 129, 257, 513, 1025, 2100]))
seeds = st.integers(0, 2**32)


@pytest.fixture(autouse=True)
def _native():
    before = dispatch.instruction_set()
    with fastpca.config_context(backend="native", n_threads=2):
        yield
    dispatch.use_instruction_set(before)


def window(values, rng):
    """The same entries in either layout, within a larger array, and perhaps stored backwards."""
    n, d = values.shape
    whole = np.ones((n + 3, d + 3), values.dtype, order=rng.choice(["C", "F"]))
    whole[3:, 3:] = (
        values[::-1] if (flips := whole.flags.c_contiguous and rng.random() < 0.3) else values
    )
    return whole[:2:-1, 3:] if flips else whole[3:, 3:]


def in_bands(block, arithmetic, by_columns, place=0):
    size = block.values.shape[not by_columns]
    totals, cut = Totals(size, True, arithmetic), size // 32 * 16
    for band in filter(None, [range(cut), range(cut, size)]):
        assert (totals.add_columns if by_columns else totals.add_rows)(block, band, place)
    return totals


@given(sizes, sizes, st.sampled_from(["u1", "i1", "?"]), st.booleans(), seeds)
def test_bytes_are_multiplied_exactly(n, d, stored, by_columns, seed):
    n, d = (min(n, 300), d) if by_columns else (n, min(d, 300))
    rng = np.random.default_rng(seed)
    # Extremes would show overflow, and Pillow's booleans are 0 and 255.
    X = rng.choice(np.uint8([0, 127, 128, 255, *rng.integers(0, 256, 2)]), (n, d)).view(stored)
    A = X.astype(float) - 128 * (stored == "u1")
    A = A.T if by_columns else A
    for name in dispatch.instruction_sets():
        dispatch.use_instruction_set(name)
        totals = in_bands(Block(window(X, rng)), "int8", by_columns)
        assert_array_equal(np.tril(totals.matrix()), np.tril(A.T @ A))
        assert_array_equal(totals.sums(), A.sum(axis=0))


@dtypes
@given(sizes, sizes, st.booleans(), seeds)
def test_every_instruction_set_rounds_as_the_portable_one_does(dtype, n, d, by_columns, seed):
    n, d = (min(n, 300), d) if by_columns else (n, min(d, 300))
    rng = np.random.default_rng(seed)
    # Small integers keep the float arithmetic exact, with or without fused operations.
    X = window(rng.integers(-9, 9, (n, d)).astype(dtype) * (rng.random(d) < 0.8), rng)
    terms = [rng.integers(1, 3, length).astype(dtype) for length in (d, d, d, n)]
    block = Block(X, *(terms if rng.random() < 0.5 else terms[:1]))
    A = (
        X - terms[0]
        if block.roots is None
        else (X - terms[0] - terms[1]) * terms[2] * terms[3][:, None]
    )
    A = np.asarray(A.T if by_columns else A, float)
    found = []
    for name in dispatch.instruction_sets():
        dispatch.use_instruction_set(name)
        totals = in_bands(block, "int16", by_columns, seed)
        found.append(np.tril(totals.matrix()))
        assert_allclose(found[-1], found[0], rtol=0, atol=1e-14 * found[0].max())
    norms, steps = np.linalg.norm(A, axis=0), totals.steps()
    deviations = (np.outer(norms, steps) + np.outer(steps, norms)) / 2
    assert (abs(found[0] - np.tril(A.T @ A)) <= 5 * deviations + 1e-30).all()
    assert_array_equal(totals.summarize(None, 1)[2], (A * A).sum(axis=0))


@dtypes
@pytest.mark.parametrize("period", [1, 2, 512])
def test_the_errors_of_repeating_rows_average_out(period, dtype, rng):
    X = np.resize(rng.choice([0.3, 1], (period, 40)), (2**16, 40)).astype(dtype)
    totals, A = in_bands(Block(X), "int16", False), X.astype(float)
    norms, steps = np.linalg.norm(A, axis=0), totals.steps()
    deviations = np.hypot(np.outer(norms, steps), np.outer(steps, norms)) / 2
    errors = ((totals.matrix() - A.T @ A) / deviations)[np.tril_indices(40, -1)]
    assert np.sqrt(np.mean(errors**2)) < 1.2


@pytest.mark.parametrize("arithmetic", ["int16", "float32"])
@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_entries_that_are_not_finite_show(entry, arithmetic):
    X = np.ones((700, 70))
    X[600, 69] = entry
    assert not Totals(70, True, arithmetic).add_rows(Block(X))


def factors(shape, rng, decay=0.5):
    n, d = shape
    rank = min(n, d, 60)
    loadings = np.linalg.qr(rng.standard_normal((d, rank))).Q * np.arange(1, rank + 1) ** -decay
    return rng.standard_normal((n, rank)) @ loadings.T + rng.standard_normal(shape) * 0.03 * 60 ** (
        0.5 - decay
    )


def awkward(name, shape, count, rng):
    """Data that might defeat the model of the rounding."""
    (n, d), X = shape, factors(shape, rng)
    if name in REPEATING:
        return repeating(shape, name, rng.uniform(1, 30), rng)
    if name == "two-valued":
        return np.where(X > 0, 0.9, 0.1)
    if name == "quantized":
        return np.round(X * 20).clip(0) / 255
    if name == "periodic":
        return np.resize(X[: rng.choice([32, 256, 512])], shape)
    if name == "wild cell":
        X[rng.integers(n), rng.integers(d)] = 10 ** rng.uniform(0, 4)
    elif name == "mixed units":
        X *= 10 ** rng.uniform(0, rng.choice([1, 3]), d)
    elif name == "large columns":
        X[:, :count] *= 10 ** rng.uniform(2, 6)
    elif name == "tiny gap":
        left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        values[count - 1 : count + 3] = values[count - 1] * (
            1 - 10 ** rng.uniform(-12, -3) * np.arange(4)
        )
        X = left * values @ right
    elif name == "steep":
        X = factors(shape, rng, rng.uniform(1, 3))
    elif name == "drifting":
        X += np.outer((np.arange(n) % max(n // 256, 2)) == 0, rng.standard_normal(d)) * 0.2 + 100
    elif name == "equal columns":
        X = X[:, rng.integers(0, 20, d)]
    elif name == "dead columns":
        X[:, :3] *= [0, 1e-33, 1e-9]
    return X


AWKWARD = ["plain", "two-valued", "quantized", "periodic", "wild cell", "mixed units", "tiny gap"]
AWKWARD += ["large columns", "steep", "drifting", "equal columns", "dead columns", *REPEATING]
CHEAP = [(np.float32, "int16"), (np.float64, "int16"), (np.float64, "float32")]


def forced_fit(name, dtype, arithmetic, shape, rng):
    """A fit that tries the arithmetic whatever it promises, and is checked in every way."""
    (n, d), count = shape, int(rng.integers(1, 9))
    X = np.asarray(awkward(name, shape, count, rng), dtype, order=rng.choice(["C", "F"]))
    options = {
        "center": rng.random() < 0.8,
        "standardize": rng.random() < 0.2 and name != "dead columns",
    }
    options["feature_weight"] = rng.uniform(0.2, 3, d) if rng.random() < 0.2 else None
    weights = rng.lognormal(0, 1, n) if rng.random() < 0.2 else None
    plain = Attempt("scatter" if n >= d else "gram", "forced")
    attempts = [plain._replace(precision=X.dtype, arithmetic=arithmetic), plain, Attempt("svd", "")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solve, "plan", lambda *_: attempts)
        patch.setattr(foresight, "promises", lambda *_: True)
        model = PCA(count, **options).fit(X, sample_weight=weights)
    assert_exact(model, X, sample_weight=weights, **options)
    A, divisor = prepared(X, sample_weight=weights, **options)
    variances = np.linalg.svd(A, compute_uv=False) ** 2 / divisor
    tolerance = 1e-3 if dtype == np.float32 else 1e-8
    assert_allclose(
        model.noise_variance_, variances[count:].mean(), tolerance, 1e-13 * variances[0]
    )
    if is_cheap := f"products in {arithmetic}" in model.solver_report_.reason:
        exact = precise_singular_values(A, count)
        errors = true_errors(A, exact, model.singular_values_, model.components_)
        assert max(errors.values()) <= model.solver_report_.error + 1e-3
    return is_cheap


@pytest.mark.parametrize(("dtype", "arithmetic"), CHEAP)
@pytest.mark.parametrize("name", AWKWARD)
@given(st.sampled_from([(4000, 90), (300, 120), (100, 2500)]), seeds)
@settings(max_examples=4)
def test_awkward_data_meets_the_contract_and_the_estimate(name, dtype, arithmetic, shape, seed):
    forced_fit(name, dtype, arithmetic, shape, np.random.default_rng(seed))


@pytest.mark.parametrize(("dtype", "arithmetic"), CHEAP)
@pytest.mark.parametrize("shape", [(4000, 150), (150, 4000)], ids=str)
def test_plain_data_needs_no_second_matrix(shape, dtype, arithmetic):
    assert forced_fit("plain", dtype, arithmetic, shape, np.random.default_rng(0))


@pytest.mark.parametrize("name", ["plain", "two-valued", "periodic"])
@pytest.mark.parametrize(
    ("shape", "dtype", "passes"),
    [((20_000, 400), "f4", 1), ((20_000, 300), "f8", 2), ((300, 20_000), "f8", 4)],
)
def test_large_fits_take_the_cheaper_arithmetic_unasked(shape, dtype, passes, name, rng):
    X = np.asfortranarray(awkward(name, shape, 6, rng), dtype)
    model, again = (PCA(6, svd_solver="covariance_eigh").fit(X) for _ in range(2))
    is_offered = dtype == "f8" or dispatch.instruction_set() in ("avx2", "avx512vnni")
    assert ("products in" in model.solver_report_.reason) == is_offered
    assert model.solver_report_.passes <= passes + 1
    assert_array_equal(model.components_, again.components_)
    assert_exact(model, X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("is_steep", [False, True])
def test_no_pass_is_spent_on_arithmetic_that_cannot_succeed(is_steep, dtype, rng):
    X = factors((30_000, 400), rng, decay=4.0 if is_steep else 0.5).astype(dtype)
    X[:, :10] *= 1 if is_steep else 1e5
    report = PCA(10, svd_solver="covariance_eigh").fit(X).solver_report_
    assert "int16" not in report.reason
    assert "products in" not in report.reason


@pytest.mark.parametrize("unit", [1e-200, 1e-25, 1e25, 1e200])
@pytest.mark.parametrize("arithmetic", ["int16", "float32"])
@pytest.mark.parametrize(("shape", "route"), [((3000, 100), "scatter"), ((100, 3000), "gram")])
def test_any_unit(shape, route, arithmetic, unit, monkeypatch, rng):
    X, plain = factors(shape, rng), Attempt(route, "forced", budget=9)
    expected = PCA(4).fit(X)
    monkeypatch.setattr(solve, "plan", lambda *_: [plain._replace(arithmetic=arithmetic), plain])
    model = PCA(4).fit(X * unit)
    assert_allclose(model.singular_values_ / unit, expected.singular_values_, 1e-9)
    assert_allclose(model.components_, expected.components_, atol=1e-7)


@dtypes
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(900, 600), (600, 900)], ids=str)
def test_iterating_on_the_matrix(shape, spectrum, dtype, monkeypatch, rng):
    X, runs, real = with_spectrum(shape, spectrum, rng, 1, dtype), [], leading.eigenpairs
    monkeypatch.setattr(leading, "eigenpairs", lambda *given: runs.append(1) or real(*given))
    assert_exact(PCA(12, svd_solver="covariance_eigh").fit(X), X)
    assert runs


@pytest.mark.parametrize("n_threads", [3, 7, 64])
@pytest.mark.parametrize("count", [5, None])
def test_many_threads_share_rows_bands_and_the_tridiagonal_matrix(count, n_threads, rng):
    X = factors((6000, 800), rng).astype(np.float32)
    with fastpca.config_context(n_threads=n_threads):
        model, again = (PCA(count, svd_solver="covariance_eigh").fit(X) for _ in range(2))
    assert_array_equal(model.components_, again.components_)
    assert_exact(model, X)


def pixels(shape, stored, rng):
    """With a constant column, and one whose mean is far from its spread."""
    X = (300 * factors(shape, rng) + 100).clip(0, 255).astype("u1")
    X[:, :2], X[0, 1] = 255, 254
    return X > 100 if stored == "?" else (X - 128).view("i1") if stored == "i1" else X


@pytest.mark.parametrize("stored", ["u1", "i1", "?"])
@pytest.mark.parametrize("shape", [(3000, 70), (40_000, 3), (70, 3000)], ids=str)
@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}], ids=str)
def test_fits_of_bytes(options, shape, stored, rng):
    X = pixels(shape, stored, rng)
    for held in (X, np.asfortranarray(X), pd.DataFrame(X), X.repeat(2, axis=1)[:, ::2]):
        model = PCA(min(shape) - 1, **options).fit(held)
        is_scaled_gram = shape[0] < shape[1] and "standardize" in options
        assert ("products in int8" in model.solver_report_.reason) != is_scaled_gram
        assert_exact(model, X, **options)


def test_nearly_equal_rows_of_bytes_are_centered_exactly(rng):
    X = np.tile(rng.integers(0, 255, 50_000, "u1"), (20, 1))
    X[np.arange(20), np.arange(20)] += 1
    model = PCA(19).fit(X)
    assert (model.solver_report_.route, model.solver_report_.passes) == ("gram", 3)
    assert_allclose(model.singular_values_, 1, 1e-13)


def test_streams_files_and_blocks_of_bytes(tmp_path, monkeypatch, rng):
    X = pixels((3000, 70), "u1", rng)
    expected, svd = (each(5).fit(X.astype(float)) for each in (PCA, TruncatedSVD))
    assert_allclose(TruncatedSVD(5).fit(X).explained_variance_, svd.explained_variance_)
    with h5py.File(tmp_path / "pixels.h5", "w") as file, fastpca.config_context(working_memory=1):
        blocks = pytest.importorskip("dask.array").from_array(X, (700, 70))
        for held in (file.create_dataset("X", data=X), blocks):
            assert_same_fit(model := PCA(5).fit(held), expected)
            assert "products in int8" in model.solver_report_.reason
    assert_same_fit(IncrementalPCA(5).partial_fit(X[:999]).partial_fit(X[999:]), expected)


@pytest.mark.parametrize("rule", ["elbow", "mle", "cv", 0.5])
def test_rules_on_bytes(rule, rng):
    X = pixels((600, 40), "u1", rng)
    assert_same_fit(PCA(rule, random_state=0).fit(X), PCA(rule, random_state=0).fit(X * 1.0))
