"""Orthonormal bases, from products and small eigenproblems alone."""

import numpy as np

from fastpca._backends.interface import Backend
from fastpca._types import EPSILON, Array


def row_norms(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def project_out(rows: Array, basis: Array, backend: Backend) -> tuple[Array, Array]:
    """The rows less their parts along an orthonormal basis, and those parts' coefficients."""
    coefficients = backend.matmul(rows, basis.T)
    return rows - backend.matmul(coefficients, basis), coefficients


def orthonormalize(rows: Array, against: Array, backend: Backend, seed: int = 0) -> Array:
    """Orthonormal rows that span `rows` outside the basis `against`.

    Where the rows fall short of full rank, random directions make up the number.
    """
    epsilon, identity = EPSILON[rows.dtype], np.eye(len(rows))
    norms = row_norms(rows)
    for attempt in range(1, 40):
        rows = rows / np.where(norms > 0, norms, 1).astype(rows.dtype)[:, None]
        if len(against):
            rows = project_out(rows, against, backend)[0]
        overlaps = backend.matmul(rows, rows.T).astype(np.float64, copy=False)
        norms = np.sqrt(overlaps.diagonal())
        # What is left of a row may be tiny and still mean something, but not round after round.
        lost = norms <= (0 if attempt < 4 else epsilon**0.5)
        if lost.any():
            shape = (np.count_nonzero(lost), rows.shape[1])
            rows[lost] = np.random.default_rng([seed, attempt]).standard_normal(shape)
            norms = row_norms(rows)
            continue
        solver = backend.eigensolver(overlaps / norms / norms[:, None])
        values, vectors = solver.values(len(rows)), solver.vectors(len(rows))
        # The symmetric inverse root moves each row as little as possible.
        stretch = np.maximum(values, epsilon) ** -0.5 - 1
        inverse_root = identity + backend.matmul(vectors.T * stretch, vectors)
        rows = backend.matmul((inverse_root / norms).astype(rows.dtype, copy=False), rows)
        # Rounding grows by the inverse of what cancelled.
        if values[-1] * norms.min() ** 2 > 0.1:
            return rows
        norms = row_norms(rows)
    raise np.linalg.LinAlgError("Could not complete an orthonormal basis.")
