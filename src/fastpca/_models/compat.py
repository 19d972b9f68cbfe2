"""All that fastpca needs of scikit-learn beyond its public API. No other module names any of it."""

import inspect
from typing import Any, ClassVar

from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.metadata_routing import UNUSED

from fastpca._core.errors import warn
from fastpca._core.types import Array
from fastpca._models.patch import THEIRS
from fastpca._models.state import State
from fastpca._tables.grid import is_data_array

CENTERER = "_centerer"  # The attribute of KernelPCA that centers its kernel.


def is_ours(kind: type) -> bool:
    """Whether fastpca defines this class, rather than a user."""
    return str(kind.__module__).partition(".")[0] == "fastpca"


def private_parts(theirs: type, ours: type) -> State:
    """The private methods and constraints that only their class has, which its subclasses name."""
    return {
        name: part
        for name, part in inspect.getmembers_static(theirs)
        if name.startswith("_")
        and not hasattr(ours, name)
        and (inspect.isfunction(part) or name == "_parameter_constraints")
    }


def warn_of_private_overrides(kind: type) -> None:
    """A subclass that hooks into scikit-learn's private methods would silently lose its effect."""
    parent = next(filter(is_ours, kind.__mro__))
    for name, part in private_parts(THEIRS.get(parent.__name__, object), parent).items():
        if callable(part) and hasattr(kind, name):
            warn(
                f"{kind.__name__}.{name} replaces a private method of scikit-learn's "
                f"{parent.__name__}, which fastpca never calls. Override a public method, or "
                "derive from scikit-learn's class. If it is only a helper, rename it."
            )


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """scikit-learn's base classes, for an estimator that calls `in_container` by itself."""

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn wraps these two methods for `set_output`. Its wrapper asks the model for the
        # names after the call, when another thread may have refitted it, so ours go without.
        bare = {name: vars(cls).get(name) for name in ("transform", "fit_transform")}
        super().__init_subclass__(**options)
        for name, method in bare.items():
            if is_ours(cls) and method is not None:
                setattr(cls, name, method)

    @property
    def _n_features_out(self) -> int:
        return self._n_scores()


class IgnoresRoutedWeights:
    """Under metadata routing, weights meant for a later step of a pipeline pass this one by."""

    __metadata_request__fit: ClassVar = {"sample_weight": False}


class StreamIgnoresRoutedWeights(IgnoresRoutedWeights):
    """The same for `partial_fit`, whose `check_input` is not metadata."""

    __metadata_request__partial_fit: ClassVar = {"sample_weight": False, "check_input": UNUSED}


class _Wrapped(TransformerMixin):
    """A method that does nothing, for the sake of the wrapper that scikit-learn puts around it."""

    def transform(self, X: object, scores: Any) -> Any:
        return scores


def own_output(model: object) -> str | None:
    """What `set_output` was given on this estimator, if it was called."""
    config = model.__dict__.get("_sklearn_output_config")
    return config.get("transform") if config else None


def frame_library(model: object) -> str | None:
    """The library whose frames `transform` must return, or None for arrays."""
    wanted = own_output(model) or get_config()["transform_output"]
    return None if wanted == "default" else wanted


def in_container(model: Any, X: Any, scores: Any) -> Any:
    """The scores of X, in the container that `set_output` asks for."""
    is_set = "_sklearn_output_config" in model.__dict__
    if not is_set and get_config()["transform_output"] == "default":
        return scores  # The usual case takes no further calls, which one row would feel.
    if (library := frame_library(model)) == "pandas":
        # For the samples' index, which scikit-learn 1.6 takes only from a DataFrame.
        X = X[X.dims[0]].to_series() if is_data_array(X) else X
        X = X.to_frame() if hasattr(type(X), "to_frame") else X
    return scores if library is None else _Wrapped.transform(model, X, scores)


def with_plain_settings(state: State) -> State:
    """The state with `set_output` and metadata requests as plain values, under our own names."""
    state = dict(state)
    if "_sklearn_output_config" in state:
        state["fastpca_output"] = state.pop("_sklearn_output_config")
    if "_metadata_request" in state:
        state["fastpca_requests"] = {
            name: dict(part.requests)
            for name, part in vars(state.pop("_metadata_request")).items()
            if getattr(part, "method", None) == name and part.requests
        }
    return state


def restore_settings(model: Any) -> None:
    """Undo `with_plain_settings`, on a model that is being loaded."""
    state = model.__dict__
    if "fastpca_output" in state:
        state["_sklearn_output_config"] = dict(state.pop("fastpca_output"))
    if "fastpca_requests" in state:
        request = model._get_metadata_request()
        for method, aliases in state.pop("fastpca_requests").items():
            getattr(request, method).requests.update(aliases)
        state["_metadata_request"] = request


def kernel_means(model: Any) -> Array:
    """The column means of the training kernel matrix, from scikit-learn's KernelPCA."""
    return getattr(model, CENTERER).K_fit_rows_


def centerer_of(means: Array) -> KernelCenterer:
    """Those means as scikit-learn's KernelPCA holds them."""
    centerer = KernelCenterer().set_output(transform="default")
    centerer.K_fit_rows_, centerer.K_fit_all_ = means, means.mean()
    centerer.n_features_in_ = len(means)
    return centerer
