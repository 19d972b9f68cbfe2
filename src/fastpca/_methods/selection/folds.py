"""Cross-validation by the eigenvector method (Bro, Kjeldahl, Smilde and Kiers, 2008).

Each cell of a held-out row is predicted from the row's other cells, by least squares on the
components of the other rows. Its error is its residual over 1 less its column's leverage.
"""

import math
from typing import NamedTuple

import numpy as np

from fastpca import _backends
from fastpca._backends import native_in
from fastpca._core import threads
from fastpca._core.parameters import Request
from fastpca._core.results import Choice
from fastpca._core.schedule import BLOCK_SECONDS, add, in_turn
from fastpca._core.slices import split
from fastpca._core.types import FLOAT64, Array
from fastpca._methods.selection.spectrum import RESOLVED, independent, products
from fastpca._operators.base import Operator
from fastpca._operators.measured import MeasuredOperator
from fastpca._operators.weights import RowWeights
from fastpca._solvers.solve import require_memory, solve

FOLDS, FEWEST_ROWS = 5, 4
# With fewer rows than this, a fold would take too many of them, so each is left out alone.
FEW_ROWS = 20
# The components span a column whose leverage is this near 1, and its error would be 0 / 0.
LEAST_FREE = 1e-10
# This share of a scatter matrix's size is within its rounding.
ROUNDING = 1e-13


class Gaps(NamedTuple):
    """Cells that were filled in, and so are not predicted."""

    marks: Array
    rank: int  # Of the fit that filled them.
    share_seen: float


def cross_validation(
    operator: MeasuredOperator,
    values: Array,
    rng: np.random.Generator,
    n_folds: int | None = None,
    gaps: Gaps | None = None,
) -> Choice:
    rows, n, (values, d) = operator.rows, operator.rows.n_positive, independent(operator, values)
    if n < (needed := max(n_folds or 0, FEWEST_ROWS)):
        cure = "fewer folds, or another rule" if n >= FEWEST_ROWS else "another rule"
        raise ValueError(
            f"Cross-validation needs {needed} rows or more, and n_samples={n}. Use {cure}."
        )
    n_folds = n_folds or (n if n < FEW_ROWS else FOLDS)
    # With nearly all the components, a dependency would predict the cells by itself.
    spare = 1 + (2 < d < (operator.shape[1] if operator.live is None else len(operator.live)))
    rank = int(np.count_nonzero(values))
    most = min(n - math.ceil(n / n_folds) - operator.center, d - spare, rank)
    if most < 1:  # A lone column has no others to be predicted from.
        return Choice("cv", 0, np.zeros(1, int), np.ones(1))
    validation = _Validation(operator, values, most, gaps)
    folds = np.full(operator.shape[0], -1)
    folds[slice(None) if rows.roots is None else rows.roots > 0] = rng.permutation(n) % n_folds
    errors = np.array([validation.errors(folds == fold) for fold in range(n_folds)])
    # The fewest components that are within a standard error of the best.
    totals = errors.sum(axis=0)
    losses = errors - errors[:, np.argmin(totals), None]
    as_good = losses.mean(axis=0) <= losses.std(axis=0, ddof=1) / math.sqrt(n_folds)
    return Choice("cv", int(np.argmax(as_good)), np.arange(len(totals)), totals / totals[0])


class _Validation:
    """The folds of an operator. Their components come from its one scatter or Gram matrix.

    If the values that matter are lost in that matrix's rounding, each fold is solved on its own.
    """

    def __init__(
        self, operator: MeasuredOperator, values: Array, count: int, gaps: Gaps | None
    ) -> None:
        (n, d), roots = operator.shape, operator.rows.roots
        work = f"Cross-validation of {count} components of {d} columns"
        require_memory(work, 16.0 * count * d, "Use a sample of the rows, or another rule.")
        self.operator, self.count, self.gaps = operator, count, gaps
        self.backend = _backends.current()  # The held rows come to the host.
        self.roots, self.matrix = np.ones(n) if roots is None else roots, None
        self.least, read = ROUNDING * values[0], values[: count + 1]
        if read[read > 0][-1] > RESOLVED * values[0]:
            lower = np.tril(products(operator))
            self.matrix = lower + np.tril(lower, -1).T

    def errors(self, is_held: Array) -> Array:
        """The held rows' sum of squared errors, for each number of components from 0."""
        operator, roots = self.operator, self.roots[is_held]
        rest = float(np.sum(self.roots[~is_held] ** 2))
        # Errors depend on whole rows only through their scatter matrix, so many rows are condensed.
        is_condensed = self.gaps is None and len(roots) > operator.shape[1]
        if is_condensed:
            rows, scatter, sums = self._condensed(is_held)
        else:
            parts = operator.reduce_rows(
                is_held, lambda held: [np.asarray(held.copy())], list.__add__
            )
            rows, scatter = parts[0] if len(parts) == 1 else np.concatenate(parts), None
            sums = self.backend.matmul(roots[None], rows)[0]
        # The operator's columns sum to 0, so the mean of the other rows is -sums / rest.
        sums *= operator.center
        if self.matrix is None:
            vectors = self._solved(is_held)
        elif operator.scatter is None:
            vectors = self._from_gram(self.matrix, ~is_held & (self.roots > 0))
        else:
            scatter = self.backend.matmul(rows.T, rows) if scatter is None else scatter
            others = self.matrix - scatter - sums[:, None] * (sums / rest)
            vectors = self._leading(others)[1]
        if is_condensed:
            rows = np.vstack([rows, sums * math.sqrt(2 * rest + np.sum(roots**2)) / rest])
        else:
            rows += roots[:, None] * (sums / rest)
        scores = self.backend.matmul(rows, vectors.T)
        if self.gaps is not None:
            rows[self.gaps.marks[is_held]] = np.nan
            # A cell also reaches its own prediction through the filled ones, which adds leverage.
            vectors[: self.gaps.rank] /= math.sqrt(self.gaps.share_seen)
            scores[:, : self.gaps.rank] *= math.sqrt(self.gaps.share_seen)
        return self._press(rows, scores, vectors)

    def _condensed(self, is_held: Array) -> tuple[Array, Array | None, Array]:
        """A square matrix with the held rows' scatter, that scatter if known, and their sum."""
        operator, squares = self.operator, self.operator.squares
        if self.matrix is not None:
            scatter, sums = operator.reduce_rows(is_held, _scatter_and_sum, add)
            ridge = np.diag(np.where(squares > 0, ROUNDING * squares, 1))  # It may be singular.
            if found := self.backend.cholesky(scatter + ridge):
                return np.triu(found[0]) * (squares > 0), scatter, sums
        held = Operator.of(operator.table, operator.terms, self.roots * is_held)
        return np.array(held.triangle()), None, held.back_project(self.roots[None])[0]

    def _leading(self, matrix: Array) -> tuple[Array, Array]:
        """Values and vectors. If the held rows take some of the rank, the last vectors are 0."""
        solver = self.operator.backend.eigensolver(matrix)
        values, vectors = solver.values(self.count), solver.vectors(self.count)
        is_real = values > self.least
        return np.where(is_real, values, np.inf), vectors * is_real[:, None]

    def _from_gram(self, gram: Array, is_used: Array) -> Array:
        gram, roots = gram[np.ix_(is_used, is_used)], self.roots[is_used]
        if self.operator.center:  # Centering the columns projects the rows' roots out.
            along = roots / math.sqrt(np.sum(roots**2))
            for _ in range(2):
                gram = (gram - along[:, None] * np.einsum("i,ij->j", along, gram)).T
        values, left = self._leading(gram)
        weights = np.zeros((self.count, len(is_used)))
        weights[:, is_used] = left / np.sqrt(values)[:, None]
        return self.operator.back_project(weights)

    def _solved(self, is_held: Array) -> Array:
        rows = RowWeights.of(len(is_held), np.where(is_held, 0, self.roots**2))
        others = self.operator.like(self.operator.table, rows)
        others.dtype = FLOAT64
        found, _ = solve(others, Request(self.count), with_left_over=False)
        return found.vectors if found.is_noise is None else found.vectors * ~found.is_noise[:, None]

    def _press(self, rows: Array, scores: Array, vectors: Array) -> Array:
        """`press` on threads, by blocks of rows or of columns."""
        rows, scores, vectors = map(np.ascontiguousarray, (rows, scores, vectors))
        seconds = threads.seconds_for(8 * scores.size * rows.shape[1], vectors.nbytes)
        n_threads, has_gaps = self.backend.n_threads(seconds), self.gaps is not None
        # The scores of a block's rows are read again for each tile of columns, from the cache.
        heights = split(slice(0, len(rows)), math.ceil(scores.nbytes / 2**19), 4)
        n_blocks = max(math.ceil(seconds / BLOCK_SECONDS), n_threads)
        widths = split(slice(0, rows.shape[1]), math.ceil(n_blocks / len(heights)), 16)

        def of_block(block: tuple[slice, slice]) -> Array:
            return press(rows[block], scores[block[0]], vectors[:, block[1]], has_gaps, LEAST_FREE)

        blocks = [(height, width) for height in heights for width in widths]
        return in_turn(blocks, n_threads).reduce(of_block, add)


def _scatter_and_sum(held: Operator) -> tuple[Array, Array]:
    roots = np.ones(held.shape[0]) if held.roots is None else held.roots
    scatter = np.tril(held.totals(FLOAT64, products=True).matrix())
    return scatter, held.back_project(roots[None])[0]


@native_in("press")
def press(rows: Array, scores: Array, vectors: Array, has_gaps: bool, least_free: float) -> Array:
    """The predicted residual sum of squares with none of the vectors, with one, and so on."""
    residuals, free = rows.copy(), np.ones(rows.shape[1])
    errors = [of_mean := np.nansum(rows * rows, axis=0)]
    for vector, score in zip(vectors, scores.T, strict=True):
        residuals -= score[:, None] * vector
        free -= vector * vector
        seen = np.nan_to_num(residuals) if has_gaps else residuals
        squares = np.einsum("ij,ij->j", seen, seen)
        errors.append(np.divide(squares, free * free, of_mean.copy(), where=free > least_free))
    return np.sum(errors, axis=1)
