"""Fits on a GPU beside scikit-learn's array API mode and torch.pca_lowrank, with their errors.

An error is the worst multiple of what the accuracy contract allows, so at most 1 meets it. A second
table has the maps of the fitted linear models.
"""

import argparse
import os
import time
from functools import partial

os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
import sklearn.decomposition
import torch
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

import fastpca

TOLERANCE, FLOOR, GAMMA = 1e-4, 5e-6, 0.1
POWERS = (7, 10, 15, 20, 30, 45, 70)
WORKLOADS = {
    "tall": (1_000_000, 768, 50),
    "large": (50_000, 20_000, 20),
    "wide": (2_000, 200_000, 20),
    "all": (100_000, 2_048, None),
    "small": (1_000, 50, 5),
    "kernel": (50_000, 64, 10),
}


def factors(n, d, device):
    """As `Workload.data`: variances that fall like 1/j, with noise and column means."""
    torch.manual_seed(0)
    normal, rank = partial(torch.randn, device=device), min(d, 300)
    loadings = torch.linalg.qr(normal(d, rank)).Q / torch.arange(1, rank + 1, device=device).sqrt()
    X = normal(n, rank) @ loadings.T
    return X.add_(normal(n, d), alpha=0.03).add_(torch.rand(d, device=device))


def timed(call, device):
    """The best of a few calls after the first, unless that takes long."""
    seconds = []
    while len(seconds) < 12 and sum(seconds[1:]) < 0.5:
        torch.get_device_module(device).synchronize()
        start, result = time.perf_counter(), call()
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def judge(product, exact):
    """For eigenvalues and rows of eigenvectors of the float64 matrix that `product` applies."""

    def error(values, vectors):
        values, vectors = values.double(), vectors.double()
        residuals = (product(vectors) - values[:, None] * vectors).norm(dim=1)
        overlaps = vectors @ vectors.T - torch.eye(len(values), device=values.device)
        return max(
            float((residuals / (TOLERANCE * exact + FLOOR * exact[0])).max()),
            float(((values - exact).abs() / (2 * TOLERANCE * exact + 2 * FLOOR * exact[0])).max()),
            float(overlaps.abs().max()) / TOLERANCE,
        )

    return error


def exact_values(product, size, k, device):
    basis = torch.randn(min(8 * k, size), size, dtype=torch.float64, device=device)
    for _ in range(20 if len(basis) < size else 1):
        basis = torch.linalg.qr(product(basis).T).Q.T
    return torch.linalg.eigvalsh(product(basis) @ basis.T).flip(0)[:k]


def linear_contenders(X, k):
    def fit(kind, **options):
        model = kind(k, **options).fit(X)
        return model.singular_values_**2, model.components_

    def low_rank(rounds):
        _, values, vectors = torch.pca_lowrank(X, k + 10, niter=rounds)
        return values[:k] ** 2, vectors.T[:k]

    theirs = partial(fit, sklearn.decomposition.PCA, random_state=0)
    randomized = partial(theirs, svd_solver="randomized", power_iteration_normalizer="QR")
    yield "fastpca", [("", partial(fit, fastpca.PCA))]
    for solver in ["covariance_eigh"] * (len(X) > X.shape[1]) + ["full"] * (min(X.shape) < 5000):
        yield f"scikit-learn {solver}", [("", partial(theirs, svd_solver=solver))]
    if k == min(X.shape):
        return
    yield "scikit-learn randomized", [(p, partial(randomized, iterated_power=p)) for p in POWERS]
    yield "torch.pca_lowrank", [(p, partial(low_rank, p)) for p in (2, *POWERS)]


def kernel_contenders(X, k):
    def ours():
        model = fastpca.KernelPCA(k, kernel="rbf", gamma=GAMMA).fit(X)
        return model.eigenvalues_, model.eigenvectors_.T

    def theirs(rounds):
        """Its KernelPCA has no array API mode, so these are its steps that have one."""
        K = KernelCenterer().fit_transform(rbf_kernel(X, gamma=GAMMA))
        _, values, vectors = sklearn.utils.extmath.randomized_svd(
            K, k, n_iter=rounds, power_iteration_normalizer="QR", flip_sign=False, random_state=0
        )
        return values, vectors

    def low_rank(rounds):
        K = torch.cdist(X, X).square_().mul_(-GAMMA).exp_()
        K -= K.mean(dim=1, keepdim=True)
        _, values, vectors = torch.pca_lowrank(K, k + 10, niter=rounds)
        return values[:k], vectors.T[:k]

    yield "fastpca", [("", ours)]
    yield "scikit-learn randomized", [(p, partial(theirs, p)) for p in POWERS]
    yield "torch.pca_lowrank", [(p, partial(low_rank, p)) for p in (2, *POWERS)]


def workload(name, device, shrink):
    n, d, k = WORKLOADS[name]
    X = factors(*(side // shrink if side > 1000 else side for side in (n, d)), device)
    return X, k or min(X.shape)


def run_fits(name, device, shrink):
    X, k = workload(name, device, shrink)
    A = X.double() - X.double().mean(dim=0)
    if name == "kernel":
        A = torch.cdist(A, A).square_().mul_(-GAMMA).exp_()
        A -= A.mean(dim=0)
        A -= A.mean(dim=1, keepdim=True)

    def product(vectors):
        return vectors @ A if name == "kernel" else (vectors @ A.T) @ A

    error = judge(product, exact_values(product, A.shape[1], k, device))
    for who, tries in (kernel_contenders if name == "kernel" else linear_contenders)(X, k):
        # The default number of power iterations, and the first that meets the contract.
        for index, (rounds, call) in enumerate(tries):
            if index and error(*call()) > 1 and index < len(tries) - 1:
                continue
            seconds, result = timed(call, device)
            label = f"{who}, {rounds} iterations" if rounds else who
            print(f"| {name} | {label} | {seconds * 1e3:,.1f} | {error(*result):.2g} |", flush=True)
            if error(*result) <= 1:
                break


def run_maps(name, device, shrink):
    X, k = workload(name, device, shrink)
    solver = "covariance_eigh" if X.shape[1] < 5000 else "randomized"
    theirs = sklearn.decomposition.PCA(k, svd_solver=solver, power_iteration_normalizer="QR")
    models = fastpca.PCA(k).fit(X), theirs.fit(X)
    calls = [("transform", X), ("transform", X[:1]), ("inverse_transform", theirs.transform(X))]
    # scikit-learn's likelihoods form a square matrix of the columns.
    calls += [("score_samples", X)] * (X.shape[1] < 5000)
    cells = []
    for method, given in calls:
        times = (timed(partial(getattr(model, method), given), device)[0] for model in models)
        cells.append(" / ".join(f"{seconds * 1e3:.3g}" for seconds in times))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the long sides by this")
    options = parser.parse_args()
    sklearn.set_config(array_api_dispatch=True)
    print("| Workload | Method | ms | Error |\n|---|---|--:|--:|")
    for name in options.names:
        run_fits(name, options.device, options.shrink)
    print("\n| ms, fastpca / scikit-learn | transform | one row | inverse | score_samples |")
    print("|---|--:|--:|--:|--:|")
    for name in options.names:
        if name != "kernel":
            run_maps(name, options.device, options.shrink)
