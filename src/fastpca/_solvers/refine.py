"""Resolving the components that a first solution leaves in its rounding noise.

Rayleigh-Ritz on the unresolved vectors alone has errors relative to the largest of *them*, so
each round gains at least three decades, at a cost that shrinks with their number.
"""

from typing import NamedTuple

import numpy as np

from fastpca._backends.interface import Eigensolver
from fastpca._solvers import contract
from fastpca._solvers.basis import row_norms, symmetric
from fastpca._solvers.contract import DOUBLE_EPSILON
from fastpca._solvers.problem import Spectrum
from fastpca._sources.interface import Source
from fastpca._types import FLOAT64, Array

MOST_ROUNDS = 40


class _Estimate(NamedTuple):
    values: Array
    vectors: Array
    errors: Array


def refine(source: Source, values: Array, vectors: Array, errors: Array, count: int) -> Spectrum:
    """The first `count` components, from orthonormal vectors that span them.

    `errors` bounds the error of each value: infinite for a vector that is only part of a basis.
    """
    done, has_scatter = 0, source.scatter is not None and source.precision is FLOAT64
    for _ in range(MOST_ROUNDS):
        exposure = contract.exposures(vectors, source.squares)
        worst = float(contract.excess(values, errors, exposure, source.dtype)[:count].max())
        if worst <= 1:
            break
        # A vector that is good enough for float32 would still leak into far smaller ones.
        last_top = values[done]
        done = int(np.argmax(contract.excess(values, errors, exposure, FLOAT64) > 1))
        firm = errors[:done] <= 2 * contract.TOLERANCE[FLOAT64] * values[:done]
        anchors = _Estimate(values[:done][firm], vectors[:done][firm], errors[:done][firm])
        # The scatter matrix still holds what lies in columns far smaller than the last round's.
        from_scatter = has_scatter and exposure[done:].max() ** 2 < last_top / 100
        rest = _solve_rest(source, anchors, vectors[done:], count - done, from_scatter)
        values, vectors, errors = (
            np.concatenate([old[:done], new])
            for old, new in zip((values, vectors, errors), rest, strict=True)
        )
    order = np.argsort(-values[:count], kind="stable")
    return Spectrum(np.maximum(values[order], 0), vectors[order], worst)


def _solve_rest(
    source: Source, anchors: _Estimate, rest: Array, count: int, from_scatter: bool
) -> _Estimate:
    """Rayleigh-Ritz within the span of `rest`."""
    matmul, exposure = source.backend.matmul, contract.exposures(rest, source.squares)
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
        cancelled += np.einsum("ij,ij,j->i", trace, trace, anchors.errors).max()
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
    return _Estimate(values, matmul(rotation, rest), common + own)


def span(solver: Eigensolver, size: int, count: int, error: float, source: Source) -> int:
    """How many of a solver's leading vectors `refine` needs, to resolve the first `count`."""
    if error <= 2 * contract.TOLERANCE[source.dtype] * solver.values(count)[-1]:
        return count
    return contract.span_needed(solver.values(size), count, error, source.dtype)
