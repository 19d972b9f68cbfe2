"""Data that can only be read by slices of rows: HDF5, Zarr, backed AnnData and their like."""

from bisect import bisect_right
from collections.abc import Generator, Sequence
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import Any

from fastpca._core import config, machine
from fastpca._core.slices import EVERYTHING, Index, within
from fastpca._core.types import Array, DType
from fastpca._tables import open as registry
from fastpca._tables.base import Table, check_shape

# A chunk of this size or height makes the cost of a call, and of merging its sums, negligible.
AMPLE_BYTES, AMPLE_ROWS = 2**24, 4096
# At one time a chunk is in use, the next is being fetched, and the last is being freed. The
# library may copy them on the way.
CHUNKS_IN_MEMORY = 5
# Each chunk is at most so many times the last, since the density of sparse rows can change.
MOST_GROWTH = 8


def open_stored(X: Any) -> Table | None:
    if not (hasattr(X, "__getitem__") and len(getattr(X, "shape", ())) == 2):
        return None
    check_shape(tuple(X.shape), 1)
    table = StoredTable(X)
    return table.in_memory() if table.is_one_chunk else table


def working_bytes() -> float:
    return min(config.current().working_bytes, machine.memory() / 2)


class StoredTable(Table):
    """Each chunk is a table in memory. A small file's chunks are kept from its second pass on."""

    is_chunked = True

    def __init__(self, file: Any) -> None:
        self.file = file
        self.shape = tuple(map(int, file.shape))
        self._working = working_bytes()
        self._edges = _chunk_edges(file, self.shape[0])
        stored = getattr(getattr(file, "dtype", None), "itemsize", 8)
        self._kept = [self._fetch(0, self._stop(0, stored * self.shape[1], AMPLE_BYTES))]
        first = self._kept[0]
        self.dtype, self.resolution, self.kind = first.dtype, first.resolution, first.kind
        self.column_labels, self.resolutions = first.column_labels, first.resolutions
        self.n_stored = first.n_stored * self.shape[0] // first.shape[0]
        self._bytes = _bytes_of(first) * self.shape[0] / first.shape[0]
        self.disk_bytes = self._bytes if self._bytes > self._working / 2 else 0
        self.is_one_chunk, self._passes = first.shape == self.shape, 0

    @cached_property
    def header(self) -> Any:
        return None if self._kept[0].header is None else self.file

    def _stop(self, first: int, row_bytes: float, wanted_bytes: float) -> int:
        """Where a read ends: on an edge of the file's own chunks, if the next one is in reach."""
        edges, n = self._edges, self.shape[0]
        farthest = min(first + max(int(self._working / CHUNKS_IN_MEMORY / row_bytes), 1), n)
        if (wanted := min(first + wanted_bytes / row_bytes, farthest)) == n:
            return n
        edge = max(bisect_right(edges, wanted) - 1, bisect_right(edges, first))
        return min(edges[edge], farthest)

    def _open(self, rows: slice) -> Table:
        return registry.open_chunk(self.file[rows])

    def _fetch(self, first: int, last: int) -> Table:
        chunk = self._open(slice(first, last))
        if chunk.shape != (last - first, self.shape[1]):
            raise ValueError(
                f"The input has shape {self.shape}, but its rows {first}:{last} have shape "
                f"{chunk.shape}. X[a:b] must give those rows."
            )
        chunk.first_row = first
        return chunk

    def _after(self, chunk: Table) -> Table | None:
        if (first := chunk.first_row + chunk.shape[0]) == self.shape[0]:
            return None
        row_bytes = _bytes_of(chunk) / chunk.shape[0]
        if self.kind == "sparse":  # The next rows might be full.
            row_bytes = max(row_bytes, self.shape[1] * (self.dtype.itemsize + 4) / MOST_GROWTH)
        ample = max(AMPLE_BYTES, AMPLE_ROWS * row_bytes)
        wanted = min(ample, MOST_GROWTH * row_bytes * chunk.shape[0])
        return self._fetch(first, self._stop(first, row_bytes, wanted))

    def chunks(self) -> Generator[tuple[slice, Table], None, None]:
        self._passes += 1
        kept = self._kept.copy()
        yield from map(_placed, kept)
        room = self._working / 2 - sum(map(_bytes_of, kept))
        keeps = self._passes > 1 and not self.disk_bytes
        chunk = self._after(kept[-1])
        while chunk is not None:
            if keeps and (room := room - _bytes_of(chunk)) >= 0:
                self._kept.append(chunk)
            yield _placed(chunk)
            chunk = self._after(chunk)

    def _chunk_of(self, rows: Index) -> Table:
        assert isinstance(rows, slice)
        return self._open(within(rows, self.shape[0]))

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        return self._chunk_of(rows).read(EVERYTHING, columns, dtype)

    def remainders(self, rows: Index, columns: Index) -> Array:
        return self._chunk_of(rows).remainders(EVERYTHING, columns)

    def in_memory(self) -> Table:
        if self.is_one_chunk:
            return self._kept[0]
        # A sparse file's size is only a guess from its first rows.
        if self.kind != "sparse" and self._bytes > (free := machine.memory()):
            raise MemoryError(
                f"This method reads the whole file, which needs about {self._bytes / 2**30:,.2f} "
                f"GiB, and this process can get {free / 2**30:,.2f} GiB. Pass a sample of the rows."
            )
        return self._fetch(0, self.shape[0])


def _chunk_edges(file: Any, n_rows: int) -> Sequence[int]:
    """The rows where the file's own chunks start, then one past the end. If it has none, all do."""
    try:
        chunks = getattr(file, "chunks", None)
    except NotImplementedError:  # A rectilinear Zarr array, whose chunks differ in height.
        chunks = getattr(file, "read_chunk_sizes", None)
    heights = chunks[0] if isinstance(chunks, tuple) else None
    if isinstance(heights, tuple):
        return [*(edge for edge in accumulate(heights, initial=0) if edge < n_rows), n_rows]
    height = int(heights) if isinstance(heights, Integral) else 1
    return range(0, n_rows + height, height)


def _placed(chunk: Table) -> tuple[slice, Table]:
    return slice(chunk.first_row, chunk.first_row + chunk.shape[0]), chunk


def _bytes_of(chunk: Table) -> float:
    size = chunk.dtype.itemsize
    if chunk.kind == "sparse":
        return chunk.n_stored * (size + 8) + 16 * chunk.shape[0]
    return chunk.shape[0] * chunk.shape[1] * size
