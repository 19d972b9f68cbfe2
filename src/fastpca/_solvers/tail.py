"""The sum of the squares of the values that a fit leaves out, from what its route has at hand.

The limit of Q needs it, though only roughly. See error-bounds.md#the-tail.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastpca._backends.interface import Backend
from fastpca._backends.small import row_squares, symmetric_squares
from fastpca._core.types import Array
from fastpca._solvers.basis import project_out
from fastpca._solvers.leading import Leading
from fastpca._solvers.problem import Product, Spectrum, Tail

# A difference of squares under this share of the whole may have lost too many digits.
CANCELLED = 1e-7


def tail_of(lower: Array, values: Array, vectors: Callable[[], Array], backend: Backend) -> float:
    """For a symmetric matrix, beyond these leading values. Their vectors are seldom needed."""
    whole = symmetric_squares(lower)
    if (difference := whole - float(row_squares(values[None])[0])) > CANCELLED * whole:
        return difference
    leading = vectors()
    return symmetric_squares(lower - backend.matmul(leading.T * values, leading))


def with_tail_of(solver: Leading, found: Spectrum | None) -> Spectrum | None:
    """The result of a direct route, with a tail that reads its scatter or Gram matrix."""
    if found is None:
        return None
    count = len(found.values)

    def tail(left_over: float) -> float:
        vectors = partial(solver.vectors, count)
        return tail_of(solver.lower, solver.values(count), vectors, solver.backend)

    return found._replace(tail=tail)


class Sketch:
    """A product that keeps its first block of vectors, which are random, and their image."""

    def __init__(self, product: Product, backend: Backend) -> None:
        self.product, self.backend = product, backend
        self.first: tuple[Array, Array] | None = None

    def __call__(self, vectors: Array) -> Array:
        image = self.product(vectors)
        if self.first is None:
            self.first = vectors.copy(), image.copy()
        return image

    def tail(self, vectors: Array, following: Array) -> Tail:
        """Beyond these eigenvectors, given estimates of any number of the next values."""
        assert self.first is not None
        (probes, image), backend, known = self.first, self.backend, following.tolist()

        def tail(left_over: float) -> float:
            outside = project_out(image, backend.keep(vectors), backend)[0]
            # Both sums share the luck of the draw, so their ratio is steadier than either.
            squares = backend.matmul(outside, outside.T).trace()
            total = backend.matmul(outside, probes.T).trace()
            estimate = left_over * float(squares / total) if total > 0 else np.inf
            if not known:
                return estimate
            least = sum(value * value for value in known)
            return max(min(estimate, least + (left_over - sum(known)) * known[-1]), least)

        return tail
