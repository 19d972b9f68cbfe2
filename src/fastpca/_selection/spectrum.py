"""All the squared singular values of a source, without their vectors."""

import numpy as np

from fastpca._parameters import Request
from fastpca._solvers.plan import plan
from fastpca._solvers.solve import limits, solve
from fastpca._sources.source import TableSource
from fastpca._types import FLOAT64, Array

# Down to this share of the first, the values of a scatter or Gram matrix have four good digits.
RESOLVED = 1e-11


def rough_spectrum(source: TableSource) -> Array:
    """As many as the rank can be, in the source's units."""
    n, d = source.shape
    plan(n, d, 0.5, "auto", 0, FLOAT64, limits(), source.layout)  # It may refuse.
    source.summarize(FLOAT64, scatter=n >= d)
    matrix = source.gram(FLOAT64) if source.scatter is None else source.scatter
    return source.backend.eigenvalues(matrix)[: source.rank_bound]


def spectrum(source: TableSource) -> Array:
    """The same with every value resolved, and 0 for rounding noise."""
    values, (n, d) = rough_spectrum(source), source.shape
    noise = 100 * (1 + d / n) * source.greatest_storage_noise()
    if not len(values) or values[-1] > max(RESOLVED * values[0], noise):
        return values
    found, _ = solve(source, Request(None))
    values = found.values if found.is_noise is None else np.where(found.is_noise, 0, found.values)
    return np.sort(values)[::-1][: source.rank_bound]


def as_variances(values: Array, source: TableSource) -> Array:
    """In the user's units."""
    return np.ldexp(values / source.rows.freedom, 2 * source.exponent)


def n_varying(source: TableSource) -> int:
    return source.shape[1] if source.live is None else len(source.live)


def dimensions(source: TableSource, values: Array) -> tuple[Array, int]:
    """The values, and the dimension that the rows have, without a few exact dependencies.

    A total or a set of dummies says nothing of the components. Many zeros do: the rank is low.
    """
    d, rank = n_varying(source), int(np.count_nonzero(values))
    if rank < 0.75 * len(values):
        return values, d
    return values[:rank], rank if len(values) == d else d
