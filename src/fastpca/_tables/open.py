"""The registry that turns whatever the user passes into a table."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from fastpca._core.devices import on_host
from fastpca._core.errors import InvalidInputError
from fastpca._core.types import is_instance
from fastpca._tables import (
    arrays,
    bed,
    bfloat,
    dask,
    device,
    fields,
    frames,
    parquet,
    sparse,
    stored,
    streams,
)
from fastpca._tables.base import Table, check_shape
from fastpca._tables.grid import is_data_array
from fastpca._tables.labels import has_labels, in_order_of


def _refuse(X: Any) -> None:
    """Name the cure for objects that would pass for files of rows, and then fail obscurely."""
    if is_instance(X, "anndata", "AnnData"):
        raise InvalidInputError("An AnnData holds several matrices. Pass adata.X, or a layer.")
    if type(X).__module__.startswith("cupyx."):
        raise InvalidInputError("CuPy's sparse matrices are not supported. Pass X.get().")
    if isinstance(X, str | PathLike):
        raise InvalidInputError(
            "The input is a path or a text. Open the file first: for Parquet, pass "
            "pyarrow.dataset.dataset(path) or polars.scan_parquet(path)."
        )
    if type(X).__name__ in ("Group", "File") and type(X).__module__.startswith(("h5py.", "zarr.")):
        if all(part in X for part in ("data", "indices", "indptr")):
            raise InvalidInputError(
                "The input is a group that holds the parts of a sparse matrix. If AnnData wrote "
                "it, pass anndata.io.sparse_dataset(X), which stays on disk. Otherwise build it: "
                "scipy.sparse.csr_array((X['data'][:], X['indices'][:], X['indptr'][:]), shape), "
                "or csc_array if it is stored by columns."
            )
        raise InvalidInputError("The input is a group of arrays. Pass one of them, as X[name].")


# Each returns a table, or None for input that is not its kind. The first to answer wins.
KINDS: list[Callable[[Any], Table | None]] = [
    arrays.open_array,
    lambda X: X if isinstance(X, Table) else None,  # The patch opens some inputs itself.
    frames.open_frame,
    fields.open_field,
    bed.open_bed,
    sparse.open_sparse,
    bfloat.open_bfloat,
    device.open_device,
    dask.open_dask,
    parquet.open_parquet,
    streams.open_stream,
    _refuse,
    stored.open_stored,
]


def open_table(
    X: Any, *, on_device: bool = False, least_columns: int = 1, has_gaps: bool = False
) -> Table:
    """Check the shape and the type. NaN and infinity are found later, by the first pass.

    A GPU's array is copied to the host, unless the caller can work `on_device`. If the table
    `has_gaps`, NaN in its first chunk does not tell a field's land, so all the samples are read.
    """
    for kind in KINDS:
        if (table := kind(X)) is not None:
            break
    else:
        table = arrays.open_anything(X)
    if table.n_columns < least_columns or not (table.is_lazy or table.shape[0]):
        check_shape(table.shape, least_columns)
    if has_gaps and table.field is not None and table.field.watch is not None:
        table = table.field.with_gaps()
    return table if on_device else table.on_host()


def open_chunk(X: Any) -> Table:
    """Open rows that a file or Dask has just read, and which are therefore in memory."""
    # All of a table's chunks must be alike, and a frame's kind and width depend on its entries.
    if is_instance(X, "pandas", "DataFrame"):
        return frames.PandasTable(X)
    tables = (kind(X) for kind in KINDS if kind is not stored.open_stored)
    return (next(filter(None, tables), None) or arrays.open_anything(X)).on_host()


def open_vector(values: Any, name: str, table: Table, each: str = "row") -> Any:
    """Values that go with a table's rows or columns, such as weights or colors, in their order.

    Labels are matched if both sides have them. The result is in the host's memory.
    """
    if each == "row":
        table.require_fixed_order(name)
    if dask.is_dask(values):
        dask.require_fixed_order(values, name)
        values = values.compute()
    if is_data_array(values) and table.field is None and values.ndim == 1 and values.indexes:
        values = values.to_series()
    if not has_labels(values):
        return fields.by_name(on_host(values), name, table, each)
    labels = table.row_labels() if each == "row" else table.column_labels
    return in_order_of(labels, values, name, each)
