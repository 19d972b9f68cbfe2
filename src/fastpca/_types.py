"""Types that every layer shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
EPSILON = {FLOAT32: 2.0**-23, FLOAT64: 2.0**-52}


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


class Formula(NamedTuple):
    """For two points, ``shape(factor * (a sum of one term for each column) + constant) - offset``.

    ========  =========================================================================
    term      for entries x and y
    ========  =========================================================================
    product   x y
    squared   (x - y)²
    expanded  the same as x² + y² - 2 x y, which is faster and cancels far from the origin
    absolute  ``abs(x - y)``
    chi2      (x - y)² / (x + y), or 0
    ========  =========================================================================

    The shape is "identity", "exp" (of at most 0), "tanh" or "power". With "exp", subtracting an
    offset near 1 loses no digits.
    """

    term: str
    shape: str = "identity"
    factor: float = 1
    constant: float = 0
    degree: float = 1
    offset: float = 0
