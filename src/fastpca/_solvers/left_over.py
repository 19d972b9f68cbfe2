"""The variance that the kept components leave, however small beside them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastpca._solvers import contract
from fastpca._solvers.basis import project_out, row_norms, shares_outside, symmetric
from fastpca._sources.interface import Source
from fastpca._types import FLOAT64, Array, DType


def measure_left_over(
    source: Source, values: Array, vectors: Array, precision: DType
) -> tuple[float, Array]:
    """The sum of the other values (0 if it is only rounding), and the vectors, perhaps polished."""
    if len(values) >= source.rank_bound:
        return 0.0, vectors
    backend, tolerance = source.backend, 10 * contract.TOLERANCE[source.dtype]
    error = contract.product_error(precision, source.shape[0])
    difference = source.total - (backend.extent(values)[2] if len(values) else 0)
    if error * source.total <= tolerance * difference:
        return difference, vectors

    # The subtraction cancelled, so measure the residual itself.
    vectors = np.ascontiguousarray(vectors, FLOAT64)
    if source.scatter is not None:
        outside = scatter = symmetric(source.scatter)
        polished = _polish(source, values, vectors, lambda rows: backend.matmul(rows, scatter))
        for _ in range(8):  # Both sides, until no trace of a large component is left.
            outside = project_out(outside, polished, backend)[0].T
        exposed = (shares_outside(polished, backend) * source.squares).sum()
        if error * exposed <= tolerance * outside.trace():
            return float(outside.trace()), polished

    vectors = _polish(source, values, vectors, partial(source.normal_product, precision=FLOAT64))
    residual = source.residual(vectors)
    noise = source.storage_noise() + contract.least_resolved(source.dtype) ** 2 * source.squares
    return residual * bool(residual > (shares_outside(vectors, backend) * noise).sum()), vectors


def _polish(
    source: Source, values: Array, vectors: Array, product: Callable[[Array], Array]
) -> Array:
    """Power steps: an error that the contract allows a large vector can swamp the residual."""
    narrowest = source.squares[source.squares > 0].min()
    for _ in range(4):
        steps, coupling = project_out(product(vectors), vectors, source.backend)
        for _ in range(3):
            steps = project_out(steps, vectors, source.backend)[0]
        divisors = np.where(values > 0, values, np.inf)
        steps /= divisors[:, None]
        lengths = row_norms(steps)
        # Skip a step that only echoes a larger vector's, or that would spoil the orthogonality.
        echoes = np.einsum("ij,j->i", abs(np.tril(coupling, -1)), lengths) / divisors
        steps[(echoes > lengths / 2) | (lengths**2 > contract.TOLERANCE[source.dtype] / 10)] = 0
        vectors = vectors + steps
        # The next step would be shorter by many decades.
        if (values * row_norms(steps) ** 2).sum() <= 1e-6 * narrowest:
            break
    return vectors
