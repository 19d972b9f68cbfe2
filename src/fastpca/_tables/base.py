"""What every table offers. A new kind of input sets `shape` and `dtype`, and writes `convert`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastpca import _backends
from fastpca._backends.codes import Codes
from fastpca._backends.device import DeviceBackend
from fastpca._backends.interface import Backend
from fastpca._core.devices import Device
from fastpca._core.errors import InvalidInputError
from fastpca._core.slices import EVERYTHING, Index, runs, within
from fastpca._core.types import EPSILON, FLOAT32, FLOAT64, Array, DType, Kind, Layout, SparseBlock
from fastpca._tables import advice, integers
from fastpca._tables.grid import Grid

if TYPE_CHECKING:
    from fastpca._tables.cluster import Cluster
    from fastpca._tables.fields import Field
    from fastpca._tables.views import Selected

# The size of a block for work that runs in NumPy, on one thread.
PLAIN_BLOCK_ENTRIES = 1 << 18


class Table(ABC):
    """A matrix of numbers that can be read a block at a time."""

    shape: tuple[int, ...]
    dtype: DType = FLOAT64  # Of the results of a fit: float32 or float64.
    resolution: float = EPSILON[FLOAT64]  # The relative spacing of the coarsest stored numbers.
    # The same for each column, if any differs. It is 0 for 64-bit integers, which are exact.
    resolutions: Array | None = None

    column_labels: Sequence[Any] | None = None  # A list, or the `Grid` of a field.
    header: Any = None  # A frame with those labels, if scikit-learn can read that kind.
    field: "Field | None" = None  # The DataArray that it is, which labels its results.
    home: Device | None = None  # The device of the user's array, which is where results go.
    is_lazy = False  # Whether results should be lazy, and come from `map_lazily`.

    # How the rows are held. Above the operators, `layout` gives what is needed for costs.
    kind: Kind = "dense"
    array: Array | None = None  # The whole table, if the backend can read it where it lies.
    bytes: Array | None = None  # The whole table, if it is an array of bytes or booleans.
    n_stored = 0  # The number of entries that a sparse table stores.
    device: Device | None = None  # Where passes run, unless on the host.
    is_device_array = False  # Whether `block_on` gives views of the user's array, and not copies.
    is_chunked = False  # Whether the rows must be fetched into memory by `chunks`.
    cluster: "Cluster | None" = None  # The chunks, if they are with Dask's workers.
    lies_by_columns = False  # Whether it is a file of whole columns, in which rows are scattered.
    disk_bytes = 0.0  # What each pass reads from a disk.
    first_row = 0  # For a chunk, its place in the user's data.
    passes = 0  # The passes that it took to count the rows.
    first_pass: Any = None  # The result of the work that was given to `count_rows`.

    @abstractmethod
    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        """A block as `dtype`, with NaN for what is missing.

        Each index is a slice or an array of integers, but they are never both arrays.
        """

    def remainders(self, rows: Index, columns: Index) -> Array:
        """What `convert` loses of a block of integers when it rounds them to float64."""
        return np.zeros_like(self.convert(rows, columns, FLOAT64))

    def remainders_on(self, device: Device, rows: Index, columns: Index) -> Any:
        return device.put(self.remainders(rows, columns))

    def origin_near(self, shift: Array | None) -> Array | None:
        """The shift in the columns of large integers, and 0 in the rest. None if there are none."""
        if self.resolutions is None or shift is None:
            return None
        if integers.are_small(shift):
            return None
        is_large = (self.resolutions == 0) & (abs(shift) >= integers.LARGE)
        return np.where(is_large, shift, 0).astype(FLOAT64) if is_large.any() else None

    def about(self, shift: Any) -> tuple["Table", Any]:
        """A table and a shift with the same differences, in which no integer is rounded first.

        Whatever centers a table must read it this way. Ordinary columns and shifts do not change.
        """
        if (origin := self.origin_near(shift)) is None:
            return self, shift
        from fastpca._tables.views import Shifted  # The views import this module.

        return Shifted(self, origin), (shift - origin).astype(shift.dtype)

    @property
    def n_columns(self) -> int:
        """Known at once, even where finding `shape` takes a pass."""
        return self.shape[1]

    @property
    def is_row_major(self) -> bool:
        return self.array is not None and self.array.flags.c_contiguous

    @property
    def layout(self) -> Layout:
        density = self.n_stored / math.prod(self.shape) if self.kind == "sparse" else 1
        by_rows_only = self.is_chunked and self.cluster is None
        converted = self.kind == "dense" and not self.in_place(self.dtype)
        held = by_rows_only, self.disk_bytes, self.is_chunked, converted, self.bytes is not None
        return Layout(self.kind, density, *held)

    @property
    def is_at_hand(self) -> bool:
        """Whether reading all the rows at once needs no file, cluster or device."""
        return not self.is_chunked and self.device is None

    @property
    def backend(self) -> Backend:
        """What does the arithmetic on its blocks."""
        host = _backends.current()
        return host if self.device is None else cast(Backend, DeviceBackend(self.device, host))

    @property
    def spacing(self) -> Array | float:
        """The resolution: one number, or one for each column."""
        return self.resolution if self.resolutions is None else self.resolutions

    def label(self, column: int) -> str:
        """How an error names a column."""
        if isinstance(grid := self.column_labels, Grid):
            return grid.describe(grid.sea[column])
        return f"column {column if self.column_labels is None else self.column_labels[column]!r}"

    def row_labels(self) -> Any:
        """A pandas index, or None."""
        if self.field is not None:
            return self.field.index()
        return self.header.index if hasattr(self.header, "iloc") else None

    def labelled(self, values: Array) -> Any:
        """An array of the table's shape, with its labels if it is a frame or a field."""
        return values if self.field is None else self.field.labelled(values)

    def as_given(self) -> "Table":
        """The table, but dense if it is sparse only for speed, as a frame of sparse columns is."""
        return self

    def dense(self, message: str, error: type[Exception] = TypeError) -> "Table":
        """The table for a method that refuses sparse matrices, with this message."""
        if (table := self.as_given()).kind == "sparse":
            raise error(message)
        return table

    def require_fixed_order(self, partner: str) -> None:  # noqa: B027
        """Refuse to pair the rows with other values if their order can change between reads."""

    def count_rows(self, work: Callable[["Table"], Any], merge: Callable[..., Any]) -> None:  # noqa: B027
        """If counting the rows takes a pass, do this work in the same pass, as `first_pass`."""

    def map_lazily(
        self, work: Callable[["Table"], Array], width: int, dtype: DType, frame: str | None
    ) -> Any:
        """Stack ``work(chunk)``, lazily unless `frame` names a library that needs it in memory."""
        raise NotImplementedError

    def retyped(self, dtype: DType | None) -> "Table":
        """Have passes work in the dtype that the user asked for, unless it would round entries."""
        if dtype is not None and (dtype == FLOAT64 or self.fits_float32):
            self.dtype = dtype
        return self

    @property
    def fits_float32(self) -> bool:
        return self.bytes is not None or np.min(self.spacing) >= EPSILON[FLOAT32]

    def in_place(self, dtype: DType) -> bool:
        return self.array is not None and self.array.dtype == dtype

    def read(self, rows: Index, columns: Index, dtype: DType) -> Array:
        """A block that the backend can read. It may be a view, so never write to it."""
        if self.array is not None and self.array.dtype == dtype:
            block = self.array[rows, columns]
        else:
            try:
                block = self.convert(rows, columns, dtype)
            except InvalidInputError:
                raise
            except (ValueError, TypeError):
                self._blame_a_column(rows, columns)
                raise
        return block if suits_backend(block) else np.array(block, order="K")

    def coded(self, rows: Index, columns: Index, codes: Codes | None) -> tuple[Array, Codes | None]:
        """A block with no entry rounded, in bytes if it can be, and what marks its gaps."""
        if self.bytes is not None:
            block = self.bytes[rows, columns]
            return block if suits_backend(block) else block.copy("K"), codes
        is_single = self.array is not None and self.array.dtype == self.dtype == FLOAT32
        return self.read(rows, columns, FLOAT32 if is_single else FLOAT64), codes

    def _blame_a_column(self, rows: Index, columns: Index) -> None:
        for column in np.arange(self.shape[1])[columns].tolist():
            try:
                self.convert(rows, slice(column, column + 1), FLOAT64)
            except (ValueError, TypeError) as error:
                cure = advice.cure_for_text(advice.text_in(error), self.n_columns)
                raise InvalidInputError(
                    f"The input's {self.label(column)} holds something other than numbers "
                    f"({error}). {cure or 'Encode that column or drop it.'}"
                ) from None

    def block_on(self, device: Device, rows: Index, columns: Index) -> Any:
        """A float32 or float64 block as the device's array. Never write to it."""
        return device.put(self.read(rows, columns, self.dtype))

    def sparse_block(self, rows: slice, *, unique: bool = False) -> SparseBlock:
        """Sparse rows, in place where possible. With `unique`, no entry is stored twice."""
        from scipy.sparse import csr_array  # Slow to import, and dense fits have no use for it.

        return SparseBlock.of(csr_array(self.read(rows, EVERYTHING, self.dtype)))

    def sparse_rows(self, rows: slice, dtype: DType) -> Any:
        """A new CSR block, with sorted indices and no duplicates."""
        block = self.sparse_block(rows).to_scipy().tocsr()
        block.sum_duplicates()
        return block.astype(dtype, copy=False)

    def single_rows(self, rows: slice) -> Any:
        """Copies of rows for a user's function to take one by one: vectors, or sparse rows."""
        if self.kind != "sparse":
            return np.array(self.read(rows, EVERYTHING, self.dtype))
        block = self.sparse_rows(rows, self.dtype)
        return [block[i : i + 1] for i in range(block.shape[0])]

    def chunks(self) -> Generator[tuple[slice, "Table"], None, None]:
        """The rows in order, as tables in memory. A table in memory is its own only chunk."""
        yield slice(0, self.shape[0]), self

    def plain_blocks(self) -> Iterator[tuple[slice, Array]]:
        """The rows in order as dense float64 blocks, for the rare work that needs no backend."""
        height = max(1, PLAIN_BLOCK_ENTRIES // max(self.shape[1], 1))
        for part, chunk in self.chunks():
            for rows in runs(0, chunk.shape[0], height):
                placed = slice(part.start + rows.start, part.start + rows.stop)
                yield placed, chunk.read(rows, EVERYTHING, FLOAT64)

    def find(
        self, test: Callable[[Array], Array], rows: slice = EVERYTHING
    ) -> tuple[int, int, float] | None:
        """The row, column and value of the first entry that passes a test, which 0 must fail."""
        rows, is_sparse = within(rows, self.shape[0]), self.kind == "sparse"
        width = self.n_stored / self.shape[0] if is_sparse else self.shape[1]
        for run in runs(rows.start, rows.stop, max(int(PLAIN_BLOCK_ENTRIES / (width or 1)), 1)):
            if is_sparse:
                block = self.sparse_rows(run, FLOAT64).tocoo()
                if len(hits := np.flatnonzero(test(block.data))):
                    row, column = int(block.row[hits[0]]), int(block.col[hits[0]])
                    return run.start + row, column, block.data[hits[0]]
            elif (marks := test(block := self.read(run, EVERYTHING, FLOAT64))).any():
                row, column = np.argwhere(marks)[0].tolist()
                return run.start + row, column, block[row, column]
        return None

    def occupied(self, most_entries: float) -> Array | None:
        """Which columns have entries. None unless it is sparse, with under `most_entries`."""
        return None

    def in_memory(self) -> "Table":
        return self

    def for_many_passes(self) -> "Table":
        """The same entries, converted once if that saves time and fits in `working_memory`."""
        return self

    def sparse_selection(self, view: "Selected") -> "Table":
        """A copy of this view of some of its sparse columns, or else the view itself."""
        return view

    def copy_into(self, out: Array, rows: slice, columns: slice) -> None:
        """Write a block to part of a copy of the table."""
        out[...] = self.read(rows, columns, out.dtype)

    def on_host(self) -> "Table":
        return self

    def take(self, rows: Array) -> "Table":
        """A copy of some rows of a table in memory."""
        return self.alongside(self.read(rows, EVERYTHING, self.dtype))

    def alongside(self, values: Any) -> "Table":
        """Other rows, as a table whose passes run where this one's do."""
        from fastpca._tables.open import open_table  # The registry imports this module.

        return open_table(values, least_columns=0)

    def kept(self, *, copy: bool) -> Any:
        """An array or CSR matrix for a model to keep. Without `copy` it may be the user's own."""
        if self.array is not None:
            return np.array(self.array, order="C") if copy else self.array
        values = np.empty(self.shape, self.dtype)
        for rows, block in self.plain_blocks():
            values[rows] = block
        return values


def suits_backend(block: Array) -> bool:
    return block.flags.aligned and block.itemsize in block.strides


def is_bytes(stored: DType) -> bool:
    return stored.itemsize == 1 and stored.kind in "biu"


def result_dtype(stored: list[DType]) -> DType:
    common = np.result_type(*stored)
    return FLOAT32 if common.kind == "f" and common.itemsize == 4 else FLOAT64


def resolution_of(stored: DType) -> float:
    return max(float(np.finfo(stored).eps) if stored.kind == "f" else 0, EPSILON[FLOAT64])


def silently_cast(objects: Array) -> str | None:
    """The type of any date or complex number here that NumPy would turn into a mere float."""
    for kind in set(map(type, objects.flat)):
        if issubclass(kind, (np.datetime64, np.timedelta64, np.complexfloating)):
            return str(kind.__name__)
    return None


def check_type(dtype: DType) -> None:
    if dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Pass the real and imaginary parts as columns."
        )
    if dtype.kind not in "biufOSUT":
        raise InvalidInputError(
            f"The input has type {dtype}, and PCA needs real numbers. Convert it first."
        )


def check_shape(shape: tuple[int, ...], least_columns: int = 0) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"The input must be 2D, with one row per sample, but its shape is {shape}. Reshape "
            "your data: (-1, 1) makes one column, (1, -1) one row, and (len(X), -1) flattens rows."
        )
    if shape[0] == 0 or shape[1] < least_columns:
        missing = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"The input is empty: it has 0 {missing} (shape={shape}) while a minimum of 1 is "
            "required. Check the selection that produced it."
        )
