"""Rules for the number of components. Each returns its choice, with the curve behind it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpca._core.errors import MissingValueError
from fastpca._core.parameters import (
    RULES,
    check_count,
    check_fraction,
    check_not_negative,
    check_seed,
    refuse,
)
from fastpca._core.progress import computation
from fastpca._core.results import Choice, as_text_table
from fastpca._core.types import Array, MatrixLike
from fastpca._methods.pca import filled_operator
from fastpca._methods.selection import curves, filling, folds, shuffles
from fastpca._methods.selection.rules import Seed, choose, seeded
from fastpca._methods.selection.spectrum import spectrum
from fastpca._operators.measured import MeasuredOperator
from fastpca._operators.weights import as_weights, row_weights
from fastpca._tables import open_table

__all__ = [
    "Choice",
    "Comparison",
    "bic",
    "compare",
    "cross_validation",
    "elbow",
    "gavish_donoho",
    "mle",
    "parallel_analysis",
    "variance_threshold",
]


def _operator_of(
    X: MatrixLike,
    *,
    center: bool = True,
    standardize: bool | str = False,
    missing_values: float | None = None,
    sample_weight: ArrayLike | None = None,
    feature_weight: ArrayLike | None = None,
    **unknown: object,
) -> MeasuredOperator:
    if unknown:
        raise TypeError(
            f"There is no option {min(unknown)!r}. Choose from standardize, center, "
            "missing_values, sample_weight and feature_weight."
        )
    table = open_table(X, has_gaps=missing_values is not None)
    rows = row_weights(sample_weight, table)
    weights = as_weights(feature_weight, table, "feature_weight", "column")
    with computation():
        return filled_operator(table, center, standardize, rows, weights, missing_values)[1]


@contextmanager
def _spectrum_of(X: MatrixLike, **options: Any) -> Iterator[tuple[MeasuredOperator, Array]]:
    operator = _operator_of(X, **options)
    with computation():
        yield operator, spectrum(operator)


def variance_threshold(X: MatrixLike, fraction: float = 0.95, **options: Any) -> Choice:
    """Keep the fewest components that explain more than a share of the variance.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    fraction : float, default=0.95
        The share, between 0 and 1.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the cumulative share.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.variance_threshold(load_wine().data, 0.8, standardize=True).n_components
    5
    """
    check_fraction("fraction", fraction)
    with _spectrum_of(X, **options) as (operator, values):
        return curves.variance_threshold(operator, values, fraction)


def elbow(X: MatrixLike, **options: Any) -> Choice:
    """Keep the components before the scree plot levels off.

    The elbow is the last drop in log variance that is six times the mean of the next five drops.
    If there is none, it is the point farthest below the line between the ends of the curve.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the variances.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.elbow(load_wine().data, standardize=True).n_components
    3
    """
    with _spectrum_of(X, **options) as (operator, values):
        return curves.elbow(operator, values)


def parallel_analysis(
    X: MatrixLike,
    *,
    quantile: float = shuffles.QUANTILE,
    n_permutations: int | None = None,
    random_state: Seed = None,
    **options: Any,
) -> Choice:
    """Keep the leading components that beat those of data with each column shuffled: Horn's rule.

    Strong components raise the shuffled variances too. So those that pass are shrunk to the size of
    the next, and the test is repeated. It copies the data.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    quantile : float, default=0.99
        The quantile of the shuffled variances to exceed, estimated by a t prediction bound.
    n_permutations : int or None, default=None
        Permutations for each test. None takes 20, or as few as 4 if the result is clear.
    random_state : int, RandomState or None, default=None
        Seeds the permutations. None is a fixed seed.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the variances, and its threshold what each had to beat.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.parallel_analysis(load_wine().data, standardize=True).n_components
    3
    """
    check_fraction("quantile", quantile)
    check_count("n_permutations", n_permutations, optional=True)
    check_seed(random_state)
    with _spectrum_of(X, **options) as (operator, values):
        return shuffles.parallel(operator, values, seeded(random_state), quantile, n_permutations)


def gavish_donoho(X: MatrixLike, *, noise: float | None = None, **options: Any) -> Choice:
    """Keep the components above the threshold that best denoises a low-rank matrix in white noise.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    noise : float or None, default=None
        The standard deviation of the noise, after any scaling. None estimates it from the median
        singular value, which must then be noise.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve and its threshold are variances.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.gavish_donoho(load_wine().data, standardize=True).n_components
    3
    """
    if noise is not None:
        check_not_negative("noise", noise)
    with _spectrum_of(X, **options) as (operator, values):
        return curves.gavish_donoho(operator, values, noise)


def mle(X: MatrixLike, **options: Any) -> Choice:
    """Keep the number with the most evidence, by Minka's rule. It needs no more columns than rows.

    Constant columns do not count, and nor do a few dependent ones, such as totals.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the log evidence, less that of no components.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.mle(load_wine().data, standardize=True).n_components
    12
    """
    with _spectrum_of(X, **options) as (operator, values):
        return curves.mle(operator, values)


def bic(X: MatrixLike, **options: Any) -> Choice:
    """Keep the number with the least BIC of probabilistic PCA.

    For wide data the columns are the sample, and the rows the variables.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the BIC, for the columns that vary.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.bic(load_wine().data, standardize=True).n_components
    7
    """
    with _spectrum_of(X, **options) as (operator, values):
        return curves.bic(operator, values)


def cross_validation(
    X: MatrixLike, *, n_folds: int | None = None, random_state: Seed = None, **options: Any
) -> Choice:
    """Keep the fewest components that predict held-out cells within a standard error of the best.

    Each cell of a held-out row is predicted from that row's other cells.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data, which may have NaN for gaps. It is then copied to a dense array.
    n_folds : int or None, default=None
        At least 2. None takes 5 or, with under 20 rows, one for each row.
    random_state : int, RandomState or None, default=None
        Seeds the folds. None is a fixed seed.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Choice
        Its curve is the sum of the squared errors (PRESS), as a share of that with no components.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.cross_validation(load_wine().data, standardize=True).n_components
    3
    """
    check_count("n_folds", n_folds, optional=True)
    if n_folds is not None and n_folds < 2:
        refuse("n_folds", n_folds, "at least 2")
    check_seed(random_state)
    operator, rng = _operator_of(X, **options), seeded(random_state)
    with computation():
        with suppress(MissingValueError):
            return folds.cross_validation(operator, spectrum(operator), rng, n_folds)
        return filling.cross_validation(operator, rng, n_folds)


class Comparison(dict[str, int]):
    """Each rule's number of components. It prints as a table.

    Attributes
    ----------
    choices : dict of Choice
        The same with the curves.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> table = selection.compare(load_wine().data, standardize=True)
    >>> table["parallel"], table.choices["parallel"].curve[:2].round(2)
    (3, array([4.71, 2.5 ]))
    """

    def __init__(self, choices: list[Choice], explained: Array) -> None:
        super().__init__({choice.rule: choice.n_components for choice in choices})
        self.choices, self._explained = {choice.rule: choice for choice in choices}, explained

    def __repr__(self) -> str:
        rows = [[rule, str(count), f"{self._explained[count]:.1%}"] for rule, count in self.items()]
        return as_text_table([["rule", "components", "variance"], *rows])


def compare(X: MatrixLike, *, random_state: Seed = None, **options: Any) -> Comparison:
    """Apply every rule that suits the data, with its defaults, to one spectrum.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data.
    random_state : int, RandomState or None, default=None
        Seeds the permutations and the folds. None is a fixed seed.
    **options
        ``standardize``, ``center``, ``missing_values`` and the weights, as for `PCA`.

    Returns
    -------
    Comparison
        Without "mle" for wide data, and without "cv" for under four rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastpca import selection
    >>> selection.compare(load_wine().data, standardize=True)
    rule           components  variance
    variance               10     96.2%
    elbow                   3     66.5%
    parallel                3     66.5%
    gavish-donoho           3     66.5%
    bic                     7     89.3%
    cv                      3     66.5%
    mle                    12     99.2%
    """
    check_seed(random_state)
    with _spectrum_of(X, **options) as (operator, values):
        n, d = operator.rows.n_positive, np.count_nonzero(operator.squares)
        suits = {"mle": n >= d, "cv": n >= folds.FEWEST_ROWS}
        rules = [rule for rule in (*RULES, "mle") if suits.get(rule, True)]
        first = curves.variance_threshold(operator, values, 0.95)
        others = [choose(rule, operator, values, random_state) for rule in rules]
    return Comparison([first, *others], np.append(0, first.curve))
