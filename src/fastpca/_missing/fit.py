"""The fit of a table with gaps, from the user's units and back."""

import math
from typing import Any

import numpy as np

from fastpca import _backends, _decompose
from fastpca._missing.em import Estimate, Iteration, Result
from fastpca._missing.gaps import GappedTable
from fastpca._parameters import Request
from fastpca._results import SolverReport
from fastpca._solvers.basis import complete
from fastpca._solvers.finish import SIGN_TIE
from fastpca._solvers.plan import too_large
from fastpca._solvers.solve import limits
from fastpca._sources.source import split_mean
from fastpca._sources.tables import Table
from fastpca._types import Array

# Of the median column's variance. Data of exactly low rank would drive the noise to 0.
LEAST_NOISE = 1e-10
# With a column observed less than this, whole blocks may be missing. The filled data then leads to
# a saddle, or to a poor maximum, so random starts compete with it.
WELL_OBSERVED, FURTHER_STARTS = 0.65, 4


def fit(
    table: Table, count: int, standardize: bool, tol: float, max_iter: int
) -> tuple[dict[str, Any], Result]:
    """The fields of a `Decomposition`, and the iteration's record for the user's units."""
    (n, d), dtype, backend = table.shape, table.dtype, _backends.current()
    n_factors = min(count, d - 1)  # With as many as columns, the last would be the noise.
    if (needed := 24.0 * d * (n_factors + 2) ** 2) > limits().machine:
        work = f"EM for {count} components of {d} columns"
        raise too_large(work, needed, limits(), "Set n_components to a small number.")
    gapped = GappedTable(table, n_factors, backend)
    deviations, counts, n_rows = gapped.center()
    divisors = np.where(deviations > 0, deviations, 1) if standardize else np.ones(d)
    spreads = deviations / divisors
    unit = math.ldexp(1, math.frexp(spreads.max())[1])
    gapped.scale = 1 / divisors / unit
    typical = np.median(spreads[spreads > 0]) / unit if spreads.any() else 1e-100
    least_noise = LEAST_NOISE * max(typical, 1e-100) ** 2

    start = _start(gapped, n_factors, counts, least_noise)
    starts, iteration = [start], Iteration(gapped, counts, least_noise)
    if counts.min() < WELL_OBSERVED * n_rows and n_factors:
        draws = np.random.default_rng(0).standard_normal((FURTHER_STARTS, *start.loadings.shape))
        sizes = spreads / unit / math.sqrt(2 * n_factors)
        starts += [
            Estimate(draw * sizes, start.mean, max(typical**2, least_noise)) for draw in draws
        ]
    runs = [iteration.run(start, tol, max_iter) for start in starts]
    result = max(runs, key=lambda run: run.log_likelihoods[-1])
    # Variances divide by n - 1, as for complete data.
    loadings, step, noise = result.estimate.scaled(n_rows / max(n_rows - 1, 1))
    noise *= bool(spreads.any())
    values, components = _axes(loadings, count)
    components = np.ascontiguousarray(components, dtype)
    backend.orient(components, SIGN_TIE[dtype])

    scores, step = np.sqrt(values + noise) * unit, step / gapped.scale
    beyond, mean = math.sqrt(noise) * unit * (count < d), gapped.shift + step
    mean, remainder = split_mean(mean, (gapped.shift - mean) + step, dtype)
    fields = {
        "components": components,
        "singular_values": (scores * math.sqrt(max(n_rows - 1, 1))).astype(dtype),
        "explained_variance": (scores * scores).astype(dtype),
        "explained_variance_ratio": ((values + noise) / (values.sum() + d * noise or 1)).astype(
            dtype
        ),
        "score_deviations": scores,
        "noise_variance": dtype.type(beyond * beyond),
        "noise_deviation": beyond,
        "mean": mean,
        "mean_remainder": remainder,
        "scale": divisors.astype(dtype) if standardize else None,
        "feature_weight": None,
        "n_samples": n,
        "solver_report": SolverReport("em", "the data has gaps", iteration.passes + 3, None),
    }
    change = float(np.einsum("i,i", counts, np.log(gapped.scale)))
    means = [(total + change) / n for total in result.log_likelihoods]
    return fields, result._replace(log_likelihoods=means)


def _start(gapped: GappedTable, count: int, counts: Array, least_noise: float) -> Estimate:
    """PCA with the means in the gaps, which shrink each column by the share that is missing."""
    n, d = gapped.shape
    pca = _decompose.fit(gapped, Request(count, tol=1e-3), center=False)
    loadings = pca["components"] * pca["score_deviations"][:, None] * np.sqrt(n / counts)
    noise = pca["noise_variance"] * (min(n, d) - count) / (d - count) * n * d / counts.sum()
    return Estimate(loadings, np.zeros(d), max(float(noise), least_noise))


def _axes(loadings: Array, count: int) -> tuple[Array, Array]:
    backend, found = _backends.current(), len(loadings)
    values, vectors = np.empty(0), loadings
    if found:
        solver = backend.svd_solver(np.array(loadings, order="C"))
        values, vectors = solver.values(found), solver.vectors(found)
    return np.pad(values, (0, count - found)), complete(vectors, count, backend)
