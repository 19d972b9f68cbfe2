"""The blocks of a device's table for Triton's kernels, which read them in place."""

from typing import Any

from fastpca._backends.device import DeviceTotals, fused_on
from fastpca._core.schedule import Cost
from fastpca._core.slices import EVERYTHING, Index, cut
from fastpca._core.types import Array, Block, DType
from fastpca._operators.dense import Terms
from fastpca._operators.device import DeviceBlocks
from fastpca._tables.base import Table

# Wider than this, the scatter matrix is bound by arithmetic, at which cuBLAS is faster.
WIDEST_SCATTER = 128
# Triton loads rows an entry at a time, and so gains nothing, unless this divides their length.
ALIGNMENT = 16


def device_blocks(
    table: Table, precision: DType, terms: Terms, roots: Array | None, vectors: Any = None
) -> DeviceBlocks:
    """Fused blocks where they can be had, and otherwise those of the array API."""
    (n, d), count = table.shape, 0 if vectors is None else len(vectors)
    gains = d > 0 and (d % ALIGNMENT == 0 or count > d)  # A wider result outweighs the loads.
    is_fused = gains and table.is_device_array and fused_on(table.device, n * max(d, count))
    return (FusedBlocks if is_fused else DeviceBlocks)(table, precision, terms, roots, vectors)


class FusedBlocks(DeviceBlocks):
    """A block is a `Block` of tensors, which is not computed."""

    @property
    def kernels(self) -> Any:
        from fastpca._backends import fused  # It needs Triton.

        return fused

    def _held_per_row(self, length: int, cost: Cost) -> int:
        if cost.copies:
            return super()._held_per_row(length, cost)
        # Each run of a long sum has its own partial result.
        return max(min(cost.n_vectors, length), 1) * -(-length // self.kernels.RUN)

    def read(self, rows: Index, columns: slice = EVERYTHING) -> Block:
        shift, remainder, scale = (cut(term, columns) for term in self._held[:3])
        values = self._shifted.block_on(self.device, rows, columns)
        return Block(values, shift, remainder, scale, cut(self._held[3], rows))

    def scores(self, block: Block, vectors: Any = None) -> Any:
        return self.kernels.product(block, Block(self.vectors if vectors is None else vectors))

    def image(self, block: Block, scores: Any) -> Any:
        return self.kernels.product(block, Block(scores), by_rows=True).T

    def project(self, out: Any, rows: slice, factors: Array | None, offsets: Any) -> Any:
        block, scores = self.read(rows), out[rows]
        if len(self.vectors):
            held = self._prepared(offsets)
            self.kernels.product(block, Block(self.vectors), offsets=held, out=scores)
        return self._shows_no_nan(block.values, scores)

    def _summed(self, products: bool) -> DeviceTotals:
        d = self.table.shape[1]
        if products and d > WIDEST_SCATTER:
            return super()._summed(products)
        totals = DeviceTotals(d, products, self.device)

        def add_block(rows: slice) -> None:
            sums, squares = self.kernels.moments(block := self.read(rows))
            totals.sums += sums
            totals.squares += squares
            if products:
                totals.product += self.kernels.product(block, block, by_rows=True)

        # Each run's partial sums count as a few numbers for each of its rows.
        self.schedule(Cost(0, 1 + products * d // 8)).each(add_block)
        return totals
