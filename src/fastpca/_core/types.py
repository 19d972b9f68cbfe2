"""Types that every layer shares."""

import sys
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]


class Shaped(Protocol):
    """What arrays on disk, arrays on devices and lazy collections have in common."""

    @property
    def shape(self) -> Any: ...


class SparseMatrix(Protocol):
    """SciPy's, whose `shape` type checkers cannot always see."""

    def tocsr(self) -> Any: ...


# The type of a data argument. NumPy's own alias leaves out what does not convert to an array.
MatrixLike = ArrayLike | Shaped | SparseMatrix

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
EPSILON = {FLOAT32: 2.0**-23, FLOAT64: 2.0**-52}


# Cheaper arithmetic for the products of a scatter or Gram matrix. None is that of the pass itself.
Arithmetic = Literal["float32", "int16", "int8"] | None

# How the blocks of a table are held, which decides the arithmetic on them.
Kind = Literal["dense", "sparse", "device"]


class Layout(NamedTuple):
    """What the cost of a pass depends on, other than the shape of the table."""

    kind: Kind = "dense"
    density: float = 1  # The share of the entries that are stored.
    by_rows_only: bool = False  # True for a file, which cannot be read by columns.
    disk_bytes: float = 0  # Read from a disk in each pass.
    fetches_chunks: bool = False  # Whether each pass does, from a file or a cluster.
    is_converted: bool = False  # Whether each pass converts dense entries before it can use them.
    is_bytes: bool = False  # Whether the entries are bytes, which can be multiplied as they are.
    by_columns: bool = False  # True for a file of whole columns, in which rows are scattered.


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library, which this does not import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def split_mean(mean: Array, remainder: Array, dtype: DType) -> tuple[Array, Array]:
    """A mean that is held as the sum of two terms, as two such terms of `dtype`."""
    if dtype == FLOAT64 or mean.dtype == dtype:
        return mean.astype(dtype, copy=False), remainder.astype(dtype, copy=False)
    rounded = mean.astype(dtype)
    return rounded, ((mean - rounded) + remainder).astype(dtype)


class Block(NamedTuple):
    """The matrix ``(values - shift - remainder) * scale * roots[:, None]``, not yet computed.

    All share one precision, and None skips a term. The mean takes two terms because its own
    rounding can exceed the smallest components. `roots` are square roots of the row weights.
    """

    values: Array
    shift: Array | None = None
    remainder: Array | None = None
    scale: Array | None = None
    roots: Array | None = None


class SparseBlock(NamedTuple):
    """Rows of a CSR matrix, or with `by_columns` of a CSC one, as they are stored.

    Line i is the entries from ``begins[i]`` to ``ends[i]``. Indices count from `first_index`.
    """

    values: Array
    indices: Array
    begins: Array
    ends: Array
    shape: tuple[int, int]
    by_columns: bool = False
    first_index: int = 0

    @staticmethod
    def of(matrix: Any) -> "SparseBlock":
        starts, by_columns = matrix.indptr.astype(np.intp), matrix.format == "csc"
        begins, ends = starts[:-1], starts[1:]
        return SparseBlock(matrix.data, matrix.indices, begins, ends, matrix.shape, by_columns)

    def to_scipy(self) -> Any:
        """A copy, as a SciPy array."""
        from scipy import sparse  # Slow to import, and dense fits have no use for it.

        lengths = self.ends - self.begins
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries: Any = slice(self.begins[0], self.ends[-1]) if len(lengths) else slice(0)
        if (self.begins[1:] != self.ends[:-1]).any():
            entries = np.repeat(self.begins - starts[:-1], lengths) + np.arange(starts[-1])
        indices = self.indices[entries] - self.first_index
        if starts[-1] < 2**31:
            starts = starts.astype(indices.dtype)  # Or SciPy would widen the indices.
        kind = sparse.csc_array if self.by_columns else sparse.csr_array
        return kind((np.array(self.values[entries]), indices, starts), self.shape)

    def with_columns(self, columns: Array) -> "SparseBlock":
        """A block of a CSC matrix with only these columns."""
        shape = (self.shape[0], len(columns))
        return self._replace(begins=self.begins[columns], ends=self.ends[columns], shape=shape)
