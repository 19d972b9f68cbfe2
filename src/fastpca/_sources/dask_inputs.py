"""Dask arrays and DataFrames as tables, and lazy maps over their rows."""

import math
import operator
import uuid
from collections.abc import Callable, Generator
from itertools import accumulate
from typing import Any

import numpy as np

from fastpca._sources import cluster
from fastpca._sources.arrays import check_shape, in_memory
from fastpca._sources.cluster import Cluster
from fastpca._sources.passes import NotFiniteError
from fastpca._sources.slices import within
from fastpca._sources.summaries import Weighed, merge_weighed, summarize_chunk
from fastpca._sources.tables import EVERYTHING, Index, Table
from fastpca._types import FLOAT64, Array, DType

# Up to this width, a pass that has to count the rows finds their scatter matrix too.
SCATTER_COLUMNS = 2048

# The blocks' heights, their stored entries, and their summary unless one was not finite.
_Census = tuple[list[int], int, Weighed | None]


class DaskTable(Table):
    """Passes go through `cluster`. Only `chunks`, `convert` and `in_memory` fetch rows."""

    is_stored = True
    cluster: Cluster

    def __init__(self, collection: Any, *, for_fit: bool) -> None:
        collection = _with_known_width(collection)
        like, by_rows = _block_table(stand_in(collection)), _by_rows(collection)
        self.dtype, self.resolution, self.resolutions = (
            like.dtype,
            like.resolution,
            like.resolutions,
        )
        self.is_sparse, self._like = like.is_sparse, like
        heights, width = _heights(by_rows), like.shape[1]
        if heights is None or self.is_sparse:
            counted, self.n_stored, weighed = _census(by_rows, for_fit, width <= SCATTER_COLUMNS)
            heights, self.passes, self.summary = tuple(counted), 1, weighed and weighed[0]
            if hasattr(collection, "chunks") and math.isnan(collection.shape[0]):
                collection, by_rows = (_with_heights(a, heights) for a in (collection, by_rows))
        self.shape = (sum(heights), width)
        check_shape(self.shape, 1)
        self.disk_bytes = self.dtype.itemsize * (2 * self.n_stored or math.prod(self.shape))
        self.cluster = Cluster(collection, by_rows, heights, _block_table)

    def label(self, column: int) -> str:
        return self._like.label(column)

    def chunks(self) -> Generator[tuple[slice, Table], None, None]:
        for rows, block in self.cluster.blocks():
            yield rows, cluster.placed(_block_table(block.compute()), rows)

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        assert isinstance(rows, slice)
        rows, parts = within(rows, self.shape[0]), []
        for own, block in self.cluster.blocks():
            if own.start < rows.stop and rows.start < own.stop:
                part = slice(max(rows.start - own.start, 0), rows.stop - own.start)
                parts.append(_block_table(block.compute()).read(EVERYTHING, columns, dtype)[part])
        return np.concatenate(parts)

    def in_memory(self) -> Table:
        return _block_table(self.cluster.collection.compute())


def _block_table(block: Any) -> Table:
    return in_memory(block.tocsr() if hasattr(block, "to_scipy_sparse") else block)


def _with_known_width(collection: Any) -> Any:
    if collection.ndim != 2:
        check_shape(tuple(size if isinstance(size, int) else -1 for size in collection.shape), 1)
    if hasattr(collection, "chunks") and math.isnan(collection.shape[1]):
        return collection.copy().compute_chunk_sizes()
    return collection


def stand_in(collection: Any) -> Any:
    """A row or two of its kind, with its columns, made without computing it."""
    if not hasattr(collection, "chunks"):
        from dask.dataframe.dispatch import make_meta, meta_nonempty

        return meta_nonempty(make_meta(collection))
    from dask.array.utils import meta_from_array
    from scipy.sparse import csr_array, issparse

    collection = _with_known_width(collection)
    meta, shape = meta_from_array(collection), (1, collection.shape[1])
    is_sparse = issparse(meta) or hasattr(meta, "to_scipy_sparse")
    return (csr_array if is_sparse else np.zeros)(shape, dtype=collection.dtype)


def _by_rows(collection: Any) -> Any:
    if getattr(collection, "numblocks", (1, 1))[1] == 1:
        return collection
    is_free = isinstance(stand_in(collection), np.ndarray) and not math.isnan(collection.shape[0])
    return collection.rechunk({0: "auto", 1: -1} if is_free else {1: -1})


def _heights(by_rows: Any) -> tuple[int, ...] | None:
    is_known = hasattr(by_rows, "chunks") and not math.isnan(by_rows.shape[0])
    return tuple(map(int, by_rows.chunks[0])) if is_known else None


def _with_heights(array: Any, heights: tuple[int, ...]) -> Any:
    return type(array)(array.dask, array.name, (heights, array.chunks[1]), meta=array)


def _census(by_rows: Any, summarizes: bool, products: bool) -> _Census:
    def count(block: Any) -> _Census:
        if not block.shape[0]:
            return [0], 0, (None, 0)
        chunk, weighed = _block_table(block), None
        try:
            if summarizes:
                weighed = summarize_chunk(chunk, None, FLOAT64, products)
        except NotFiniteError:
            pass  # The next pass knows where the block is, and can name the row.
        return [chunk.shape[0]], chunk.n_stored, weighed

    def merge(first: _Census, second: _Census) -> _Census:
        weighed = first[2] and second[2] and merge_weighed(first[2], second[2])
        return (*map(operator.add, first[:2], second[:2]), weighed)  # type: ignore[return-value]

    blocks = [(block,) for block in cluster.delayed_blocks(by_rows)]
    return cluster.tree(cluster.tasks(count, blocks), merge)


def map_lazily(collection: Any, work: Callable[[Table], Array], width: int, dtype: DType) -> Any:
    """A Dask array of so many columns, from each block of rows. Nothing is computed."""
    by_rows, meta = _by_rows(_with_known_width(collection)), np.empty((0, width), dtype)
    heights = _heights(by_rows)
    starts = heights and list(accumulate(heights, initial=0))

    def on_block(block: Any, index: int) -> Array:
        if not block.shape[0]:
            return meta.copy()
        chunk = _block_table(block)
        chunk.first_row = starts[index] if starts else 0
        return work(chunk).astype(dtype, copy=False)

    shared = cluster.for_workers(on_block)
    if not hasattr(by_rows, "chunks"):
        return by_rows.map_partitions(_on_block, shared, meta=meta, enforce_metadata=False)
    name, chunks = f"fastpca-{uuid.uuid4().hex}", (by_rows.chunks[0], (width,))
    return by_rows.map_blocks(_on_block, shared, name=name, chunks=chunks, dtype=dtype, meta=meta)


def _on_block(block: Any, shared: Any, block_id: tuple[int, ...] = (0,)) -> Array:
    return cluster.call(shared, block, block_id[0])
