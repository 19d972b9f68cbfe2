"""The SparsePCA estimator."""

from numbers import Integral
from typing import Annotated, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from fastpca import _backends
from fastpca._core import blas_threads
from fastpca._core.errors import warn
from fastpca._core.parameters import (
    check_choice,
    check_count,
    check_not_negative,
    check_seed,
    refuse,
)
from fastpca._core.types import FLOAT64, Array, MatrixLike, split_mean
from fastpca._methods.sparse.descent import Iterate
from fastpca._methods.sparse.fit import adjusted_deviations, fit
from fastpca._models.linear import CenteredModel
from fastpca._models.state import Fitted
from fastpca._tables.base import Table


class SparsePCA(CenteredModel):
    """Components that load on few columns, with scikit-learn's interface and objective.

    It minimizes ``|X - mean - U V|² / 2 + alpha * sum(abs(V))``, where no column of U is longer
    than 1. The components are the rows of V at length 1, and are not orthogonal. X must be dense.

    Parameters
    ----------
    n_components : int or None, default=None
        How many components to find. None is n_features.
    alpha : float, default=1
        The penalty, in the units of the data times the root of n_samples. More is sparser.
    ridge_alpha : float, default=0.01
        The penalty of the regression by which `transform` finds scores.
    max_iter : int, default=1000
        Iterations after which the fit gives up, with a warning. 0 returns the start.
    tol : float, default=1e-8
        The fit stops when an iteration lowers the objective by less than this share.
    method : {"lars", "cd"}, default="lars"
        Has no effect: both name the same objective, which coordinate descent solves.
    n_jobs, random_state
        Have no effect: threads follow `set_config`, and nothing is random.
    U_init : ndarray of shape (n_samples, n_components), default=None
        With `V_init`, the start. Otherwise the SVD and its varimax rotation are both tried.
    V_init : ndarray of shape (n_components, n_features), default=None
        The same for the components, before they are scaled to length 1.
    verbose : bool or int, default=False
        Print each iteration's objective when the fit ends.
    n_nonzero : int or None, default=None
        In place of `alpha`, how many columns each component loads on.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Rows of length 1 whose largest entry is positive, or of zeros.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each component that those before it have not explained.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The same as a share of the total, so correlated components are not counted twice.
    error_ : list of float
        The objective after each iteration.
    n_iter_ : int
        Iterations taken, from the start that won.
    mean_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As for `PCA`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import SparsePCA
    >>> (SparsePCA(2, n_nonzero=2).fit(load_iris().data).components_ != 0).sum(axis=1)
    array([2, 2])
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    n_nonzero: int | None = None  # For subclasses that set only scikit-learn's parameters.
    _IS_PLAIN = False

    error_: Annotated[list[float], Fitted()]
    n_iter_: Annotated[int, Fitted()]
    # F such that F F' is the covariance of the rows' projections on the components.
    _score_factor: Annotated[Array, Fitted("k r", "float64", finite=True)]
    _deviation: Annotated[float, Fitted()]  # The root of the total variance.

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        ridge_alpha: float = 0.01,
        max_iter: int = 1000,
        tol: float = 1e-8,
        method: str = "lars",
        n_jobs: int | None = None,
        U_init: Array | None = None,
        V_init: Array | None = None,
        verbose: bool | int = False,
        random_state: int | np.random.RandomState | None = None,
        n_nonzero: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.ridge_alpha = ridge_alpha
        self.max_iter = max_iter
        self.tol = tol
        self.method = method
        self.n_jobs = n_jobs
        self.U_init = U_init
        self.V_init = V_init
        self.verbose = verbose
        self.random_state = random_state
        self.n_nonzero = n_nonzero

    def _fitted_to(self, table: Table, names: Array | None) -> Self:
        (n, d), dtype = _dense(table).shape, table.dtype
        count, n_nonzero = int(self.n_components or d), self.n_nonzero and int(self.n_nonzero)
        if (n_nonzero or 0) > d:
            raise ValueError(
                f"n_nonzero={n_nonzero} exceeds n_features={d}. Ask for fewer columns."
            )
        options = (self._start(n, count, d), self.tol, self.max_iter)
        found = fit(table, count, self.alpha, n_nonzero, *options)
        for iteration, objective in enumerate(found.objectives if self.verbose else (), 1):
            print(f"iteration {iteration}: objective {objective:.10g}")
        if found.usable_alpha and not found.components.any():
            warn(
                f"With alpha={self.alpha:g} every coefficient is zero, because alpha is in the "
                f"units of the data. Try alpha={found.usable_alpha:.2g}, or set n_nonzero."
            )
        if self.max_iter and not found.converged:
            warn(
                f"SparsePCA did not converge in max_iter={self.max_iter} iterations. Raise "
                "max_iter or tol, or standardize the columns if their sizes differ widely.",
                ConvergenceWarning,
            )
        model = self._with_fit(found._asdict(), names)
        model.components_, model.error_ = found.components.astype(dtype), found.objectives
        model.mean_, model._mean_remainder = split_mean(found.mean, found.remainder, dtype)
        model.n_components_, model.n_iter_ = count, len(found.objectives)
        model.n_samples_, model.n_features_in_ = n, d
        return model._with_variances()

    @np.errstate(over="ignore")
    def _with_variances(self) -> Self:
        """Set them on this unpublished model. They depend on the order of the components."""
        deviations, dtype = adjusted_deviations(self._score_factor), self.components_.dtype
        variances = (deviations**2).astype(dtype)
        shares = ((deviations / (self._deviation or 1)) ** 2).astype(dtype)
        # A subclass may have properties of these names, which would refuse an assignment.
        self.__dict__.update(explained_variance_=variances, explained_variance_ratio_=shares)
        self._fitted_variance, self._score_deviations = variances.copy(), deviations
        return self

    def _with_components(self, chosen: Array) -> Self:
        return super()._with_components(chosen)._with_variances()

    def _flipped(self, signs: Array) -> Self:
        self._score_factor *= signs[:, None]
        return super()._flipped(signs)

    def _left_over(self, spreads: Array, unit: float) -> float:
        return max((self._deviation / unit) ** 2 - (spreads**2).sum(), 0)

    def _check_parameters(self) -> None:
        for name in ("n_components", "n_nonzero"):
            check_count(name, getattr(self, name), optional=True)
        for name in ("alpha", "ridge_alpha", "tol"):
            check_not_negative(name, getattr(self, name))
        check_count("max_iter", self.max_iter, least=0)
        check_choice("method", self.method, ("lars", "cd"))
        check_seed(self.random_state)
        if not isinstance(self.verbose, np.bool_):
            check_count("verbose", self.verbose, least=0)
        if not isinstance(self.n_jobs, Integral | None):
            refuse("n_jobs", self.n_jobs, "an integer or None")

    def _start(self, n: int, count: int, d: int) -> Iterate | None:
        for name in ("U_init", "V_init"):
            if not isinstance(value := getattr(self, name), np.ndarray | None):
                refuse(name, value, "a NumPy array or None")
        if self.U_init is None or self.V_init is None:
            return None
        U, V = (np.asarray(start, FLOAT64) for start in (self.U_init, self.V_init))
        suits = U.ndim == V.ndim == 2 and (len(U), U.shape[1], V.shape[1]) == (n, len(V), d)
        if not (suits and np.isfinite(U).all() and np.isfinite(V).all()):
            raise ValueError(
                f"U_init and V_init must be finite, with shapes {n, count} and {count, d}, not "
                f"{U.shape} and {V.shape}. Leave them None to start from the SVD."
            )
        padding = ((0, max(count - len(V), 0)), (0, 0))
        U, V = (np.ascontiguousarray(np.pad(rows[:count], padding)) for rows in (U.T, V))
        return Iterate(U, V)

    def _whitener(self, ridge: float) -> tuple[Array, Array]:
        """The eigenvalues and vectors of V V' + ridge, without those where V V' is rounding."""
        backend, components = _backends.current(), self.components_.astype(FLOAT64)
        solver = backend.eigensolver(backend.matmul(components, components.T))
        values = solver.values(len(components))
        real = values > 1e-14 * values[0]
        return values[real] + ridge, solver.vectors(len(components))[real]

    def _scoring_vectors(self) -> Array:
        """The ridge regression's (V V' + ridge)⁻¹ V."""
        matmul, (values, vectors) = _backends.current().matmul, self._whitener(self.ridge_alpha)
        return matmul(matmul(vectors.T / values, vectors), self.components_.astype(FLOAT64))

    @blas_threads.serial
    def _principal_axes(self, deviations: Array) -> tuple[Array, Array]:
        matmul, (values, vectors) = _backends.current().matmul, self._whitener(0)
        whitener = vectors / np.sqrt(values)[:, None]  # It makes the components orthonormal.
        factor = matmul(whitener, self._score_factor)
        rotation, spreads, _ = np.linalg.svd(factor, full_matrices=False)
        return matmul(matmul(rotation.T, whitener), self.components_.astype(FLOAT64)), spreads

    def _scores_of(self, table: Table) -> Array:
        matrix, _ = self._centered(_dense(table), dtype := self._result_dtype(table))
        return matrix.project(np.ascontiguousarray(self._scoring_vectors(), dtype))

    def transform(self, X: MatrixLike) -> Array:
        """Find the scores that best rebuild each row, by ridge regression on the components.

        Parameters
        ----------
        X : array-like, DataFrame or on-disk array of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores: float32 if the model and `X` both are, and float64 otherwise.

        Examples
        --------
        >>> from fastpca import SparsePCA
        >>> model = SparsePCA(1, ridge_alpha=0).fit([[0, 0], [4, 0.1], [8, 0.2]])
        >>> model.transform([[7, 5]]).round(6)
        array([[3.]])
        """
        return self._snapshot()._transformed(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _dense(table: Table) -> Table:
    return table.dense(
        "SparsePCA gives sparse components, and does not support sparse input. Pass X.toarray(), "
        "or use PCA, which does."
    )
