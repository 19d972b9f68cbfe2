"""The PCA estimator."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.utils import Tags

from fastpca._core.parameters import (
    Request,
    as_dtype,
    check_code,
    check_count,
    check_flag,
    check_not_negative,
    refuse,
)
from fastpca._core.progress import computation
from fastpca._core.results import rounded
from fastpca._core.types import FLOAT64, Array, DType, MatrixLike
from fastpca._methods import covariance
from fastpca._methods.pca import fit
from fastpca._models.base import column_labels
from fastpca._models.compat import IgnoresRoutedWeights
from fastpca._models.gaussian import GaussianModel
from fastpca._models.patch import THEIRS
from fastpca._models.state import Fitted
from fastpca._operators.base import Operator
from fastpca._operators.gaps import require_allele_counts
from fastpca._operators.moments import table_to_fit
from fastpca._operators.weights import as_weights, row_weights
from fastpca._tables import open_table
from fastpca._tables.advice import warn_of_saved_index
from fastpca._tables.base import Table
from fastpca._tables.views import Filled, Gaps

DENSE_SOLVERS = ("full", "randomized")


class PCA(IgnoresRoutedWeights, GaussianModel):
    """Principal component analysis, exact by default, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int, float, str or None, default=None
        How many components to keep. None keeps min(n_samples, n_features). A fraction between
        0 and 1 keeps the fewest that explain more than it. "mle" uses Minka's rule, and needs at
        least as many rows as columns. "elbow", "parallel", "gavish-donoho", "bic" and "cv" are the
        rules of `fastpca.selection`; if one finds only noise, it warns, and one is kept.
    copy : bool, default=True
        Has no effect: the input is never modified.
    whiten : bool, default=False
        Divide scores by their deviations. A component that is only rounding noise gives 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        "auto" and "arpack" take the fastest exact route. "full" takes QR and the SVD.
        "covariance_eigh" starts from the scatter or Gram matrix, and is exact too.
        "randomized" is approximate. Neither it nor "full" takes sparse input.
    tol : float, default=0.0
        Above 0, the relative residual at which the Krylov route may stop short of exact.
    iterated_power : int or "auto", default="auto"
        Power iterations of the randomized solver. "auto" is 7 for under a tenth of the
        components, and 4 otherwise.
    n_oversamples : int, default=10
        Spare vectors of the randomized solver.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        "none" skips orthonormalizing between power iterations. The others are alike.
    random_state : int, RandomState or None, default=None
        Seeds the randomized solver, "parallel" and "cv". Only the first varies without it.
    standardize : bool or "binomial", default=False
        Divide each column by its deviation: PCA of the correlation matrix. "binomial" is for
        genotypes from 0 to 2, and divides by ``sqrt(2 p (1 - p))``, with p half the column's mean.
    center : bool, default=True
        False leaves the mean in.
    whiten_eps : float, default=0.0
        With `whiten`, divide scores by ``sqrt(variance + whiten_eps)``.
    feature_weight : array-like of shape (n_features,) or dict, default=None
        Multiplies each column, after standardizing. A column of weight 0 is ignored, even if it
        is NaN, and does not count in min(n_samples, n_features). A Series or a dict is matched
        with a frame's columns by name.
    dtype : {"float32", "float64"} or None, default=None
        Of the attributes and the scores, whatever the input, under that type's accuracy contract.
        None is float32 for float32 input, and float64 for any other.
    missing_values : float or None, default=None
        NaN, or a number such as -1 or 9, that marks a gap. In `fit` and wherever the model reads
        rows, such a cell counts as the mean of its column's observed cells in the fit.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, by decreasing variance. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each component's scores, with n_samples - 1 as the divisor.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's share of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Of the centered, scaled and weighted data.
    noise_variance_ : float
        The mean of the other min(n_samples, n_features) - n_components variances.
    mean_ : ndarray of shape (n_features,)
        Zeros with ``center=False``.
    scale_ : ndarray of shape (n_features,) or None
        The deviations that `standardize` divides by, with 1 where that would be 0.
    n_components_, n_samples_, n_features_in_ : int
        Components kept, and the shape of the data.
    feature_names_in_ : ndarray of shape (n_features,)
        Present when the data had strings as column names.
    solver_report_ : SolverReport
        The route taken, why, the passes over the data and the error estimate.

    See Also
    --------
    decompose : The same fit as a function.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA
    >>> model = PCA(n_components=0.95, standardize=True).fit(load_iris().data)
    >>> model.explained_variance_ratio_.round(3)
    array([0.73 , 0.229])
    >>> model.solver_report_.route
    'scatter'
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    _USES_DEVICES = True
    _ARRAY_PARAMETERS = ("feature_weight",)
    # For older pickles and files, and for subclasses that set only scikit-learn's parameters.
    standardize: bool | str = False
    center: bool = True
    feature_weight: Any = None
    missing_values: float | None = None

    _is_binomial: Annotated[bool, Fitted(optional=True)] = False

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        standardize: bool | str = False,
        center: bool = True,
        whiten_eps: float = 0.0,
        feature_weight: ArrayLike | dict[Any, float] | None = None,
        dtype: DTypeLike | None = None,
        missing_values: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.standardize = standardize
        self.center = center
        self.whiten_eps = whiten_eps
        self.feature_weight = feature_weight
        self.dtype = dtype
        self.missing_values = missing_values

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the components. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            The data. float32 gives float32 results, and any other type float64.
        y : ignored
            Present for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            Integer weights act as repeated rows, and weights that sum to 1 work too: variances
            divide by ``sum(w) - min(1, sum(w**2) / sum(w))``. A Series is matched with a frame's
            index by label.

        Returns
        -------
        PCA
            This model.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit([[0, 0], [4, 0]], sample_weight=[3, 1]).mean_
        array([1., 0.])
        """
        request = self._request()
        table = table_to_fit(X, sample_weight, self.feature_weight, self.missing_values)
        names = None if (labels := table.column_labels) is None else column_labels(table)
        if self.svd_solver in DENSE_SOLVERS:
            table = table.dense(
                f"svd_solver={self.svd_solver!r} does not support sparse input. Use "
                "svd_solver='auto', which is exact and keeps it sparse."
            )
        rows = None if sample_weight is None else row_weights(sample_weight, table)
        options = self.center, self.standardize, rows, self.feature_weight, self.missing_values
        if (dtype := self.dtype) is not None:
            table = table.retyped(dtype := as_dtype(dtype))
        found = fit(table, request, *options)
        model = self._with_decomposition(
            found if dtype is None else rounded(found, dtype), names, table.home
        )
        if isinstance(self.standardize, str):
            model._is_binomial = True
        if rows is not None:
            model._n_effective, model._is_weighted = rows.effective_count, not rows.are_equal()
            if rows.n_positive < model.n_samples_:
                model._n_weighted = rows.n_positive
        if labels is not None:
            warn_of_saved_index(labels, model._feature_weight)
        return self._publish(model)

    def _request(self) -> Request:
        if not (self.copy is True and self.whiten is False):  # A tiny fit would feel the calls.
            check_flag("copy", self.copy)
            check_flag("whiten", self.whiten)
        check_not_negative("whiten_eps", self.whiten_eps)
        return Request(
            self.n_components,
            self.svd_solver,
            self.tol,
            self.iterated_power,
            self.n_oversamples,
            self.power_iteration_normalizer,
            self.random_state,
        )

    def fit_covariance(self, C: MatrixLike, n_samples: int, mean: ArrayLike | None = None) -> Self:
        """Find the components of rows that are known only by their covariance or correlations.

        Parameters
        ----------
        C : array-like or DataFrame of shape (n_features, n_features)
            Symmetric, and with n_samples - 1 as its divisor. Negative eigenvalues, as from pairwise
            estimates, count as 0, with a warning. `standardize` turns it into correlations.
        n_samples : int
            The number of rows behind it.
        mean : array-like of shape (n_features,), default=None
            The rows' mean. With None, `transform` takes rows that are centered already. If C holds
            correlations, they must be standardized too.

        Returns
        -------
        PCA
            This model.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA().fit_covariance([[1, 0.6], [0.6, 1]], n_samples=50).explained_variance_.round(6)
        array([1.6, 0.4])
        """
        request, dtype = self._request(), as_dtype(self.dtype)
        check_count("n_samples", n_samples, least=2)
        check_flag("standardize", self.standardize)
        if self.center is not True:
            refuse("center", self.center, "True for a covariance matrix, which is about the mean")
        given = open_table(C, on_device=True)
        table = given.on_host().in_memory().retyped(FLOAT64 if dtype is FLOAT64 else None)
        weights = as_weights(self.feature_weight, table, "feature_weight", "column")
        with computation():
            found = covariance.fit(
                table, int(n_samples), mean, request, bool(self.standardize), weights
            )
        labels = None if table.column_labels is None else column_labels(table)
        return self._publish(self._with_decomposition(rounded(found, dtype), labels, given.home))

    def _centers(self) -> bool:
        return bool(self.center)

    def _standardization(self) -> bool | str:
        return "binomial" if self._is_binomial else super()._standardization()

    def _gap_code(self) -> float | None:
        return self.missing_values

    def _column_deviations(self) -> Array | None:
        return None if self._is_binomial else super()._column_deviations()

    def _centered(self, table: Table, dtype: DType, unit: float = 1) -> tuple[Operator, Array]:
        if (code := self.missing_values) is not None:
            check_code(code)
        if self._is_binomial:
            require_allele_counts(table, code, self._feature_weight)
        if code is not None:
            mean, remainder = self._mean_terms()
            remainder = np.zeros_like(mean) if remainder is None else remainder
            table = Filled(table, Gaps(code, np.asarray(mean), remainder))
        return super()._centered(table, dtype, unit)

    def _scores_of_few(self, X: MatrixLike) -> Array | None:
        is_plain = self.missing_values is None and not self._is_binomial
        return GaussianModel._scores_of_few(self, X) if is_plain else None

    def fit_transform(  # type: ignore[override]
        self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return the scores of the same rows: ``fit(X).transform(X)``, to the bit.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA(1).fit_transform([[0, 0], [6, 8]]).round(6)
        array([[-5.],
               [ 5.]])
        """
        # As in scikit-learn, this calls neither the fit nor the transform of a subclass.
        return PCA.transform(self._snapshot_after(PCA.fit, X, None, sample_weight), X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.svd_solver not in DENSE_SOLVERS
        tags.input_tags.allow_nan = bool(self.missing_values != self.missing_values)
        return tags


THEIRS["PCA"].register(PCA)  # It passes isinstance as scikit-learn's.
