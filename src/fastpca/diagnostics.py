"""Reading a fitted model: tables, distances and their limits, rotations, and alignment.

Everything is in the model's own space: after any standardizing and feature weights, and before any
whitening. A pandas frame's labels, and a DataArray's coordinates, carry over to the results.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastpca._core.parameters import check_choice
from fastpca._core.results import as_text_table
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._models.analysis.correlations import correlations_of
from fastpca._models.analysis.monitoring import (
    ControlLimits,
    alarm_shares,
    control_limits,
    hotelling_t2,
    squared_residuals,
)
from fastpca._models.analysis.reading import (
    KEEPS_TOO_LITTLE,
    Reading,
    component_names,
    matched,
    require_rows,
    shares_of,
)
from fastpca._models.analysis.rotating import Rotation, promax, reading_of, spectrum_of, varimax
from fastpca._models.analysis.uncertainty import Bootstrap, bootstrap, shrinkage
from fastpca._tables.grid import is_data_array, require_same_cells

__all__ = [
    "Bootstrap",
    "ControlLimits",
    "Rotation",
    "Summary",
    "alarm_shares",
    "align",
    "bootstrap",
    "components",
    "contributions",
    "control_limits",
    "correlations",
    "hotelling_t2",
    "loadings",
    "promax",
    "shrinkage",
    "squared_cosines",
    "squared_residuals",
    "summary",
    "variance_errors",
    "varimax",
]

Model = TypeVar("Model")


class Summary(dict[str, Array]):
    """The vectors "deviation", "proportion" and "cumulative". It prints as a table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.summary(model)["cumulative"].round(3)
    array([0.73 , 0.958])
    """

    _prefix = Reading.prefix

    def __repr__(self) -> str:
        names = component_names(len(self["deviation"]), self._prefix)
        rows = zip(names, *self.values(), strict=True)
        cells = [[name, f"{sd:.5g}", f"{own:.2%}", f"{total:.2%}"] for name, sd, own, total in rows]
        return as_text_table([["component", *self], *cells])


def summary(model: object) -> Summary:
    """Tabulate each component's standard deviation, and its share of the variance.

    Parameters
    ----------
    model : estimator or Rotation
        Any fitted estimator, or a rotation of one.

    Returns
    -------
    Summary
        A dict, which ``pandas.DataFrame`` takes too.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.summary(model)
    component  deviation  proportion  cumulative
    PC1           1.7084      72.96%      72.96%
    PC2          0.95605      22.85%      95.81%
    """
    prefix, deviations, shares = spectrum_of(model)
    if np.isnan(shares).any():
        raise ValueError(KEEPS_TOO_LITTLE)
    table = Summary(deviation=deviations, proportion=shares, cumulative=np.cumsum(shares))
    table._prefix = prefix
    return table


def variance_errors(model: object, n_effective: float | None = None) -> Array:
    """Return the standard error of each component's variance, by North's rule of thumb.

    It is the variance times ``sqrt(2 / n_effective)``, after North et al. (1982). Neighbors whose
    variances differ by less than that are mixed by sampling, so only their span means something.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    n_effective : float, default=None
        The number of independent rows, which is less than the rows of an autocorrelated series.
        None is the number of training rows, or their effective number if they were weighted.

    Returns
    -------
    ndarray of shape (n_components,)
        In the units of `explained_variance_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.variance_errors(model).round(3)
    array([0.337, 0.106])
    """
    reading = Reading(model)
    error = reading.relative_error(n_effective)
    return np.multiply(reading.model.explained_variance_, error, dtype=FLOAT64)


def components(model: object, *, names: ArrayLike | None = None) -> Any:
    """Return a copy of the components with their labels: as maps for a field, or as a frame.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    DataArray, DataFrame or ndarray
        After a fit on a DataArray, it has the dimensions ``("component", ...)``, and NaN on land.
        Otherwise its shape is (n_components, n_features), and it is a frame if those have labels.

    Examples
    --------
    >>> import numpy as np
    >>> import xarray as xr
    >>> from fastpca import PCA, diagnostics
    >>> values = [[[0, 0], [np.nan, 1]], [[3, 4], [np.nan, 1]]]
    >>> model = PCA(1).fit(xr.DataArray(values, dims=("time", "lat", "lon")))
    >>> diagnostics.components(model).sel(component=0).to_numpy().round(6)
    array([[0.6, 0.8],
           [nan, 0. ]])
    """
    reading = reading_of(model, names)
    labelled = reading.by_column(reading.components.astype(reading.model.components_.dtype).T)
    return labelled.transpose(labelled.dims[-1], ...) if is_data_array(labelled) else labelled.T


def loadings(model: object, *, names: ArrayLike | None = None) -> Any:
    """Return the loadings: each component's coefficients, times its standard deviation.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    ndarray or DataFrame of shape (n_features, n_components)
        For a standardized PCA, these are the columns' `correlations` with the components.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> diagnostics.loadings(PCA(2).fit(X))[:, 0].round(2)
    array([ 0.74, -0.17,  1.76,  0.74])
    """
    reading = reading_of(model, names)
    return reading.by_column(reading.loadings)


def correlations(
    model: object,
    X: MatrixLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    names: ArrayLike | None = None,
) -> Any:
    """Return the correlation of each column with each component's scores.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    X : array-like, DataFrame or sparse matrix, default=None
        Rows to measure it on. None is the training rows, if the model knows their columns'
        variances: a standardized PCA, one with every component, or an `IncrementalPCA`. Columns of
        weight 0 need X.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights of X, as for `PCA.fit`. They are required if the fit had unequal weights or a
        `half_life`, and X has as many rows as the fit. 1 counts all rows alike.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    ndarray or DataFrame of shape (n_features, n_components)
        0 for a constant column. A column of weight 0 is a supplementary variable: it gets its
        correlation over the rows in which it is finite, or NaN if there are none.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.correlations(model)[:, 0].round(2)
    array([ 0.89, -0.46,  0.99,  0.96])
    """
    require_rows(X, sample_weight)
    reading = reading_of(model, names)
    return reading.by_column(correlations_of(reading, X, sample_weight))


def _scores(reading: Reading, X: MatrixLike | None) -> tuple[Array, Array]:
    """The rows' scores, and their squared lengths."""
    if X is None:
        raise ValueError("of='rows' needs the rows. Pass them as X.")
    matrix, axes = reading.matrix(X, cleaned=True)
    scores = matrix.project(np.ascontiguousarray(reading.components[:, reading.used]))
    return scores, np.add(*matrix.distances(axes, np.ones(len(axes))))


def squared_cosines(
    model: object,
    X: MatrixLike | None = None,
    *,
    of: str = "columns",
    sample_weight: ArrayLike | None = None,
    names: ArrayLike | None = None,
) -> Any:
    """Return how well each component represents each column, or each row: FactoMineR's cos2.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    X : array-like, DataFrame or sparse matrix, default=None
        The rows. For columns, as for `correlations`.
    of : {"columns", "rows"}, default="columns"
        What the result has a row for.
    sample_weight : array-like of shape (n_samples,), default=None
        As for `correlations`. A row's own cosines do not depend on it.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    ndarray or DataFrame of shape (n_features or n_samples, n_components)
        Shares, which add up to 1 over all the components that the data has.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.squared_cosines(model, X, of="rows")[0].round(3)
    array([0.954, 0.043])
    """
    check_choice("of", of, ("columns", "rows"))
    reading = Reading(model, names)
    if of == "columns":
        require_rows(X, sample_weight)
        return reading.by_column(correlations_of(reading, X, sample_weight) ** 2)
    scores, lengths = _scores(reading, X)
    return reading.by_row(shares_of(scores**2, lengths[:, None]), component_names(scores.shape[1]))


def contributions(
    model: object,
    X: MatrixLike | None = None,
    *,
    of: str = "columns",
    sample_weight: ArrayLike | None = None,
    names: ArrayLike | None = None,
) -> Any:
    """Return each column's, or each row's, part in each component: FactoMineR's contrib.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    X : array-like, DataFrame or sparse matrix, default=None
        The rows, which only ``of="rows"`` needs.
    of : {"columns", "rows"}, default="columns"
        What the result has a row for.
    sample_weight : array-like of shape (n_samples,), default=None
        As for `correlations`. Only ``of="rows"`` needs it.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.

    Returns
    -------
    ndarray or DataFrame of shape (n_features or n_samples, n_components)
        Percentages, which add up to 100 for each component.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> diagnostics.contributions(model)[:, 0].round(1)
    array([27.2,  7.3, 33.7, 31.9])
    """
    check_choice("of", of, ("columns", "rows"))
    reading = Reading(model, names)
    squares = (reading.components.T if of == "columns" else _scores(reading, X)[0]) ** 2
    if of == "rows" and (rows := reading.weights(sample_weight)) and rows.roots is not None:
        squares *= rows.roots[:, None] ** 2
    percentages = 100 * shares_of(squares, squares.sum(axis=0))
    if of == "columns":
        return reading.by_column(percentages)
    return reading.by_row(percentages, component_names(squares.shape[1]))


def align(model: Model, reference: object) -> Model:
    """Return a copy of a model with its components in the order and signs of an earlier fit.

    Parameters
    ----------
    model, reference : estimator
        Fitted linear estimators with the same columns.

    Returns
    -------
    estimator
        Its components are paired with the reference's for the greatest sum of absolute cosines, so
        its variances need not fall. Any that are left over come last.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, diagnostics
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True).fit(X)
    >>> later = PCA(2, standardize=True).fit(X[:100])
    >>> aligned = diagnostics.align(later, model)
    >>> bool((aligned.components_ * model.components_).sum(axis=1).min() > 0)
    True
    """
    ours, theirs = Reading(model), Reading(reference)
    require_same_cells(ours.grid, theirs.grid, "The models")
    named = ours.names is not None and theirs.names is not None
    if len(ours.factors) != len(theirs.factors) or (named and np.any(ours.names != theirs.names)):
        raise ValueError("The models have different columns. Fit both on the same, in one order.")
    partners, signs = matched(theirs.components, ours.components)
    paired, signs = partners[signs != 0], signs[signs != 0]
    rest = np.setdiff1d(np.arange(len(ours.components)), paired)
    order, signs = np.append(paired, rest), np.append(signs, np.ones(len(rest)))
    return ours.model._with_components(order)._flipped(signs)._moved_to(vars(model).get("_device"))
