"""xarray's DataArrays. The first dimension is the samples, and the sea cells are the columns.

In memory the land is found at once. For a file or Dask it is taken from the first chunk, and each
later chunk is held to that when a pass reads it, so finding it costs no pass of its own.
"""

import sys
import uuid
from collections.abc import Callable, Generator
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fastpca._core import config
from fastpca._core.errors import InvalidInputError, MissingValueError
from fastpca._core.slices import EVERYTHING, Index
from fastpca._core.types import Array, DType, is_instance
from fastpca._tables import arrays, base, copies, dask, integers, stored
from fastpca._tables.base import Table
from fastpca._tables.grid import Grid, is_data_array, new_dimension
from fastpca._tables.views import Selected

# The first of Dask's chunks is kept for the passes if it is under this share of `working_memory`.
KEPT_SHARE = 1 / 4
# A file under this share is read whole, which leaves room for a copy of its sea cells.
READ_SHARE = 1 / 2
# Copying stretches of sea is faster than picking cells if they average so many cells, and so many
# entries of a block.
LONG_RUN, LARGE_RUN = 64, 1024


def open_field(X: Any) -> Table | None:
    if is_instance(X, "xarray", "Dataset"):
        raise InvalidInputError(
            "A Dataset holds several variables. Pass one, as X[name], or all of them, as "
            "X.to_dataarray().transpose(samples, ...), where samples names a dimension."
        )
    return _table_of(Field(X), finds_land=True) if is_data_array(X) else None


def open_on_grid(X: Any, grid: Grid | None) -> Table:
    """A DataArray's rows for a model, which has its own order of cells and its own land."""
    if grid is not None:
        samples = [dim for dim in X.dims if dim not in grid.dims]
        if len(samples) != 1 or X.ndim != len(grid.dims) + 1:
            cure = "Rename or select so that it has" if samples else "Call expand_dims to give it"
            raise ValueError(
                f"X has the dimensions {X.dims}, and the fit's cells have {grid.dims}. {cure} "
                "those, and one more for the samples."
            )
        X = grid.matched(X, "X", "the fit").transpose(*samples, *grid.dims)
    return _table_of(Field(X, grid), finds_land=False)


def open_scores(X: Any) -> Table:
    """A DataArray of scores, whose components are matched if they are numbered as ours are."""
    if X.ndim != 2:
        base.check_shape(X.shape)
    X = X.T if X.dims[0] == "component" and X.dims[1] != "mode" else X
    numbers = X[X.dims[1]].values.tolist()
    if numbers != (in_order := list(range(len(numbers)))) and set(numbers) == set(in_order):
        X = X.sortby(X.dims[1])
    return open_on_grid(X, None)


def sea_of(table: Table, grid: Grid) -> Table:
    """The model's columns of rows that are flattened maps, land and all."""
    if (labels := table.column_labels) is not None:
        cells = list(grid if len(labels) == len(grid) else Grid(grid.state | {"land": None}))
        if cells != list(labels) and set(cells) == set(labels):
            raise ValueError(
                "X's columns are the cells of the fit, but in another order. Pass the DataArray, "
                "which is matched by its coordinates."
            )
    if grid.land is None or table.n_columns != grid.size:
        return table
    if table.is_lazy:
        return dask.DaskTable(
            table.map_lazily(partial(_sea_of, grid), len(grid), table.dtype, None)
        )
    sea = Selected(table, grid.sea)
    sea.home = table.home
    return sea


def _sea_of(grid: Grid, chunk: Table) -> Array:
    return chunk.read(EVERYTHING, grid.sea, chunk.dtype)


def by_name(values: Any, name: str, table: Table, each: str) -> Any:
    """Values for a field's samples or cells, as a vector for the table's rows or columns."""
    grid, field = table.column_labels, table.field
    if each == "row" and field is not None and is_data_array(values):
        return _broadcast(values, name, Grid.of(field.X, field.X.dims[:1]))
    if each == "row" or not isinstance(grid, Grid):
        return values
    if is_data_array(values):
        values = _broadcast(values, name, grid)
    elif isinstance(values, np.ndarray | list | tuple):
        values = arrays.keeping_masks(values)
    if not isinstance(values, np.ndarray) or values.shape not in (grid.shape, (grid.size,)):
        return values
    values = values.reshape(-1)
    if field is not None and field.watch is not None:
        field.watch.cells &= np.ma.filled(values != 0, True)  # Those of weight 0 may hold anything.
    return values[grid.sea]


def _broadcast(values: Any, name: str, grid: Grid) -> Array:
    if others := [dim for dim in values.dims if dim not in grid.dims]:
        raise ValueError(
            f"{name} has the dimension {others[0]!r}, but it can only vary along {grid.dims}. "
            "Rename that dimension, or select along it."
        )
    matched = grid.matched(values, name, "X", may_have_more=True).variable
    return matched.set_dims(dict(zip(grid.dims, grid.shape, strict=True))).values.reshape(-1)


class Field:
    """The DataArray behind a table, which labels the results for its rows."""

    watch: "_Watch | None" = None  # Set if the land is only known for the first chunk.

    def __init__(self, X: Any, grid: Grid | None = None) -> None:
        if X.ndim < 2 or not X.size:
            base.check_shape(X.shape if X.ndim < 2 else (len(X), 0 if len(X) else 1), 1)
        base.check_type(X.dtype)
        self.X, self.grid = X, Grid.of(X, X.dims[1:]) if grid is None else grid

    def index(self) -> Any:
        return self.X.indexes.get(self.X.dims[0])

    def _coordinates(self) -> Any:
        """Those of the samples."""
        return self.X.coords.to_dataset().drop_dims(self.X.dims[1:], errors="ignore").coords

    def by_sample(self, values: Any, name: str | None = None) -> Any:
        """A value for each sample, or a row of scores."""
        dims, coords = self.X.dims[:1], self._coordinates()
        if values.ndim == 2:
            dims += (dim := new_dimension(dims),)
            coords = coords.assign({dim: np.arange(values.shape[1])})
        return sys.modules["xarray"].DataArray(values, coords, dims, name)

    def maps(self, rows: Any, grid: Grid, *, are_data: bool) -> Any:
        """A row over all of a grid's cells for each sample. Data gets the grid's name and units."""
        maps = grid.maps(rows, self.X.dims[0], self._coordinates())
        if are_data:
            maps.name, maps.attrs = grid.state["name"], grid.state["attrs"]
        return maps

    def labelled(self, values: Array) -> Any:
        """The DataArray with these values in its sea cells."""
        whole = self.grid.spread(values).reshape(self.X.shape)
        if (land := self.grid.land) is not None:
            np.copyto(whole, self.X.variable[:].values, where=land.reshape(self.grid.shape))
        return self.X.copy(data=whole)

    def with_gaps(self) -> Table:
        """A table whose land is known for all the samples, since its other cells may have gaps."""
        return _table_of(Field(self.X), finds_land=True, is_thorough=True)


class _Watch:
    """Holds each chunk to the land of the first. It goes to Dask's workers, so it holds no data."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.cells = grid, grid.land.copy()

    def check(self, block: Array, first_row: int, first_cell: int = 0) -> None:
        watched = self.cells[first_cell : first_cell + block.shape[1]]
        if len(cells := np.flatnonzero(watched & ~_empty_cells(block))):
            row = first_row + int(np.argmin(np.isnan(block[:, cells[0]])))
            cell = self.grid.describe(first_cell + cells[0])
            raise MissingValueError(
                f"The input contains NaN (a missing value) in {cell}, at row index 0, but a number "
                f"at row index {row}. A cell is only ignored if it is NaN in every sample, or has "
                "a feature_weight of 0. fastpca.ProbabilisticPCA fits data with gaps. For any "
                "other method that allows them, pass X.load()."
            )


def _empty_cells(values: Array) -> Array:
    """A flat mask of the cells that are NaN in all these samples."""
    if values.dtype.kind != "f":
        return np.zeros(values[0].size, bool)
    if (in_first := np.isnan(values[0])).any():
        return np.isnan(np.fmax.reduce(values)).reshape(-1)
    return in_first.reshape(-1)


def _table_of(field: Field, *, finds_land: bool, is_thorough: bool = False) -> Table:
    def settle(of_first: Callable[[], Array], of_all: Callable[[], Array] | None = None) -> None:
        """Give the field its land. Without `of_all`, the first chunk is all that there is."""
        if not finds_land or field.X.dtype.kind != "f" or not (land := of_first()).any():
            return
        if of_all is not None and (is_thorough or land.all()):
            land, of_all = of_all(), None
        if land.all():
            raise ValueError("Every value of the input is NaN. Check the selection that made it.")
        field.grid = field.grid.with_land(land)
        field.watch = None if of_all is None else _Watch(field.grid)

    variable = field.X.variable
    if variable.chunks is not None and dask.is_dask(variable.data):
        table: Table = _with_dask(field, settle, keeps_first=finds_land)
    elif _is_loaded(variable) or variable.nbytes <= READ_SHARE * config.current().working_bytes:
        # The slice keeps xarray from caching a file's values in the user's DataArray.
        settle(partial(_empty_cells, values := variable[:].values))
        table = _in_memory(values, field.grid)
    else:
        table = _in_file(field, settle)
    return _on(field.grid, table, field)


# In memory


def _is_loaded(variable: Any) -> bool:
    """No public attribute tells, and asking for the data would load it."""
    return bool(getattr(variable, "_in_memory", False))


def _in_memory(values: Array, grid: Grid) -> Table:
    steps = [
        (n, step) for n, step in zip(values.shape[1:], values.strides[1:], strict=True) if n > 1
    ]
    if any(outer != n * step for (_, outer), (n, step) in pairwise(steps)):
        return _Strided(values, grid)
    whole = arrays.ArrayTable(values.reshape(len(values), -1))
    return whole if grid.land is None else _Sea(whole, grid)


class _Strided(Table):
    """Samples that cannot be flattened without a copy, such as a region or a transposed field."""

    def __init__(self, values: Array, grid: Grid) -> None:
        self.values, self.places = values, np.unravel_index(grid.sea, grid.shape)
        self.shape, self.sea = (len(values), len(grid)), None if grid.land is None else grid.sea
        self.dtype = base.result_dtype([values.dtype])
        self.resolution = base.resolution_of(values.dtype)
        self.resolutions = np.zeros(len(grid)) if integers.is_wide(values.dtype) else None

    def _block(self, rows: Index, columns: Index) -> Table:
        samples = self.values[rows]
        if not isinstance(columns, slice) or range(self.shape[1])[columns] != range(self.shape[1]):
            cells: Any = (EVERYTHING, *(place[columns] for place in self.places))
            return arrays.ArrayTable(samples[cells])
        flat = samples.reshape(len(samples), -1)  # For whole rows, this is faster than indexing.
        return arrays.ArrayTable(flat if self.sea is None else flat.take(self.sea, axis=1))

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        return self._block(rows, columns).read(EVERYTHING, EVERYTHING, dtype)

    def remainders(self, rows: Index, columns: Index) -> Array:
        return self._block(rows, columns).remainders(EVERYTHING, EVERYTHING)

    def for_many_passes(self) -> Table:
        return copies.copied(self, "C")


class _Sea(Selected):
    """The sea cells of a table that has all the cells, in memory or in a file."""

    def __init__(self, table: Table, grid: Grid, watch: _Watch | None = None) -> None:
        super().__init__(table, grid.sea)
        self.column_labels, self.grid, self.watch = grid, grid, watch

    def label(self, column: int) -> str:
        return Table.label(self, column)

    def _stretches(self, rows: Index, columns: Index) -> list[Array] | None:
        """Views of the stretches of sea in whole rows, if that is the faster way to copy them."""
        whole, is_all = self.table.array, isinstance(columns, slice) and columns == EVERYTHING
        if whole is None or not (is_all and isinstance(rows, slice) and self.table.is_row_major):
            return None
        block, length = whole[rows], self.shape[1] / len(runs := self.grid.runs)
        if length < LONG_RUN or length * len(block) < LARGE_RUN:
            return None
        return [block[:, start:stop] for start, stop in runs.tolist()]

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        if (stretches := self._stretches(rows, columns)) is None:
            return super().convert(rows, columns, dtype)
        return np.concatenate(stretches, axis=1, dtype=dtype)

    def copy_into(self, out: Array, rows: slice, columns: slice) -> None:
        if (stretches := self._stretches(rows, columns)) is None:
            super().copy_into(out, rows, columns)
        else:
            np.concatenate(stretches, axis=1, out=out)

    def of(self, table: Table) -> Table:
        if self.watch is not None:
            self.watch.check(table.read(EVERYTHING, EVERYTHING, table.dtype), table.first_row)
        return _on(self.grid, table) if self.grid.land is None else _Sea(table, self.grid)

    def chunks(self) -> Generator[tuple[slice, Table], None, None]:
        yield from super().chunks()
        self.watch = None  # One whole pass has shown that the land is right.

    def in_memory(self) -> Table:
        return (
            _on(self.grid, self.of(self.table.in_memory()), self.field) if self.is_chunked else self
        )


# In a file


class _Rows:
    """A variable that is still in its file, as a matrix that can be read by slices of rows."""

    def __init__(self, variable: Any, grid: Grid) -> None:
        self.variable, self.shape, self.dtype = variable, (len(variable), grid.size), variable.dtype
        self.chunks = (variable.encoding.get("preferred_chunks", {}).get(variable.dims[0], 1),)

    def __getitem__(self, rows: slice) -> Array:
        return self.variable[rows].values.reshape(-1, self.shape[1])


def _in_file(field: Field, settle: Callable[..., None]) -> Table:
    file = stored.StoredTable(_Rows(field.X.variable, field.grid))

    def empty(chunk: Table) -> Array:
        return _empty_cells(chunk.read(EVERYTHING, EVERYTHING, chunk.dtype))

    def in_all() -> Array:
        return reduce(np.logical_and, (empty(chunk) for _, chunk in file.chunks()))

    settle(lambda: empty(next(file.chunks())[1]), in_all)
    return _Sea(file, field.grid, field.watch)


# With Dask


def _with_dask(field: Field, settle: Callable[..., None], *, keeps_first: bool) -> Table:
    import dask.array

    data = field.X.data
    first = data.blocks[0] if keeps_first and data.dtype.kind == "f" else None
    if first is not None and first.nbytes <= KEPT_SHARE * config.current().working_bytes:
        first = first.persist()
        data = dask.array.concatenate([first, data.blocks[1:]]) if len(first) < len(data) else first

    def empty(samples: Any) -> Array:
        return dask.array.isnan(samples).all(axis=0).compute().reshape(-1)

    settle(partial(empty, first), partial(empty, data) if data.numblocks[0] > 1 else None)
    return _DaskField(_flattened(data, field.grid, field.watch), field.grid)


def _flattened(data: Any, grid: Grid, watch: _Watch | None) -> Any:
    """A matrix of the sea cells. Each block is a band along the grid's first dimension."""
    if max(data.numblocks[2:], default=1) > 1:
        inner = dict.fromkeys(range(2, data.ndim), -1)
        data = data.rechunk(inner if data.dtype == object else {1: "auto"} | inner)
    band = grid.size // grid.shape[0]
    edges = np.cumsum((0, *data.chunks[1])) * band
    # Dask skips empty blocks, so a band of land alone joins its neighbor, and is checked with it.
    counts, firsts = np.unique(np.searchsorted(grid.sea, edges), return_index=True)
    edges = np.append(edges[firsts[:-1]], grid.size)
    data = data.rechunk({1: tuple((np.diff(edges) // band).tolist())})
    starts = np.cumsum((0, *data.chunks[0]))
    sea = None if grid.land is None else ~grid.land

    def flatten(block: Array, block_id: tuple[int, ...] = ()) -> Array:
        flat, cells = block.reshape(len(block), -1), slice(*edges[block_id[1] :][:2])
        if watch is not None:
            watch.check(flat, starts[block_id[0]], cells.start)
        return flat if sea is None else flat.compress(sea[cells], axis=1)

    if sea is None and data.ndim == 2:
        return data
    chunks, meta = (data.chunks[0], tuple(np.diff(counts).tolist())), np.empty((0, 0), data.dtype)
    name, inner_axes = f"fastpca-{uuid.uuid4().hex}", list(range(2, data.ndim))
    return data.map_blocks(flatten, name=name, chunks=chunks, drop_axis=inner_axes, meta=meta)


class _DaskField(dask.DaskTable):
    """Its chunks have the grid too, so that an error on a worker names its cell."""

    def __init__(self, matrix: Any, grid: Grid) -> None:
        super().__init__(matrix)
        self.grid = grid

    def count_rows(self, work: Callable[[Table], Any] | None, merge: Any) -> None:
        super().count_rows(work, merge)
        read, grid = self.cluster.open_block, self.grid
        self.cluster = self.cluster._replace(open_block=lambda block: _on(grid, read(block)))

    def map_lazily(
        self, work: Callable[[Table], Array], width: int, dtype: DType, frame: str | None
    ) -> Any:
        grid = self.grid
        return super().map_lazily(lambda chunk: work(_on(grid, chunk)), width, dtype, frame)

    def row_labels(self) -> Any:
        return Table.row_labels(self)

    def in_memory(self) -> Table:
        return _on(self.grid, super().in_memory(), self.field)


def _on(grid: Grid, table: Table, field: Field | None = None) -> Table:
    """Label a table of the sea cells. One chunk of a field has the grid, but not the samples."""
    table.column_labels, table.field = grid, field
    return table
