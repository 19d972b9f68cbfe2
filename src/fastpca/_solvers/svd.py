"""The SVD route: Householder QR along the long side, then the SVD of the triangle."""

import numpy as np

from fastpca._solvers import contract
from fastpca._solvers.problem import Problem, Spectrum, Step
from fastpca._solvers.refine import refine, span


def solve(problem: Problem, step: Step) -> Spectrum:
    source = problem.source
    n, d = source.shape
    # With the largest columns first, the rounding of each stays its own.
    order = np.argsort(-source.squares, kind="stable")
    matrix = source.triangle()[:, order] if n >= d else source.copy(order)
    solver = source.backend.svd_solver(matrix)
    count = problem.count_from(solver)

    singular = np.sqrt(solver.values(min(n, d)))
    error = contract.solver_error(min(n, d)) * singular[0]
    errors = error * (2 * singular + error)
    # Only columns in far smaller units can hide a component under that error.
    graded = source.squares[source.squares > 0].min() < 1e-12 * singular[0] ** 2
    kept = span(solver, min(n, d), count, errors[count - 1], source) if graded else count
    vectors = solver.vectors(kept).take(np.argsort(order), axis=1)
    return refine(source, solver.values(kept), vectors, errors[:kept], count)
