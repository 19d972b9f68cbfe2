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
