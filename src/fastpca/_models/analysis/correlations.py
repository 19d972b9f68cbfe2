"""Correlations of columns with components."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpca import _backends
from fastpca._core.types import FLOAT64, Array
from fastpca._models.analysis.reading import Reading
from fastpca._operators.constant import is_unscalable
from fastpca._tables.base import Table
from fastpca._tables.views import Filled, Gaps, Selected


@np.errstate(all="ignore")
def correlations_of(reading: Reading, X: Any, sample_weight: Any) -> Array:
    ignored = np.flatnonzero(reading.factors == 0)
    if X is None:
        if len(ignored):
            raise ValueError(
                "The model does not hold the correlations of its columns of weight 0. Pass the "
                "rows of the fit as X."
            )
        return _bounded(reading.structure / _column_deviations(reading)[:, None])
    operator = reading.operator(X, sample_weight, cleaned=True)
    vectors = reading.scoring_vectors
    operator.measure(FLOAT64, scatter=False)
    covariances = operator.normal_product(vectors, FLOAT64) if len(vectors) else vectors
    lengths = np.sqrt(np.einsum("ij,ij->i", covariances, vectors)) / (reading.deviations > 0)
    found = np.zeros(reading.components.shape[::-1])
    found[reading.used] = _bounded(covariances.T / lengths / np.sqrt(operator.squares)[:, None])
    if len(ignored):
        scores = operator.project(vectors) * (reading.deviations > 0)
        table = reading.table
        if (code := reading.model._gap_code()) is not None:
            table = Filled(table, Gaps(code, *np.full((2, table.shape[1]), np.nan)))
        found[ignored] = _supplementary(Selected(table, ignored), scores, operator.roots)
    return found


def _bounded(correlations: Array) -> Array:
    """Within [-1, 1], and 0 where a column or a component does not vary."""
    return np.nan_to_num(correlations, posinf=0, neginf=0).clip(-1, 1)


def _supplementary(table: Table, scores: Array, roots: Array | None) -> Array:
    """Correlations with columns that the fit ignored, each over the rows in which it is finite.

    The scores are centered, and multiplied by the roots of the rows' weights.
    """
    (n, d), matmul = table.shape, _backends.current().matmul
    roots = np.ones(n) if roots is None else roots

    def blocks() -> Iterator[tuple[slice, Array, Array]]:
        """The rows, their values, and the root of each cell's weight. Both are 0 in a gap."""
        for rows, block in table.plain_blocks():
            is_known = np.isfinite(block) & (roots[rows, None] > 0)
            yield rows, np.where(is_known, block, 0), is_known * roots[rows, None]

    least, greatest, total = np.full(d, np.inf), np.full(d, -np.inf), np.zeros(d)
    mean = np.zeros(d)
    for _, values, cell_roots in blocks():
        least = np.minimum(least, values.min(axis=0, where=cell_roots > 0, initial=np.inf))
        greatest = np.maximum(greatest, values.max(axis=0, where=cell_roots > 0, initial=-np.inf))
        total += np.einsum("ij,ij->j", cell_roots, cell_roots)
        mean += np.einsum("ij,ij->j", cell_roots**2 / n, values)  # Divided first, against overflow.
    # Dividing by the range keeps squares finite, and an infinite one makes a constant column 0.
    mean, span = mean / (total / n), np.where(greatest > least, greatest - least, np.inf)
    if (shifted := table.about(mean)[0]) is not table:  # Large integers were rounded.
        return _supplementary(shifted, scores, roots)

    sums, squares = np.zeros((2, d, 1))
    products, score_sums, score_squares = np.zeros((3, d, scores.shape[1]))
    for rows, values, cell_roots in blocks():
        centered = (values - mean) / span * cell_roots
        sums[:, 0] += np.einsum("ij,ij->j", centered, cell_roots)
        squares[:, 0] += np.einsum("ij,ij->j", centered, centered)
        products += matmul(centered.T, scores[rows])
        score_sums += matmul(cell_roots.T, scores[rows])
        score_squares += matmul((cell_roots > 0).T.astype(FLOAT64), scores[rows] ** 2)
    # Each column has its own rows, and so its own mean of the scores.
    total = total[:, None]
    squares -= sums**2 / total
    deviations = span * np.sqrt(squares / total)[:, 0]
    squares[is_unscalable(deviations, mean, table.spacing, table.dtype)] = 0
    spreads = squares * (score_squares - score_sums**2 / total)
    found = _bounded((products - sums * score_sums / total) / np.sqrt(spreads))
    return np.where(total > 0, found, np.nan)


def _column_deviations(reading: Reading) -> Array:
    model = reading.model
    if (deviations := model._column_deviations()) is not None:
        return deviations * reading.factors / reading.unit
    if model._IS_PLAIN and model._centers() and not reading.left_over()[0]:
        return np.sqrt(np.einsum("ij,i->j", reading.axes**2, reading.spreads**2))
    raise ValueError(
        "This model does not hold its columns' variances. Pass the rows of the fit as X."
    )
