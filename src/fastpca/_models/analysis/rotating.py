"""Rotated components of a fitted model, and how the tables and plots read them."""

from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpca import _backends
from fastpca._core import blas_threads
from fastpca._core.parameters import check_flag, check_not_negative
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._methods import rotations
from fastpca._models.analysis.reading import Reading, component_names, fitted, shares_of
from fastpca._models.linear import LinearModel
from fastpca._models.sparse_pca import SparsePCA

PREFIX = "RC"


class _Fields(NamedTuple):
    loadings: Any
    matrix: Array
    correlations: Array


class Rotation(_Fields):
    """Rotated components, by decreasing variance, each with loadings that have a positive sum.

    It is a named tuple of the three attributes below. The plots, `summary`, `loadings` and
    `correlations` take it in place of a model.

    Attributes
    ----------
    loadings : ndarray or DataFrame of shape (n_features, n_components)
        The model's `loadings` times `matrix`.
    matrix : ndarray of shape (n_components, n_components)
        Whitened scores times the inverse of its transpose are the rotated components' scores.
    correlations : ndarray of shape (n_components, n_components)
        Of those scores: the identity, unless the rotation is oblique.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.promax(model).correlations.round(1)
    array([[ 1. , -0.3],
           [-0.3,  1. ]])
    """

    __module__ = "fastpca.diagnostics"

    # A copy of the model, and the columns' labels. One made from its three fields has neither.
    _model: LinearModel | None = None
    _labels: Array | None = None

    def _explained(self) -> tuple[Array, float]:
        """Variances by column and component, in a unit in which none overflows, and its root."""
        loadings = np.asarray(self.loadings, FLOAT64)
        unit = abs(loadings).max(initial=0) or 1
        return rotations.explained(loadings / unit, self.correlations), unit

    @property
    def variances(self) -> Array:
        """The variance that each component accounts for. They add up as they did unrotated."""
        parts, unit = self._explained()
        with np.errstate(over="ignore"):
            return parts.sum(axis=0) * unit * unit

    @property
    def communalities(self) -> Any:
        """Each column's variance that the components account for: a share of 1, if standardized."""
        parts, unit = self._explained()
        with np.errstate(over="ignore"):
            values = parts.sum(axis=1) * unit * unit
        if isinstance(self.loadings, np.ndarray):
            return values
        return import_module("pandas").Series(values, self.loadings.index, name="communality")

    def transform(self, X: MatrixLike) -> Any:
        """Return the rows' scores on the rotated components.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_components)
            Over the rows of the fit they have variance 1, and `correlations` between them. Times
            the transposed `loadings`, they rebuild the rows as the model sees them.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastpca import PCA, diagnostics
        >>> X = load_iris().data
        >>> rotation = diagnostics.varimax(PCA(2, standardize=True).fit(X))
        >>> rotation.transform(X).var(axis=0, ddof=1).round(6)
        array([1., 1.])
        """
        reading = RotatedReading(self)
        vectors = reading.scoring_vectors
        scores = reading.matrix(X, cleaned=True)[0].project(vectors)
        return reading.by_row(scores, component_names(len(vectors), PREFIX))


class RotatedReading(Reading):
    """A model whose components are a rotation's. Its axes and deviations stay the model's."""

    prefix = PREFIX

    def __init__(self, rotation: Rotation, names: Any = None) -> None:
        if rotation._model is None:
            raise ValueError(
                "This Rotation does not hold its model: it is from an older pickle, or was made "
                "from its fields. Call varimax or promax on the model again."
            )
        super().__init__(rotation._model, rotation._labels if names is None else names)
        self.rotation = rotation

    @cached_property
    def components(self) -> Array:
        directions = self.loadings.T / self.unit
        return shares_of(directions, np.linalg.norm(directions, axis=1, keepdims=True))

    @property
    def loadings(self) -> Array:
        return np.array(self.rotation.loadings, FLOAT64)

    @property
    def structure(self) -> Array:
        return _backends.current().matmul(self.loadings / self.unit, self.score_correlations)

    @property
    def score_correlations(self) -> Array:
        return self.rotation.correlations

    @property
    @blas_threads.serial
    def scoring_vectors(self) -> Array:
        if isinstance(self.model, SparsePCA):
            raise ValueError(
                "A SparsePCA's scores are correlated, so a rotation of them would not have unit "
                "variance. Use the model's own transform, or rotate a PCA."
            )
        if not self.deviations.all():
            raise ValueError(
                "Rotated scores need components that all have variance. Rotate "
                f"model.truncate({np.count_nonzero(self.deviations)}) instead."
            )
        whitening = super().scoring_vectors / self.deviations[:, None]
        return np.linalg.inv(self.rotation.matrix) @ whitening


def reading_of(model: object, names: Any = None) -> Reading:
    """Read a linear model, or a rotation of one."""
    return RotatedReading(model, names) if isinstance(model, Rotation) else Reading(model, names)


def spectrum_of(model: object) -> tuple[str, Array, Array]:
    """The names' prefix, the deviations and the shares of variance, of any model or rotation."""
    if not isinstance(model, Rotation):
        snapshot = fitted(model)
        deviations = np.sqrt(snapshot.explained_variance_, dtype=FLOAT64)
        return Reading.prefix, deviations, np.array(snapshot.explained_variance_ratio_, FLOAT64)
    kept = RotatedReading(model).model.explained_variance_ratio_.sum(dtype=FLOAT64)
    parts, unit = model._explained()
    variances = parts.sum(axis=0)
    return PREFIX, np.sqrt(variances.clip(0)) * unit, shares_of(variances, variances.sum()) * kept


def _voting(reading: Reading) -> Array:
    mean, dtype = reading.model._mean_terms()[0], reading.model.components_.dtype
    mean = reading.factors * (0 if mean is None else mean)
    return rotations.voting(reading.loadings / reading.unit, mean, dtype, reading.unit)


@blas_threads.serial
def _rotation(reading: Reading, matrix: Array) -> Rotation:
    matrix = rotations.in_order(reading.loadings, matrix)
    loadings = reading.as_frame(reading.loadings @ matrix, component_names(len(matrix), PREFIX))
    rotation = Rotation(loadings, matrix, rotations.correlations(matrix))
    rotation._model, rotation._labels = reading.model._copy(), reading.given_labels
    return rotation


def varimax(model: object, *, normalize: bool = True, names: ArrayLike | None = None) -> Rotation:
    """Rotate the components, keeping them uncorrelated, so that each loads on few columns.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    normalize : bool, default=True
        Give each column equal say, by scaling its loadings to length 1 meanwhile, as R does.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    Rotation
        The loadings, and the map from rows to scores.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.varimax(model).loadings[1].round(2)
    array([-0.14,  0.99])
    """
    check_flag("normalize", normalize)
    reading = Reading(model, names)
    return _rotation(reading, rotations.varimax(_voting(reading), normalize))


def promax(
    model: object, power: float = 4, *, normalize: bool = True, names: ArrayLike | None = None
) -> Rotation:
    """Rotate further than `varimax`, by letting the components correlate.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    power : float, default=4
        The loadings are fitted to this power of the varimax ones.
    normalize : bool, default=True
        As for `varimax`.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    Rotation
        The loadings, which are the pattern matrix, and the components' correlations.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.promax(model).loadings[1].round(1)
    array([0., 1.])
    """
    check_not_negative("power", power)
    check_flag("normalize", normalize)
    reading = Reading(model, names)
    if power < 1 or not (len(reading.deviations) and reading.deviations.all()):
        raise ValueError(
            "promax needs a power of at least 1, and components that all have variance. Keep "
            "fewer components."
        )
    return _rotation(reading, rotations.promax(_voting(reading), power, normalize))
