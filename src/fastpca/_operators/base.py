"""The operator A = (table - mean) * scale * roots, which is never formed, and its passes.

A pass is a function of one block of rows, and a merge. `Operator.reduce` runs it over the chunks of
the table, wherever those are, and over the blocks of each chunk, on threads or on a device.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastpca import _backends
from fastpca._backends.interface import VECTOR_PADDING
from fastpca._backends.small import distances
from fastpca._core import config
from fastpca._core.schedule import Cost, add
from fastpca._core.slices import EVERYTHING, cut, runs
from fastpca._core.types import FLOAT64, Arithmetic, Array, Block, DType
from fastpca._operators.dense import SMALL_FLOPS, DenseBlocks, Terms, finish_scores
from fastpca._operators.fused import device_blocks
from fastpca._operators.sparse import PANEL_VECTORS, SparseBlocks
from fastpca._tables.base import Table
from fastpca._tables.chunks import reduce_chunks, stack_chunks
from fastpca._tables.entries import refuse_non_finite
from fastpca._tables.views import Selected

T = TypeVar("T")

BLOCKS: dict[str, Callable[..., DenseBlocks]] = {
    "dense": DenseBlocks,
    "sparse": SparseBlocks,
    "device": device_blocks,
}
# Longer float32 sums would lose more than the error bounds allow for.
LONGEST_SINGLE_SUM = 4096
NO_TERMS = Terms()
# The scores of the mean take a dense product anyway, and so many rows add little to it.
FEW_SPARSE_ROWS = 4


class Operator:
    """The matrix A. The mean is ``shift + remainder``, and `roots` are those of the row weights.

    Subtracting a sparse column's mean after a product cancels if the mean is large beside the
    spread. `cancelling()` returns those columns, as indices or as a mask. Without it, every
    column whose mean is not 0 is treated as such.
    """

    def __init__(
        self,
        table: Table,
        shift: Array | None = None,
        remainder: Array | None = None,
        scale: Array | None = None,
        roots: Array | None = None,
        cancelling: Callable[[], Array] | None = None,
    ) -> None:
        self.table, self.shape, self.roots, self.passes = table, table.shape, roots, table.passes
        self.terms = (
            NO_TERMS if shift is remainder is scale is None else Terms(shift, remainder, scale)
        )
        # So few rows are centered as dense ones. Without the marks, any other pass does so too.
        if cancelling is not None and table.kind == "sparse" and table.shape[0] > FEW_SPARSE_ROWS:
            self._mark_cancelling(cancelling)

    def _mark_cancelling(self, cancelling: Callable[[], Array]) -> None:
        if self.table.kind == "sparse" and self.terms.shift is not None:
            cancels = np.zeros(len(self.terms.shift), bool)
            cancels[cancelling()] = True
            self.terms = self.terms._replace(cancels=cancels)

    @staticmethod
    def of(table: Table, terms: Terms, roots: Array | None = None) -> "Operator":
        """Other rows, with the terms of an existing operator."""
        made = Operator(table, roots=roots)
        made.terms = terms
        return made

    def select(self, columns: Array) -> "Operator":
        """These columns, in this order."""
        return Operator.of(Selected(self.table, columns), self.terms.cut(columns), self.roots)

    def take(self, rows: Array) -> "Operator":
        """A copy of some rows of an operator in memory."""
        table, shift = self.table.about(self.terms.shift)
        terms = self.terms._replace(shift=shift)
        return Operator.of(table.take(rows), terms, cut(self.roots, rows))

    def _has_large_integers(self) -> bool:
        return self.table.origin_near(self.terms.shift) is not None

    def _weight(self) -> float:
        return self.shape[0] if self.roots is None else np.einsum("i,i", self.roots, self.roots)

    # How passes are run.

    def _on_chunks(
        self, work: Callable[..., T], precision: DType, vectors: Any = None, filled: bool = False
    ) -> Callable[..., T]:
        """Start a pass: turn ``work(blocks, ...)`` into a function of a chunk and its roots.

        With `filled`, a sparse chunk is read in dense blocks, for work that needs every entry.
        """
        self.passes += 1
        terms = self.terms.astype(precision)

        def on_chunk(chunk: Table, roots: Array | None, *by_row: Array) -> T:
            kind = "dense" if filled and chunk.kind == "sparse" else chunk.kind
            return work(BLOCKS[kind](chunk, precision, terms, roots, vectors), *by_row)

        return on_chunk

    def reduce(
        self,
        work: Callable[[DenseBlocks, slice], T],
        merge: Callable[[T, T], T],
        cost: Cost,
        precision: DType = FLOAT64,
        vectors: Any = None,
        filled: bool = False,
    ) -> T:
        """Merge ``work(blocks, rows)`` over all the blocks of rows, in a fixed order."""
        in_memory = operator.methodcaller("reduce", work, merge, cost)
        on_chunk = self._on_chunks(in_memory, precision, vectors, filled)
        return reduce_chunks(self.table, on_chunk, merge, self.roots)

    def reduce_rows(
        self, marks: Array, work: Callable[["Operator"], T], merge: Callable[[T, T], T]
    ) -> T:
        """Merge the work on a copy of each chunk's marked rows. There must be at least one."""
        terms = self.terms

        def of_chunk(chunk: Table, roots: Array | None, own: Array) -> Any:
            chosen = np.flatnonzero(own)
            return work(Operator.of(chunk, terms, roots).take(chosen)) if len(chosen) else None

        def merged(first: Any, second: Any) -> Any:
            return second if first is None else first if second is None else merge(first, second)

        return reduce_chunks(self.table, of_chunk, merged, self.roots, marks)

    def stack(
        self,
        work: Callable[[DenseBlocks, Any, slice], Any],
        width: int,
        cost: Cost,
        precision: DType = FLOAT64,
        vectors: Any = None,
        filled: bool = False,
        dtype: DType | None = None,
    ) -> Array:
        """A result with a row for each of A's, which ``work(blocks, out, rows)`` fills in.

        The work returns whether its rows were finite. If not, the table is searched for the cause.
        """
        in_memory = operator.methodcaller("stack", work, width, cost, dtype)
        on_chunk = self._on_chunks(in_memory, precision, vectors, filled)
        return stack_chunks(self.table, on_chunk, self.roots)

    def _reduce_panels(self, work: Callable[["Operator"], T], merge: Callable[[T, T], T]) -> T:
        """Merge ``work(panel)`` over Dask's panels of whole columns, so wide rows never move."""
        assert self.table.cluster is not None
        self.passes, roots = self.passes + 1, self.roots
        return self.table.cluster.reduce_columns(
            lambda panel, *terms: work(Operator.of(panel, Terms(*terms), roots)), merge, *self.terms
        )

    def _only_block(self, flops_per_entry: float, precision: DType) -> Block | None:
        """All of A as one dense block, if the work on it would take less time than its schedule."""
        (n, d), table = self.shape, self.table
        if table.kind == "dense":
            is_small = n == 1 or n * d * (flops_per_entry + 2) <= SMALL_FLOPS
        else:
            is_small = table.kind == "sparse" and n <= FEW_SPARSE_ROWS
            is_small = is_small and self.terms.shift is not None
        if not is_small or table.is_chunked:
            return None
        shift, remainder, scale, _ = self.terms.astype(precision)
        if shift is not None:
            table, shift = table.about(shift)
        roots = None if self.roots is None else self.roots.astype(precision, copy=False)
        return Block(table.read(EVERYTHING, EVERYTHING, precision), shift, remainder, scale, roots)

    # The passes. Sets of vectors are rows.

    def project(
        self, vectors: Array, factors: Array | None = None, offsets: Array | None = None
    ) -> Array:
        """``A @ vectors.T * factors + offsets``, in the precision of the vectors."""
        (n, d), table, count, precision = self.shape, self.table, len(vectors), vectors.dtype
        if table.kind == "device" and offsets is not None:
            offsets = table.backend.keep(offsets)  # A copy for each block would make the host wait.
        if factors is not None and (n > d or table.kind == "device"):
            vectors, factors = (vectors * factors[:, None]).astype(precision, copy=False), None
        if count and (block := self._only_block(2 * count, precision)) is not None:
            out = np.empty((n, count), precision)
            readable = vectors if vectors.flags.forc else np.ascontiguousarray(vectors)
            if table.backend.project(block, readable, out):
                return finish_scores(out, factors, offsets)
        if (occupied := table.occupied(d / 8)) is not None and 0 < occupied.sum() < d:
            return self._project_occupied(np.flatnonzero(occupied), vectors, factors, offsets)
        if table.lies_by_columns and count:
            on_chunk = self._on_chunks(DenseBlocks.scores_by_columns, precision, vectors)
            return finish_scores(on_chunk(table, self.roots), factors, offsets)

        def fill(blocks: DenseBlocks, out: Any, rows: slice) -> Any:
            return blocks.project(out, rows, factors, offsets)

        cost = Cost(2 * count, count, least_height=_amortizing(count))
        return self.stack(fill, count, cost, precision, vectors)

    @np.errstate(all="ignore")
    def _project_occupied(
        self, used: Array, vectors: Array, factors: Array | None, offsets: Array | None
    ) -> Array:
        """For a few sparse rows, for which preparing whole vectors would be most of the work."""
        scores = self.select(used).project(np.ascontiguousarray(vectors[:, used]))
        shift, remainder, scale, _ = self.terms.astype(vectors.dtype)
        if shift is not None:  # The empty columns add the same to every row's scores.
            zeros = np.zeros_like(shift)[None]
            row = self.table.backend.standardize(Block(zeros, shift, remainder, scale))
            row[:, used] = 0
            of_empty = self.table.backend.matmul(row, vectors.T)
            scores += of_empty if self.roots is None else of_empty * self.roots[:, None]
        return finish_scores(scores, factors, offsets)

    def back_project(self, weights: Array, precision: DType = FLOAT64) -> Array:
        """``weights @ A``."""
        weights = weights.astype(precision, copy=False)
        if self.table.cluster is not None and self.table.cluster.lies_by_columns:
            images = self._reduce_panels(
                lambda panel: [panel.back_project(weights, precision)], operator.add
            )
            return np.concatenate(images, axis=1)
        on_chunk = self._on_chunks(lambda blocks, own: blocks.back_project(own.T), precision)
        image = reduce_chunks(self.table, on_chunk, add, self.roots, weights.T)
        return image.astype(precision, copy=False)

    def normal_product(self, vectors: Any, precision: DType) -> Any:
        """``vectors @ A.T @ A`` in float64, in one read.

        The result stays on a device if the vectors are there. If A has a remainder, its columns
        must have a mean of exactly 0, which the correction for that remainder relies on.
        """
        return self.normal_products(precision)(vectors)

    def normal_products(self, precision: DType) -> Callable[[Any], Any]:
        """`normal_product` as a function of the vectors, set up once for many passes."""
        # The scale and the remainder cost less on the vectors than on every entry. A device keeps
        # its remainder, because the correction below would make it wait for the host. So do large
        # integers, whose remainder can exceed their spread, so that the correction would cancel.
        # Sparse blocks subtract the whole mean from their products anyway.
        table, scale, weight = self.table, self.terms.scale, self._weight()
        terms, remainder = self.terms._replace(scale=None).astype(precision), None
        if table.kind == "dense" and not self._has_large_integers():
            terms, remainder = terms._replace(remainder=None), terms.remainder
        most_height = np.inf if precision == FLOAT64 else LONGEST_SINGLE_SUM
        shifted = Operator.of(table, terms, self.roots)
        blocks = (
            None if table.is_chunked else BLOCKS[table.kind](table, precision, terms, self.roots)
        )

        def of_block(part: DenseBlocks, rows: slice) -> Any:
            return part.normal_product(part.read(rows))

        def product(vectors: Any) -> Any:
            scaled, count = vectors if scale is None else vectors * scale, len(vectors)
            cost = Cost(4 * count, count, False, 8 * count * self.shape[1], most_height=most_height)
            self.passes += 1
            if blocks is None:
                image = shifted.reduce(of_block, add, cost, precision, scaled)
            else:
                image = blocks.with_vectors(scaled).reduce(of_block, add, cost)
            image = image.astype(FLOAT64, copy=False)
            if remainder is not None:
                image -= (weight * np.einsum("ij,j->i", scaled, remainder))[:, None] * remainder
            image = image if scale is None else image * scale
            return np.asarray(image) if isinstance(vectors, np.ndarray) else image

        return product

    def gram_products(self) -> Callable[[Array], Array]:
        """The function ``vectors @ A @ A.T``, in float64. Any mean must be the columns' own."""
        if self.table.is_chunked:
            return lambda vectors: self.project(self.back_project(vectors)).T
        multiply: Callable[[Array], Array]
        terms = self.terms.astype(FLOAT64)
        if self.table.kind != "sparse":
            blocks = BLOCKS[self.table.kind](self.table, FLOAT64, terms, self.roots)
            multiply, reads = blocks.gram_product, 1
        else:
            multiply = SparseBlocks(self.table, FLOAT64, terms, self.roots).gram_products()
            reads = 2

        def product(vectors: Array) -> Array:
            self.passes += reads
            return multiply(vectors)

        return product

    def score_products(self, vectors: Array, with_image: bool) -> tuple[Array, Array]:
        """For the scores B = A V', the lower triangle of B'B and, if asked, B'A."""
        count, width = vectors.shape

        def of_block(blocks: DenseBlocks, rows: slice) -> tuple[Any, Any]:
            scores = blocks.scores(block := blocks.read(rows))
            image = blocks.image(block, scores) if with_image else np.empty((count, 0))
            return blocks.products(scores), image

        flops = count * (2 + 2 * with_image + count / width)
        sums_bytes = 8 * count * (count + width * with_image)
        cost = Cost(flops, count, copies=True, part_bytes=sums_bytes, least_height=max(count, 24))
        products, image = self.reduce(of_block, add, cost, vectors=vectors)
        return np.asarray(products), np.asarray(image)

    def distances(self, vectors: Array, weights: Array) -> tuple[Array, Array]:
        """For each row, its weighted squared scores, and its squared distance from their span.

        A device's results stay there.
        """
        if (block := self._only_block(4 * len(vectors), FLOAT64)) is not None:
            within, beyond, is_finite = distances(
                block, np.ascontiguousarray(vectors, FLOAT64), weights
            )
            if is_finite:
                self.passes += 1
                return within, beyond

        def fill(blocks: DenseBlocks, out: Any, rows: slice) -> Any:
            out[rows, 0], out[rows, 1] = blocks.distances(rows, weights)
            return blocks.is_finite(out[rows, 1])

        both = self.stack(fill, 2, _distance_cost(vectors), vectors=vectors, filled=True)
        columns = both.T.copy()
        return columns[0], columns[1]

    def residual(self, vectors: Array) -> float:
        """The sum of squares of A outside the span of these orthonormal vectors."""
        zeros, cost = np.zeros(len(vectors)), _distance_cost(vectors)

        def of_block(blocks: DenseBlocks, rows: slice) -> Any:
            return blocks.xp.sum(blocks.distances(rows, zeros)[1], keepdims=True)

        return float(np.asarray(self.reduce(of_block, add, cost, vectors=vectors, filled=True))[0])

    def totals(
        self,
        precision: DType,
        *,
        products: bool,
        arithmetic: Arithmetic = None,
        by_columns: bool = False,
    ) -> Any:
        """For a table in memory, the sums and squares of A's columns, and if asked A'A.

        With `by_columns`, they are those of its rows, and AA'.
        """
        work = operator.methodcaller("totals", products, arithmetic, by_columns=by_columns)
        return self._on_chunks(work, precision, filled=True)(self.table, self.roots)

    def gram(self, precision: DType) -> Array:
        """The lower triangle of AA'."""
        (n, d), table = self.shape, self.table
        # The panels of a frame are floats, in which large integers are already rounded.
        if table.cluster is not None and (
            table.cluster.lies_by_columns or not self._has_large_integers()
        ):
            return self._reduce_panels(lambda panel: panel.gram(precision), add)
        if not table.is_chunked and table.kind != "sparse":
            return self._on_chunks(lambda blocks: blocks.gram(), precision)(table, self.roots)
        # The table can only be read by rows, so each pass multiplies it by a panel of its own rows.
        height = min(max(2**21 // d, VECTOR_PADDING), PANEL_VECTORS)
        if table.is_chunked:
            height = max(int(config.current().working_bytes / 6 / (8 * d)), 8)
        gram, blocks = np.empty((n, n)), DenseBlocks(table, precision, self.terms, self.roots)
        for rows in runs(0, n, height):
            gram[:, rows] = self.project(blocks.filled(rows))
        return gram

    def triangle(self) -> Array:
        """The square R factor of A."""
        on_chunk = self._on_chunks(lambda blocks: blocks.triangle(), FLOAT64, filled=True)
        return reduce_chunks(self.table, on_chunk, _stacked_triangles, self.roots)

    def copy(self, columns: Array | None = None) -> Array:
        """A itself, or these columns of it, row-major and in float64."""
        if columns is not None:
            self.passes += 1
            return self.select(columns).copy()

        def fill(blocks: DenseBlocks, out: Any, rows: slice) -> bool:
            out[rows, :] = blocks.filled(rows)
            return True

        return self.stack(fill, self.shape[1], Cost(0, copies=True), filled=True)

    def require_finite(self) -> None:
        """Raise at a NaN or an infinity, and name its place. Sums of rows show them soonest."""
        if self.shape[1]:
            ones = np.empty((1, self.shape[1]), self.table.dtype)
            ones.fill(1)
            self.project(ones)

    def extremes(self) -> Array:
        """Rows with the table's least and greatest entry in each column, counting 0 as one.

        Raises at a NaN or an infinity, and names its place.
        """

        def of_block(blocks: DenseBlocks, rows: slice) -> Array:
            if not np.isfinite(found := blocks.extremes(rows)).all():
                refuse_non_finite(blocks.table, rows)
            return found

        def widened(first: Array, second: Array) -> Array:
            return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])

        return self.reduce(of_block, widened, Cost(16, copies=True, part_bytes=16 * self.shape[1]))

    def row_norms(self) -> Array:
        """The length of each row of the table, found so that no square overflows or vanishes."""

        def fill(blocks: DenseBlocks, out: Any, rows: slice) -> bool:
            out[rows, 0] = blocks.row_norms(rows)
            return True

        return np.asarray(self.stack(fill, 1, Cost(32, copies=True)))[:, 0]

    def plain_mean(self) -> Array:
        """The weighted means of a table's columns, which may hold anything: NaN if not finite."""
        weight = self._weight()

        def of_block(blocks: DenseBlocks, rows: slice) -> Array:
            values = blocks.table.read(rows, EVERYTHING, FLOAT64)
            roots = cut(blocks.roots, rows)
            shares = np.ones(len(values)) if roots is None else roots**2
            return np.einsum("i,ij->j", shares / weight, values)  # Divided first, against overflow.

        mean = self.reduce(of_block, add, Cost(8, copies=True), filled=True)
        return np.where(np.isfinite(mean), mean, np.nan)


def _amortizing(count: int) -> int:
    """The least height of a block. The vectors are packed anew for each, so it grows with them."""
    return min(max(count, 24), 384)


def _distance_cost(vectors: Array) -> Cost:
    return Cost(4 * len(vectors) + 32, copies=True, least_height=_amortizing(len(vectors)))


def _stacked_triangles(first: Array, second: Array) -> Array:
    backend = _backends.current()
    extend = partial(backend.extend_triangle, np.asfortranarray(first), Block(second), True)
    return backend.with_lapack_in(1, extend)
