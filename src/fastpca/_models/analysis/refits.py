"""A model's fit, made again with other weights for its rows: for folds and for the bootstrap."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

from fastpca._core.parameters import Request
from fastpca._core.results import Decomposition
from fastpca._core.types import FLOAT64, Array
from fastpca._methods.pca import fit
from fastpca._models.analysis.reading import Reading
from fastpca._models.pca import PCA
from fastpca._operators.base import Operator
from fastpca._operators.weights import RowWeights, as_weights
from fastpca._solvers.basis import project_out, row_norms

# A fit without one fold in this many is nearly as good as the whole fit.
N_FOLDS = 50
# Rows whose residuals correlate by more than this are too alike for one to vouch for the other.
ALIKE = 0.1
# So many rows are looked at for that, or as many as have this many entries.
SAMPLE_ROWS, SAMPLE_ENTRIES = 2048, 2**22
# The fit's own rows give its variances to within this share, even if its summary was of low rank.
MISMATCH = 0.05
# All folds are used if they take under this many flops. Otherwise they stop once there have
# been this many, and this many rows.
CHEAP_FLOPS, ENOUGH_FOLDS, ENOUGH_ROWS = 1e11, 4, 300


def is_direct(reading: Reading) -> bool:
    """Whether the model is one decomposition of its rows, and so is quick to fit again."""
    report = getattr(reading.model, "solver_report_", None)
    return reading.model._IS_PLAIN and getattr(report, "route", None) != "em"


class Refits:
    """The rows of a direct fit, and its options."""

    def __init__(
        self, reading: Reading, X: Any, sample_weight: Any, purpose: str, cure: str
    ) -> None:
        if not is_direct(reading):
            raise ValueError(
                f"{purpose} fits the model many times, and this {type(reading.model).__name__} "
                "took an iterative fit. Use a PCA of the cleaned or imputed rows."
            )
        self.reading, (self.matrix, self.axes) = reading, reading.matrix(X)
        self.code = reading.model._gap_code()
        reading.require_own_rows(purpose, cure)
        self.matrix.require_finite()
        self.table, rows = reading.table.for_many_passes(), reading.weights(sample_weight)
        weights = as_weights(sample_weight, self.table, "sample_weight", "row")
        self.weights = np.ones(self.table.shape[0]) if weights is None else weights
        # A weighted fit's rows may rightly be given other weights.
        is_plain = not reading.model._is_weighted and (rows is None or rows.are_equal())
        if is_plain and abs(self._spread() - 1) > MISMATCH:
            raise ValueError(
                f"{purpose} needs the rows of the fit, and these give other variances. {cure}"
            )

    def _spread(self) -> float:
        """The variance of the rows' scores, as a multiple of what the model says."""
        n, said = self.reading.n_effective, float((self.reading.spreads**2).sum())
        if not said or n <= 1:
            return 1.0
        squares = self.matrix.score_products(self.axes, False)[0].trace()
        return float(squares / len(self.weights) * n / (n - 1) / said)

    def fit(self, weights: Array) -> Decomposition:
        """With as many components as the model, or as the rows of positive weight can give."""
        model, rows = self.reading.model, RowWeights.of(len(weights), weights.copy())
        request = Request(min(len(self.reading.axes), rows.n_positive, len(self.reading.used)))
        options = model._centers(), model._standardization(), rows
        columns = getattr(model, "_feature_weight", None)
        return fit(self.table, request, *options, columns, self.code, with_left_over=False)

    def out_of_fold(self) -> tuple[Array, Array]:
        """Some rows' T² and Q in the reading's unit, from fits without them, and their weights."""
        weights, (n, d), rng = self.weights, self.table.shape, np.random.default_rng(0)
        kept, count = np.flatnonzero(weights), kish_count(weights)
        # Folds are made of runs of rows. A run's neighbors are left out of the fit along with it.
        reach = self._reach(kept[-SAMPLE_ROWS:], int(count / 10))
        runs = np.arange(len(kept)) // max(min(int(count / N_FOLDS), 4 * reach), 1)
        n_folds = N_FOLDS if len(kept) >= 2 * N_FOLDS else len(kept)
        folds = (rng.permutation(runs[-1] + 1) % n_folds)[runs]
        is_cheap = n_folds * (n * d + 4 * min(n, d) ** 2) * (min(n, d) + 256) <= CHEAP_FLOPS

        statistics, held = [], np.empty(0, int)
        for fold in range(n_folds):
            is_held, training = folds == fold, weights.copy()
            training[kept[maximum_filter1d(is_held, 2 * reach + 1)]] = 0
            statistics.append(self._statistics(self.fit(training), kept[is_held]))
            held = np.append(held, kept[is_held])
            is_enough = fold + 1 >= ENOUGH_FOLDS and kish_count(weights[held]) >= ENOUGH_ROWS
            if is_enough and not is_cheap:
                break
        return np.concatenate(statistics).T, weights[held]

    def _reach(self, rows: Array, most: int) -> int:
        """How far apart rows can be and still be alike, as replicates and time series are."""
        (_, d), backend = self.matrix.shape, self.matrix.table.backend
        rows = rows[-max(SAMPLE_ENTRIES // d, 32) :]
        residuals = _of_rows(self.matrix, rows, Operator.copy)
        if len(self.axes) < d:
            residuals = project_out(residuals, self.axes, backend)[0]
        residuals /= row_norms(residuals).clip(1e-300)[:, None]
        for lag in range(1, (most := min(most, len(rows) // 4)) + 1):
            cosines = np.einsum("ij,ij->i", residuals[lag:], residuals[:-lag])
            if abs(cosines.mean()) <= ALIKE + 1 / len(rows) + 2 * cosines.std() / len(rows) ** 0.5:
                return lag - 1
        return most

    def _statistics(self, found: Decomposition, rows: Array) -> Array:
        """T² and Q of these rows, under a refit."""
        refit = Reading(PCA(missing_values=self.code)._with_decomposition(found, None))
        matrix, axes = refit.model._centered(self.table, FLOAT64, refit.unit)
        inverses = refit.inverses
        # Rounding leaves a trace of Q even where the components span every column.
        factor = (refit.unit / self.reading.unit) ** 2 * (len(self.axes) < axes.shape[1])
        both = _of_rows(matrix, rows, lambda part: np.transpose(part.distances(axes, inverses)))
        return both * [1, factor]


def _of_rows(matrix: Operator, rows: Array, work: Callable[[Operator], Array]) -> Array:
    """The work's result for these rows, which are in order, wherever the table is."""
    marks = np.zeros(matrix.shape[0], bool)
    marks[rows] = True
    return np.concatenate(matrix.reduce_rows(marks, lambda part: [work(part)], operator.add))


def kish_count(weights: Array) -> float:
    """How many equally weighted rows would give a mean that is as precise."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())
