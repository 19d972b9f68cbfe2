"""The first pass of a fit: each column's mean and sum of squares, and the scatter matrix."""

import copy
import math
import operator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastpca._backends.interface import Totals
from fastpca._core.errors import NotFiniteError
from fastpca._core.slices import EVERYTHING, runs
from fastpca._core.types import FLOAT64, Arithmetic, Array, Block, DType
from fastpca._operators import byte_products
from fastpca._operators.base import Operator
from fastpca._operators.dense import Terms
from fastpca._operators.device import DeviceBlocks
from fastpca._operators.sparse import MOST_CANCELLED, PANEL_VECTORS, SparseBlocks
from fastpca._operators.weights import RowWeights
from fastpca._tables import open_table
from fastpca._tables.base import Table
from fastpca._tables.chunks import reduce_chunks
from fastpca._tables.entries import refuse_non_finite
from fastpca._tables.integers import with_origin
from fastpca._tables.views import Selected, Shifted

PILOT_ENTRIES, MOST_PILOT_ROWS = 1 << 16, 256
# A file of whole columns is summed in panels of this size, which stay in cache until that is done.
PANEL_ENTRIES = 1 << 24
# Past this share of stored entries, dense blocks give the scatter matrix sooner than pairs do.
DENSE_ENOUGH = 0.15
# Up to this width, a pass that has to count the rows finds their scatter matrix too.
SCATTER_COLUMNS = 2048
# The scatter pass moves each column's shift off its mean, by up to this share of its deviation.
DITHER = 1 / 64
# If the variances of the table and of its sample differ by this ratio, a few rows hold much of it.
OUTLYING_RATIO = 1.5


class Moments(NamedTuple):
    """The weighted moments of a table's columns, about their mean and in float64."""

    mean: Array
    remainder: Array  # What rounding took from the mean.
    squares: Array
    scatter: Array | None  # Valid in the lower triangle.
    # The pass sums squares about a guess at the mean. Overflow and underflow show in these:
    least_read: float  # The least such sum, among the columns that vary.
    total_read: float  # The total of those sums.
    retained: float  # The least share of such a sum that is left once it is about the mean.
    weight: float  # Of all the rows.
    passes: int = 1
    is_coherent: bool = False  # See error-bounds.md#repeated-values.
    arithmetic: Arithmetic = None  # Of the scatter matrix's products.
    # In int16, two rows: the coarsest step of each column's rounding, and the row r of which r'r
    # was subtracted from the products to center them.
    rounding: Array | None = None

    @staticmethod
    def of(totals: Totals, shift: Array, weight: float) -> "Moments":
        """From sums about `shift`, which it overwrites."""
        return Moments(*totals.summarize(shift, weight), weight)  # type: ignore[call-arg]

    def about_zero(self) -> "Moments":
        """The moments about 0, with the mean left in. It overwrites the scatter matrix."""
        zeros = np.zeros(len(self.mean))
        return self._replace(mean=zeros, remainder=zeros)._with_row(self.mean * self.weight**0.5)

    def _with_row(self, row: Array) -> "Moments":
        squares = self.squares + row * row
        if self.scatter is not None:
            _add_outer(self.scatter, row, 1)
        return self._replace(
            squares=squares,
            least_read=float(squares.min(where=row != 0, initial=self.least_read)),
            total_read=self.total_read + float((row * row).sum()),
        )


def pooled(
    first: tuple[Array, Array], first_weight: float, second: tuple[Array, Array], weight: float
) -> tuple[Array, Array, Array]:
    """Pool two means, each a rounded value and a remainder.

    Returns the pooled mean, its remainder, and the row r for which the scatter of all the rows is
    the sum of the two scatters and r'r.
    """
    if first_weight < weight:
        return pooled(second, weight, first, first_weight)
    gap, share = (second[0] - first[0]) + (second[1] - first[1]), weight / (first_weight + weight)
    step = first[1] + share * gap
    mean = first[0] + step
    return mean, (first[0] - mean) + step, gap * math.sqrt(first_weight * share)


def merged(first: Moments | None, second: Moments | None) -> Moments | None:
    """The moments of two sets of rows. None stands for no weight. It overwrites the first."""
    if first is None or second is None:
        return first or second
    mean, remainder, between = pooled(first[:2], first.weight, second[:2], second.weight)
    if (scatter := first.scatter) is not None:
        scatter += second.scatter
    return first._replace(
        mean=mean,
        remainder=remainder,
        squares=first.squares + second.squares,
        least_read=min(first.least_read, second.least_read),
        total_read=first.total_read + second.total_read,
        weight=first.weight + second.weight,
        is_coherent=first.is_coherent or second.is_coherent,
    )._with_row(between)


def table_to_fit(
    X: Any, sample_weight: Any = None, feature_weight: Any = None, missing_values: Any = None
) -> Table:
    """Open X for a fit with these options."""
    table = open_table(X, on_device=True, has_gaps=missing_values is not None)
    return counted(table) if sample_weight is feature_weight is None else table


def counted(table: Table) -> Table:
    """If counting the rows takes a pass, make that pass find their unweighted moments too."""
    # If any chunk gives no moments, the whole table gives none.
    table.count_rows(_while_counting, lambda one, other: one and other and merged(one, other))
    return table


def _while_counting(chunk: Table) -> Moments | bool | None:
    try:
        return _of_chunk(chunk, None, FLOAT64, chunk.shape[1] <= SCATTER_COLUMNS)
    except NotFiniteError:
        return False  # A later pass knows where the chunk is, and so can name the row.


def moments_of(
    table: Table, rows: RowWeights, precision: DType, products: bool, arithmetic: Arithmetic = None
) -> Moments:
    """Raises `NotFiniteError` if an entry is NaN or infinite, or if a sum overflows.

    Only a dense table in memory can be given an arithmetic. Bytes get theirs unasked.
    """
    known = table.first_pass if rows.roots is None else None
    if known and (known.scatter is not None or not products):
        return copy.deepcopy(known._replace(scatter=known.scatter if products else None, passes=0))
    if table.is_chunked:
        return _of_chunks(table, rows, precision, products)._replace(passes=1)
    if table.kind == "sparse" and not (products and table.layout.density > DENSE_ENOUGH):
        return _of_sparse(table, rows, products)
    if products and byte_products.has_exact_products(table, rows.roots):
        return Moments.of(*byte_products.scatter_totals(table), rows.total)._replace(
            arithmetic="int8"
        )
    if table.lies_by_columns and not products:
        (n, d), columns = table.shape, np.arange(table.shape[1])
        panels = (Selected(table, columns[run]) for run in runs(0, d, -(-PANEL_ENTRIES // n)))
        return _side_by_side([_of_dense(panel, rows, precision, False) for panel in panels])
    return _of_dense(table, rows, precision, products, arithmetic)


def means_of_ignored(table: Table, rows: RowWeights, columns: Array) -> Array:
    """The means of columns of weight 0, which may hold anything: NaN where they are not finite."""
    whole = Operator(table, roots=rows.roots)
    # Selecting columns costs more than summing the others too, unless few are wanted.
    if len(columns) > table.shape[1] / 8:
        if table.kind == "sparse":
            # The operator supplies the weights' other root.
            roots = np.ones(table.shape[0]) if rows.roots is None else rows.roots
            means = whole.back_project(roots[None] / rows.total)[0, columns]
            return np.where(np.isfinite(means), means, np.nan)
        if table.array is not None:
            with suppress(NotFiniteError):
                return _of_dense(table, rows, table.dtype, False).mean[columns]
    return whole.select(columns).plain_mean()


def _of_dense(
    table: Table, rows: RowWeights, precision: DType, products: bool, arithmetic: Arithmetic = None
) -> Moments:
    def about(guess: Array, variances: Array | None) -> Moments:
        if products and variances is not None:
            guess = guess + np.sqrt(variances) * _dither(len(guess))
        shift = guess.astype(precision, copy=False)
        shifted = Operator(table, shift, roots=rows.roots)
        totals = shifted.totals(precision, products=products, arithmetic=arithmetic)
        if arithmetic is None:
            return Moments.of(totals, shift, rows.total)
        rounding = np.array([totals.steps(), totals.sums() / math.sqrt(rows.total)])
        return Moments.of(totals, shift, rows.total)._replace(
            arithmetic=arithmetic, rounding=rounding
        )

    guess, sampled = _pilot(table, rows, precision)
    if (origin := table.origin_near(guess)) is not None:
        # Large integers can be closer to their mean than any float64 guess is, so move them first.
        moments = _of_dense(Shifted(table, origin), rows, precision, products, arithmetic)
        mean, remainder = with_origin(origin, moments.mean, moments.remainder)
        return moments._replace(mean=mean, remainder=remainder)
    moments = about(guess, sampled)
    # A guess far from the mean cancels digits. The scatter matrix has fewer of those to spare.
    if moments.retained < (1 / 4 if products else 1 / 32):
        moments = about(moments.mean, moments.squares / rows.total)._replace(passes=2)
    if not products or sampled is None:
        return moments
    found, expected = table.backend.extent(moments.squares)[2], table.backend.extent(sampled)[2]
    is_even = expected / OUTLYING_RATIO <= found / rows.total <= expected * OUTLYING_RATIO
    # A sample that is the whole table cannot show outlying rows.
    is_even = is_even and rows.n_positive > MOST_PILOT_ROWS
    return moments if is_even else moments._replace(is_coherent=True)


@lru_cache(maxsize=8)
def _dither(width: int) -> Array:
    """Fixed offsets, so that columns that share values do not share their rounding errors too."""
    return np.random.default_rng(0).uniform(-DITHER, DITHER, width)


def _pilot(table: Table, rows: RowWeights, precision: DType) -> tuple[Array, Array | None]:
    """The mean of a few rows and, except on a device, their variances.

    Summed about one of the rows, the mean is exact for a constant column.
    """
    n, d = table.shape
    chosen, roots, weight = rows.sample(min(max(n // 32, PILOT_ENTRIES // d, 4), MOST_PILOT_ROWS))
    if table.kind == "device":
        shares = None if roots is None else roots**2
        return DeviceBlocks(table, FLOAT64, Terms(), None).mean_of(chosen, shares), None
    values = table.read(chosen, EVERYTHING, precision)
    first, totals = values[0].copy(), table.backend.totals(d, False)
    roots = None if roots is None else roots.astype(precision)
    if not totals.add_rows(Block(values, first, roots=roots)):
        raise NotFiniteError
    pilot = Moments.of(totals, first, weight)
    variances = pilot.squares / weight
    if table.kind == "sparse":  # A rare entry in the sample would make a worse guess than 0 is.
        return np.where(pilot.mean**2 < variances, 0, pilot.mean), variances
    return pilot.mean, variances


def _of_sparse(table: Table, rows: RowWeights, products: bool) -> Moments:
    """From sums about 0, except in the columns where that cancels, which are read as dense."""
    blocks = SparseBlocks(table, FLOAT64, Terms(), rows.roots)
    sums, as_read, sizes = blocks.power_sums()
    if not np.isfinite(as_read).all():
        raise NotFiniteError
    mean, remainder = sums / rows.total, np.zeros(len(sums))
    squares = as_read - sums * mean
    cancels = MOST_CANCELLED * squares < as_read
    least = float(as_read.min(where=(sizes > 0) & ~cancels, initial=math.inf))
    if len(dense := np.flatnonzero(cancels)):
        found = _of_dense(Selected(table, dense), rows, FLOAT64, False)
        mean[dense], remainder[dense], squares[dense] = found[:3]
        least = min(least, found.least_read)
    scatter = None
    if products:
        scatter = blocks.pair_sums()
        _add_outer(scatter, mean * rows.total**0.5, -1)
        centered = Operator(table, mean, remainder, None, rows.roots, lambda: dense)
        for run in runs(0, len(dense), PANEL_VECTORS):
            columns = dense[run]
            units = (columns[:, None] == np.arange(len(mean))).astype(FLOAT64)
            scatter[columns] = centered.normal_product(units, FLOAT64)
            scatter[:, columns] = scatter[columns].T
    extent = least, float(squares.sum()), 1
    # Pairs are summed about 0, so they have no shift to dither.
    return Moments(mean, remainder, squares, scatter, *extent, rows.total, 1 + products, products)


def _of_chunks(table: Table, rows: RowWeights, precision: DType, products: bool) -> Moments:
    """Each chunk is summed about its own mean, so one read is enough however the mean drifts."""
    if table.cluster is not None and table.cluster.lies_by_columns and not products:
        panels = table.cluster.reduce_columns(
            lambda panel: [moments_of(panel, rows, precision, False)], operator.add
        )
        return _side_by_side(panels)
    of_chunk = partial(_of_chunk, precision=precision, products=products)
    whole = reduce_chunks(table, of_chunk, merged, rows.roots)
    assert whole is not None
    return whole


def _side_by_side(panels: list[Moments]) -> Moments:
    """The moments of a table, from those of its panels of columns."""
    *vectors, _, least, totals, retained = zip(*(panel[:7] for panel in panels), strict=True)
    mean, remainder, squares = map(np.concatenate, vectors)
    extent = min(least), sum(totals), min(retained)
    return Moments(mean, remainder, squares, None, *extent, panels[0].weight)


def _of_chunk(
    chunk: Table, roots: Array | None, precision: DType, products: bool
) -> Moments | None:
    if (rows := RowWeights.of_part(chunk.shape[0], roots)).total:
        return moments_of(chunk, rows, precision, products)
    refuse_non_finite(chunk)  # Rows of weight 0 must be finite too.
    return None


def _add_outer(lower: Array, row: Array, sign: int) -> None:
    for run in runs(0, len(row), 64):
        lower[run, : run.stop] += (sign * row[run, None]) * row[: run.stop]
