"""The one table of what work costs, for the planners of linear and kernel fits."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fastpca._backends.device import MOST_EIGEN_SIZE
from fastpca._core.types import FLOAT32, FLOAT64, DType, Kind
from fastpca._solvers.lanczos import SAFE_WIDTH, basis_rows, expected_steps, least_width

# The host's eigensolver in a GPU's flops, for each size³: a GPU's products are 100 times as fast.
HOST_EIGENSOLVER = 400
# A matrix of so many bytes stays in the last cache, so that more passes over it cost little.
CACHED_BYTES = 2**24


class Rates(NamedTuple):
    """The speed of a symmetric product in cheaper arithmetic, over that in float64. 0 is none."""

    float32: float = 0  # By the BLAS, from float64 entries.
    int16: float = 0
    int8: float = 0


# By the backend's `describe`. Without VNNI, AVX-512 has only AVX2's integer products.
RATES = {
    "avx512vnni": Rates(1.6, 3.8, 7.5),
    "avx512": Rates(1.6, 1.5, 1.5),
    "avx2": Rates(1.6, 3.1, 3.2),
    "baseline": Rates(1.9, 0, 1.9),
}


class Costs(NamedTuple):
    """In flops of the symmetric product A'A on the same processor. Only the ratios matter."""

    symmetric: float = 1  # Forming A'A or AA': for each entry of A and each row of the result.
    read: float = 36  # Reading one float64 in a pass that does little else.
    rounding: float = 45  # Rounding one entry for cheaper arithmetic, with its reading.
    repair: float = 4e8  # The overhead of such a route: foresight, estimates and repair.
    disk: float = 100  # Reading one byte from a disk.
    product: float = 5.5  # A Lanczos product: for each stored entry and each vector,
    product_read: float = 14  # for each stored entry whatever the number of vectors,
    product_copy: float = 0  # and for each entry of the vectors.
    second_read: float = 28  # For each stored entry, what a product with AA' costs beyond that.
    orthogonalize: float = 8  # For each entry of the Lanczos basis and each new vector.
    step: float = 1e7  # The overhead of one Lanczos step, with its share of the tests.
    chunks: float = 1e8  # The overhead of a pass over chunks.
    eigensolver: tuple[float, float, float] = (0, 2000, 3)  # Multiples of size, size² and size³.
    most_eigen_size: float = math.inf  # A device leaves a larger matrix to the host.
    pair: float = 50  # Multiplying two stored entries of one sparse row.
    sort: float = 1200  # Putting one stored entry in order, by rows and by columns.
    # Rows longer than this push a block of vectors out of the second-level cache.
    cached_length: Mapping[DType, float] = {FLOAT32: math.inf, FLOAT64: math.inf}
    free_width: int = 0  # If not 0, a product takes about the same time for up to so many vectors.
    has_float32: bool = True  # Whether passes can run in float32.

    def of_eigensolver(self, size: int) -> float:
        if size > self.most_eigen_size:
            return HOST_EIGENSOLVER * size**3
        linear, square, cube = self.eigensolver
        return size * (linear + size * square + cube * size**2)

    def of_step(self, product: float, length: int, count: int, width: int) -> float:
        """One Lanczos step on vectors of this length, given the cost of its product."""
        by_entry = self.product_copy + self.orthogonalize * basis_rows(count, width)
        return product + by_entry * length * width + self.step

    def width(self, count: int, *, is_cache_bound: bool = False, is_slow: bool = False) -> int:
        """Vectors in each product: as many as can be multiplied while the entries arrive."""
        # A wider block takes fewer passes but more arithmetic, and more of the cache.
        if is_slow:
            return self.free_width or (16 if count <= 16 else 32)
        return self.free_width or (8 if count <= (192 if is_cache_bound else 48) else 16)

    def narrow_width(self, count: int, dtype: DType, n_bytes: float) -> int | None:
        """A narrower block, for few components of a matrix of this size that is read in place."""
        is_cached = n_bytes <= CACHED_BYTES
        if self.free_width or count > (24 if is_cached else 10):
            return None
        return least_width(dtype) if is_cached and count <= 4 else SAFE_WIDTH // 2


# By `Layout.kind`, and for a kernel matrix. The defaults above are those of dense data on a CPU.
COSTS = {
    "dense": Costs(),
    "sparse": Costs(
        product=10,
        product_read=40,
        product_copy=600,
        second_read=20,
        step=1.5e7,
        cached_length={FLOAT32: 8192, FLOAT64: 0},
    ),
    "kernel": Costs(product=6, step=1.5e7),
    "device": Costs(
        symmetric=1.25,
        read=500,
        disk=0,
        product=0,
        product_read=300,
        product_copy=1e4,
        second_read=0,
        orthogonalize=0,
        step=1e11,
        eigensolver=(6e8, 1.5e5, 40),
        most_eigen_size=MOST_EIGEN_SIZE,
        free_width=32,
        has_float32=False,
    ),
}


def of_iterating(size: int, count: int, dtype: DType, kind: Kind) -> tuple[int, float, float]:
    """For Lanczos on a stored matrix: the block's width, a step's cost, and that of the run."""
    costs = COSTS["dense"]
    width = costs.width(count // 2)
    step = costs.of_step((costs.product * width + costs.product_read) * size**2, size, count, width)
    if kind == "device" or not count or 2 * basis_rows(count, width) > size:
        return width, step, math.inf
    # The tests of convergence are eigenproblems of the size of the basis.
    steps = expected_steps(count, width, dtype)
    return width, step, 1.3 * step * steps + 3 * costs.of_eigensolver(int(steps) * width)
