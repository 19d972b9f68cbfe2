"""A fitted PCA as a Gaussian: the probabilistic model of Tipping and Bishop (1999)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from fastpca import _backends
from fastpca._core import blas_threads
from fastpca._core.devices import on_host
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._models.linear import PrincipalModel
from fastpca._solvers.basis import nearly_spanned, symmetric
from fastpca._tables.base import Table


class GaussianModel(PrincipalModel):
    """Variances are the components' along them, and the noise variance in every other direction.

    All is in the units of the data, whatever `whiten` and `standardize` are. Ignored columns are
    no part of the model.
    """

    whiten: bool
    whiten_eps = 0.0  # Only `PCA` has it as a parameter.

    def _whitening(self) -> Array | None:
        """The divisor is infinite for a component that is rounding noise, which so whitens to 0."""
        if not self.whiten:
            return None
        deviations = self._component_deviations()
        return np.where(deviations > 0, np.hypot(deviations, math.sqrt(self.whiten_eps)), np.inf)

    def _deviations(self) -> tuple[Array, float]:
        """The deviation along each component, and the one in every direction beyond them."""
        beyond = self._noise_deviation
        with np.errstate(over="ignore"):
            if self.components_.dtype.type(beyond * beyond) != self.noise_variance_:
                beyond = math.sqrt(self.noise_variance_)  # The user has edited the variance.
        return np.maximum(self._component_deviations(), beyond), beyond

    @np.errstate(over="ignore")
    def _truncated(self, count: int) -> Self:
        model, (along, beyond) = super()._truncated(count), self._deviations()
        n_others, dropped = self._n_directions() - len(along), self._component_deviations()[count:]
        length = np.hypot.reduce(dropped, initial=beyond * math.sqrt(max(n_others, 0)))
        model._noise_deviation = float(length) / math.sqrt(max(n_others + len(dropped), 1))
        model.noise_variance_ = self.components_.dtype.type(np.square(model._noise_deviation))
        if length and (self._noise_dof or not beyond):
            before = n_others * (beyond / length) ** 2  # As a share of the new left-over variance.
            squares = ((dropped / length) ** 4).sum() + before**2 / (self._noise_dof or 1)
            model._noise_dof = float(1 / squares)
        return model

    def _all_column_factors(self) -> Array:
        factors = self._column_factors()
        return np.ones(self.components_.shape[1]) if factors is None else factors

    def _is_singular(self) -> bool:
        along, beyond = self._deviations()
        spans_all = len(along) == np.count_nonzero(self._all_column_factors())
        return not (along.all() and (beyond > 0 or spans_all))

    @np.errstate(over="ignore", under="ignore")
    def _spectral_matrix(self, along: Array, beyond: float, column_factors: Array) -> Array:
        """D (V' diag(along²) V + beyond² (I - V'V)) D, with D the diagonal of column factors."""
        unit = max(along.max(initial=0), beyond) or 1
        along, beyond, column_factors = along / unit, beyond / unit, column_factors * unit
        components, backend = np.ascontiguousarray(self.components_, FLOAT64), _backends.current()
        # Scaling the components saves sweeps of the matrix, unless their products could overflow.
        inner = column_factors.clip(max=1e100)
        weights = along**2 - beyond**2  # They all have one sign.
        scaled = components * np.sqrt(abs(weights))[:, None] * inner
        matrix = backend.matmul(scaled.T if weights.sum() >= 0 else -scaled.T, scaled)
        matrix.flat[:: len(matrix) + 1] += (beyond * inner) ** 2
        # That sum cancels for a column that the components nearly span, so its row is redone.
        places, outside = nearly_spanned(components, backend)[1:] if beyond else ((), components)
        if len(places):
            outside[:, places] = backend.matmul(outside, outside.T)
            rows = backend.matmul(components.T[places] * along**2, components) + beyond**2 * outside
            rows *= inner * inner[places, None]
            rows[:, places] = symmetric(rows[:, places])
            matrix[places], matrix[:, places] = rows, rows.T
        if (column_factors > inner).any():
            outer = (column_factors / 1e100).clip(1)
            matrix = symmetric(matrix * outer * outer[:, None])
        return matrix.astype(self.components_.dtype, copy=False)

    def get_covariance(self) -> Array:
        """Return the model's covariance, in the units of the data.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            With all components kept, the covariance of the data. Ignored columns have zeros.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA().fit([[0, 0], [1, 2], [2, 1]]).get_covariance().round(6)
        array([[1. , 0.5],
               [0.5, 1. ]])
        """
        return self._matrix_by(GaussianModel._covariance_matrix)

    def _matrix_by(self, work: Callable[["GaussianModel"], Array]) -> Array:
        """Compute a matrix on the host, and return it where the model is."""
        model = self._snapshot()
        matrix = work(model._on_host())
        return matrix if model._device is None else model._device.put(matrix)

    def _covariance_matrix(self) -> Array:
        factors = self._all_column_factors()
        inverses = 1 / np.where(factors > 0, factors, np.inf)
        return self._spectral_matrix(*self._deviations(), inverses)

    def get_precision(self) -> Array:
        """Return the inverse of the model's covariance.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            Ignored columns have zeros.

        Raises
        ------
        numpy.linalg.LinAlgError
            If some direction has no variance.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA().fit([[0, 0], [1, 2], [2, 1]]).get_precision().round(3)
        array([[ 1.333, -0.667],
               [-0.667,  1.333]])
        """
        if self._inverts_subclass_covariance():
            return self._matrix_by(lambda _: _inverse(on_host(self.get_covariance())))
        return self._matrix_by(GaussianModel._precision_matrix)

    def _inverts_subclass_covariance(self) -> bool:
        """scikit-learn calls `get_covariance` if no variance is left over, and only then."""
        return self._overrides("get_covariance") and self._snapshot().noise_variance_ == 0

    def _precision_matrix(self) -> Array:
        if self._is_singular():
            raise np.linalg.LinAlgError(
                "The model's covariance is singular, because some direction has no variance. "
                "Keep fewer components than the rank of the data."
            )
        along, beyond = self._deviations()
        return self._spectral_matrix(1 / along, beyond and 1 / beyond, self._all_column_factors())

    def score_samples(self, X: MatrixLike) -> Array:
        """Return the log-likelihood of each row, without forming the covariance.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            Rows with the columns of the fit.

        Returns
        -------
        ndarray of shape (n_samples,)
            -inf throughout if the model's covariance is singular.

        Examples
        --------
        >>> from fastpca import PCA
        >>> PCA().fit([[0, 0], [1, 2], [2, 1]]).score_samples([[1, 1], [3, 0]]).round(3)
        array([-1.694, -6.361])
        """
        model, work = self._snapshot(), GaussianModel._likelihoods
        if self._overrides("get_precision") or self._inverts_subclass_covariance():
            work = partial(GaussianModel._likelihoods_by, precision=on_host(self.get_precision()))
        return model._map(X, work, "score_samples")

    @blas_threads.serial
    def _likelihoods_by(self, table: Table, precision: Array) -> Array:
        """With a subclass's own precision, which need not have the model's form."""
        factors = self._all_column_factors()
        used, matrix = factors > 0, self._centered(table.on_host().in_memory(), FLOAT64)[0]
        rows = matrix.copy() / factors[used]
        precision = np.asarray(precision, FLOAT64)[np.ix_(used, used)]
        sign, log_size = np.linalg.slogdet(precision / (2 * math.pi))
        scores = (log_size if sign > 0 else -np.inf) - np.einsum("ij,ij->i", rows @ precision, rows)
        return (scores / 2).astype(self._result_dtype(table), copy=False)

    def _likelihoods(self, table: Table) -> Array:
        along, beyond = self._deviations()
        # In units of the largest deviation, no square overflows.
        unit = max(along.max(initial=0), beyond) or 1
        matrix, components = self._centered(table, FLOAT64, unit)
        within, outside = matrix.distances(components, unit / np.where(along > 0, along, np.inf))
        if self._is_singular():
            return np.full(table.shape[0], -np.inf, self._result_dtype(table))

        factors = self._all_column_factors()
        width = components.shape[1]
        log_volume = np.log(along).sum() - np.log(factors[factors > 0]).sum()
        if width > len(along):
            within += outside * float((unit / beyond) ** 2)
            log_volume += (width - len(along)) * math.log(beyond)
        scores = within * -0.5 - log_volume - width / 2 * math.log(2 * math.pi)
        return scores.astype(self._result_dtype(table), copy=False)

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
            Rows with the columns of the fit.
        y : ignored
            Present for pipelines.

        Returns
        -------
        float
            The mean of `score_samples`.

        Examples
        --------
        >>> from fastpca import PCA
        >>> round(PCA().fit([[0, 0], [1, 2], [2, 1]]).score([[1, 1]]), 3)
        -1.694
        """
        return float(np.mean(on_host(self.score_samples(X)), dtype=FLOAT64))


@blas_threads.serial
def _inverse(matrix: Array) -> Array:
    return np.linalg.inv(matrix)
