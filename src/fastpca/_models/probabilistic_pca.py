"""The ProbabilisticPCA estimator."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastpca import _backends
from fastpca._backends.small import reciprocals
from fastpca._core.errors import MissingValueError, warn
from fastpca._core.parameters import check_count, check_flag, check_not_negative, check_seed
from fastpca._core.progress import computation
from fastpca._core.slices import EVERYTHING, Index
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._methods.missing import route
from fastpca._methods.missing.fit import Factors, Options
from fastpca._methods.missing.gaps import Gapped, GappedTable
from fastpca._methods.missing.posterior import Model, Posterior
from fastpca._methods.selection.curves import n_parameters
from fastpca._models.base import column_labels
from fastpca._models.compat import IgnoresRoutedWeights
from fastpca._models.gaussian import GaussianModel
from fastpca._models.state import Fitted, State, holding
from fastpca._operators.weights import as_weights, row_weights
from fastpca._solvers.randomized import generator
from fastpca._tables import open_table
from fastpca._tables.advice import warn_of_saved_index
from fastpca._tables.arrays import ArrayTable
from fastpca._tables.base import Table
from fastpca._tables.views import Selected, Shifted

# With no noise, gaps have no posterior. This share of the first deviation then stands in for it.
LEAST_DEVIATION = 1e-6


class ProbabilisticPCA(IgnoresRoutedWeights, GaussianModel):
    """PCA as a Gaussian model (Tipping and Bishop), which can be fitted on data with gaps.

    NaN and masked cells are gaps, taken to be missing at random. Complete data has a closed form,
    with the components and variances of `PCA`. Otherwise the loadings get a prior, which keeps
    `impute` from fitting noise, and variational EM finds their posterior (Ilin and Raiko).
    A column with no value, such as land in a map of the sea, gets a `feature_weight` of 0.

    Parameters
    ----------
    n_components : int or None, default=None
        How many components to keep. With gaps, None takes the number that best predicts cells
        hidden from trial fits, from 1 to 128. For complete data, it keeps all but one of those
        that the data can have.
    standardize : bool, default=False
        Divide each column by the deviation of its observed values.
    whiten : bool, default=False
        Divide scores by their deviations.
    tol : float, default=1e-8
        EM stops when an iteration raises its objective by less than this for each observed cell.
    max_iter : int, default=500
        Iterations after which EM gives up, with a warning. Most take two passes over the data.
    feature_weight : array-like of shape (n_features,) or dict, default=None
        As for `PCA`. A column of weight 0 takes no part, and `impute` leaves it as it is.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, scale_
        As for `PCA`. With gaps, they estimate the PCA of the complete data, and are not shrunk.
    n_components_, n_samples_, n_features_in_, feature_names_in_, solver_report_
        As for `PCA`.
    noise_variance_ : float
        The variance in each of the other n_features - n_components directions.
    n_iter_ : int
        Iterations of EM, or 1 for the closed form.
    converged_ : bool
        Whether `tol` was met.
    log_likelihoods_ : ndarray
        EM's objective over n_samples, at the start and after each iteration, if any. It never
        falls. It is a lower bound on the log-likelihood with the loadings and the mean integrated
        out, not the plain log-likelihood, which `score` gives.

    See Also
    --------
    PCA : For complete data, with more solvers and rules for the number of components.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import ProbabilisticPCA
    >>> X = load_iris().data
    >>> X[::5, 2] = np.nan
    >>> ProbabilisticPCA(2).fit(X).impute(X)[:2].round(1)
    array([[5.1, 3.5, 1.6, 0.2],
           [4.9, 3. , 1.4, 0.2]])
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    _ALLOWS_NAN = True
    _ARRAY_PARAMETERS = ("feature_weight",)
    feature_weight: Any = None  # Older pickles lack it.

    n_iter_: Annotated[int, Fitted()]
    converged_: Annotated[bool, Fitted()]
    log_likelihoods_: Annotated[Array, Fitted("i", "float")]
    # The posterior that fills gaps, after EM. Without it, the public attributes do that.
    _loadings: Annotated[Array, Fitted("f d", "float64", finite=True, optional=True)]
    _loading_errors: Annotated[Array, Fitted("f e", "float64", finite=True, optional=True)]
    _residual_deviation: Annotated[float, Fitted(test=lambda s: 0 <= s < math.inf, optional=True)]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        tol: float = 1e-8,
        max_iter: int = 500,
        feature_weight: ArrayLike | dict[Any, float] | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.feature_weight = feature_weight

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, least=0, optional=True)
        check_count("max_iter", self.max_iter)
        check_not_negative("tol", self.tol)
        check_flag("whiten", self.whiten)
        check_flag("standardize", self.standardize)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the components. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            The data, with NaN for gaps. float32 gives float32 results.
        y : ignored
            Present for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            As for `PCA.fit`: integer weights act as repeated rows, for a given `n_components`.

        Returns
        -------
        ProbabilisticPCA
            This model.

        Examples
        --------
        >>> from fastpca import ProbabilisticPCA
        >>> X = [[0, 0, None], [4, 0, None]]
        >>> ProbabilisticPCA(1).fit(X, sample_weight=[3, 1]).mean_
        array([ 1.,  0., nan])
        """
        self._check_parameters()
        table = open_table(X, has_gaps=True)
        count = None if self.n_components is None else int(self.n_components)
        names, rows = column_labels(table), row_weights(sample_weight, table)
        weights = as_weights(self.feature_weight, table, "feature_weight", "column")
        warn_of_saved_index(table.column_labels, weights)
        options = Options(count, bool(self.standardize), self.tol, self.max_iter)
        with computation(table.home):
            found, factors, history, converged = route.fit(table, options, rows, weights)
        if not converged:
            warn(
                f"EM did not converge in max_iter={self.max_iter} iterations: the last gained "
                f"{history[-1] - history[-2]:.2g} for each row. Raise max_iter or tol, or keep "
                "fewer components.",
                ConvergenceWarning,
            )
        fields: State = {} if factors is None else factors._asdict()
        if rows is not None:
            fields |= {"n_effective": rows.effective_count, "is_weighted": not rows.are_equal()}
            fields["n_weighted"] = rows.n_positive
        model = self._with_decomposition(found, names, converged=converged, **fields)
        model.n_iter_, model.log_likelihoods_ = max(len(history) - 1, 1), np.array(history, FLOAT64)
        return self._publish(model)

    def _n_directions(self) -> int:
        return int(np.count_nonzero(self._all_column_factors()))

    def _used(self) -> Index:
        """The columns that the posteriors have."""
        return EVERYTHING if (used := self._used_columns()) is None else used

    @classmethod
    def _is_consistent(cls, state: State, sizes: dict[str, int]) -> bool:
        is_whole = len({f"_{name}" in state for name in Factors._fields}) == 1
        return is_whole and super()._is_consistent(state, sizes)

    def _truncated(self, count: int) -> Self:
        model = super()._truncated(count)
        if len(self.__dict__.get("_loadings", ())) > count:
            # The factors that go become noise.
            n_others = self._n_directions() - count
            lost = np.hypot.reduce(self._loadings[count:].ravel()) / math.sqrt(n_others)
            model._residual_deviation = math.hypot(self._residual_deviation, lost)
            model._loadings = model._loadings[:count]
            model._loading_errors = model._loading_errors[:count]
        return model

    def _gaussian(self) -> tuple[Model, float]:
        """The model of the public attributes, and its unit, which is the first deviation."""
        along, beyond = self._deviations()
        unit = max(along.max(initial=0), beyond) or 1
        if len(along) == self._n_directions():
            beyond = along.min()  # The same covariance, with noise.
        noise = (beyond / unit or LEAST_DEVIATION) ** 2
        lengths = np.sqrt(((along / unit) ** 2 - noise).clip(0))
        components = np.ascontiguousarray(self.components_[:, self._used()])
        return Model(components * lengths[:, None], noise), unit

    def _imputer(self) -> tuple[Model, float]:
        """The model that fills gaps, and its unit."""
        if "_loadings" not in self.__dict__:
            return self._gaussian()
        unit = max(abs(self._loadings).max(initial=0), self._residual_deviation) or 1
        noise = (self._residual_deviation / unit or LEAST_DEVIATION) ** 2
        loadings = np.ascontiguousarray(self._loadings[:, self._used()])
        varies = np.flatnonzero(loadings.any(axis=0))  # The others were no part of the fit.
        return Model(loadings / unit, noise, self._loading_errors / unit, varies), unit

    def _each_posterior(
        self,
        table: Table,
        model: Model,
        unit: float,
        visit: Callable[[slice, Gapped, Posterior, Array], None],
    ) -> None:
        """Call ``visit(rows, gapped, posterior, scale)``, in the model's unit."""
        if not isinstance(used := self._used(), slice):
            table = Selected(table.in_memory(), used)
        gapped, (mean, remainder) = GappedTable(table, len(model.loadings)), self._mean_terms()
        gapped.move_to(np.asarray(mean, FLOAT64)[used], remainder[used])
        gapped.scale = self._all_column_factors()[used] / unit

        def one_block(block: slice) -> None:
            rows = gapped.gapped(block)
            visit(block, rows, model.posterior(rows), gapped.scale)

        gapped.schedule.each(one_block)

    def _imputed(self, table: Table) -> Array:
        table = table.in_memory()
        out, used = np.empty(table.shape, self._result_dtype(table)), self._used()
        mean = self.mean_[used]

        def fill(block: slice, rows: Gapped, found: Posterior, scale: Array) -> None:
            values, expected = table.read(block, EVERYTHING, out.dtype), found.fitted / scale + mean
            if used is not EVERYTHING:
                out[block], values = values, values[:, used]
            out[block, used] = np.where(np.isnan(values), expected, values)

        self._each_posterior(table, *self._imputer(), fill)
        return out

    def _completed(self, table: Table) -> Table:
        if (origin := table.origin_near(self.mean_)) is None:
            return ArrayTable(self._imputed(table))
        # Impute about the origin, and keep what rounding loses when that is added back.
        mean, zeros = (self.mean_ - origin) + self._mean_remainder, np.zeros(len(origin))
        moved = holding(self, self.__dict__ | {"mean_": mean, "_mean_remainder": zeros})
        imputed = moved._imputed(Shifted(table.in_memory(), origin))
        completed = ArrayTable(rounded := imputed + origin)
        for j in np.flatnonzero(origin).tolist():
            completed.keep_exact(j, (origin[j] - rounded[:, j]) + imputed[:, j])
        return completed

    def impute(self, X: MatrixLike) -> Any:
        """Fill each gap with its expected value, given the row's other cells.

        After a fit with gaps, this uses the loadings' posterior, so weak components count for less
        than `get_covariance` implies.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            A copy, with observed cells unchanged and a frame's labels. An empty row gets the mean.
            Ignored columns keep their gaps.

        Examples
        --------
        >>> from fastpca import ProbabilisticPCA
        >>> ProbabilisticPCA(1).fit([[0, 0], [1, 2], [2, 4]]).impute([[3, None]]).round(6)
        array([[3., 6.]])
        """
        model = self._snapshot()
        table = model._read(X)
        return table.labelled(model._imputed(table))

    def transform(self, X: MatrixLike) -> Array:
        """Return the scores of `PCA`, or for a row with gaps their expected values.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores of ``impute(X)``.

        Examples
        --------
        >>> from fastpca import ProbabilisticPCA
        >>> ProbabilisticPCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, None]]).round(6)
        array([[10.]])
        """
        return self._snapshot()._transformed(X)

    def _scores_of(self, table: Table) -> Array:
        try:
            return super()._scores_of(table)
        except MissingValueError:
            return super()._scores_of(self._completed(table))

    def score_samples(self, X: MatrixLike) -> Array:
        """Return the log-likelihood of each row's observed cells.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (n_samples,)
            0 for an empty row, and -inf throughout if the model's covariance is singular.

        Examples
        --------
        >>> from fastpca import ProbabilisticPCA
        >>> model = ProbabilisticPCA(1).fit([[0, 0], [1, 2], [2, 1]])
        >>> model.score_samples([[1, 1], [1, None]]).round(3)
        array([-1.694, -0.919])
        """
        return self._snapshot()._map(X, ProbabilisticPCA._likelihoods, "score_samples")

    def _likelihoods(self, table: Table) -> Array:
        with suppress(MissingValueError):
            return super()._likelihoods(table)
        out = np.empty(table.shape[0], self._result_dtype(table))

        def fill(block: slice, rows: Gapped, found: Posterior, scale: Array) -> None:
            volumes = found.volumes - 2 * np.einsum("ij,j->i", rows.masks, np.log(scale))
            out[block] = -(volumes[rows.patterns] + found.distances) / 2

        self._each_posterior(table, *self._gaussian(), fill)
        return np.full_like(out, -np.inf) if self._is_singular() else out

    def bic(self, X: MatrixLike) -> float:
        """Return the Bayesian information criterion on these rows: the lower, the better.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            The rows of the fit, as a rule.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus the free parameters times log(n_samples).

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from fastpca import ProbabilisticPCA
        >>> X = load_iris().data
        >>> [round(ProbabilisticPCA(k).fit(X).bic(X)) for k in (1, 2, 3)]
        [986, 870, 830]
        """
        model = self._snapshot()
        scores, count, d = model.score_samples(X), len(model.components_), model._n_directions()
        penalty = n_parameters(min(count, d - 1), d) * math.log(len(scores))
        return float(penalty - 2 * scores.sum(dtype=FLOAT64))

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> Array:
        """Draw rows from the model.

        Parameters
        ----------
        n_samples : int, default=1
            How many.
        random_state : int, RandomState or None, default=None
            Seeds the draw.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Rows in the units of the data. Ignored columns hold their `mean_`.

        Examples
        --------
        >>> from fastpca import ProbabilisticPCA
        >>> model = ProbabilisticPCA(1).fit([[0, 0], [1, 2], [2, 1]])
        >>> model.sample(50_000, random_state=0).var(axis=0).round(1)
        array([1., 1.])
        """
        model = self._snapshot()
        check_count("n_samples", n_samples)
        check_seed(random_state)
        matmul, (along, beyond) = _backends.current().matmul, model._deviations()
        components = np.ascontiguousarray(model.components_, FLOAT64)
        white = generator(random_state).standard_normal((n_samples, components.shape[1]))
        rows = matmul(matmul(white, components.T) * (along - beyond), components) + beyond * white
        rows *= reciprocals(model._all_column_factors(), 1)
        return (rows + model.mean_).astype(model.components_.dtype)
