"""Tables: the user's data as it is stored, read in blocks and converted on the way."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastpca._errors import InvalidInputError
from fastpca._types import EPSILON, FLOAT32, FLOAT64, Array, DType

Index = slice | Array
EVERYTHING = slice(None)

# NumPy would turn these objects into floats, and lose their meaning.
_SILENTLY_CAST = {np.datetime64, np.timedelta64, np.complex64, np.complex128}


class Table(ABC):
    """A matrix of numbers that can be read a block at a time."""

    shape: tuple[int, ...]
    dtype: DType  # Of results: float32 or float64.
    resolution: float  # The relative spacing of the stored numbers, at its coarsest.
    resolutions: Array | None = None  # By column, if they differ.
    array: Array | None = None  # The whole table, if kernels can read it where it lies.
    is_sparse = False

    @abstractmethod
    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        """A block as `dtype`, with NaN for what is missing. One index at most is an array."""

    def label(self, column: int) -> str:
        """How an error names a column."""
        return f"column {column}"

    def sparse_rows(self, rows: slice, dtype: DType) -> Any:
        """A new CSR block, with sorted indices and no duplicates."""
        from scipy.sparse import csr_array  # Slow to import, and dense fits have no use for it.

        return csr_array(self.read(rows, EVERYTHING, dtype))

    def in_place(self, dtype: DType) -> bool:
        return self.array is not None and self.dtype == dtype

    def read(self, rows: Index, columns: Index, dtype: DType) -> Array:
        """A block that kernels can read: a view where possible. Never write to it."""
        if self.array is not None and self.dtype == dtype:
            block = self.array[rows, columns]
        else:
            try:
                block = self.convert(rows, columns, dtype)
            except InvalidInputError:
                raise
            except (ValueError, TypeError):
                self._blame_a_column(rows, columns)
                raise
        return block if suits_kernels(block) else np.array(block, order="K")

    def _blame_a_column(self, rows: Index, columns: Index) -> None:
        for column in np.arange(self.shape[1])[columns].tolist():
            try:
                self.convert(rows, slice(column, column + 1), FLOAT64)
            except (ValueError, TypeError) as error:
                raise InvalidInputError(
                    f"The input's {self.label(column)} holds something other than numbers "
                    f"({error}). Encode that column or drop it."
                ) from None


def suits_kernels(block: Array) -> bool:
    return block.flags.aligned and block.itemsize in block.strides


class ArrayTable(Table):
    """A NumPy array of any dtype and layout, masked or not."""

    def __init__(self, values: Array, mask: Array | None = None) -> None:
        self.values, self.mask, self.shape = values, mask, values.shape
        stored = values.dtype
        if stored in EPSILON:
            self.dtype, self.resolution = stored, EPSILON[stored]
            if mask is None and suits_kernels(values):
                self.array = values
        else:
            self.dtype, self.resolution = result_dtype([stored]), resolution_of(stored)

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        block = self.values[rows, columns]
        if block.dtype == object and (kinds := _SILENTLY_CAST & set(map(type, block.flat))):
            raise TypeError(f"found {kinds.pop().__name__}")
        with np.errstate(over="ignore"):  # The infinity is reported with its column.
            block = block.astype(dtype, order="K")
        if self.mask is not None:
            block[self.mask[rows, columns]] = np.nan
        return block


def result_dtype(stored: list[DType]) -> DType:
    common = np.result_type(*stored)
    return FLOAT32 if common.kind == "f" and common.itemsize == 4 else FLOAT64


def resolution_of(stored: DType) -> float:
    return max(float(np.finfo(stored).eps) if stored.kind == "f" else 0, EPSILON[FLOAT64])


class Selected(Table):
    """Some columns of a table, in a given order."""

    def __init__(self, table: Table, columns: Array) -> None:
        self.table, self.columns = table, columns
        self.shape = (table.shape[0], len(columns))
        self.dtype, self.resolution = table.dtype, table.resolution
        self.resolutions = None if table.resolutions is None else table.resolutions[columns]

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        chosen, whole = self.columns[columns], self.table.array
        if isinstance(rows, slice) and not (whole is not None and whole.flags.c_contiguous):
            return self.table.read(rows, chosen, dtype)
        # From contiguous rows, take is several times faster than indexing.
        block = self.table.read(rows, EVERYTHING, self.dtype).take(chosen, axis=1)
        return block.astype(dtype, copy=False)

    def label(self, column: int) -> str:
        return self.table.label(int(self.columns[column]))


class Rescaled(Table):
    """A table with each column divided, exactly, by a power of two."""

    def __init__(self, table: Table, exponents: Array) -> None:
        self.table, self.factors = table, np.ldexp(1.0, -exponents)
        self.shape, self.dtype, self.resolution = table.shape, table.dtype, table.resolution
        self.resolutions = table.resolutions

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        block = self.table.read(rows, columns, FLOAT64) * self.factors[columns]
        return block.astype(dtype, copy=False)

    def label(self, column: int) -> str:
        return self.table.label(column)
