"""From whatever the user passes to a table and weights, or to an error that says what to do."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NoReturn

import numpy as np

from fastpca import _config, _progress
from fastpca._errors import InvalidInputError, MissingValueError
from fastpca._sources.frames import PandasTable, PolarsTable
from fastpca._sources.slices import runs
from fastpca._sources.sparse import SparseTable
from fastpca._sources.stored import StoredTable
from fastpca._sources.tables import EVERYTHING, ArrayTable, Table
from fastpca._types import FLOAT64, Array, DType

_BLOCK_ENTRIES = 1 << 18
_CURE = (
    "Impute such values, drop their rows, or ignore the column: PCA does for a feature_weight of 0."
)


def as_table(X: Any, *, least_columns: int = 1) -> Table:
    """Check the shape and the type. NaN and infinity are found by the first pass."""
    if type(X) is np.ndarray:
        return _array_table(X, None, least_columns)
    if isinstance(X, getattr(sys.modules.get("anndata"), "AnnData", ())):
        raise InvalidInputError("An AnnData holds several matrices. Pass adata.X, or a layer.")
    if _is_sliced_by_rows(X):
        _check_shape(tuple(X.shape), 1)
        stored = StoredTable(X, _in_memory)
        return stored.in_memory() if stored.is_one_chunk else stored
    return _in_memory(X, least_columns)


def _is_sliced_by_rows(X: Any) -> bool:
    in_memory = isinstance(X, np.ndarray) or _is_sparse(X) or _frame_kind(X)
    return not in_memory and hasattr(X, "__getitem__") and len(getattr(X, "shape", ())) == 2


def _in_memory(X: Any, least_columns: int = 1) -> Table:
    if kind := _frame_kind(X):
        _check_shape(X.shape, 1)
        return kind(X)
    if _is_sparse(X):
        _check_shape(X.shape, least_columns)
        _check_type(X.dtype)
        return SparseTable(X)
    mask = np.asarray(X.mask) if isinstance(X, np.ma.MaskedArray) and X.mask.ndim else None
    table = _array_table(_as_array(X), mask, least_columns)
    if isinstance(X, np.memmap) and X.nbytes > _config.current().working_bytes:
        table.disk_bytes = X.nbytes  # It is read in place, and the system fetches ahead.
    return table


def _is_sparse(X: object) -> bool:
    return bool((module := sys.modules.get("scipy.sparse")) and module.issparse(X))


def _frame_kind(X: object) -> Callable[[Any], Table] | None:
    for library, kind in (("pandas", PandasTable), ("polars", PolarsTable)):
        if isinstance(X, getattr(sys.modules.get(library), "DataFrame", ())):
            return kind
    return None


def _as_array(X: Any) -> Array:
    try:
        values = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The input's rows must all have one length ({error}).") from None
    if values.ndim == 0 and values.dtype == object:
        raise InvalidInputError(
            f"The input must be a 2D array or a DataFrame, not {type(X).__name__}. Convert it."
        )
    # One word in a list would turn its numbers into text as well.
    return np.asarray(X, dtype=object) if values.dtype.kind in "SU" else values


def _array_table(values: Array, mask: Array | None, least_columns: int) -> Table:
    if values.ndim != 2 or values.size == 0:
        _check_shape(values.shape, least_columns)
    if values.dtype.kind != "f":
        _check_type(values.dtype)
    return ArrayTable(values, mask)


def _check_type(dtype: DType) -> None:
    if dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Pass the real and imaginary parts as columns."
        )
    if dtype.kind not in "biufOSUT":
        raise InvalidInputError(
            f"The input has type {dtype}, and PCA needs real numbers. Convert it first."
        )


def _check_shape(shape: tuple[int, ...], least_columns: int) -> None:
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


def each_chunk(table: Table, visit: Callable[[slice, Table], None]) -> None:
    """One pass. An error in it stops the reading at once."""
    with _progress.one_pass(table.shape[0]) as advance, closing(table.chunks()) as chunks:
        for rows, chunk in chunks:
            visit(rows, chunk)
            advance(chunk.shape[0])


def row_blocks(table: Table) -> Iterator[tuple[slice, Array]]:
    """Blocks in float64, for the rare passes that need no kernel."""
    step = max(1, _BLOCK_ENTRIES // max(table.shape[1], 1))
    for part, chunk in table.chunks():
        for rows in runs(0, chunk.shape[0], step):
            placed = slice(part.start + rows.start, part.start + rows.stop)
            yield placed, chunk.read(rows, EVERYTHING, FLOAT64)


def survey(table: Table, cure: str = _CURE) -> Array:
    """Each column's largest magnitude. Raises at the first NaN or infinity, naming its place."""
    peaks = np.zeros(table.shape[1])

    def visit(_: slice, chunk: Table) -> None:
        (_survey_sparse if chunk.is_sparse else _survey_dense)(chunk, peaks, cure)

    each_chunk(table, visit)
    return peaks


def _survey_dense(table: Table, peaks: Array, cure: str) -> None:
    for rows, block in row_blocks(table):
        np.maximum(peaks, abs(block).max(axis=0), out=peaks)
        if not np.isfinite(peaks).all():
            row, column = np.argwhere(~np.isfinite(block))[0].tolist()
            _refuse_entry(table, rows.start + row, column, block[row, column], cure)


def _survey_sparse(table: Table, peaks: Array, cure: str) -> None:
    step = _BLOCK_ENTRIES * table.shape[0] // max(table.n_stored, 1)
    for rows in runs(0, table.shape[0], max(step, 1)):
        block = table.sparse_rows(rows, FLOAT64).tocoo()
        if not (finite := np.isfinite(block.data)).all():
            entry = np.argmin(finite)
            row, column = rows.start + int(block.row[entry]), int(block.col[entry])
            _refuse_entry(table, row, column, block.data[entry], cure)
        np.maximum.at(peaks, block.col, abs(block.data))


def _refuse_entry(table: Table, row: int, column: int, value: float, cure: str) -> NoReturn:
    place = f"in {table.label(column)}, first at row index {table.first_row + row}. {cure}"
    if np.isnan(value):
        raise MissingValueError(
            f"The input contains NaN (a missing value) {place} fastpca.ProbabilisticPCA fits data "
            "with gaps, and can impute them."
        )
    raise ValueError(f"The input contains infinity {place}")


def refuse_infinity(table: Table, first_row: int, block: Array) -> None:
    """For a block of a table that may have gaps."""
    if np.isinf(block).any():
        row, column = np.argwhere(np.isinf(block))[0].tolist()
        _refuse_entry(table, first_row + row, column, np.inf, "Use NaN for a gap.")


def refuse_empty_column(table: Table, counts: Array) -> None:
    if not counts.all():
        raise ValueError(
            f"The input's {table.label(int(np.argmin(counts)))} is empty: every value in it is "
            "missing. Drop that column."
        )


def as_weights(
    weights: Any, length: int, name: str, each: str, *, needs_some: bool = True
) -> Array | None:
    """A float64 copy of weights that are finite, not negative and, by default, not all zero."""
    if weights is None:
        return None
    try:
        values = np.asarray(weights)
        values = values.astype(FLOAT64, casting="unsafe" if values.dtype == object else "same_kind")
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{name} must hold real numbers ({error}).") from None
    if values.ndim == 0:
        values = np.full(length, values)
    if values.shape != (length,):
        raise ValueError(
            f"{name} needs one number per {each}, so shape ({length},), not {values.shape}."
        )
    usable = np.isfinite(values) & (values >= 0)
    if not usable.all():
        index = int(np.argmin(usable))
        raise ValueError(
            f"{name} must be finite and not negative, but {each} {index} has {values[index]}."
        )
    if needs_some and not values.any():
        raise ValueError(f"Every weight in {name} is zero. Give some {each} a positive weight.")
    return values
