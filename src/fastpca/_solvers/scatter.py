"""The scatter route: eigenvectors of A'A, formed in the pass that finds the mean."""

import math

import numpy as np

from fastpca._solvers import contract
from fastpca._solvers.problem import Problem, Spectrum, Step
from fastpca._solvers.refine import refine, span
from fastpca._types import FLOAT64, Array


def solve(problem: Problem, step: Step) -> Spectrum | None:
    source, live = problem.source, problem.source.live
    assert source.scatter is not None
    matrix = source.scatter if live is None else source.scatter[np.ix_(live, live)]
    solver = source.backend.eigensolver(matrix)
    # A null vector comes from the matrix too: completing the others would inherit their errors.
    count = problem.count_from(solver, len(matrix))
    values = solver.values(count)

    def vectors(count: int) -> Array:
        if live is None:
            return solver.vectors(count)
        spread = np.zeros((count, source.shape[1]))
        spread[:, live] = solver.vectors(count)
        return spread

    largest, least = float(values[0]), float(values[-1])
    forming = contract.product_error(step.precision, source.shape[0]) * math.sqrt(largest)
    solving = contract.solver_error(len(matrix)) * largest
    error = forming * math.sqrt(source.widest) + solving
    allowed = 2 * contract.TOLERANCE[source.dtype] * least
    if error <= allowed:
        return Spectrum(values, vectors(count), error / allowed)

    if step.precision is FLOAT64:
        kept = span(solver, len(matrix), count, error, source)
        values, found = solver.values(kept), vectors(kept)
        errors = forming * contract.exposures(found, source.squares) + solving
        return refine(source, values, found, errors, count)
    # A component is only exposed to the rounding of the columns that it loads on.
    found = vectors(count)
    errors = forming * contract.exposures(found, source.squares) + solving
    excess = contract.excess(values, errors, np.zeros(count), source.dtype)
    return Spectrum(values, found, float(excess.max()))
