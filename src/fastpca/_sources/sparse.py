"""SciPy's sparse arrays and matrices as tables."""

from typing import Any

import numpy as np

from fastpca._sources.tables import Index, Table, resolution_of, result_dtype
from fastpca._types import Array, DType


class SparseTable(Table):
    """CSR and CSC are read in place. Duplicate entries add up, and their order is free."""

    is_sparse = True

    def __init__(self, matrix: Any) -> None:
        if matrix.format in ("csr", "csc"):
            _check_structure(matrix)
        else:
            matrix = matrix.tocsr()
        self.matrix, self.shape = matrix, matrix.shape
        self.dtype, self.resolution = result_dtype([matrix.dtype]), resolution_of(matrix.dtype)

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        return self.matrix[rows, columns].astype(dtype).toarray()

    def sparse_rows(self, rows: slice, dtype: DType) -> Any:
        block = self.matrix[rows].tocsr()
        block.sum_duplicates()
        return block.astype(dtype, copy=False)


def _check_structure(matrix: Any) -> None:
    """SciPy's own full check rewrites the matrix, and its kernels trust the indices."""
    n_lines, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    starts, indices = matrix.indptr, matrix.indices
    if (
        starts.shape != (n_lines + 1,)
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(matrix.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError(
            f"The sparse input is corrupt: its indptr must hold {n_lines + 1} numbers that rise "
            "from 0 to the number of entries. Build the matrix again."
        )
    used = indices[: starts[-1]]
    if len(used) and not 0 <= np.min(used) <= np.max(used) < length:
        raise ValueError(
            f"The sparse input is corrupt: its indices must lie between 0 and {length - 1}. "
            "Build the matrix again."
        )
