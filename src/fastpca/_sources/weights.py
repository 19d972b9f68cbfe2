"""Row weights, and the counts that follow from them."""

from typing import NamedTuple

import numpy as np

from fastpca._sources.tables import Index
from fastpca._types import Array


class RowWeights(NamedTuple):
    """Weights divided by `unit`, the largest of them, so that none can overflow a sum."""

    n_positive: int
    total: float
    freedom: float  # What sums of squares are divided by.
    effective_count: float  # The sample size, for statistical rules.
    unit: float = 1.0
    roots: Array | None = None

    @staticmethod
    def of(n_rows: int, weights: Array | None) -> "RowWeights":
        """One row has no spread to divide, so its divisor is its own weight."""
        if weights is None:
            return RowWeights(n_rows, n_rows, max(n_rows - 1, 1), n_rows)
        unit = float(weights.max())
        weights = weights / unit
        count, total = int(np.count_nonzero(weights)), float(weights.sum())
        one_row = min(1 / unit, float(np.einsum("i,i", weights, weights)) / total)
        freedom = total - one_row if total > one_row else total
        return RowWeights(count, total, freedom, total / one_row, unit, np.sqrt(weights))

    def sample(self, size: int) -> tuple[Index, Array | None, float]:
        """At most `size` rows spread evenly by weight, and their roots and total weight."""
        if self.roots is None:
            step = -(-self.n_positive // size)
            return slice(None, None, step), None, -(-self.n_positive // step)
        marks = (np.arange(size) + 0.5) * (self.total / size)
        rows, repeats = np.unique(
            np.searchsorted(np.cumsum(self.roots**2), marks), return_counts=True
        )
        return rows, np.sqrt(repeats), size
