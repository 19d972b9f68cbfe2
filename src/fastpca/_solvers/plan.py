"""Which routes to try, in which order: a pure function of shape, target, dtype and memory."""

import math
from functools import lru_cache
from typing import NamedTuple

from fastpca._solvers.lanczos import basis_rows, expected_steps
from fastpca._solvers.problem import Step
from fastpca._types import FLOAT32, FLOAT64, DType

# Rates relative to the symmetric product kernel. Only their ratios matter.
THIN_PRODUCT_COST = 1.8
TRIDIAGONAL_COST = 4.0
READ_COST = 36.0  # Flops that take as long as reading a float64.
ITERATION_COST = 6e7

# LAPACK's 32-bit workspace sizes end here.
LARGEST_DIRECT = 46_000


class Limits(NamedTuple):
    """Bytes that a fit should keep within, and bytes that it cannot exceed."""

    working: float
    machine: float


def block_width(count: int, precision: DType) -> int:
    """Vectors per Krylov pass: about as many as the arithmetic allows while the data arrives."""
    return 16 if precision == FLOAT32 or count > 48 else 8


@lru_cache(maxsize=256, typed=True)
def plan(
    n: int, d: int, target: int | float, solver: str, oversamples: int, dtype: DType, limits: Limits
) -> tuple[Step, ...]:
    """Steps to try until one meets the contract. Raises MemoryError if none can run."""
    small = min(n, d)
    count = target if isinstance(target, int) else 1
    few = isinstance(target, int) and count <= small // 6
    result = 8 * count * d
    square = 8 * small**2 if small <= LARGEST_DIRECT else math.inf
    needs = {
        "scatter" if n >= d else "gram": square * (2 if few else 5) + 2 * result,
        "svd": 8 * square + 2 * result + (8 * n * d if n < d else 0),
        "krylov": 12 * d * basis_rows(count, block_width(count, dtype)) + 2 * result,
        "randomized": 40 * d * min(count + oversamples, small),
    }

    steps = [Step("svd", "the cheaper routes could not meet the contract")]
    if solver == "full":
        steps = [Step("svd", "svd_solver='full'")]
    elif solver == "randomized":
        steps = [Step("randomized", "svd_solver='randomized'", dtype)]
    else:
        direct = _direct(n, d, target, dtype)
        steps = [*direct, *steps]
        if isinstance(target, int) and 2 * basis_rows(count, block_width(count, dtype)) <= small:
            # Overrunning working_memory counts as ten times the work.
            need = needs[direct[0].route]
            penalty = math.inf if need > limits.machine else 10 if need > limits.working else 1
            budget = penalty * _direct_cost(n, d, direct[0]) / _pass_cost(n, d, count, dtype)
            expected = expected_steps(count, block_width(count, dtype), dtype)
            if expected < budget and (solver != "covariance_eigh" or math.isinf(penalty)):
                reason = f"{count} components of a large matrix"
                steps = [*_by_precision("krylov", reason, dtype == FLOAT32, budget), *steps]
            elif n < d:
                reason = "the Gram matrix could not resolve the smallest components"
                steps.insert(-1, Step("krylov", reason, FLOAT64, 8 * budget + 4 * expected))

    possible = tuple(step for step in steps if needs[step.route] <= limits.machine)
    if not possible:
        least = min(needs[step.route] for step in steps)
        raise MemoryError(
            f"This fit of a {n} x {d} matrix needs about "
            f"{(least if least < math.inf else 40 * small**2 + 2 * result) / 2**30:,.1f} GiB, and "
            f"the machine has {limits.machine / 2**30:,.1f} GiB"
            f"{'' if least < math.inf else f'; LAPACK also stops at size {LARGEST_DIRECT}'}. "
            "Ask for a small whole number of components, with svd_solver='auto'."
        )
    return possible


def _direct(n: int, d: int, target: int | float, dtype: DType) -> list[Step]:
    small = min(n, d)
    # float32 passes are worth a try on large data, unless the smallest components are wanted.
    likely_enough = isinstance(target, float) or target <= small // 2 or small <= 32 or n < d / 4
    single = dtype == FLOAT32 and n * d >= 50_000 and likely_enough
    if n >= d:
        return _by_precision("scatter", "no more columns than rows", single)
    return _by_precision("gram", "more columns than rows", single)


def _by_precision(route: str, reason: str, single_first: bool, budget: float = 0) -> list[Step]:
    double = Step(route, reason, FLOAT64, budget)
    return [Step(route, reason, FLOAT32, budget), double] if single_first else [double]


def _direct_cost(n: int, d: int, step: Step) -> float:
    small, share = min(n, d), step.precision.itemsize / 8
    reads = 0 if n >= d else 1
    return n * d * share * (small + reads * READ_COST) + TRIDIAGONAL_COST * small**3


def _pass_cost(n: int, d: int, count: int, precision: DType) -> float:
    width = block_width(count, precision)
    product = THIN_PRODUCT_COST * 4 * n * d * width * precision.itemsize / 8
    orthogonalizing = 16 * d * width * basis_rows(count, width)
    return product + orthogonalizing + ITERATION_COST
