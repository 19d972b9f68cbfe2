"""The reported error exceeds the true one.

The cases that are left out here are in docs/error-bounds.md, "Where the estimate falls short".
"""

import numpy as np
import pytest
from kernel_oracle import centered, kernel_of
from oracle import CONTRACT, SPECTRA, precise_singular_values, prepared, true_errors, with_spectrum

from fastpca import KernelPCA, decompose

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="the oracle needs long double"),
]
dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])

# For each path, a shape and a solver that lead to it. float32 passes need 50,000 entries.
PATHS = {
    "small": ((200, 12), "auto"),
    "scatter": ((1300, 40), "auto"),
    "gram": ((40, 1300), "auto"),
    "tall svd": ((300, 40), "full"),
    "wide svd": ((40, 300), "full"),
    "krylov": ((300, 260), "auto"),
}


def assert_estimates(path, dtype, quantities, spectra=tuple(SPECTRA), counts=(1, 3, 10)):
    (shape, solver), checked = PATHS[path], 0
    for spectrum in spectra:
        X = with_spectrum(shape, spectrum, np.random.default_rng(0), 5, dtype)
        A = prepared(X)[0]
        exact = precise_singular_values(A, 24)
        for count in counts:
            fit = decompose(X, count, svd_solver=solver)
            report = fit.solver_report
            # A path may decline a hard spectrum, and leave it to another.
            if path.endswith("small" if report.reason == "a small table" else report.route):
                checked += 1
                errors = true_errors(A, exact, fit.singular_values, fit.components)
                for quantity in quantities:
                    assert errors[quantity] <= report.error, (spectrum, count, quantity)
    assert checked > len(spectra) * len(counts) / 2


@dtypes
@pytest.mark.parametrize("path", ["small", "scatter"])
def test_the_scatter_route(path, dtype):
    assert_estimates(path, dtype, ["value", "residual"])


@pytest.mark.parametrize(
    ("dtype", "quantity", "left_out"),
    [
        (np.float64, "value", []),
        (np.float64, "residual", []),
        (np.float32, "value", ["rank four"]),
        (np.float32, "residual", []),
    ],
)
def test_the_gram_route(dtype, quantity, left_out):
    assert_estimates("gram", dtype, [quantity], [name for name in SPECTRA if name not in left_out])


@pytest.mark.parametrize("path", ["tall svd", "wide svd"])
def test_the_svd_route(path):
    for dtype in (np.float32, np.float64):
        assert_estimates(path, dtype, ["value", "residual"])


@dtypes
def test_the_krylov_route(dtype, force_route):
    force_route("krylov", dtype, np.float64)
    assert_estimates("krylov", dtype, ["value"], ["power law", "flat", "rank four"], (3, 10))


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-6), (np.float32, 1e-2)])
def test_the_krylov_route_reports_its_true_residual_if_it_stops_early(dtype, tol, force_route, rng):
    force_route("krylov", dtype)
    X = rng.standard_normal((300, 260)).astype(dtype)
    A, fit = prepared(X)[0], decompose(X, 5, tol=tol)
    errors = true_errors(A, precise_singular_values(A, 5), fit.singular_values, fit.components)
    assert errors["value"] < fit.solver_report.error == pytest.approx(errors["residual"], rel=0.01)


def test_the_krylov_route_once_it_has_converged_beyond_its_rounding(force_route):
    force_route("krylov")
    assert_estimates("krylov", np.float64, ["residual"], ["rank four"], [1])


@dtypes
@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid", "laplacian"])
@pytest.mark.parametrize("route", ["dense", "krylov"])
def test_kernel_routes(route, kernel, dtype, force_krylov, rng):
    if route == "krylov":
        force_krylov()
    X = rng.random((270, 30)).astype(dtype)
    model = KernelPCA(4, kernel=kernel, gamma=0.1, coef0=0.2, eigen_solver="dense").fit(X)
    assert model.solver_report_.route == route
    K, (t, f), eps = kernel_of(model, X), CONTRACT[dtype.__name__], np.finfo(dtype).eps
    C = centered(K)
    V = np.linalg.eigh(C).eigenvectors[:, :-5:-1].astype(np.longdouble)
    exact = (V * (C @ V)).sum(axis=0) / (V * V).sum(axis=0)
    # The estimate is the solver's. The rounding of K's entries has its own allowance.
    errors = abs(model.eigenvalues_ - exact) - eps / 2 * exact
    if dtype is np.float32:  # Entries that round independently move a value by about one's error.
        errors -= 4 * eps * abs(K).max()
    allowed = t * exact + f * exact[0] + len(K) * eps * abs(K).max()
    assert (errors / allowed).max() <= model.solver_report_.error
