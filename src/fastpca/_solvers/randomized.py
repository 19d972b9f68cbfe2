"""The randomized route of Halko, Martinsson and Tropp (2011): by request, and not exact."""

import numpy as np

from fastpca._solvers.basis import orthonormalize, row_norms
from fastpca._solvers.problem import Problem, Spectrum, Step
from fastpca._solvers.refine import refine


def solve(problem: Problem, step: Step) -> Spectrum:
    source, request = problem.source, problem.request
    count = min(int(problem.target), source.rank_bound)
    width = min(count + request.n_oversamples, source.rank_bound)
    rounds = request.iterated_power
    if rounds == "auto":
        rounds = 7 if count < 0.1 * min(source.shape) else 4

    basis = _generator(request.random_state).standard_normal((width, source.shape[1]))
    for rounds_left in range(rounds, -1, -1):
        basis = source.normal_product(basis, step.precision)
        if request.power_iteration_normalizer == "none" and rounds_left:
            basis /= row_norms(basis).max()
        else:
            basis = orthonormalize(basis, basis[:0], source.backend)
    # The SVD of the scores, so that the variances are theirs.
    found = refine(source, np.zeros(width), basis, np.full(width, np.inf), count)
    return found._replace(error=None)


def _generator(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    if random_state is None:
        # As in scikit-learn, numpy.random.seed makes the fit repeatable.
        return np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    return np.random.default_rng(random_state)
