"""ROBPCA, by Hubert, Rousseeuw and Vanden Branden: projection pursuit, then the MCD."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri

from fastpca import _decompose, _threads
from fastpca._backends.interface import Backend
from fastpca._parameters import Request
from fastpca._robust import mcd
from fastpca._solvers.finish import SIGN_TIE
from fastpca._sources.matrices import matrix_of
from fastpca._sources.passes import Centered
from fastpca._sources.points import require_finite
from fastpca._sources.slices import runs
from fastpca._sources.source import split_mean
from fastpca._sources.tables import EVERYTHING, Table
from fastpca._types import FLOAT64, Array, Block

DIRECTIONS = 250
# Rows that give each direction's center and spread, and the columns' scales.
SAMPLE_ROWS, SAMPLE_ENTRIES = 2000, 2**23
STEP_ROWS = 512
# Without n_components: the fewest that explain this much, but none under a share of the first.
MOST_CHOSEN, EXPLAINED, LEAST_RATIO = 10, 0.8, 1e-3
# On wide data each clean row that is left out costs degrees, so this cut is laxer than the flags'.
NEAR_COVERAGE = 0.9995
NORMAL_MAD = 1.482602218505602


def fit(
    table: Table,
    count: int | None,
    support: float,
    standardize: bool,
    rng: np.random.Generator,
    backend: Backend,
) -> tuple[dict[str, Any], float]:
    """The fields of a `Decomposition`, and the share of the rows that is taken to be clean."""
    (n, d), dtype = table.shape, table.dtype
    require_finite(table, backend)
    most = count or min(MOST_CHOSEN, d, n - 1)
    size = min(max(math.ceil(support * n), (n + most + 2) // 2), n)
    chosen = rng.permutation(n)[: max(min(SAMPLE_ROWS, SAMPLE_ENTRIES // d), 100)]
    sample = table.read(np.sort(chosen), EVERYTHING, FLOAT64)
    center = np.median(sample, axis=0)
    spreads = NORMAL_MAD * np.median(abs(sample - center), axis=0)
    scale = np.where(spreads > 0, spreads, 1) if standardize else np.ones(d)
    unit = (spreads / scale).max() or abs(sample - center).max() or 1
    weights = 1 / scale / unit

    def pca_of(is_kept: Array, count: int) -> dict[str, Any]:
        return _decompose.fit(table, Request(count), True, False, is_kept, weights)

    def centered(fields: dict[str, Any]) -> tuple[Centered, Array]:
        mean, remainder, axes = (
            fields[name].astype(FLOAT64) for name in ("mean", "mean_remainder", "components")
        )
        return matrix_of(table, backend, FLOAT64, mean, remainder, weights), axes

    outlyingness = _outlyingness(
        table, Block(sample, center, None, weights), size / n, rng, backend
    )
    is_core = np.zeros(n, bool)
    is_core[np.argsort(outlyingness, kind="stable")[:size]] = True
    core = pca_of(is_core, most)
    count = count or _enough(core["explained_variance_ratio"])
    matrix, axes = centered(core)
    # Every row that lies near the core's subspace has a say in the final one.
    lengths = core["score_deviations"][:count] * math.sqrt(size - 1)
    leverages, squares = matrix.distances(axes[:count], 1 / np.where(lengths > 0, lengths, np.inf))
    # Rows of the core have pulled the subspace toward them, which tells on wide data.
    leverages = np.minimum(leverages + 1 / size, min(leverages[is_core].max() + 1 / size, 0.5))
    distances = np.sqrt(squares / np.where(is_core, 1 - leverages, 1 + leverages))
    cutoff = orthogonal_cutoff(distances, size / n, backend, NEAR_COVERAGE)
    # If the subspace is everything, the distances are only rounding.
    is_near = distances <= (
        max(cutoff, np.sort(distances)[max(count, n // 2)]) if count < d else np.inf
    )
    near = pca_of(is_near, count)

    matrix, axes = centered(near)
    real = np.flatnonzero(near["score_deviations"])
    values, step = np.zeros(count), np.zeros(d)
    if len(real):
        scores = matrix.project(axes[real])
        lengths = mcd.location_and_scale(scores[np.sort(chosen)].T, size / n, backend)[1]
        lengths = np.where(lengths > 0, lengths, near["score_deviations"][real])
        middle, covariance = mcd.estimate(scores / lengths, size, is_core, rng, backend)
        solver = backend.eigensolver(covariance * lengths * lengths[:, None])
        step = np.einsum("i,ij->j", middle * lengths, axes[real]) / weights
        values[: len(real)] = solver.values(len(real)).clip(0)
        rest = np.delete(axes, real, axis=0)
        axes = np.concatenate([backend.matmul(solver.vectors(len(real)), axes[real]), rest])

    components = np.ascontiguousarray(axes, dtype)
    backend.orient(components, SIGN_TIE[dtype])
    left_over = near["noise_deviation"] ** 2 * max(min(int(is_near.sum()), d) - count, 0)
    beyond = math.sqrt(left_over / max(min(n, d) - count, 1)) * unit
    deviations, start = np.sqrt(values) * unit, near["mean"].astype(FLOAT64)
    step += near["mean_remainder"]
    mean, remainder = split_mean(start + step, (start - (start + step)) + step, dtype)
    reason = f"{is_near.sum()} rows near the least outlying; {near['solver_report'].reason}"
    return {
        "components": components,
        "singular_values": (deviations * math.sqrt(n - 1)).astype(dtype),
        "explained_variance": (deviations * deviations).astype(dtype),
        "explained_variance_ratio": (values / (values.sum() + left_over or 1)).astype(dtype),
        "score_deviations": deviations,
        "noise_variance": dtype.type(beyond * beyond),
        "noise_deviation": beyond,
        "mean": mean,
        "mean_remainder": remainder,
        "scale": scale.astype(dtype) if standardize else None,
        "feature_weight": None,
        "n_samples": n,
        "solver_report": replace(near["solver_report"], reason=reason),
    }, size / n


def _enough(shares: Array) -> int:
    count = int(np.searchsorted(np.cumsum(shares), EXPLAINED)) + 1
    return max(min(count, int((shares > LEAST_RATIO * shares[0]).sum())), 1)


def _outlyingness(
    table: Table, sample: Block, share: float, rng: np.random.Generator, backend: Backend
) -> Array:
    """How far out each row lies at worst, along directions through pairs of rows."""
    points, (n, d) = backend.standardize(sample), table.shape
    if len(points) ** 2 < 2 * DIRECTIONS:
        first, second = np.triu_indices(len(points), 1)
    else:
        first = rng.integers(len(points), size=DIRECTIONS)
        second = (first + rng.integers(1, len(points), size=DIRECTIONS)) % len(points)
    directions = points[first] - points[second]
    directions /= backend.row_peaks(directions).clip(1e-300)[:, None]
    centers, spreads = mcd.location_and_scale(backend.matmul(directions, points.T), share, backend)
    # If most rows lie on a plane across a direction, the others are far out along it.
    spreads = np.maximum(spreads, 1e-9 * (spreads.max() or 1))
    directions, centers, out = directions / spreads[:, None], centers / spreads, np.empty(n)

    def fill(rows: slice) -> None:
        along = np.empty((len(out[rows]), len(directions)))
        backend.project(
            sample._replace(values=table.read(rows, EVERYTHING, FLOAT64)), directions, along
        )
        with np.errstate(all="ignore"):
            along -= centers
        out[rows] = backend.row_peaks(along)

    steps = runs(0, n, max(min(STEP_ROWS, 2**21 // d), 24))
    n_threads = backend.n_threads(_threads.seconds_for(2 * n * (d + 20) * len(directions), 0))
    _threads.run([map(fill, [rows]) for rows in steps], n_threads, len(steps))
    return out


def orthogonal_cutoff(
    distances: Array, share: float, backend: Backend, coverage: float = mcd.COVERAGE
) -> float:
    """Their power 2/3 is nearly Gaussian."""
    distances = distances.astype(FLOAT64)
    unit = float(np.median(distances)) or 1
    (center,), (spread,) = mcd.location_and_scale(
        (distances[None] / unit) ** (2 / 3), share, backend
    )
    return float(center + spread * ndtri(coverage)) ** 1.5 * unit


def score_cutoff(count: int) -> float:
    return math.sqrt(chdtri(count, 1 - mcd.COVERAGE)) if count else 0.0
