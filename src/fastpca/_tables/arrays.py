"""NumPy's arrays, and whatever NumPy can turn into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastpca._backends.columns import unbox_objects, unbox_rows, widen_halves
from fastpca._core import config
from fastpca._core.errors import InvalidInputError
from fastpca._core.slices import Index
from fastpca._core.types import EPSILON, FLOAT64, Array, DType
from fastpca._tables import base, copies, integers
from fastpca._tables.bfloat import is_small_float, open_bfloat

ADDED_TYPE = 2  # The `isbuiltin` of a dtype that another library has added to NumPy.


def open_array(X: Any) -> base.Table | None:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.isbuiltin != ADDED_TYPE:
        return _checked(X, None)
    # A vector of objects may hold rows, and bfloat16 and float8 are a kind of their own.
    if (
        not isinstance(X, np.ndarray)
        or (X.ndim == 1 and X.dtype == object)
        or is_small_float(X.dtype)
    ):
        return None
    mask = np.asarray(X.mask) if isinstance(X, np.ma.MaskedArray) and X.mask.ndim else None
    table = _checked(np.asarray(X), mask)
    if isinstance(X, np.memmap) and X.nbytes > config.current().working_bytes:
        table.disk_bytes = X.nbytes  # It is read in place, and the system fetches ahead.
    return table


def open_anything(X: Any) -> base.Table:
    """The last resort, for lists and for other libraries' objects."""
    is_list = isinstance(X, (list, tuple))
    if is_list and (numbers := unbox_rows(X)) is not None:
        return _checked(numbers, None)
    try:
        values = keeping_masks(X)
    except ValueError as error:
        raise ValueError(f"The input's rows must all have one length ({error}).") from None
    if isinstance(values, np.ma.MaskedArray):
        return _checked(values.data, np.ma.getmaskarray(values))
    if (small := open_bfloat(values)) is not None:
        return small
    if values.ndim == 0 and values.dtype == object:
        cure = "Convert it" + ", or give its batches to IncrementalPCA.fit" * hasattr(X, "__iter__")
        raise InvalidInputError(
            f"The input must be a 2D array or a DataFrame, not {type(X).__name__}. {cure}."
        )
    # One word in a list would turn its numbers into text as well.
    table = _checked(np.asarray(X, dtype=object) if values.dtype.kind in "SU" else values, None)
    # NumPy has rounded any integers that stand beside floats, so go back to the originals.
    if is_list and values.dtype == FLOAT64 and (large := _large_columns(values)):
        objects = np.array(X, object)
        for column in large:
            table.keep_objects_exact(column, objects[:, column])
    if hasattr(type(X), "columns"):
        table.column_labels, table.header = list(X.columns), X
    return table


def keeping_masks(X: Any) -> Array:
    """Like `np.asarray`, which drops the mask of an array, and the masks of a sequence of rows."""
    if isinstance(X, Sequence) and any(issubclass(t, np.ma.MaskedArray) for t in set(map(type, X))):
        return np.ma.stack(list(X))
    return X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)


def _large_columns(values: Array) -> list[int]:
    """The columns that are large enough to have been rounded. The first row often rules all out."""
    if integers.are_small(values[0]):
        return []
    return np.flatnonzero(np.fmax.reduce(abs(values)) >= integers.LARGE).tolist()


def _checked(values: Array, mask: Array | None) -> "ArrayTable":
    if values.ndim != 2 or not len(values):
        base.check_shape(values.shape)
    if values.dtype.kind != "f":
        base.check_type(values.dtype)
    return ArrayTable(values, mask)


class ArrayTable(base.Table):
    """A NumPy array of any dtype and layout, masked or not."""

    # For some columns of floats or objects, the remainders of the integers that they stand for.
    _remainders: dict[int, Array] | None = None

    def __init__(self, values: Array, mask: Array | None = None) -> None:
        if values.dtype.char == "g" and values.dtype == FLOAT64:
            # On Windows and Apple's chips, a long double is a float64 with another type number.
            values = values.view(FLOAT64)
        self.values, self.mask, self.shape = values, mask, values.shape
        stored = values.dtype
        if stored in EPSILON:
            self.dtype, self.resolution = stored, EPSILON[stored]
            if mask is None and base.suits_backend(values):
                self.array = values
        else:
            self.dtype, self.resolution = base.result_dtype([stored]), base.resolution_of(stored)
            if base.is_bytes(stored) and mask is None:
                self.bytes = values
            elif integers.is_wide(stored):
                self.resolutions = np.zeros(self.shape[1])
            elif stored.kind == "O":
                for column, objects in enumerate(values.T):
                    self.keep_objects_exact(column, objects)

    def keep_exact(self, column: int, remainders: Array) -> None:
        """Record that a column holds integers, of which float64 loses this much."""
        if self._remainders is None or self.resolutions is None:
            self._remainders, self.resolutions = {}, np.full(self.shape[1], self.resolution)
        self._remainders[column], self.resolutions[column] = remainders, 0
        self.array = None  # Its floats are no longer the whole table.

    def keep_objects_exact(self, column: int, objects: Array) -> None:
        if integers.starts_with_large(objects):
            self.keep_exact(column, integers.remainders_of(objects))

    def remainders(self, rows: Index, columns: Index) -> Array:
        block = self.values[rows, columns]
        if self._remainders is None:
            return integers.remainders_of(block)
        found = np.zeros(block.shape)
        for place, column in enumerate(np.arange(self.shape[1])[columns].tolist()):
            if column in self._remainders:
                found[:, place] = self._remainders[column][rows]
        return found

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        block = self.values[rows, columns]
        numbers = widen_halves(block) if block.dtype == np.float16 else None
        is_odd = block.dtype == object and (numbers := unbox_objects(block)) is None
        if is_odd and (kind := base.silently_cast(block)):
            raise TypeError(f"found {kind}")
        with np.errstate(over="ignore"):  # The infinity is reported with its column.
            block = block.astype(dtype) if numbers is None else numbers.astype(dtype, copy=False)
        if self.mask is not None:
            block[self.mask[rows, columns]] = np.nan
        return block

    def for_many_passes(self) -> base.Table:
        # A block of numbers converts in about the time that reading it from a copy would take.
        return self if self.values.dtype.kind in "biuf" else copies.copied(self, "C")

    def kept(self, *, copy: bool) -> Any:
        is_numeric = self.values.dtype.kind in "biuf"
        return self.values if is_numeric and not copy else super().kept(copy=copy)
