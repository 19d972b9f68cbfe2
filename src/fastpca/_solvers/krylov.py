"""The Krylov route: block Lanczos on A'A, which is never formed.

One run cannot resolve values far below its largest, nor see more copies of a value than its block
is wide. In either case it converges the leading ones fully, and the next run starts beyond them.
"""

import math
from functools import partial

import numpy as np

from fastpca._solvers import contract
from fastpca._solvers.lanczos import lanczos
from fastpca._solvers.plan import block_width
from fastpca._solvers.problem import Problem, Spectrum, Step
from fastpca._solvers.refine import refine
from fastpca._types import FLOAT64, Array

# When a run cannot resolve all its values, it keeps those within this ratio of its largest.
KEPT_RANGE = 1e-3


def solve(problem: Problem, step: Step) -> Spectrum | None:
    source = problem.source
    count = min(int(problem.target), source.rank_bound)
    width = block_width(count, step.precision)
    exact = contract.TOLERANCE[source.dtype]
    tolerance = max(exact / 4, problem.request.tol)
    rounding = contract.product_error(step.precision, source.shape[0])
    product = partial(source.normal_product, precision=step.precision)
    values, vectors, last_pass = np.empty(0), np.empty((0, source.shape[1])), source.passes + step.budget
    worst, needs_refining = 0.0, False

    while len(values) < count:
        outside = 1 - np.einsum("ij,ij->j", vectors, vectors).clip(max=1 - contract.DOUBLE_EPSILON)
        reach = math.sqrt((outside * source.squares).max())  # The longest column that is left.
        allowed = partial(_allowed, reach=reach, rounding=rounding, tolerance=tolerance, exact=exact, width=width)
        budget = last_pass - source.passes
        found = lanczos(product, vectors, count - len(values), width, allowed, budget, source.backend)
        if found is None:
            return None
        values, vectors = np.concatenate([values, found.values]), np.concatenate([vectors, found.vectors])
        bounds = exact * abs(found.values) + contract.FLOOR[source.dtype] * values[0]
        worst = max(worst, float((found.residuals / bounds).max()))
        needs_refining = _noise(values[0], math.sqrt(source.widest), rounding) > exact * values[-1]
        if needs_refining and step.precision is not FLOAT64:
            return None

    if needs_refining:
        refined = refine(source, values, vectors, np.full(count, np.inf), count)
        return refined._replace(error=max(worst, refined.error or 0))
    order = np.argsort(-values, kind="stable")
    return Spectrum(values[order], vectors[order], worst)


def _noise(largest: float, reach: float, rounding: float) -> float:
    """The residual that rounding alone leaves."""
    largest = max(largest, (rounding * reach) ** 2)
    return rounding * reach * math.sqrt(largest) + 16 * contract.DOUBLE_EPSILON * largest


def _allowed(
    values: Array, *, reach: float, rounding: float, tolerance: float, exact: float, width: int
) -> Array:
    """Residual bounds for the leading Ritz values that this run should deliver."""
    noise = _noise(values[0], reach, rounding)
    if values[0] <= (2 * rounding * reach) ** 2:
        return np.full(len(values), 4 * noise)  # Only rounding is left.
    # Values that agree across a whole block may have more copies, which would displace later ones.
    tied = values[: len(values) - width] - values[width - 1 : -1] <= 8 * exact * values[: len(values) - width] if len(values) > width else np.zeros(0, bool)
    if tied.any():
        level = values[np.argmax(tied)]
        if values[-1] < level * (1 - exact):
            return np.full(np.count_nonzero(values >= max(level * (1 - 8 * exact), KEPT_RANGE * values[0])), noise)
    if noise > exact * values[-1] and values[-1] < KEPT_RANGE * values[0]:
        return np.full(np.count_nonzero(values >= KEPT_RANGE * values[0]), noise)
    return np.maximum(tolerance * values, noise)
