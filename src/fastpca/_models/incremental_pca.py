"""The IncrementalPCA estimator."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import gen_batches

from fastpca._core.devices import Device
from fastpca._core.errors import InvalidInputError, warn
from fastpca._core.parameters import as_dtype, check_count, check_flag, refuse
from fastpca._core.progress import computation
from fastpca._core.slices import EVERYTHING
from fastpca._core.types import Array, MatrixLike
from fastpca._methods.stream.factors import (
    Budget,
    compacted,
    is_full,
    rows_to_wait,
    settled,
    summary_of,
)
from fastpca._methods.stream.summary import Columns, Summary, faded_weights
from fastpca._models.base import are_names, column_labels
from fastpca._models.compat import StreamIgnoresRoutedWeights
from fastpca._models.patch import THEIRS
from fastpca._models.state import holding, swap
from fastpca._models.stream import StreamModel
from fastpca._operators.moments import table_to_fit
from fastpca._operators.weights import as_weights
from fastpca._tables.advice import warn_of_saved_index
from fastpca._tables.base import Table
from fastpca._tables.grid import Grid, require_same_cells
from fastpca._tables.iterables import are_batches, for_each_batch
from fastpca._tables.streams import is_stream

# Rows of weight 0 fade the others no further than this, so that the model outlasts a long pause.
LEAST_WEIGHT = 1e-200


class IncrementalPCA(StreamIgnoresRoutedWeights, StreamModel):
    """PCA of rows that arrive in batches, with scikit-learn's interface and the answer of `PCA`.

    The model keeps a float64 summary of min(n_samples, n_features) x n_features, and the result
    does not depend on the batches. If that exceeds ``working_memory``, `partial_fit` warns and
    keeps a low-rank summary, whose error `solver_report_` bounds.

    Parameters
    ----------
    n_components : int or None, default=None
        How many components to keep. None keeps min(n_samples, n_features). Until there are enough
        rows, the last ones have no variance.
    whiten : bool, default=False
        Divide scores by their deviations. A component that is only rounding noise gives 0.
    copy : bool, default=True
        Has no effect: the input is never modified.
    batch_size : int or None, default=None
        Has no effect but on `batch_size_`: ``working_memory`` bounds the blocks that `fit` reads.
    standardize : bool, default=False
        Divide each column by its deviation over all the rows so far.
    half_life : float or None, default=None
        A row's weight halves for every so many rows that follow it. None forgets nothing.
    feature_weight : array-like of shape (n_features,) or dict, default=None
        As for `PCA`. It cannot change in mid-stream, and the summary omits columns of weight 0.
    dtype : {"float32", "float64"} or None, default=None
        Of the attributes and the scores, whatever the input, under that type's accuracy contract.
        None is float32 while every batch has been.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_
        As for `PCA`.
    noise_variance_, mean_, scale_, n_components_, n_features_in_, feature_names_in_
        As for `PCA`.
    var_ : ndarray of shape (n_features,)
        The columns' variances, with the sum of the weights as the divisor. 0 if ignored.
    n_samples_seen_ : int
        Rows so far, whatever their weights.
    batch_size_ : int
        After `fit`: `batch_size`, or five times the number of columns.
    solver_report_ : SolverReport
        Whether the summary is exact, and the error estimate.

    See Also
    --------
    PCA : Faster and smaller, if no more rows will come. It reads from disk too.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import IncrementalPCA
    >>> model = IncrementalPCA(2, standardize=True)
    >>> for row in load_iris().data:
    ...     model = model.partial_fit([row])
    >>> model.explained_variance_ratio_.round(3)
    array([0.73 , 0.229])
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    _USES_DEVICES = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        standardize: bool = False,
        half_life: float | None = None,
        feature_weight: ArrayLike | dict[Any, float] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.standardize = standardize
        self.half_life = half_life
        self.feature_weight = feature_weight
        self.dtype = dtype

    def fit(
        self,
        X: MatrixLike | Iterable[Any],
        y: object = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Start afresh from these rows. If this fails, the model stays as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or iterable of such batches
            A table is what `PCA.fit` takes, and is fitted exactly whatever ``working_memory`` is.
            Batches are read once, as by `partial_fit`. Each may be a table, ``[X]`` or ``[X, y]``,
            so a generator, a list of frames, a DataLoader or Arrow's RecordBatchReader will do.
        y : ignored
            Present for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            As for `PCA.fit`. To weight batches, use `partial_fit`.

        Returns
        -------
        IncrementalPCA
            This model, to which `partial_fit` can add.

        Examples
        --------
        >>> from fastpca import IncrementalPCA
        >>> IncrementalPCA(1).fit([[0, 0], [4, 0]], sample_weight=[3, 1]).mean_
        array([1., 0.])
        >>> IncrementalPCA(1).fit([[i, 0], [i, 2]] for i in range(5)).mean_
        array([2., 1.])
        """
        self._check_parameters()
        if self._overrides("partial_fit"):
            return self._fit_through_subclass(X, sample_weight)
        by_batches = are_batches(X) and not (sample_weight is not None and is_stream(X))
        fitted_to = self._fitted_to_batches if by_batches else self._fitted_to_table
        model = fitted_to(X, sample_weight)
        model.batch_size_, model._has_warned = self.batch_size or 5 * model.n_features_in_, False
        return self._publish(model)

    def _fit_through_subclass(self, X: Any, sample_weight: ArrayLike | None) -> Self:
        """Give a subclass's `partial_fit` the batches that scikit-learn's `fit` would."""
        before = holding(self, self.__dict__)
        self._publish(self._with_fit({}, None))
        try:
            if are_batches(X) and sample_weight is None:
                for_each_batch(X, self.partial_fit)
            else:
                self._feed_subclass(self._opened(X, sample_weight), sample_weight)
            self._snapshot()._require_rows(self._n_rows())
        except BaseException:
            self._publish(before)
            raise
        return self

    def _feed_subclass(self, table: Table, sample_weight: ArrayLike | None) -> None:
        table = table.on_host().in_memory()
        (n, d), weights = table.shape, as_weights(sample_weight, table, "sample_weight", "row")
        self.batch_size_ = self.batch_size or 5 * d
        for rows in gen_batches(n, self.batch_size_, min_batch_size=self.n_components or 0):
            batch = np.array(table.read(rows, EVERYTHING, table.dtype))  # It may be edited.
            options = {} if weights is None else {"sample_weight": weights[rows]}
            self.partial_fit(batch, check_input=False, **options)
        if are_names(names := column_labels(table)) and self._n_columns() == d:
            self.feature_names_in_ = names

    def _fitted_to_table(self, X: Any, sample_weight: ArrayLike | None) -> Self:
        table = self._opened(X, sample_weight)
        names, n, columns = column_labels(table), table.shape[0], self._weights_of(table)
        warn_of_saved_index(table.column_labels, columns)
        budget = self._budget(table.shape[1], Columns.of(columns))
        weights = as_weights(sample_weight, table, "sample_weight", "row")
        weights = faded_weights(weights, n, self.half_life)
        self._require_rows(n if weights is None else int(np.count_nonzero(weights)))
        budget.require_room(n)
        with computation(device := table.home):
            summary, report = summary_of(table, weights, budget)
            return self._with_summary(summary, budget, names, device)._decomposed(report)

    def _fitted_to_batches(self, batches: Any, sample_weight: ArrayLike | None) -> Self:
        if sample_weight is not None:
            raise InvalidInputError(
                "sample_weight needs X to be one table, and X is an iterable of batches. Call "
                "partial_fit with each batch and its weights."
            )
        model = self._with_fit({}, None)
        for_each_batch(batches, partial(IncrementalPCA.partial_fit, model))
        if model._summary is None:
            raise ValueError(
                "The input is empty: its batches have no rows. If it is a generator or a reader "
                "that has been read already, make a new one."
            )
        self._require_rows(model._n_rows())
        return model._decomposed()

    def _require_rows(self, n_weighted: int) -> None:
        if (self.n_components or 0) > n_weighted:
            raise ValueError(
                f"n_components={self.n_components} is out of range: with n_samples={n_weighted} "
                "of positive weight, that is the most that fit can keep. Use such a number, or "
                "partial_fit if more rows will come."
            )

    def _snapshot_after(self, fit: Callable[..., Self], *arguments: Any, **options: Any) -> Self:
        if is_stream(arguments[0]) and are_batches(arguments[0]):
            table_to_fit(arguments[0])  # This keeps its rows for both readings, if they fit.
        elif are_batches(arguments[0]):
            raise InvalidInputError(
                "fit_transform reads X twice, so it takes one table, not an iterable of batches. "
                "Call fit, and then transform on each batch."
            )
        return super()._snapshot_after(fit, *arguments, **options)

    def partial_fit(
        self,
        X: MatrixLike,
        y: object = None,
        check_input: bool = True,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add rows. The decomposition waits until it is needed. A rejected batch leaves no trace.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            Any number of rows.
        y : ignored
            Present for pipelines.
        check_input : bool, default=True
            Has no effect: the checks cost next to nothing.
        sample_weight : array-like of shape (n_samples,), default=None
            As for `PCA.fit`, on one scale for the whole stream.

        Returns
        -------
        IncrementalPCA
            This model.

        Examples
        --------
        >>> from fastpca import IncrementalPCA
        >>> IncrementalPCA(1).partial_fit([[0, 0]]).partial_fit([[3, 4]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        self._check_parameters()
        model, table = self._resumed(), self._opened(X, sample_weight)
        device = model._device_for(table, "partial_fit")
        if model._summary is None:
            names, columns = column_labels(table), Columns.of(self._weights_of(table))
            warn_of_saved_index(table.column_labels, columns.all_weights)
        else:
            if table.field is not None and model._differs_only_where_ignored(table):
                table = model._open_rows(X).retyped(as_dtype(self.dtype))
            model._check_columns(table)
            names, columns = model._labels_of_columns(), model._summary.columns
            is_plain = self.feature_weight is columns.all_weights is None  # One row feels calls.
            if not (is_plain or columns.has_weights(self._weights_of(table))):
                raise ValueError(
                    "feature_weight has changed in mid-stream. Set it back, or call fit to start "
                    "afresh."
                )
        n = table.shape[0]
        budget = model._budget_to_go_on(table.shape[1], columns, n)
        weights = as_weights(sample_weight, table, "sample_weight", "row", needs_some=False)
        if model._summary is not None:
            rows = rows_to_wait(table, weights, model._summary, budget)
            # If another thread changes the state first, the rows are added like any others.
            if rows is not None and swap(
                self, model._with_waiting(rows, weights, table, budget), model
            ):
                return self
        with computation(device):
            new, _ = summary_of(table, faded_weights(weights, n, self.half_life), budget)
            return self._add(new, budget, names, device)

    def merge(self, other: "IncrementalPCA") -> Self:
        """Add the rows that another model saw, as if they came after this one's.

        Parameters
        ----------
        other : IncrementalPCA
            With the same columns, `feature_weight` and `half_life`. It is left unchanged.

        Returns
        -------
        IncrementalPCA
            This model.

        Examples
        --------
        >>> from fastpca import IncrementalPCA
        >>> first, second = (IncrementalPCA(1).partial_fit([row]) for row in ([0, 0], [6, 8]))
        >>> first.merge(second).explained_variance_.round(6)
        array([50.])
        """
        self._check_parameters()
        if not isinstance(other, IncrementalPCA):
            raise InvalidInputError(
                f"merge takes another IncrementalPCA of fastpca, not {type(other)}. To add rows, "
                "call partial_fit."
            )
        other = other._resumed()
        if other._summary is None:
            return self
        if self.half_life != other.half_life:
            raise ValueError(
                f"The models have half_life={self.half_life} and {other.half_life}, so their "
                "weights do not compare. Fit both with the same."
            )
        model, summary = self._resumed(), settled(other._summary)
        # A model without rows has only its parameter to compare.
        if model._summary is None and not _are_alike(self.feature_weight, other.feature_weight):
            weights = self._weights_for(summary.n_columns, other._labels_of_columns())
            _require_weights(summary.columns, weights)
        model._require_columns(summary, other._column_names())
        budget = model._budget_to_go_on(summary.n_columns, summary.columns, summary.height)
        with computation():
            return self._add(summary, budget, other._labels_of_columns(), other._device)

    def _opened(self, X: MatrixLike, sample_weight: ArrayLike | None) -> Table:
        table = table_to_fit(X, sample_weight, self.feature_weight)
        return table if self.dtype is None else table.retyped(as_dtype(self.dtype))

    def _differs_only_where_ignored(self, field: Table) -> bool:
        """Whether a batch has the stream's land, but for cells of weight 0 such as sea ice."""
        assert self._summary is not None
        ours, weights = self._cells(), self._summary.columns.all_weights
        if ours is None or weights is None or (new := self._weights_of(field)) is None:
            return False
        return np.array_equal(
            ours.spread(weights, 0), cast(Grid, field.column_labels).spread(new, 0)
        )

    def _require_columns(self, new: Summary, theirs: Array | None) -> None:
        if self._summary is None:
            return
        require_same_cells(self._labels_of_columns(), theirs, "The models")
        ours, width = self._column_names(), new.n_columns
        if self.n_features_in_ != width:
            difference = f"{self.n_features_in_} and {width} features"
        elif ours is not None and are_names(theirs) and (ours != theirs).any():
            place = np.argmax(ours != theirs)
            difference = f"the feature names {ours[place]!r} and {theirs[place]!r} in one place"
        else:
            _require_weights(self._summary.columns, new.columns.all_weights)
            return
        raise ValueError(f"The models have {difference}. Fit both on the same columns, in order.")

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, optional=True)
        check_count("batch_size", self.batch_size, optional=True)
        check_flag("whiten", self.whiten)
        check_flag("copy", self.copy)
        check_flag("standardize", self.standardize)
        half_life = self.half_life
        if not (half_life is None or (isinstance(half_life, Real) and half_life > 0)):
            refuse("half_life", half_life, "a positive number of rows or None")

    def _budget(self, n_columns: int, columns: Columns) -> Budget:
        count, width = (
            self.n_components and int(self.n_components),
            n_columns - len(columns.ignored),
        )
        if count and count > width:
            counted = " of positive weight" * (width < n_columns)
            raise ValueError(
                f"n_components={count} is out of range: with n_features={width}{counted}, that is "
                "the most that can be kept. Use such a number, or None to keep all."
            )
        return Budget(width, count, bool(self.standardize), columns)

    def _budget_to_go_on(self, n_columns: int, columns: Columns, n_new: int) -> Budget:
        budget, summary = self._budget(n_columns, columns), self._summary
        if summary is not None and budget.n_components is None:
            budget = budget._replace(n_components=self._asked[0])
        elif summary is not None:
            before = self._asked[0] or min(self._n_rows(), budget.width)
            if budget.n_components != before:
                raise ValueError(
                    f"n_components has changed from {before} to {budget.n_components} in "
                    "mid-stream. Set it back, or call fit to start afresh."
                )
        budget.require_room(n_new + (0 if summary is None else summary.height + summary.n_waiting))
        return budget

    def _with_waiting(
        self, rows: Array, weights: Array | None, table: Table, budget: Budget
    ) -> Self:
        """A new model in which these checked rows of the table wait to be summarized."""
        summary = self._summary
        assert summary is not None
        if summary.waiting and (summary.waiting.half_life != self.half_life or is_full(summary)):
            with computation():
                summary = compacted(settled(summary), budget)
        summary = summary.with_waiting(rows, weights, table, self.half_life)
        if "components_" in self.__dict__ or self._asked != budget[1:3]:
            return self._with_summary(summary, budget, self._labels_of_columns(), self._device)
        n_seen = summary.counts.n_rows + summary.n_waiting  # Nothing else is out of date.
        return holding(self, self.__dict__ | {"_summary": summary, "n_samples_seen_": n_seen})

    def _add(
        self, new: Summary, budget: Budget, names: Array | None, device: Device | None
    ) -> Self:
        """Add a summary to the latest state, and try again if another thread changes that first."""
        while True:
            before = holding(self, self.__dict__)
            model = before._resumed()
            model._require_columns(new, names)
            labels = (
                (names, device)
                if model._summary is None
                else (model._labels_of_columns(), model._device)
            )
            if swap(self, model._with_summary(model._plus(new, budget), budget, *labels), before):
                return self

    def _plus(self, new: Summary, budget: Budget) -> Summary:
        """The summary of this model's rows, followed by those of the new one."""
        if self._summary is not None:
            summary = settled(self._summary)
            if self.half_life is not None:
                share = math.exp2(-new.counts.n_rows / self.half_life)
                if summary.counts.total and not new.counts.total:
                    share = max(share, min(LEAST_WEIGHT / summary.counts.total, 1))
                summary = summary.faded(share)
            new = summary.plus(new)
        new = compacted(new, budget)
        # The warning comes before any change, because a filter can turn it into an error.
        if new.discarded is not None and not self._has_warned:
            warn(
                f"The exact summary of {budget.width} columns outgrew working_memory, so a "
                "low-rank one is kept and the results are approximate; solver_report_ bounds the "
                "error. To stay exact, call fastpca.set_config(working_memory="
                f"{math.ceil(8 * budget.width**2 / 2**20)}) before the first batch, or use "
                f"fit. Fewer rows than columns need {8 * budget.width / 2**20:.2g} MiB each."
            )
        return new


def _are_alike(first: Any, second: Any) -> bool:
    """Whether two weights are one object, or equal labelled arrays."""
    return first is second or (hasattr(first, "equals") and bool(first.equals(second)))


def _require_weights(columns: Columns, weights: Array | None) -> None:
    if not columns.has_weights(weights):
        raise ValueError("The models differ in feature_weight. Fit both with the same.")


THEIRS["IncrementalPCA"].register(IncrementalPCA)  # It passes isinstance as scikit-learn's.
