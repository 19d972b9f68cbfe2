"""What all estimators share: publishing a fit, reading new rows, devices, copies and pickles."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Self, TypeGuard

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastpca._core.devices import Device, Resident, active, device_of, on_host
from fastpca._core.errors import InvalidInputError
from fastpca._core.parameters import as_dtype, check_count
from fastpca._core.progress import computation
from fastpca._core.results import Migrations, stamp, unstamp
from fastpca._core.types import FLOAT32, FLOAT64, Array, DType, MatrixLike
from fastpca._models import compat, conversion
from fastpca._models.state import Fitted, State, declared_by, holding, swap
from fastpca._tables import fields, open_table
from fastpca._tables.advice import warn_of_saved_index
from fastpca._tables.base import Table
from fastpca._tables.grid import Grid, is_data_array, require_same_cells

OUTPUTS = ("default", "pandas", "polars")
_OUTPUT = {"transform": Fitted(kind=str, test=OUTPUTS.__contains__, optional=True)}


def column_labels(table: Table) -> Any:
    """The table's labels as an array or a `Grid`, for a model to keep. A mere numbering is None."""
    if (labels := table.column_labels) is None or isinstance(labels, Grid):
        return labels
    if str in (kinds := set(map(type, labels))):
        if len(kinds) > 1 or len(set(labels)) < len(labels):
            # scikit-learn refuses mixed labels, and some of its releases refuse repeated ones.
            validate_data(BaseEstimator(), table.header, skip_check_array=True, ensure_2d=False)
        return np.array(labels, object) if len(kinds) == 1 else None
    if kinds == {int} and labels[0] == 0 and labels == list(range(len(labels))):
        return None
    return np.fromiter(labels, object, len(labels))  # np.array would unpack tuples.


def are_names(labels: Array | None) -> TypeGuard[Array]:
    """Whether they are strings, which are the only labels that scikit-learn keeps and checks."""
    return labels is not None and not isinstance(labels, Grid) and type(labels[0]) is str


def _in_dtype(work: Callable[[Any, Table], Array], dtype: Any, model: Any, table: Table) -> Array:
    """Rows that need float64 are centered in it, and only their results are rounded."""
    return work(model, table).astype(dtype, copy=False)


class Estimator(compat.Transformer):
    """A fit ends in `_publish`, and a call that reads the fit starts with `_snapshot`.

    The other private methods that read fitted attributes expect to be called on a snapshot. They
    leave short names, such as `_mean`, `_scale` and `_fitted`, to users' subclasses.
    """

    # The attribute that marks a fitted model. Its first axis is the components, in the fit's dtype.
    _FITTED_MARK: ClassVar[str]
    _TAKES_SPARSE_SCORES: ClassVar[bool] = False
    _ALLOWS_NAN: ClassVar[bool] = False
    _USES_DEVICES: ClassVar[bool] = False
    _ARRAY_PARAMETERS: ClassVar[tuple[str, ...]] = ()  # Those that may be on a device.
    _RESIDENT: ClassVar[tuple[str, ...]] = ()  # Fitted arrays that work on a device does not fetch.
    _MIGRATIONS: ClassVar[Migrations] = {1: compat.with_plain_settings}
    # These four are derived once for each class.
    _IS_FOREIGN: ClassVar[bool] = False  # True for a user's subclass.
    _DECLARED: ClassVar[dict[str, Fitted]] = {}
    _FIELDS: ClassVar[list[tuple[str, str]]]  # Each attribute, and the result's name for it.
    _STORED: ClassVar[dict[str, Fitted]]  # What a model file holds.

    n_features_in_: Annotated[int, Fitted("d")]
    feature_names_in_: Annotated[Array, Fitted("d", "name", optional=True)]
    # Labels that are not strings, such as wavelengths. Only tables and plots read them.
    _column_labels: Annotated[Array, Fitted("d", "label", optional=True)]
    # The state of a field's `Grid`, whose sea cells are the columns.
    _grid: Annotated[State | None, Fitted(dtype="grid", optional=True, kind=dict)] = None
    dtype: Any = None  # For the estimators, and the older pickles, that lack this parameter.
    _device: Device | None = None  # Where the fitted arrays are, unless they are NumPy's.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._IS_FOREIGN = not compat.is_ours(cls)
        if cls._IS_FOREIGN:
            compat.warn_of_private_overrides(cls)
        ours = filter(compat.is_ours, reversed(cls.__mro__))
        cls._DECLARED = {name: rule for base in ours for name, rule in declared_by(base).items()}
        cls._FIELDS = [(name, name.strip("_")) for name in cls._DECLARED]
        cls._STORED = cls._DECLARED | {"fastpca_output": Fitted(kind=_OUTPUT, optional=True)}

    # Fitting

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Find the components. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            The data, unless the class says otherwise. float32 gives float32 results.
        y : ignored
            Present for pipelines.

        Returns
        -------
        estimator
            This model.

        Examples
        --------
        >>> from fastpca import TruncatedSVD  # Every estimator is fitted this way.
        >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        self._check_parameters()
        table = open_table(X, on_device=self._USES_DEVICES, has_gaps=self._ALLOWS_NAN)
        warn_of_saved_index(table.column_labels)
        with computation(table.home):
            return self._publish(self._fitted_to(table, column_labels(table)))

    def _check_parameters(self) -> None:
        """Refuse what is wrong whatever the data."""

    def _fitted_to(self, table: Table, names: Array | None) -> Self:
        """A new model with this one's parameters, fitted to the table."""
        raise NotImplementedError

    def _with_fit(self, fields: State, names: Array | None, device: Device | None = None) -> Self:
        """A new model with this one's parameters, whose declared attributes take these fields."""
        state = self.__dict__.copy()
        for name, field in self._FIELDS:
            if field in fields:
                state[name] = fields[field]
            elif name in state:
                del state[name]
        if self._IS_FOREIGN:
            self._spare_attributes(state)
        if names is not None and isinstance(names, Grid):
            state["_grid"] = names.state
        elif names is not None:
            state["feature_names_in_" if are_names(names) else "_column_labels"] = names
        model = holding(self, state)
        return model if device is None and "_device" not in state else model._moved_to(device)

    def _spare_attributes(self, state: State) -> None:
        """Put back in a fit's new state what a user's subclass keeps under one of our names."""

    def _overrides(self, method: str) -> bool:
        """Whether a user's subclass has its own, which we call where scikit-learn would."""
        if not self._IS_FOREIGN:
            return False
        return not compat.is_ours(next(base for base in type(self).__mro__ if method in vars(base)))

    def _publish(self, model: Self) -> Self:
        """Take the state of that model in one step."""
        swap(self, model)
        return self

    def _snapshot_after(self, fit: Callable[..., Self], *arguments: Any, **options: Any) -> Self:
        """Call this `fit` method, and return its own result, whatever other threads publish."""
        # A subclass's own methods may rely on running on the real object.
        if self._IS_FOREIGN:
            return fit(self, *arguments, **options)
        model = fit(holding(self, self.__dict__), *arguments, **options)
        swap(self, model)
        return model

    def fit_transform(self, X: MatrixLike, y: object = None, **fit_params: Any) -> Array:
        """Fit, and return the scores of the same rows: ``fit(X).transform(X)``, to the bit.

        Parameters
        ----------
        X, y, **fit_params
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores.

        Examples
        --------
        >>> from fastpca import TruncatedSVD
        >>> TruncatedSVD(1).fit_transform([[3, 4], [6, 8]]).round(6)
        array([[ 5.],
               [10.]])
        """
        data = (X,) if y is None else (X, y)
        return self._snapshot_after(type(self).fit, *data, **fit_params).transform(X)

    # Reading the fit

    def __sklearn_is_fitted__(self) -> bool:
        return self._FITTED_MARK in self.__dict__

    def _snapshot(self) -> Self:
        """The fit as it stands, with any edits. A later fit does not change it."""
        model = holding(self, self.__dict__)
        if self._FITTED_MARK not in model.__dict__ and not model.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return model

    def _column_names(self) -> Array | None:
        return self.__dict__.get("feature_names_in_")

    def _cells(self) -> Grid | None:
        """The grid of the field that it was fitted on."""
        return None if self._grid is None else Grid(self._grid)

    def _labels_of_columns(self) -> Any:
        """The columns' labels, as `column_labels` gave them."""
        if self._grid is not None:
            return self._cells()
        return self.__dict__.get("feature_names_in_", self.__dict__.get("_column_labels"))

    def _n_columns(self) -> int:
        return self.n_features_in_

    def _n_scores(self) -> int:
        return getattr(self, self._FITTED_MARK).shape[0]

    def _result_dtype(self, table: Table) -> DType:
        return table.dtype if self.__dict__[self._FITTED_MARK].dtype == FLOAT32 else FLOAT64

    def _read(self, X: MatrixLike) -> Table:
        """New rows on the host, which must have the columns of the fit."""
        self._check_columns(table := self._open_rows(X))
        return table

    def _open_rows(self, X: MatrixLike, *, on_device: bool = False) -> Table:
        """A field's land is the model's, so opening it reads nothing."""
        if is_data_array(X):
            return fields.open_on_grid(X, self._cells())
        table = open_table(X, on_device=on_device)
        return table if self._grid is None else fields.sea_of(table, Grid(self._grid))

    def _open_scores(self, X: MatrixLike) -> Table:
        if is_data_array(X):
            return fields.open_scores(X)
        return open_table(X, on_device=self._USES_DEVICES, least_columns=0)

    def _check_columns(self, table: Table) -> None:
        names, width = self._column_names(), self._n_columns()
        if type(grid := table.column_labels) is Grid:
            require_same_cells(self._cells(), grid, "The model and X")
            if names is not None and type(grid[0]) is str and list(grid) != list(names):
                raise ValueError("The feature names should match those of the fit, in order.")
        elif table.column_labels != (None if names is None else np.asarray(names, object).tolist()):
            # scikit-learn words the error or warning, for the kinds of frame that it can read.
            if table.header is not None or table.column_labels is None:
                options = {"reset": False, "skip_check_array": True, "ensure_2d": False}
                validate_data(self, table.header, **options)
            if names is not None and are_names(column_labels(table)):
                raise ValueError("The feature names should match those of the fit, in order.")
        if table.n_columns != width:
            raise ValueError(
                f"X has {table.n_columns} features, but {type(self).__name__} is expecting {width} "
                f"features as input. {self._cure_for_width(table)}"
            )

    def _cure_for_width(self, table: Table) -> str:
        return "Pass the columns that it was fitted on."

    def _check_scores(self, scores: Table) -> None:
        if not self._TAKES_SPARSE_SCORES:
            scores.dense("Sparse scores are not supported. Pass X.toarray().")
        if scores.n_columns != self._n_scores():
            raise ValueError(
                f"X has {scores.n_columns} columns, but the model has {self._n_scores()} "
                "components. Pass scores, as transform gives them."
            )

    def _transformed(self, X: MatrixLike) -> Any:
        """The subclass's `_scores_of`, for any input, in the container that `set_output` names."""
        return compat.in_container(self, X, self._map(X, type(self)._scores_of))

    def _map(
        self,
        X: MatrixLike,
        work: Callable[[Self, Table], Array],
        method: str = "transform",
        eager: Callable[[Self, Table], Array] | None = None,
    ) -> Any:
        """The work's result for rows or scores, as they are held: lazy, on a device or labelled.

        `eager` is a faster way to the same result, for when that is not lazy.
        """
        if method != "inverse_transform":
            table = self._open_rows(X, on_device=self._USES_DEVICES)
            found = self._map_table(table, work, method, eager, self._n_scores())
            if table.field is None or method != "transform" or compat.frame_library(self):
                return found
            return table.field.by_sample(found)
        table = self._open_scores(X)
        if (grid := self._cells()) is None:
            return self._map_table(table, work, method, eager, self._n_columns())
        with_land = partial(type(self)._with_land, work=work, grid=grid)
        rows = self._map_table(table, with_land, method, None, grid.size)
        return rows if table.field is None else table.field.maps(rows, grid, are_data=True)

    def _with_land(self, scores: Table, work: Callable[[Any, Table], Array], grid: Grid) -> Array:
        """The rows that the work gives for these scores, over all the cells."""
        return grid.spread(on_host(work(self, scores)))

    def _map_table(
        self,
        table: Table,
        work: Callable[[Self, Table], Array],
        method: str,
        eager: Callable[[Self, Table], Array] | None,
        width: int,
    ) -> Any:
        of_scores = method == "inverse_transform"
        if self.dtype is not None:
            table = table.retyped(dtype := as_dtype(self.dtype))
            work = partial(_in_dtype, work, dtype)
        device = None if table.home is self._device is None else self._device_for(table, method)
        (self._check_scores if of_scores else self._check_columns)(table)
        if table.is_lazy and method.endswith("transform"):
            model, frame = self._for_workers(), None if of_scores else compat.frame_library(self)
            dtype = as_dtype(self.dtype) or model._result_dtype(table)
            return table.map_lazily(partial(work, model), width, dtype, frame)
        if device is None:
            return (eager or work)(self if self._device is None else self._on_host(), table)
        with active(device):
            found = (eager or work)(self._on_host(None if table.is_at_hand else device), table)
            is_for_frame = method == "transform" and compat.frame_library(self)
            return np.asarray(found) if is_for_frame else device.put(found)

    def _for_workers(self) -> Self:
        """A copy to send along with lazy work, which later edits cannot reach."""
        return self.to_host()

    # Devices

    def _device_for(self, table: Table, method: str) -> Device | None:
        """The rows' device. It must be the model's, unless the model is in the host's memory."""
        device = table.home if self._USES_DEVICES else None
        if self._device is not None and self._device != device and not self._device.is_host:
            raise InvalidInputError(
                f"{type(self).__name__}.{method}() and the fit must use the same namespace and "
                f"device, but X is with {device or 'the host'}, and the model with "
                f"{self._device}. Move X there, or use model.to_host(), which takes any."
            )
        return device

    def _moved_to(self, device: Device | None) -> Self:
        """Put the public fitted arrays of this model, which is not yet published, on the device."""
        state = self.__dict__
        state.pop("_device", None)
        if device is not None:
            state["_device"] = device
            for name, rule in self._DECLARED.items():
                is_moved = name.endswith("_") and rule.dtype != "name"
                if is_moved and isinstance(state.get(name), np.ndarray):
                    state[name] = device.put(state[name])
        return self

    def _on_host(self, works_on: Device | None = None) -> Self:
        """Itself, or a stand-in with NumPy's arrays, fetched anew so that edits take effect.

        For work on a device, the arrays that it can use there stay.
        """
        state = self.__dict__
        if self._device is None and not any(map(device_of, map(state.get, self._ARRAY_PARAMETERS))):
            return self
        fetched, shared = state.copy(), self._shared()
        for name, value in fetched.items():
            if (device := device_of(value)) is None or (works_on and name in shared):
                continue
            stays = device == works_on and name in self._RESIDENT
            fetched[name] = Resident(value, device) if stays else device.fetch(value)
        return holding(self, fetched)._moved_to(None)

    def to_host(self) -> Self:
        """Return a copy whose arrays are NumPy's, and which needs no GPU.

        Returns
        -------
        estimator
            It takes rows from any device, and gives results on theirs.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4]]).to_host().components_.round(6)
        array([[0.6, 0.8]])
        """
        return self._snapshot()._on_host()._copy()

    # Copies

    def _shared(self) -> list[str]:
        return [name for name, rule in self._DECLARED.items() if rule.shared]

    def _copy(self) -> Self:
        """A model with arrays of its own, except for those as large as the data."""
        state, shared = self.__dict__.copy(), self._shared()
        for name, value in state.items():
            if isinstance(value, np.ndarray | dict) and name not in shared:
                state[name] = copy.copy(value)
        return holding(self, state)

    def _with_components(self, chosen: Array) -> Self:
        """A copy with only these components, in this order."""
        state = self.__dict__.copy()
        for name, rule in self._DECLARED.items():
            if name in state and "k" in (axes := rule.shape.split()):
                index = (*[slice(None)] * axes.index("k"), chosen)
                state[name] = len(chosen) if rule.kind is int else state[name][index]
        return holding(self, state)._copy()

    def truncate(self, n_components: int) -> Self:
        """Return a new model with the first components of this one, without a refit.

        Parameters
        ----------
        n_components : int
            How many to keep. It becomes the new model's parameter.

        Returns
        -------
        estimator
            For exact fits, what one with that many would have given. This model is left as it is.

        Examples
        --------
        >>> from fastpca import PCA
        >>> model = PCA().fit([[2, 0], [-2, 0], [0, 1], [0, -1]]).truncate(1)
        >>> model.components_, round(float(model.noise_variance_), 3)
        (array([[1., 0.]]), 0.667)
        """
        model = self._snapshot()
        check_count("n_components", n_components)
        if n_components > model._n_scores():
            raise ValueError(
                f"The model has {model._n_scores()} components, so it cannot be truncated to "
                f"{n_components}. Fit it again with more."
            )
        return model._on_host()._truncated(int(n_components))._moved_to(model._device)

    def _truncated(self, count: int) -> Self:
        model = self._with_components(np.arange(count))
        model.n_components = count
        return model

    def to_sklearn(self) -> Any:
        """Return scikit-learn's estimator with the same scores, for tools that need that class.

        Returns
        -------
        estimator
            A fitted copy.

        Raises
        ------
        ValueError
            If scikit-learn has nothing like this estimator, or like one of its options, or if its
            `transform` would lose the scores to rounding.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).to_sklearn().transform([[9, 12]]).round(6)
        array([[10.]])
        """
        return conversion.to_sklearn(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, self._USES_DEVICES
        tags.input_tags.allow_nan = self._ALLOWS_NAN
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    # Pickles and model files

    @classmethod
    def _is_consistent(cls, state: State, sizes: dict[str, int]) -> bool:
        """What a stored state must satisfy that no one declaration can say."""
        return True

    def __getstate__(self) -> State:
        model = holding(self, self.__dict__)._on_host()
        return stamp(compat.with_plain_settings(model.__dict__))

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(unstamp(state, self._MIGRATIONS))
        compat.restore_settings(self)
