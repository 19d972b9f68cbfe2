"""The classes that the patch puts in scikit-learn's place.

Each is a thin subclass of a public estimator, for programs that were written for scikit-learn's.
"""

import copy
import inspect
from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.utils import Tags

from fastpca._core.devices import on_host
from fastpca._core.types import FLOAT64
from fastpca._models import compat
from fastpca._models.conversion import kernel_centerer
from fastpca._models.patch import THEIRS, ours
from fastpca._models.state import State, holding
from fastpca._tables import open_table
from fastpca._tables.dask import is_dask
from fastpca._tables.grid import is_data_array
from fastpca._tables.iterables import are_batches

# The methods whose first argument is rows or scores. Those that only fit can leave Dask's lazy.
FITS = ("fit", "partial_fit")
MAPS = ("fit_transform", "transform", "inverse_transform", "score_samples")
OTHERS = ("__init__", "__getstate__", "__setstate__", "get_covariance", "get_precision")


class Patched(metaclass=ABCMeta):  # With ABC as a base, Python would refuse to move subclasses.
    """What those classes share. Being abstract lets them say what passes `isinstance`."""

    _PUBLIC: ClassVar[Any]
    _THEIRS: ClassVar[Any]
    _EXTRAS: ClassVar[State]  # The options that only fastpca has, with their defaults.

    def __init_subclass__(cls, **options: Any) -> None:
        """Move a program's subclass to scikit-learn's class, whose private parts it may use."""
        if Patched in cls.__bases__:
            super().__init_subclass__(**options)
            return
        theirs = cls._THEIRS
        cls.__bases__ = tuple(vars(base).get("_THEIRS", base) for base in cls.__bases__)
        super(theirs, cls).__init_subclass__(**options)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        is_twin = cls is not Patched and not {cls._PUBLIC, cls._THEIRS}.isdisjoint(other.__mro__)
        return is_twin or NotImplemented

    def get_params(self, deep: bool = True) -> State:
        """scikit-learn's parameters, and any of fastpca's own that have been given a value."""
        found, extras = compat.Transformer.get_params(self, deep), getattr(self, "_EXTRAS", {})
        return {k: value for k, value in found.items() if k not in extras or value is not extras[k]}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._PUBLIC, (), self.__getstate__()

    # Without these two, a copy would go through `__reduce__`, and change its class.

    def __copy__(self) -> Self:
        return holding(self, self.__dict__.copy())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        self._PUBLIC.__setstate__(twin, copy.deepcopy(self.__getstate__(), memo))
        return twin


def _as_sklearn_reads(X: Any, *, may_be_lazy: bool, widens: bool) -> Any:
    """X without what would make the results other than NumPy's: a device, laziness or a grid."""
    if get_config()["array_api_dispatch"]:
        return X
    if is_data_array(X):
        X = X.data
    X = X.compute() if is_dask(X) and not may_be_lazy else on_host(X)
    return open_table(X).retyped(FLOAT64) if widens else X


def _widens(model: Any, method: str, X: Any) -> bool:
    """Whether scikit-learn would fit in float64 even if X holds float32."""
    if "fit" not in method or model.dtype is not None:
        return False
    if type(model) is IncrementalPCA:  # It does from the second batch on.
        return method in FITS and not are_batches(X)
    # PCA sees float32 only in NumPy's dtypes, and so not in a tensor, a list or a Polars frame.
    is_typed = isinstance(getattr(X, "dtype", None), np.dtype) or hasattr(X, "iloc")
    return type(model) is PCA and not is_typed


def _method(name: str, public: type, theirs: type) -> Callable[..., Any]:
    """A subclass that names its parent, as in ``PCA.fit(self, X)``, reaches scikit-learn's."""
    our_method, their_method = getattr(public, name), getattr(theirs, name)

    def without_rows(self: Any, *arguments: Any, **options: Any) -> Any:
        method = our_method if isinstance(self, public) else their_method
        return method(self, *arguments, **options)

    def with_rows(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(self, public):
            return their_method(self, X, *arguments, **options)
        widens = _widens(self, name, X)
        if widens or type(X) is not np.ndarray:
            X = _as_sklearn_reads(X, may_be_lazy=name in FITS, widens=widens)
        return our_method(self, X, *arguments, **options)

    def with_only_rows(self: Any, X: Any) -> Any:  # One row would feel the packing of arguments.
        is_plain = type(X) is np.ndarray and isinstance(self, public)
        return our_method(self, X) if is_plain else with_rows(self, X)

    wrapper = without_rows if name in OTHERS else with_rows if "fit" in name else with_only_rows
    return wraps(our_method)(wrapper)


def _patched(name: str) -> type:
    public, theirs = ours(name), THEIRS[name]
    known = inspect.signature(theirs).parameters
    extras = {key: value for key, value in public().get_params().items() if key not in known}
    dispatches = theirs().__sklearn_tags__().array_api_support

    def tags_of(self: Any) -> Tags:
        if not isinstance(self, public):
            return theirs.__sklearn_tags__(self)
        tags = public.__sklearn_tags__(self)
        tags.array_api_support = dispatches
        return tags

    shared = [method for method in (*FITS, *MAPS, *OTHERS) if hasattr(theirs, method)]
    body = compat.private_parts(theirs, public)
    body |= {method: _method(method, public, theirs) for method in shared}
    if name == "KernelPCA":  # skl2onnx reads it.
        body[compat.CENTERER] = property(kernel_centerer)
    body |= {"_PUBLIC": public, "_THEIRS": theirs, "_EXTRAS": extras, "__sklearn_tags__": tags_of}
    return type(name, (Patched, public), body | {"__module__": __name__, "__doc__": public.__doc__})


# They have names here so that the classes themselves can be pickled.
PCA = _patched("PCA")
KernelPCA = _patched("KernelPCA")
IncrementalPCA = _patched("IncrementalPCA")
TruncatedSVD = _patched("TruncatedSVD")
SparsePCA = _patched("SparsePCA")
