"""Linear estimators: the maps to and from scores, and what the diagnostics read of them."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from fastpca import _backends
from fastpca._backends.small import reciprocals
from fastpca._core.devices import Device, contiguous, device_of
from fastpca._core.results import Decomposition, SolverReport
from fastpca._core.types import FLOAT64, Array, DType, MatrixLike, split_mean
from fastpca._models.base import Estimator
from fastpca._models.compat import in_container
from fastpca._models.onnx import OnnxMixin
from fastpca._models.projector import Projector
from fastpca._models.state import Fitted, State, not_negative
from fastpca._operators.base import Operator
from fastpca._operators.sparse import MOST_CANCELLED
from fastpca._tables.base import Table
from fastpca._tables.grid import Grid, is_data_array


class LinearModel(OnnxMixin, Estimator):
    """Scores are ``(X - mean) * column_factors @ components.T / whitening``.

    A subclass says which of those terms it has. Nothing derived from the public attributes is
    cached, so edits to them take effect.
    """

    _FITTED_MARK = "components_"
    _RESIDENT = (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
    )
    # False for robust and sparse fits, whose components are not the rows' singular vectors.
    _IS_PLAIN: ClassVar[bool] = True
    _KNOWS_LEFT_OVER: ClassVar[bool] = True  # False if `_left_over` is only an estimate.

    components_: Annotated[Array, Fitted("k d", finite=True)]
    explained_variance_: Annotated[Array, Fitted("k", test=not_negative)]
    explained_variance_ratio_: Annotated[Array, Fitted("k")]
    n_samples_: Annotated[int, Fitted()]
    # What the diagnostics know of the rows' weights. Only a fit that had weights sets these.
    _n_effective: float = 0.0  # The sample size that the weights amount to.
    _is_weighted: bool = False  # Whether they differed between rows.
    _noise_dof: float = 0.0  # As in a `Decomposition`, or 0 if the model does not know it.

    def _with_decomposition(
        self, found: Decomposition, names: Array | None, device: Device | None = None, **fields: Any
    ) -> Self:
        """A new model with the fields of the decomposition, and these others."""
        fields["n_components"], fields["n_features_in"] = found.components.shape
        fields["fitted_variance"] = found.explained_variance.copy()
        return self._with_fit(found.__dict__ | fields, names, device)

    def _n_columns(self) -> int:
        return self.components_.shape[1]

    # The terms of the map

    def _mean_terms(self) -> tuple[Any, Any]:
        """What rows are shifted by, and what rounding took from it. Either may be None."""
        return None, None

    def _column_scales(self) -> Array | None:
        """What the fit divided the columns by, if it standardized them."""
        return None

    def _column_factors(self) -> Array | None:
        """What centered columns are multiplied by, in float64."""
        return None

    def _scoring_vectors(self) -> Array:
        """What a centered row is multiplied by for its scores, before any whitening."""
        return self.components_

    def _whitening(self) -> Array | None:
        """What scores are divided by."""
        return None

    def _centered(self, table: Table, dtype: DType, unit: float = 1) -> tuple[Operator, Array]:
        """The table as the components see it, divided by `unit`, and those components."""
        factors = self._column_factors()
        if unit != 1:
            factors = np.full(self._n_columns(), 1 / unit) if factors is None else factors / unit
        mean, remainder = self._mean_terms()
        cancelling = self._cancelling_columns if "explained_variance_" in self.__dict__ else None
        matrix = Operator(table, mean, remainder, factors, cancelling=cancelling)
        if (used := self._used_columns()) is None:
            return matrix, contiguous(self.components_, dtype)
        return matrix.select(used), contiguous(np.asarray(self.components_)[:, used], dtype)

    def _used_columns(self) -> Array | None:
        """The columns of positive weight, or None if that is all of them."""
        return None

    def _cancelling_columns(self) -> Array:
        """Columns whose mean adds far more to some score than the score varies by.

        A sparse product subtracts the mean's part afterwards, which would cancel for these.
        """
        mean, factors = self._mean_terms()[0], self._column_factors()
        deviations = self._component_deviations()
        sizes = abs(mean if factors is None else mean * factors) / MOST_CANCELLED
        real = deviations > 0
        large = np.flatnonzero(sizes > deviations.min(where=real, initial=np.inf))
        parts = abs(self.components_[:, large][real]) * sizes[large]
        return large[(parts > deviations[real, None]).any(axis=0)]

    # What the diagnostics read

    def _centers(self) -> bool:
        """Whether the fit was about the mean of its rows, rather than about the origin."""
        return False

    def _standardization(self) -> bool | str:
        """The `standardize` that would repeat the fit."""
        return self._column_scales() is not None

    def _gap_code(self) -> float | None:
        """What marks a cell that counts as its column's mean."""
        return None

    def _n_rows(self) -> int:
        """The number of training rows of positive weight."""
        return self.n_samples_

    def _n_directions(self) -> int:
        """How many directions the components and the left-over variance share between them."""
        used = self._used_columns()
        return min(self._n_rows(), self._n_columns() if used is None else len(used))

    def _component_deviations(self) -> Array:
        """The deviation along each component, in float64, or 0 where it is only rounding noise."""
        raise NotImplementedError

    def _principal_axes(self, deviations: Array) -> tuple[Array, Array]:
        """Orthonormal axes of the components' span, and their uncorrelated scores' deviations.

        `deviations` are the components' own.
        """
        return self.components_, deviations

    def _left_over(self, spreads: Array, unit: float) -> float:
        """The variance outside the principal axes, in this unit, given their deviations in it."""
        raise NotImplementedError

    def _column_deviations(self) -> Array | None:
        """The deviations of the training columns, if the model holds them."""
        return None

    def _completed(self, table: Table) -> Table:
        """The rows with any gaps filled, if the model can do that."""
        return table

    def _cleaned(self, table: Table) -> Table:
        """Rows whose plain projections are the model's scores."""
        return self._completed(table)

    def _flipped(self, signs: Array) -> Self:
        """Multiply the components of this model, which is not yet published, by these signs."""
        self.components_ *= signs[:, None]
        return self

    # The maps

    def transform(self, X: MatrixLike) -> Array:
        """Project rows on the components.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores: float32 if the model and `X` both are, and float64 otherwise.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]]).round(6)
        array([[10.]])
        """
        model = self._snapshot()
        scores = model._scores_of_few(X)
        return model._transformed(X) if scores is None else in_container(model, X, scores)

    def _scores_of(self, table: Table) -> Array:
        matrix, components = self._centered(table, self._result_dtype(table))
        whitening = self._whitening()
        return matrix.project(components, None if whitening is None else 1 / whitening)

    def _scores_of_few(self, X: MatrixLike) -> Array | None:
        """A short path for a few rows of a plain array, whose scores cost less than the checks."""
        state = self.__dict__
        if type(X) is not np.ndarray or "feature_names_in_" in state or "_device" in state:
            return None
        components = self.components_
        (mean, remainder), factors = self._mean_terms(), self._column_factors()
        if factors is not None:
            factors = factors.astype(components.dtype, copy=False)
        scores = _backends.current().project_few(X, mean, remainder, factors, components)
        if scores is not None and (whitening := self._whitening()) is not None:
            scores /= whitening
        return scores

    def to_projector(self, dtype: DTypeLike | None = None) -> Projector:
        """Return `transform` as an immutable function, for hot loops.

        Parameters
        ----------
        dtype : float32, float64 or None, default=None
            Of its rows and scores. None is the model's.

        Returns
        -------
        Projector
            Later changes to the model do not reach it.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).to_projector("float32")
        <Projector of 2 float32 columns to 1 scores>
        """
        model = self._snapshot()._on_host()
        wanted, weights = np.dtype(dtype or model.components_.dtype), model._scoring_vectors()
        weights, zeros = weights.astype(FLOAT64), np.zeros(model._n_columns())
        mean, remainder = (zeros if term is None else term for term in model._mean_terms())
        mean = np.array(mean, FLOAT64)
        if (factors := model._column_factors()) is not None:
            weights, mean = weights * factors, np.where(factors > 0, mean, np.nan)
        if (whitening := model._whitening()) is not None:
            weights /= whitening[:, None]
        with np.errstate(over="ignore", invalid="ignore"):  # The projector refuses what overflows.
            mean, remainder = split_mean(mean, remainder, wanted)
            terms = weights.astype(wanted), mean, np.nan_to_num(remainder), model._column_names()
            return Projector(*terms, model._gap_code())

    def inverse_transform(self, X: MatrixLike) -> Array:
        """Map scores back to the columns and units of the data.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_components)
            Scores, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows that have those scores and lie in the span of the components.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).inverse_transform([[10]]).round(6)
        array([[ 9., 12.]])
        """
        model = self._snapshot()
        given: Any = X
        if (given.ndim if type(X) is np.ndarray else len(np.shape(given))) != 1:
            return model._map(X, type(self)._rows_of, "inverse_transform")
        if is_data_array(X) and model._grid is not None:
            return model.inverse_transform(given.expand_dims("fastpca_row"))[0]
        row = given if device_of(X) else np.asarray(X)
        return model._map(row[None, :], type(self)._rows_of, "inverse_transform")[0, :]

    def _with_land(self, scores: Table, work: object, grid: Grid) -> Array:
        return self._rows_of(scores, grid)

    def _rows_of(self, scores: Table, grid: Grid | None = None) -> Array:
        """With a grid, the terms are spread over its cells, which spares a copy of the rows."""
        dtype = self._result_dtype(scores)
        whitening, factors = self._whitening(), self._column_factors()
        if whitening is not None:
            whitening = np.where(whitening < np.inf, whitening, 0)
        scales = None if factors is None else reciprocals(factors, 1)
        vectors, mean = contiguous(self.components_, dtype), self._mean_terms()[0]
        if grid is not None and grid.land is not None:
            mean = grid.spread(np.zeros(len(grid), dtype) if mean is None else mean)
            vectors = grid.spread(np.asarray(vectors), 0)
            scales = None if scales is None else grid.spread(scales, 1)
        return Operator(scores, None, None, whitening).project(vectors.T, scales, mean)


class CenteredModel(LinearModel):
    """A linear model with a mean. One put together by hand may go without the private parts."""

    n_components_: Annotated[int, Fitted("k")]
    mean_: Annotated[Array, Fitted("d")]
    _mean_remainder: Annotated[Array | None, Fitted("d", finite=True, kind=Array)] = None
    # A copy of `explained_variance_`, which shows whether that has been edited.
    _fitted_variance: Annotated[Array, Fitted("k")] = np.empty(0)
    _score_deviations: Annotated[Array, Fitted("k", "float", test=not_negative)] = np.empty(0)

    def _mean_terms(self) -> tuple[Any, Any]:
        return self.mean_, self._mean_remainder

    def _centers(self) -> bool:
        return True

    def _component_deviations(self) -> Array:
        """The fit's own, which mark noise and never overflow, unless the variances were edited."""
        variances = np.asarray(self.explained_variance_)[: len(self.components_)]
        if self._fitted_variance.tobytes().startswith(variances.tobytes()):
            return self._score_deviations[: len(variances)]
        return np.sqrt(variances, dtype=FLOAT64)

    @classmethod
    def _is_consistent(cls, state: State, sizes: dict[str, int]) -> bool:
        """Only a column of weight 0 may have a mean that is not finite."""
        weights = state.get("_feature_weight")
        return bool(np.isfinite(state["mean_"][... if weights is None else weights != 0]).all())


class PrincipalModel(CenteredModel):
    """A linear model that publishes every field of a `Decomposition`."""

    singular_values_: Annotated[Array, Fitted("k")]
    noise_variance_: Annotated[float, Fitted()]
    scale_: Annotated[Array | None, Fitted("d", finite=True, test=lambda scale: (scale > 0).all())]
    solver_report_: Annotated[SolverReport, Fitted()]
    _noise_deviation: Annotated[float, Fitted()] = 0.0
    _noise_dof: Annotated[float, Fitted(optional=True, test=lambda dof: dof >= 0)] = 0.0
    _feature_weight: Annotated[
        Array | None, Fitted("d", "float", finite=True, test=not_negative)
    ] = None
    # The number of rows of positive weight, if some had none.
    _n_weighted: Annotated[int, Fitted(optional=True)] = 0
    _n_effective: Annotated[float, Fitted(optional=True, test=lambda count: count > 0)] = 0.0
    _is_weighted: Annotated[bool, Fitted(optional=True)] = False
    # scikit-learn has no `scale_`, so in a subclass that we did not standardize it is the user's.
    _spares_scale: bool = False

    def _spare_attributes(self, state: State) -> None:
        spares = state.get("scale_") is None and not getattr(self, "standardize", False)
        was_ours = self.__dict__.get("_spares_scale") is False
        if spares and not was_ours and "scale_" in self.__dict__:
            state["scale_"] = self.__dict__["scale_"]
        state["_spares_scale"] = spares

    def _column_scales(self) -> Array | None:
        return None if self._spares_scale else self.__dict__.get("scale_")

    def _column_factors(self) -> Array | None:
        scale, weight = self.__dict__.get("scale_"), self._feature_weight
        if scale is None or self._spares_scale:
            return weight
        return np.divide(1 if weight is None else weight, scale, dtype=FLOAT64)

    def _used_columns(self) -> Array | None:
        weight = self._feature_weight
        return None if weight is None or weight.all() else np.flatnonzero(weight)

    def _n_rows(self) -> int:
        return self._n_weighted or self.n_samples_

    def _left_over(self, spreads: Array, unit: float) -> float:
        return (self._noise_deviation / unit) ** 2 * (self._n_directions() - len(spreads))

    def _column_deviations(self) -> Array | None:
        return self._column_scales() if self._IS_PLAIN and self._centers() else None
