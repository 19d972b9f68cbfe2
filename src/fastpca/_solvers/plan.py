"""Which routes to try, in which order: a pure function of shape, target, dtype and memory."""

import math
from functools import lru_cache
from typing import NamedTuple, cast

from fastpca._core.types import FLOAT32, FLOAT64, Arithmetic, DType, Layout
from fastpca._operators.moments import DENSE_ENOUGH
from fastpca._solvers.costs import COSTS, Rates, of_iterating
from fastpca._solvers.lanczos import SAFE_WIDTH, basis_rows, expected_steps
from fastpca._solvers.problem import Attempt

OVERRUN_PENALTY = 10  # A route that overruns working_memory counts as this many times the work.
LARGEST_DIRECT = 46_000  # The workspace of a larger matrix overflows LAPACK's 32-bit sizes.
SMALL_BASIS_BYTES = 2**22
# Values in a floor of noise lie close together, and take many more steps than are expected. Where
# there is one, an iteration must look this many times cheaper than the direct route.
FLOOR_MARGIN = 2
IN_MEMORY, NO_RATES = Layout(), Rates()
# Sparse rows with so few entries repeat, as one-hot rows do. Past this many rows, the long sums of
# a sparse product then round the same way too often for float32.
REPEATING_ENTRIES, REPEATING_ROWS = 8, 2048


class Limits(NamedTuple):
    """Bytes that a fit should keep within, and bytes that it cannot exceed."""

    working: float
    machine: float

    def allow(self, n_bytes: float, size: int = 0) -> bool:
        """Whether work can run that takes so much memory, and gives LAPACK a matrix of `size`."""
        return n_bytes <= self.machine and size <= LARGEST_DIRECT


# For each route, the arguments of `Limits.allow`.
Needs = dict[str, tuple[float, int]]


def too_large(work: str, n_bytes: float, limits: Limits, cure: str) -> MemoryError:
    obstacle = f"this process can get {limits.machine / 2**30:,.2f} GiB"
    if limits.allow(n_bytes):
        obstacle = f"a decomposition past size {LARGEST_DIRECT}, where LAPACK stops"
    return MemoryError(f"{work} needs about {n_bytes / 2**30:,.2f} GiB, and {obstacle}. {cure}")


def runnable(
    attempts: list[Attempt], needs: Needs, limits: Limits, work: str, cure: str
) -> tuple[Attempt, ...]:
    """The attempts that the limits allow. Raises MemoryError if there are none."""
    if possible := tuple(each for each in attempts if limits.allow(*needs[each.route])):
        return possible
    raise too_large(work, min(needs[each.route][0] for each in attempts), limits, cure)


@lru_cache(maxsize=256, typed=True)
def plan(
    n: int,
    d: int,
    target: int | float,
    solver: str,
    oversamples: int,
    dtype: DType,
    limits: Limits,
    layout: Layout = IN_MEMORY,
    rates: Rates = NO_RATES,
    has_noise_floor: bool = False,
) -> tuple[Attempt, ...]:
    """Attempts to make until one meets the contract. Raises MemoryError if none can run."""
    costs, count = COSTS[layout.kind], target if isinstance(target, int) else 1
    width = _width(n, d, count, dtype, layout)
    precision = dtype if costs.has_float32 else FLOAT64
    needs = _needs(n, d, target, width, oversamples)

    if solver == "full":
        attempts = [Attempt("svd", "svd_solver='full'")]
    elif solver == "randomized":
        attempts = [Attempt("randomized", "svd_solver='randomized'", precision)]
    else:
        attempts, cost = _direct(n, d, target, dtype, layout, limits, rates)
        n_bytes, size = needs[attempts[0].route]
        if not limits.allow(n_bytes, size):
            cost = math.inf
        elif solver == "covariance_eigh":
            cost = 0
        elif n_bytes > limits.working:
            cost *= OVERRUN_PENALTY
        if isinstance(target, int):
            margin = FLOOR_MARGIN if has_noise_floor else 1
            attempts = _iterations(n, d, count, width, dtype, layout, cost, margin) + attempts
        if n < d and isinstance(target, int):
            attempts += _before_a_copy(n, d, count, layout, limits)
        attempts.append(Attempt("svd", "the cheaper routes could not meet the contract"))

    cure = "Ask for a small whole number of components, with svd_solver='auto'."
    return runnable(attempts, needs, limits, f"This fit of a {n} x {d} matrix", cure)


def _width(n: int, d: int, count: int, dtype: DType, layout: Layout) -> int:
    costs, is_slow = COSTS[layout.kind], layout.disk_bytes > 0
    width = costs.width(count, is_cache_bound=d > costs.cached_length[dtype], is_slow=is_slow)
    if is_slow or layout.fetches_chunks or layout.is_converted:
        return width
    return costs.narrow_width(count, dtype, layout.density * n * d * dtype.itemsize) or width


def _needs(n: int, d: int, target: int | float, width: int, oversamples: int) -> Needs:
    small, count = min(n, d), target if isinstance(target, int) else 1
    few = isinstance(target, int) and count <= small // 6
    result, square = 16 * count * d, 8 * small**2
    return {
        "scatter" if n >= d else "gram": (square * (2 if few else 5) + result, small),
        "svd": (8 * square + result + (8 * n * d if n < d else 0), small),
        "krylov": (12 * d * basis_rows(count, max(width, SAFE_WIDTH)) + result, 0),
        "randomized": (40 * d * min(count + oversamples, small), 0),
    }


def _iterations(
    n: int,
    d: int,
    count: int,
    width: int,
    dtype: DType,
    layout: Layout,
    direct_cost: float,
    margin: float,
) -> list[Attempt]:
    """The Krylov route, if it looks cheaper. It may take as many passes as would cost the same."""
    if 2 * basis_rows(count, width) > min(n, d):
        return []
    step = _step_cost(n, d, count, width, dtype, layout)
    has_float32 = dtype == FLOAT32 and COSTS[layout.kind].has_float32
    in_float64 = layout._replace(is_converted=layout.is_converted or has_float32)
    gram_step = _step_cost(n, d, count, width, FLOAT64, in_float64, on_gram=True)
    # A narrow block is for speed alone, so a long basis should be small beside the data.
    room = max(SMALL_BASIS_BYTES, layout.density * n * d * dtype.itemsize / 5)
    is_bulky = width < SAFE_WIDTH and 8 * d * basis_rows(count, width) > room
    on_gram = (
        n < d and (gram_step < step or is_bulky or layout.by_columns) and not layout.fetches_chunks
    )
    budget = direct_cost / (gram_step if on_gram else step)
    if margin * expected_steps(count, width, dtype) >= budget:
        return []
    reason = "few components of a large matrix"
    krylov = Attempt("krylov", reason, FLOAT64, budget, width, on_gram=on_gram)
    repeats = n > REPEATING_ROWS and layout.density * d <= REPEATING_ENTRIES
    return _by_precision(krylov, has_float32 and not (repeats or on_gram))


def _direct(
    n: int, d: int, target: int | float, dtype: DType, layout: Layout, limits: Limits, rates: Rates
) -> tuple[list[Attempt], float]:
    """The scatter or Gram route in each arithmetic worth a try, and the first one's cost."""
    costs, small = COSTS[layout.kind], min(n, d)
    # float32 passes are worth a try on large data, unless the smallest components are wanted.
    likely_enough = isinstance(target, float) or target <= small // 2 or small <= 32 or n < d / 4
    try_float32 = dtype == FLOAT32 and costs.has_float32 and n * d >= 50_000 and likely_enough
    if n >= d:
        try_float32 &= layout.density > DENSE_ENOUGH
        attempts = _by_precision(Attempt("scatter", "no more columns than rows"), try_float32)
    else:
        try_float32 &= not (layout.kind == "sparse" or layout.by_rows_only)
        attempts = _by_precision(Attempt("gram", "more columns than rows"), try_float32)
    cost = _direct_cost(n, d, attempts[0].precision, layout, limits, rates)
    if cheaper := _cheaper(n, d, target, attempts[0], dtype, layout, rates):
        attempts, cost = [cheaper[0], *attempts], cost - cheaper[1]
    # A repair needs the whole matrix reduced. Otherwise a few pairs may come by iterating on it.
    if isinstance(target, int) and not (cheaper and dtype == FLOAT64):
        iterating = of_iterating(small, target, dtype, layout.kind)[2]
        cost -= max(costs.of_eigensolver(small) - iterating, 0)
    return attempts, cost


def _cheaper(
    n: int, d: int, target: int | float, plain: Attempt, dtype: DType, layout: Layout, rates: Rates
) -> tuple[Attempt, float] | None:
    """The direct route in the arithmetic that saves the most, if any does, and what it saves."""
    costs, size = COSTS["dense"], min(n, d)
    is_at_hand = layout.kind == "dense" and not (layout.fetches_chunks or layout.disk_bytes)
    if not is_at_hand or layout.is_bytes or plain.precision != dtype:
        return None
    # The costs here are for each entry. Only float64 is sure to need an exact pass.
    count = target if isinstance(target, int) else size // 3
    exact = max(costs.product * (count + 2), costs.read) + costs.read * layout.is_converted
    before, choices = size * dtype.itemsize / 8 + costs.read / 3, []
    for arithmetic in ("int16", "float32") if dtype == FLOAT64 else ("int16",):
        if rate := getattr(rates, arithmetic):
            rounding = costs.rounding * (dtype.itemsize / 8) * (2 if arithmetic == "float32" else 1)
            saved = before - size / rate - rounding - costs.repair / (n * d)
            choices.append((saved, arithmetic))
    saved, arithmetic = max(choices, default=(0, ""))
    if (net := saved - exact * (dtype == FLOAT64)) <= 0 or (count > size // 2):
        return None
    return plain._replace(
        arithmetic=cast(Arithmetic, arithmetic), budget=saved / exact
    ), net * n * d


def _by_precision(attempt: Attempt, try_float32: bool) -> list[Attempt]:
    return [attempt._replace(precision=FLOAT32), attempt] if try_float32 else [attempt]


def _before_a_copy(n: int, d: int, count: int, layout: Layout, limits: Limits) -> list[Attempt]:
    """A long iteration for wide data, to spare the dense copy that the SVD route would make."""
    width = COSTS["dense"].width(count)
    if 1.5 * basis_rows(count, width) > n or 2 * basis_rows(count, width) > d:
        return []
    budget = _direct_cost(n, d, FLOAT64, IN_MEMORY, limits)
    budget /= _step_cost(n, d, count, width, FLOAT64, layout)
    budget = 8 * budget + 8 * expected_steps(count, width, FLOAT64)
    return [Attempt("krylov", "components too small for the Gram matrix", FLOAT64, budget, width)]


def _direct_cost(
    n: int, d: int, precision: DType, layout: Layout, limits: Limits, rates: Rates = NO_RATES
) -> float:
    costs, small, stored = COSTS[layout.kind], min(n, d), n * d * layout.density
    forming = n * d * (costs.symmetric * small + costs.read * (n < d)) * precision.itemsize / 8
    if layout.is_bytes and rates.int8:
        forming = n * d * (small / rates.int8 + costs.read * (n < d))
    elif n >= d and layout.density <= DENSE_ENOUGH:  # A'A is summed from the pairs in each row.
        forming = stored * (costs.pair * stored / n / 2 + costs.sort)
    elif n < d and layout.kind == "sparse":  # Each row is made dense, and multiplied by A.
        forming = n * (costs.product / 2 * stored + 10 * costs.read * d)
    # A table that can only be read by rows is read again for each panel of AA'.
    passes = 1 if n >= d else 2 + layout.by_rows_only * (1 + 48 * n * d / limits.working)
    return forming + costs.of_eigensolver(small) + passes * costs.disk * layout.disk_bytes


def _step_cost(
    n: int, d: int, count: int, width: int, precision: DType, layout: Layout, on_gram: bool = False
) -> float:
    costs, reads = COSTS[layout.kind], 1 + on_gram
    by_entry = costs.product * width + costs.product_read + costs.second_read * on_gram
    by_entry += costs.read * layout.is_converted * reads
    product = (
        by_entry * layout.density * n * d * (precision.itemsize / 8 if costs.has_float32 else 1)
    )
    product += reads * (costs.disk * layout.disk_bytes + costs.chunks * layout.fetches_chunks)
    return costs.of_step(product, n if on_gram else d, count, width)
