"""The blocks of an operator whose table is on a device. Most passes wait for it only once."""

import math
from typing import Any

import numpy as np

from fastpca._backends import reference
from fastpca._backends.device import SHORTEST_RUN, DeviceTotals, block_entries
from fastpca._core.devices import Resident
from fastpca._core.errors import NotFiniteError
from fastpca._core.schedule import Cost, Schedule, add
from fastpca._core.slices import EVERYTHING, Index, cut, runs
from fastpca._core.types import FLOAT32, FLOAT64, Array, Block, DType
from fastpca._operators.dense import DenseBlocks, Terms
from fastpca._tables.base import Table
from fastpca._tables.views import Selected

COPYING = Cost(0, copies=True)


class DeviceBlocks(DenseBlocks):
    """The arithmetic is float64. `precision` is only the dtype of results as long as the table."""

    backend: Any

    def __init__(
        self, table: Table, precision: DType, terms: Terms, roots: Array | None, vectors: Any = None
    ) -> None:
        assert table.device is not None
        self.device, self.xp = table.device, table.device.xp
        super().__init__(table, precision, terms, roots, vectors)
        shift, (_, remainder, scale, _) = self._shift, terms
        if shift is not None and remainder is not None and table.dtype == FLOAT32:
            shift, remainder = shift.astype(FLOAT64) + remainder, None  # One sweep fewer.
        if remainder is not None and not remainder.any():
            remainder = None
        self._held = [self._prepared(term) for term in (shift, remainder, scale, roots)]

    def _prepared(self, vectors: Any) -> Any:
        return None if vectors is None else self.device.put(vectors.astype(FLOAT64, copy=False))

    def schedule(self, cost: Cost, *, by_columns: bool = False) -> Schedule:
        n, d = self.table.shape[::-1] if by_columns else self.table.shape
        across = self._held_per_row(d, cost)
        height, run = max(block_entries() // across, 1), max(SHORTEST_RUN, 4 * across)
        return Schedule(1, [runs(0, n, height - height % run if height > run else height)])

    def _held_per_row(self, length: int, cost: Cost) -> int:
        """The float64 numbers that a block's work holds for each of its rows."""
        return max(length, cost.n_vectors, 1)

    def as_array(self, result: Any) -> Any:
        return result if isinstance(result, np.ndarray) else Resident(result, self.device)

    def empty(self, height: int, width: int, dtype: DType | None = None) -> Any:
        own = getattr(self.xp, (dtype or self.precision).name)
        return self.xp.empty((height, width), dtype=own, device=self.device.place)

    def filled(self, rows: Index, columns: slice = EVERYTHING) -> Any:
        """These entries of A, computed. They may be the user's own, so never write to them."""
        xp, (shift, remainder, scale, roots) = self.xp, self._held
        block = self._shifted.block_on(self.device, rows, columns)
        if shift is not None:
            block = block - shift[columns]  # This converts it to float64 too.
        else:
            block = xp.astype(block, xp.float64, copy=scale is not None or roots is not None)
        if remainder is not None:
            block -= remainder[columns]
        if scale is not None:
            block *= scale[columns]
        if roots is not None:
            block *= roots[rows][:, None]
        return block

    read = filled

    def _entries(self, rows: slice) -> Any:
        block = self.table.block_on(self.device, rows, EVERYTHING)
        return self.xp.astype(block, self.xp.float64, copy=False)

    def scores(self, block: Any, vectors: Any = None) -> Any:
        return block @ (self.vectors if vectors is None else vectors).T

    def image(self, block: Any, scores: Any) -> Any:
        return scores.T @ block

    def normal_product(self, block: Any) -> Any:
        return self.image(block, self.scores(block))

    def products(self, scores: Any) -> Any:
        totals = DeviceTotals(scores.shape[1], True, self.device)
        totals.add_products(scores)
        return totals.product

    def project(self, out: Any, rows: slice, factors: Array | None, offsets: Any) -> Any:
        """The operator has folded any factors into the vectors, and has the offsets here."""
        scores = self.scores(block := self.read(rows))
        if offsets is not None:
            scores += self._prepared(offsets)
        out[rows, :] = self.xp.astype(scores, out.dtype, copy=False)
        return self._shows_no_nan(block, scores)

    def _shows_no_nan(self, block: Any, scores: Any) -> Any:
        """A NaN or an infinity among the entries is in both, so the smaller is summed."""
        total = self.xp.sum(scores if 0 < scores.shape[1] < block.shape[1] else block)
        return self.xp.abs(total) < math.inf

    def distances(self, rows: slice, weights: Array) -> tuple[Any, Any]:
        """As `small.distances`, whose test of each projection waits for the device."""
        norms, residual = self.xp.linalg.vector_norm, self.filled(rows)
        for repeat in range(6):
            scores = residual @ self.vectors.T
            if not repeat:
                within = norms(scores * self._prepared(weights), axis=1) ** 2
            residual = residual - scores @ self.vectors
            beyond = norms(residual, axis=1) ** 2
            spans_all = self.vectors.shape[0] == residual.shape[1]
            if spans_all or not norms(scores) ** 2 > 1e6 * self.xp.sum(beyond):
                break
        return within, beyond

    def mean_of(self, rows: Index, shares: Array | None) -> Array:
        """The mean of a few rows. Summed about one of them, it is exact for a constant column."""
        block = self.filled(rows)
        shares = np.ones(block.shape[0]) if shares is None else shares
        first = block[0, :]
        mean = self.device.fetch(first + self._prepared(shares / shares.sum()) @ (block - first))
        if not np.isfinite(mean).all():
            raise NotFiniteError
        return mean

    def totals(self, products: bool, *_: Any, **__: Any) -> DeviceTotals:
        totals = self._summed(products)
        totals.magnitudes = self._magnitudes(totals) + self.xp.abs(totals.sums)
        return totals

    def _summed(self, products: bool) -> DeviceTotals:
        totals, roots = DeviceTotals(self.table.shape[1], products, self.device), self._held[3]
        self.schedule(COPYING).each(
            lambda rows: totals.add_block(self.filled(rows), cut(roots, rows))
        )
        return totals

    def _magnitudes(self, totals: DeviceTotals) -> Any:
        """Numbers that are 0 only for constant columns: the squares, unless those underflowed."""
        xp = self.xp
        sums, sizes = np.array(self.device.fetch(xp.stack([totals.sums, totals.own_squares()])))
        if not np.isfinite(sums).all():
            raise NotFiniteError
        if self.table.dtype == FLOAT64 and len(zero := np.flatnonzero(sizes == 0)):
            table, terms = Selected(self.table, zero), self.terms.cut(zero)
            sizes[zero] = DeviceBlocks(table, FLOAT64, terms, self.roots).reduce(
                lambda blocks, rows: xp.sum(xp.abs(blocks.read(rows)), axis=0), add, Cost(0)
            )
        return self.device.put(sizes)

    def gram(self) -> Array:
        totals = DeviceTotals(self.table.shape[0], True, self.device)
        self.schedule(COPYING, by_columns=True).each(
            lambda columns: totals.add_products(self.filled(EVERYTHING, columns).T)
        )
        return totals.matrix()

    def gram_product(self, vectors: Any) -> Any:
        """The result stays on the device if the vectors are there."""
        left = self._prepared(vectors).T

        def of_columns(columns: slice) -> Any:
            block = self.read(EVERYTHING, columns)
            return self.scores(block, self.image(block, left))

        # A block holds its image, and its partial sums of the result.
        schedule = self.schedule(Cost(0, 2 * len(vectors)), by_columns=True)
        image = self.as_array(schedule.reduce(of_columns, add).T)
        return image if isinstance(vectors, Resident) else np.asarray(image)

    def back_project(self, weights: Array) -> Array:
        held, out = self._prepared(weights), self.empty(len(weights), self.table.shape[1])

        def fill(columns: slice) -> None:
            image = self.image(self.read(EVERYTHING, columns), held.T)
            out[:, columns] = self.xp.astype(image, out.dtype, copy=False)

        self.schedule(Cost(0, len(weights)), by_columns=True).each(fill)
        return self.device.fetch(out)

    def triangle(self) -> Array:
        with self.backend.solving(self.table):
            triangle = self.schedule(COPYING).fold(
                lambda so_far, rows, _: reference.extend_triangle(so_far, Block(self.filled(rows))),
                add,  # There is only one part, so nothing is merged.
            )
        return np.array(self.device.fetch(triangle), order="F")
