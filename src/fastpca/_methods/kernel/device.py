"""Kernel matrices on a device, in float64 panels of whole rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpca._backends.device import block_entries, fused_on
from fastpca._core.devices import Device, Resident
from fastpca._core.slices import EVERYTHING, Index, runs
from fastpca._core.types import EPSILON, FLOAT64, Array, Block, DType
from fastpca._methods.kernel import routines
from fastpca._methods.kernel.matrix import KernelMatrix
from fastpca._methods.kernel.pairwise import SymmetrizedTable
from fastpca._methods.kernel.routines import Formula
from fastpca._methods.kernel.tiles import KernelTable
from fastpca._operators.base import Operator
from fastpca._tables.base import Table

# A panel's square on the diagonal is half wasted, so no panel has over this share of the rows.
TALLEST_PANEL = 1 / 8
DIAGONAL_BLOCK = 1024


class DeviceKernelTable(KernelTable):
    """Its subclasses make tiles with `block_on`."""

    device: Device
    kind = "device"

    def fill(self, rows: slice, columns: slice, out: Array) -> None:
        out[...] = self.device.fetch(self.block_on(self.device, rows, columns))

    def project(self, shift: Array | None, vectors: Array) -> Array:
        return Operator(self, shift).project(vectors.astype(FLOAT64, copy=False))

    def weighted_sums(self, weights: Array, points: Table, center: Array) -> tuple[Array, Array]:
        device, whole = self.device, (self.device, EVERYTHING, EVERYTHING)
        tile = self.block_on(*whole) * device.put(weights)
        image = tile @ (points.block_on(*whole) - device.put(center))
        return device.fetch(device.xp.sum(tile, axis=1)), device.fetch(image)

    def diagonal(self) -> Array:
        xp, pieces = self.device.xp, runs(0, self.shape[0], DIAGONAL_BLOCK)
        tiles = (self.block_on(self.device, piece, piece) for piece in pieces)
        parts = [xp.asarray(xp.linalg.diagonal(tile), copy=True) for tile in tiles]
        return self.device.fetch(xp.concat(parts))


class DeviceFormulaTable(DeviceKernelTable):
    """A `Formula` for two tables of points, of which one at least is on the device."""

    def __init__(
        self, formula: Formula, left: Table, right: Table, center: Array | None, dtype: DType
    ) -> None:
        device = left.device or right.device
        assert device is not None
        self.formula, self.left, self.right = formula, left, right
        self.device, self.shape = device, (left.shape[0], right.shape[0])
        self.center = device.put(np.zeros(1) if center is None else center.astype(FLOAT64))
        self.resolution, self.flops = EPSILON[FLOAT64], 2 * left.shape[1] + 64
        self.lost_offset = 0 if formula.shape == "exp" else formula.offset

    def block_on(self, device: Device, rows: Index, columns: Index) -> Any:
        left = self.left.block_on(device, rows, EVERYTHING) - self.center
        right = self.right.block_on(device, columns, EVERYTHING) - self.center
        return _tile(self.formula, left, right, device)


def _tile(formula: Formula, left: Any, right: Any, device: Device) -> Any:
    """A tile, in as few sweeps over it as the array API allows."""
    term, shape, factor, constant, _, offset = formula
    xp = device.xp
    if term == "expanded":
        # With the norms as two more columns, one product gives the whole exponent.
        x, y = (xp.sum(side * side, axis=1, keepdims=True) for side in (left, right))
        left = xp.concat([left * (-2 * factor), x * factor, xp.ones_like(x)], axis=1)
        right = xp.concat([right, xp.ones_like(y), y * factor], axis=1)
        if offset <= 0.5 and fused_on(device, left.shape[0] * right.shape[0]):
            from fastpca._backends import fused  # It needs Triton.

            offsets = xp.full_like(y[:, 0], -offset)
            return fused.product(Block(left), Block(right), exp=True, offsets=offsets)
        tile = left @ right.T
    elif term == "product":
        tile = (left * factor) @ right.T
    else:
        tile = routines.sum_of_terms(term, left, right, block_entries()) * factor
    if constant:
        tile += constant
    if term != "expanded" or offset > 0.5:
        return routines.shaped(formula, tile)
    assert shape == "exp"
    tile = xp.exp(tile)
    tile -= offset
    return tile


class DeviceGivenTable(DeviceKernelTable):
    """A precomputed kernel."""

    flops = 100

    def __init__(self, table: Table, offset: float, dtype: DType) -> None:
        assert table.device is not None
        self.table, self.lost_offset = table, offset
        self.device, self.shape, self.resolution = table.device, table.shape, table.resolution

    def _given(self, rows: Index, columns: Index) -> Any:
        xp = self.device.xp
        return xp.astype(self.table.block_on(self.device, rows, columns), xp.float64, copy=False)

    def block_on(self, device: Device, rows: Index, columns: Index) -> Any:
        return self._given(rows, columns) - self.lost_offset


class DeviceSymmetrizedTable(DeviceGivenTable, SymmetrizedTable):
    """The mean of a square precomputed kernel and its transpose."""

    def block_on(self, device: Device, rows: Index, columns: Index) -> Any:
        here = self._given(rows, columns)
        return (here - self.lost_offset) + (self._given(columns, rows).T - here) / 2

    def _peaks(self) -> list[float]:
        xp, size, peaks = self.device.xp, self.shape[0], []
        for rows in runs(0, size, max(block_entries() // size, 1)):
            here = self._given(rows, EVERYTHING)
            gaps = self._given(EVERYTHING, rows).T - here
            peaks.append(xp.stack([xp.max(xp.abs(block)) for block in (gaps, here)]))
        return self.device.fetch(xp.stack(peaks)).max(axis=0).tolist()


class DeviceKernelMatrix(KernelMatrix):
    """Each panel runs from the diagonal to the last column."""

    table: DeviceKernelTable

    def __init__(self, table: DeviceKernelTable) -> None:
        self.table, self.backend, self.device = table, table.backend, table.device
        self.resolution, self.size, self.passes = table.resolution, table.shape[0], 0
        self.panels: list[slice] = []
        tallest, top = max(int(TALLEST_PANEL * self.size), DIAGONAL_BLOCK), 0
        while top < self.size:
            height = min(max(block_entries() // (self.size - top), 1), tallest)
            self.panels.append(slice(top, top := min(top + height, self.size)))
        self._kept: list[Any] = []
        self._n_kept = 0

    def hold(self, n_bytes: float) -> float:
        sizes = [(rows.stop - rows.start) * (self.size - rows.start) for rows in self.panels]
        self._kept, self._n_kept = [], int(np.count_nonzero(8 * np.cumsum(sizes) <= n_bytes))
        return sum(sizes[: self._n_kept]) / sum(sizes)

    def _tiles(self) -> Iterator[tuple[slice, Any]]:
        for index, rows in enumerate(self.panels):
            if index < len(self._kept):
                yield rows, self._kept[index]
                continue
            tile = self.table.block_on(self.device, rows, slice(rows.start, self.size))
            if index < self._n_kept:
                self._kept.append(tile)
            yield rows, tile

    def product(self, vectors: Any) -> Any:
        xp, held = self.device.xp, self.device.put(vectors)
        held = held - xp.mean(held, axis=1, keepdims=True)
        if first_pass := self.passes == 0:  # A vector of ones finds the means.
            held = xp.concat([held, xp.ones_like(held[:1, :])])
        columns, diagonal = held.T, xp.zeros_like(held[0, :])
        sums = xp.zeros(columns.shape, dtype=xp.float64, device=self.device.place)
        for rows, tile in self._tiles():
            sums[rows, :] += tile @ columns[rows.start :, :]
            if rows.stop < self.size:
                sums[rows.stop :, :] += tile[:, tile.shape[0] :].T @ columns[rows, :]
            if first_pass:
                diagonal[rows] = xp.linalg.diagonal(tile)
        if first_pass:
            self.diagonal = self.device.fetch(diagonal)
            self._set_means(self.device.fetch(sums[:, -1]) / self.size)
        self.passes, image = self.passes + 1, sums[:, : len(vectors)].T
        found = Resident(image - xp.mean(image, axis=1, keepdims=True), self.device)
        return found if isinstance(vectors, Resident) else np.asarray(found)

    def lower(self, *, centered: bool) -> Any:
        assert centered
        self.hold(0)
        xp, shape = self.device.xp, (self.size, self.size)
        upper = xp.zeros(shape, dtype=xp.float64, device=self.device.place)
        for rows, tile in self._tiles():
            upper[rows, rows.start :] = tile
        self.passes += 1
        self.diagonal = np.array(self.device.fetch(xp.linalg.diagonal(upper)))
        means = routines.center_any(upper) + routines.center_any(upper)
        self._set_means(self.device.fetch(means))
        return Resident(upper.T, self.device)


def kernel_matrix_of(table: KernelTable) -> KernelMatrix:
    return (
        DeviceKernelMatrix(table) if isinstance(table, DeviceKernelTable) else KernelMatrix(table)
    )
