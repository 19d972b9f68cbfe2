"""A fitted linear model and its rows as the diagnostics read them, and labels for the results."""

import math
from collections.abc import Callable, Mapping, Set
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastpca import _backends
from fastpca._backends.small import reciprocals
from fastpca._core.errors import InvalidInputError
from fastpca._core.parameters import check_positive, refuse
from fastpca._core.schedule import Cost
from fastpca._core.types import FLOAT64, Array, Block
from fastpca._models.base import Estimator
from fastpca._models.linear import LinearModel
from fastpca._operators.base import Operator
from fastpca._operators.dense import DenseBlocks
from fastpca._operators.measured import MeasuredOperator
from fastpca._operators.weights import RowWeights, row_weights
from fastpca._tables.base import Table

KEEPS_TOO_LITTLE = "This model came from scikit-learn, which keeps too little. Fit it again."


def fitted(model: object, kinds: Any = Estimator) -> Any:
    if not isinstance(model, kinds):
        linear = " linear" * (kinds is not Estimator)
        raise InvalidInputError(
            f"This needs a fitted{linear} estimator of fastpca, such as fastpca.PCA, not "
            f"{type(model).__module__}.{type(model).__name__}."
        )
    return model._snapshot()._on_host()


def component_names(count: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{number + 1}" for number in range(count)]


def as_labels(values: Any, name: str, count: int, each: str) -> Array:
    """The user's labels, one for each row or column, as an array of objects."""
    if isinstance(values, str | bytes | Set | Mapping) or not hasattr(values, "__len__"):
        refuse(name, values, f"a sequence with a label for each {each}")
    values = np.asarray(values) if hasattr(values, "__array__") else values
    if (shape := getattr(values, "shape", (len(values),))) != (count,):
        raise ValueError(f"{name} needs a label for each {each}, so shape ({count},), not {shape}.")
    return np.fromiter(values, object, count)


def shares_of(parts: Array, totals: Array) -> Array:
    return parts / np.where(totals > 0, totals, np.inf)


def require_rows(X: object, sample_weight: object) -> None:
    if X is None and sample_weight is not None:
        raise ValueError("sample_weight weights the rows of X. Pass those too, or leave it out.")


def matched(axes: Array, others: Array) -> tuple[Array, Array]:
    """For each axis, its partner among the others, and their sign, which is 0 if none is left."""
    cosines = _backends.current().matmul(axes, np.asarray(others, FLOAT64).T)
    places, partners = linear_sum_assignment(abs(cosines), maximize=True)
    order, signs = np.zeros(len(axes), int), np.zeros(len(axes))
    order[places], signs[places] = partners, np.where(cosines[places, partners] < 0, -1, 1)
    return order, signs


class Reading:
    """A linear model in float64, in units of its first deviation so that no square overflows."""

    table: Table  # The rows last read, as the user gave them.
    prefix = "PC"  # Of the components' names.

    def __init__(self, model: object, names: Any = None) -> None:
        self.model: LinearModel = fitted(model, LinearModel)
        if not self.model.n_samples_:
            raise ValueError(KEEPS_TOO_LITTLE)
        self._deviations = self.model._component_deviations()
        self.unit = max(self._deviations.tolist(), default=0) or 1
        # These differ from the components only where those are not orthogonal.
        axes, self._spreads = self.model._principal_axes(self._deviations)
        self.axes = np.ascontiguousarray(axes, FLOAT64)
        self.inverses = reciprocals(self._spreads, self.unit)  # 0 for noise.
        self.given_labels = None
        if names is not None:
            self.given_labels = as_labels(names, "names", self.axes.shape[1], "column")
        self.grid = self.model._cells() if names is None else None

    # The rest is found when it is needed, since one row's distances need none of it.

    @cached_property
    def labels(self) -> Array | None:
        if self.grid is not None:
            return np.fromiter(self.grid, object, len(self.grid))
        return self.model._labels_of_columns() if self.given_labels is None else self.given_labels

    @cached_property
    def components(self) -> Array:
        return np.ascontiguousarray(self.model.components_, FLOAT64)

    @property
    def names(self) -> Array | None:
        return self.model._column_names()

    @property
    def n_effective(self) -> float:
        return self.model._n_effective or self.model._n_rows()

    def relative_error(self, n_effective: float | None) -> float:
        """North's standard error of a variance, as a share of that variance."""
        if n_effective is not None:
            check_positive("n_effective", n_effective)
        return math.sqrt(2 / (n_effective or self.n_effective))

    @property
    def deviations(self) -> Array:
        return self._deviations / self.unit

    @property
    def spreads(self) -> Array:
        return self._spreads / self.unit

    @cached_property
    def factors(self) -> Array:
        factors = self.model._column_factors()
        return np.ones(self.axes.shape[1]) if factors is None else factors

    @cached_property
    def used(self) -> Array:
        used = self.model._used_columns()
        return np.arange(self.axes.shape[1]) if used is None else used

    @property
    def loadings(self) -> Array:
        """Columns by components, each scaled by its deviation."""
        return self.components.T * (self.deviations * self.unit)

    @property
    def structure(self) -> Array:
        """The covariances of the columns with scores of unit variance, divided by `unit`."""
        return self.components.T * self.deviations

    @property
    def score_correlations(self) -> Array:
        return np.eye(len(self.components))

    @property
    def scoring_vectors(self) -> Array:
        """What the rows of `matrix` are multiplied by for their scores."""
        return np.ascontiguousarray(self.model._scoring_vectors()[:, self.used], FLOAT64)

    def matrix(self, X: Any, *, cleaned: bool = False) -> tuple[Operator, Array]:
        """The rows as the model sees them, and its axes, without ignored columns."""
        table, used = self.model._read(X), self.model._used_columns()
        axes = self.axes if used is None else np.ascontiguousarray(self.axes[:, used])
        table.require_fixed_order("their labels")
        self.table = table
        table = (self.model._cleaned if cleaned else self.model._completed)(table)
        return self.model._centered(table, FLOAT64, self.unit)[0], axes

    def weights(self, sample_weight: Any) -> RowWeights | None:
        """The weights of the rows last read, for a sum over them. A model does not keep its own."""
        n = self.model.n_samples_
        if sample_weight is None and self.model._is_weighted and self.table.shape[0] == n:
            faded = ""
            if (half_life := getattr(self.model, "half_life", None)) is not None:
                faded = (
                    f" (half_life multiplied them by 0.5 ** (np.arange({n})[::-1] / {half_life}))"
                )
            raise ValueError(
                f"The fit weighted its {n} rows, and X has as many. Pass their weights as "
                f"sample_weight{faded}, or sample_weight=1 to count all rows alike."
            )
        return row_weights(sample_weight, self.table)

    def require_own_rows(self, purpose: str, cure: str) -> None:
        """Refuse the rows last read if they cannot be those of the fit."""
        if (n := self.table.shape[0]) != self.model.n_samples_:
            raise ValueError(
                f"{purpose} needs the {self.model.n_samples_} rows of the fit, not {n} rows. {cure}"
            )

    def operator(
        self, X: Any, sample_weight: Any, *, center: bool = True, cleaned: bool = False
    ) -> MeasuredOperator:
        """The same rows, weighted and about their own mean, in an operator's own units."""
        matrix, _ = self.matrix(X, cleaned=cleaned)
        rows = self.weights(sample_weight)
        return MeasuredOperator(matrix.table, rows, matrix.terms.scale, center=center)

    def left_over(self) -> tuple[float, int]:
        """The variance that the model leaves, and the number of directions that hold it."""
        n_others = self.model._n_directions() - len(self.axes)
        return self.model._left_over(self.spreads, self.unit), n_others

    def by_cell(self, X: Any, part_of: Callable[[Array, Array], Array], *, cleaned: bool) -> Array:
        """Stack ``part_of(scores, residuals)`` for blocks of rows. Ignored columns get 0."""
        matrix, components = self.matrix(X, cleaned=cleaned)
        used, width = self.used, len(self.factors)

        def fill(blocks: DenseBlocks, out: Array, rows: slice) -> Any:
            block = blocks.filled(rows)
            scores = blocks.scores(Block(block))
            block -= blocks.backend.matmul(scores, components)
            out[rows] = 0
            out[rows, used] = part_of(scores, block)
            return blocks.is_finite(block)

        cost, dtype = Cost(4 * len(components) + 64, copies=True), self.model.components_.dtype
        return matrix.stack(fill, width, cost, dtype=dtype, vectors=components, filled=True)

    def by_column(self, values: Array) -> Any:
        """With a row for each of the data's columns, or for a field with its cells' dimensions."""
        if self.grid is None or not find_spec("xarray"):
            return self.as_frame(values)
        return self.grid.component_maps(values.T).transpose(*self.grid.dims, ...)

    def as_frame(self, values: Array, names: list[str] | None = None) -> Any:
        """With a row for each of the data's columns, labelled if those have labels."""
        if self.labels is None or not find_spec("pandas"):
            return values
        pandas = import_module("pandas")
        names = names or component_names(values.shape[1], self.prefix)
        # From a list, pandas infers an index of numbers, of times or of several levels.
        return pandas.DataFrame(values, pandas.Index(list(self.labels)), names)

    def by_row(self, values: Array, names: Any) -> Any:
        """With the index of the rows last read. `names` names a vector, or a matrix's columns."""
        if (field := self.table.field) is not None:
            if names is None:
                return field.maps(field.grid.spread(values), field.grid, are_data=False)
            return field.by_sample(values, names if values.ndim == 1 else None)
        if (index := self.table.row_labels()) is None:
            return values
        if values.ndim == 1:
            return import_module("pandas").Series(values, index, name=names)
        columns = self.table.header.columns if names is None else names
        return import_module("pandas").DataFrame(values, index, columns)
