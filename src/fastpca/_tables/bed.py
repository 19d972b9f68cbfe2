"""PLINK's .bed files, as `bed_reader.open_bed` opens them: samples by variants, with NaN for gaps.

After three bytes of header, each variant has a run of bytes with four samples in each.
"""

from pathlib import Path
from typing import Any

import numpy as np

from fastpca._backends.codes import Codes, fill_gaps, unpack_calls
from fastpca._core import machine
from fastpca._core.slices import Index, within
from fastpca._core.types import Array, DType, is_instance
from fastpca._tables.base import Table, check_shape

HEADER_BYTES = 3
NO_CALL = -127  # As bed_reader gives it in int8.


def open_bed(X: Any) -> Table | None:
    if not is_instance(X, "bed_reader", "open_bed"):
        return None
    return BedTable(X)


class BedTable(Table):
    """A local file is mapped, so threads can decode any block. The library reads any other."""

    lies_by_columns = fits_float32 = True

    def __init__(self, bed: Any) -> None:
        self.bed, self.shape, self._packed = bed, tuple(map(int, bed.shape)), None
        check_shape(self.shape, 1)
        if isinstance(bed.location, Path) and bed.major == "SNP":
            self._packed = _mapped(bed.location, *self.shape)
            if self._packed.nbytes > machine.memory() / 2:  # The system cannot keep it cached.
                self.disk_bytes = self._packed.nbytes
        counts = np.array([2, NO_CALL, 1, 0] if bed.count_A1 else [0, NO_CALL, 1, 2], np.int8)
        self._calls = counts[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]

    def _counts(self, rows: Index, columns: Index) -> Array:
        """A block of int8, in column order."""
        n, d = self.shape
        if self._packed is None:
            return self.bed.read((rows, columns), "int8", num_threads=1)
        variants = np.arange(*columns.indices(d)) if isinstance(columns, slice) else columns
        variants = np.ascontiguousarray(variants, np.intp)
        if isinstance(rows, slice) and rows.step in (None, 1):
            rows = within(rows, n)
            first, stop = rows.start // 4, -(-rows.stop // 4)
            calls = unpack_calls(self._packed, variants, first, stop, self._calls)
            return calls[:, rows.start - 4 * first : rows.stop - 4 * first].T
        chosen = np.arange(n)[rows]
        return self._calls[self._packed[np.ix_(variants, chosen // 4)], chosen % 4].T

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        counts = self._counts(rows, columns)
        origin, fill = np.zeros(counts.shape[1], dtype), np.full(counts.shape[1], np.nan, dtype)
        return fill_gaps(counts, (NO_CALL, NO_CALL), origin, fill)

    def coded(self, rows: Index, columns: Index, codes: Codes | None) -> tuple[Array, Codes | None]:
        if codes is None or codes[0] in (0, 1, 2):
            return super().coded(rows, columns, codes)
        return self._counts(rows, columns), (NO_CALL, NO_CALL)  # The file marks its own gaps.


def _mapped(path: Path, n: int, d: int) -> Array:
    shape, size = (d, -(-n // 4)), path.stat().st_size
    if size != (expected := HEADER_BYTES + shape[0] * shape[1]):
        raise ValueError(
            f"{path} has {size:,} bytes, but {n:,} samples and {d:,} variants take {expected:,}. "
            "It is cut short, or its .fam and .bim files belong to another."
        )
    return np.asarray(np.memmap(path, np.uint8, "r", HEADER_BYTES, shape))
