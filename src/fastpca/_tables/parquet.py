"""Parquet files, PyArrow's datasets and Polars' lazy frames, all read by batches."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import count, takewhile
from typing import Any

from fastpca._core.errors import InvalidInputError
from fastpca._core.types import is_instance
from fastpca._tables.base import Table, check_shape
from fastpca._tables.frames.arrow import is_list, open_arrow
from fastpca._tables.frames.base import ColumnTypeError
from fastpca._tables.frames.polars import open_polars
from fastpca._tables.sequential import batch_height, open_batches, tables_of

# Without a buffer, PyArrow fetches the whole of a row group before it decodes any of it.
BUFFER_BYTES = 2**16
LONG_LIST = 4096  # The length assumed for lists, where only reading could tell it.
UNCHANGED = "Its files must not change during the call."
ORDERED = (
    "After group_by, unique, join or sample, sort the query by a unique key, or pass "
    "maintain_order. Or run it once, with collect() or sink_parquet()."
)
SELECT_IN_ARROW = (
    "To read only some columns, pass pyarrow.dataset.dataset(path, schema=schema) with only those "
    "in the schema, or polars.scan_parquet(path).select(names)."
)


def open_parquet(X: Any) -> Table | None:
    if is_instance(X, "polars", "LazyFrame"):
        return _open_query(X)
    if is_instance(X, "pyarrow.parquet", "ParquetFile"):
        groups = range(X.num_row_groups)
        return _open_arrow(partial(_file_batches, X, groups), X.metadata.num_rows)
    if is_instance(X, "pyarrow.dataset", "Dataset"):
        return _open_arrow(partial(_dataset_batches, X), _count_rows(X))
    is_scanner = is_instance(X, "pyarrow.dataset", "Scanner")
    if is_scanner or is_instance(X, "pyarrow.parquet", "ParquetDataset"):
        raise InvalidInputError(
            f"A {type(X).__name__} reads its files whole, or far ahead. Pass "
            f"pyarrow.dataset.dataset(path), with any filter(). {SELECT_IN_ARROW}"
        )
    return None


def _open_arrow(batches: Callable[[], Iterable[Any]], n_rows: int) -> Table:
    try:
        return open_batches(lambda: tables_of(batches(), open_arrow), n_rows, UNCHANGED)
    except ColumnTypeError as error:
        raise ColumnTypeError(f"{error} {SELECT_IN_ARROW}") from None


def _file_batches(
    file: Any, groups: Sequence[int], names: list[str] | None = None
) -> Iterator[Any]:
    """PyArrow holds on to the row groups that it is asked for at once, so ask for few."""
    metadata = file.metadata
    if not (groups := [group for group in groups if metadata.row_group(group).num_rows]):
        return
    first = metadata.row_group(groups[0])
    entries = sum(first.column(j).num_values for j in range(first.num_columns))
    height, run, rows = batch_height(entries / first.num_rows), [], 0
    for group in groups:
        run.append(group)
        rows += metadata.row_group(group).num_rows
        if rows >= height or group == groups[-1]:
            # Batches of one size, with no sliver at the end.
            yield from file.iter_batches(math.ceil(rows / math.ceil(rows / height)), run, names)
            run, rows = [], 0


def _fragments_of(dataset: Any) -> Iterator[Any] | None:
    try:
        return dataset.get_fragments()
    except ValueError:  # A filtered dataset does not show them.
        return None


def _count_rows(dataset: Any) -> int:
    if _fragments_of(dataset) is not None:
        return dataset.count_rows()  # Parquet has it in its metadata.
    return sum(map(len, _scanned(dataset, dataset.schema, columns=[])))


def _dataset_batches(dataset: Any) -> Iterator[Any]:
    """The scanner is slower, so it gets only what needs a filter, a cast or a partition."""
    schema = dataset.schema
    if (fragments := _fragments_of(dataset)) is None:
        yield from _scanned(dataset, schema)
        return
    for fragment in fragments:
        is_parquet = is_instance(fragment, "pyarrow.dataset", "ParquetFileFragment")
        if is_parquet and _has(fragment, schema):
            open_file = import_module("pyarrow.parquet").ParquetFile
            with fragment.open() as source:
                options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False}
                file = open_file(source, metadata=fragment.metadata, **options)
                groups = [group.id for group in fragment.row_groups]
                yield from _file_batches(file, groups, schema.names)
        else:
            yield from _scanned(fragment, schema, schema=schema)


def _has(fragment: Any, schema: Any) -> bool:
    """Whether the file itself holds these columns, in these types."""
    held = {field.name: field.type for field in fragment.physical_schema}
    return all(held.get(field.name) == field.type for field in schema)


def _scanned(source: Any, fields: Any, **options: Any) -> Iterator[Any]:
    """With threads, the scanner does not wait for its reader, and soon holds all the rows."""
    if is_instance(getattr(source, "format", None), "pyarrow.dataset", "ParquetFileFormat"):
        options["fragment_scan_options"] = sys.modules[
            "pyarrow.dataset"
        ].ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=BUFFER_BYTES, pre_buffer=False
        )
    types = (getattr(field.type, "storage_type", field.type) for field in fields)
    width = sum(getattr(held, "list_size", LONG_LIST) if is_list(held) else 1 for held in types)
    options |= {"use_threads": False, "batch_readahead": 1, "fragment_readahead": 1}
    return source.to_batches(batch_size=batch_height(width), **options)


def _width_of(query: Any) -> int:
    types = query.collect_schema().dtypes()
    if any(type(held).__name__ == "List" for held in types):  # Only a row can tell its length.
        return open_polars(query.head(1).collect()).shape[1]
    return sum(getattr(held, "size", 1) for held in types)


def _open_query(query: Any) -> Table:
    """For a scan of Parquet files, Polars has the count from their metadata."""
    n_rows = query.select(sys.modules["polars"].len()).collect().item()
    check_shape((n_rows, 1))
    height = batch_height(_width_of(query))

    def batches() -> Iterable[Any]:
        if n_rows <= height:
            return [query.collect()]
        if hasattr(query, "collect_batches"):
            return query.collect_batches(chunk_size=height)
        return takewhile(len, (query.slice(row, height).collect() for row in count(0, height)))

    return open_batches(lambda: tables_of(batches(), open_polars), n_rows, ORDERED)
