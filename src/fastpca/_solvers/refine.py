"""Resolving the components that a first solution leaves in its rounding noise.

Rayleigh-Ritz on the unresolved vectors alone has errors relative to the largest of *them*, so
each round gains at least three decades, at a cost that shrinks with their number.
"""

import numpy as np

from fastpca._backends.interface import Eigensolver
from fastpca._solvers import contract
from fastpca._solvers.basis import row_norms, symmetric
from fastpca._solvers.contract import DOUBLE_EPSILON
from fastpca._solvers.problem import Spectrum
from fastpca._sources.interface import Source
from fastpca._types import FLOAT64, Array

MOST_ROUNDS = 40


def refine(source: Source, values: Array, vectors: Array, errors: Array, count: int) -> Spectrum:
    """The first `count` components, from orthonormal vectors that span them.

    `errors` bounds the error of each value: infinite for a vector that is only part of a basis.
    """
    done, use_scatter = 0, source.scatter is not None and source.precision is FLOAT64
    for _ in range(MOST_ROUNDS):
        exposure = contract.exposures(vectors, source.squares)
        excess = contract.excess(values, errors, exposure, source.dtype)[:count]
        if excess.max() <= 1:
            break
        # The scatter matrix still holds what lies in columns far smaller than the last round's.
        from_scatter = (
            use_scatter and exposure[np.argmax(excess > 1) :].max() ** 2 < values[done] / 100
        )
        done = int(np.argmax(excess > 1))
        firm = errors[:done] <= 2 * contract.TOLERANCE[FLOAT64] * values[:done]
        anchors = Spectrum(values[:done][firm], vectors[:done][firm], None)
        rest = _solve_rest(
            source, anchors, vectors[done:], exposure[done:], count - done, from_scatter
        )
        values, vectors, errors = (
            np.concatenate([old[:done], new])
            for old, new in zip((values, vectors, errors), rest, strict=True)
        )
    order = np.argsort(-values[:count], kind="stable")
    return Spectrum(np.maximum(values[order], 0), vectors[order], float(excess.max()))


def _solve_rest(
    source: Source, anchors: Spectrum, rest: Array, exposure: Array, count: int, from_scatter: bool
) -> tuple[Array, Array, Array]:
    """Values, vectors and errors within the span of `rest`."""
    matmul = source.backend.matmul
    if from_scatter:
        assert source.scatter is not None
        image = matmul(rest, symmetric(source.scatter))
        projected = matmul(image, rest.T)
        cancelled = DOUBLE_EPSILON * row_norms(image).max()
    else:
        projected, image = source.score_products(rest, with_image=len(anchors.values) > 0)
        cancelled = 0.0
    largest = abs(projected.diagonal()).max()

    if len(anchors.values):
        # A trace of a large component would swamp a small one: eliminate it.
        coupling = matmul(image, anchors.vectors.T)
        trace = coupling / anchors.values
        projected = projected - matmul(trace, coupling.T)
        rest = rest - matmul(trace, anchors.vectors)

    solver = source.backend.eigensolver(projected)
    product = contract.product_error(FLOAT64, source.shape[0])
    largest = max(largest, solver.values(1)[0])
    common = (product + contract.solver_error(len(rest))) * largest + cancelled
    reach = exposure.max() * (product * exposure.max() if from_scatter else product * largest**0.5)
    kept = span(solver, len(rest), count, common + reach, source)
    values, rotation = solver.values(kept), solver.vectors(kept)

    exposure = contract.exposures(rotation, exposure**2)  # Where the rounding happened.
    if from_scatter:
        own = product * exposure * np.sqrt(largest + exposure**2)
    else:
        in_scores = 4 * DOUBLE_EPSILON * exposure
        own = in_scores * (2 * np.sqrt(np.maximum(values, 0)) + in_scores)
    return values, matmul(rotation, rest), common + own


def span(solver: Eigensolver, size: int, count: int, error: float, source: Source) -> int:
    """How many of a solver's leading vectors `refine` needs, to resolve the first `count`."""
    if error <= 2 * contract.TOLERANCE[source.dtype] * solver.values(count)[-1]:
        return count
    return contract.span_needed(solver.values(size), count, error, source.dtype)
