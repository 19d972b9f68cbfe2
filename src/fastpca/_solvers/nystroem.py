"""Nyström's approximation: PCA of the points' projections on the affine span of some landmarks."""

from typing import NamedTuple

import numpy as np

from fastpca._backends.interface import Backend, Summary
from fastpca._results import SolverReport
from fastpca._solvers.basis import complete, symmetric
from fastpca._solvers.kernel import KernelSpectrum, positive_part
from fastpca._sources.kernel_matrix import KernelMatrix
from fastpca._sources.kernels import Kernel
from fastpca._sources.pairwise import FormulaTable
from fastpca._sources.passes import Centered
from fastpca._sources.points import some_rows
from fastpca._sources.tables import EVERYTHING, ArrayTable, Table
from fastpca._sources.tiles import runs
from fastpca._types import FLOAT64, Array, Formula

LANDMARKS = 1000
# A landmark direction this far below the first would add as much rounding as it adds variance.
LEAST_RATIO = 1e-8
SAMPLE_PER_LANDMARK, LLOYD_ROUNDS = 20, 4


class Landmarks(NamedTuple):
    """Points whose images in feature space combine to give the axes and the mean."""

    basis: Table | Array
    means: Array  # Of the kernel table's columns, over all the points.
    axes: Array
    origin: Array


def default_landmarks(count: int | None) -> int:
    return max(LANDMARKS, 4 * (count or 0))


def bytes_needed(n: int, n_landmarks: int, count: int) -> float:
    return 8 * (10 * n_landmarks**2 + 3 * n * count)


def solve(
    kernel: Kernel,
    points: Table,
    count: int,
    n_landmarks: int,
    keeps_zeros: bool,
    rng: np.random.Generator,
    backend: Backend,
) -> tuple[KernelSpectrum, Landmarks]:
    n, matmul = points.shape[0], backend.matmul
    basis = _choose(kernel, points, n_landmarks, rng, backend)
    inner = KernelMatrix(kernel.within(points, basis, backend))
    solver = backend.eigensolver(inner.lower(centered=True), True)
    spread = solver.values(n_landmarks)
    used = abs(spread) > max(4 * inner.noise(), LEAST_RATIO * abs(spread).max())
    # Orthonormal directions in feature space, where an indefinite kernel has negative squares.
    directions, signs = solver.vectors(n_landmarks)[used], np.sign(spread[used])
    directions -= directions.mean(axis=1, keepdims=True)
    directions /= np.sqrt(abs(spread[used]))[:, None]

    table = kernel.between(points, basis, backend)
    totals = Centered(table, backend, FLOAT64, inner.means).totals(products=True)
    summary = Summary(*totals.summarize(inner.means, n))
    assert summary.scatter is not None
    scatter = matmul(matmul(directions, symmetric(summary.scatter)), directions.T)
    values, rotation = _principal_axes(scatter, signs, count, backend)
    values, most_negative = positive_part(values, inner.noise() * n / n_landmarks, points.dtype)
    found = int(np.count_nonzero(values))
    axes = matmul(rotation[:found], directions)

    vectors = np.ascontiguousarray(table.project(summary.mean, axes).T)
    vectors /= np.sqrt(values[:found])[:, None]
    values = values[:found]
    if keeps_zeros:
        vectors, values = complete(vectors, count, backend), np.pad(values, (0, count - found))

    # The mean of all the points, projected, as a combination of the landmarks.
    position = np.einsum("ij,j->i", directions, summary.mean - inner.means)
    step = np.einsum("i,ij->j", position * signs, directions)
    origin = 1 / n_landmarks + step
    own_square = inner.means.mean() + np.einsum("i,i", step, summary.mean + inner.means)
    diagonal = kernel.among(points, backend).diagonal().sum()
    total = diagonal + n * (own_square - 2 * np.einsum("i,i", origin, summary.mean))
    report = SolverReport("nystroem", f"eigen_solver='nystroem', {n_landmarks} landmarks", 2, None)
    spectrum = KernelSpectrum(values, vectors, float(total), most_negative, report)
    return spectrum, Landmarks(basis, summary.mean, axes, origin)


def _principal_axes(
    scatter: Array, signs: Array, count: int, backend: Backend
) -> tuple[Array, Array]:
    """Leading eigenvalues of F diag(signs) F', given F'F, and what turns rows of F into scores."""
    size = len(signs)
    if size == 0:
        return np.empty(0), np.empty((0, 0))
    solver = backend.eigensolver(scatter)
    if signs.min() > 0:
        return solver.values(min(count, size)), solver.vectors(min(count, size))
    root = solver.vectors(size) * np.sqrt(solver.values(size).clip(0))[:, None]
    solver = backend.eigensolver(backend.matmul(root * signs, root.T))
    values, vectors = solver.values(min(count, size)), solver.vectors(min(count, size))
    lengths = np.sqrt(np.where(values > 0, values, np.inf))
    return values, backend.matmul(vectors, root * signs) / lengths[:, None]


def _choose(
    kernel: Kernel, points: Table, n_landmarks: int, rng: np.random.Generator, backend: Backend
) -> Table | Array:
    """Random points, moved to the centers of k-means where an average of points makes sense."""
    n = points.shape[0]
    chosen = rng.choice(n, min(n, SAMPLE_PER_LANDMARK * n_landmarks), replace=False)
    basis = kernel.basis(points, np.sort(chosen[:n_landmarks]))
    if kernel.name != "rbf" or points.is_sparse or not isinstance(basis, Table):
        return basis
    centers = np.array(basis.read(EVERYTHING, EVERYTHING, FLOAT64))
    for _ in range(LLOYD_ROUNDS):
        moves, counts = np.zeros_like(centers), np.zeros(n_landmarks)
        for run in runs(0, len(chosen), 512):
            sample = some_rows(points, np.sort(chosen[run]))
            distances = FormulaTable(
                Formula("squared"), sample, ArrayTable(centers), None, FLOAT64, backend
            )
            nearest = distances.whole().argmin(axis=1)
            np.add.at(
                moves, nearest, sample.read(EVERYTHING, EVERYTHING, FLOAT64) - centers[nearest]
            )
            counts += np.bincount(nearest, minlength=n_landmarks)
        centers += moves / np.maximum(counts, 1)[:, None]
    return ArrayTable(centers)
