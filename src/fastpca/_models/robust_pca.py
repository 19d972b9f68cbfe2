"""The RobustPCA estimator."""

from typing import Annotated, NoReturn, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastpca._core.errors import warn
from fastpca._core.parameters import check_count, check_not_negative, check_positive
from fastpca._core.types import Array, MatrixLike
from fastpca._methods.robust import corrupt_cells
from fastpca._models.linear import PrincipalModel
from fastpca._models.state import Fitted, not_negative
from fastpca._tables.arrays import ArrayTable
from fastpca._tables.base import Table


class RobustPCA(PrincipalModel):
    """A matrix as a low-rank part plus a sparse one: PCA that corrupt cells cannot steer.

    This is principal component pursuit, by Candès, Li, Ma and Wright. It minimizes the sum of the
    singular values of `low_rank_`, plus a weight times the sum of the magnitudes of `sparse_`. If
    that is not exact, as with noise or rounding in every cell, a reweighted low-rank fit follows,
    and the noise is in neither part. NaN and masked cells are unobserved. The data is not centered:
    a mean is one more component. The fit copies it, as dense float64, and each column needs at
    least one value.

    Parameters
    ----------
    alpha : float, default=1.0
        Multiplies the weight that theory gives: 1 / sqrt(max(n_samples, n_features)), or more if
        cells are unobserved. Less lowers the rank.
    tol : float, default=1e-7
        Pursuit stops when the parts add up to the data within this share of the low-rank one,
        not counting its first component. Any noise is taken to be at least that large.
    max_iter : int, default=1000
        Iterations after which it gives up, with a warning.

    Attributes
    ----------
    low_rank_ : ndarray of shape (n_samples, n_features)
        The clean data, with the unobserved cells filled in.
    sparse_ : ndarray of shape (n_samples, n_features)
        What is wrong with each cell: exactly 0 where only noise is, or where it is unobserved.
    n_components_ : int
        The rank of `low_rank_`.
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows that span those of `low_rank_`.
    singular_values_, explained_variance_, explained_variance_ratio_, mean_
        As for ``PCA(center=False)`` of `low_rank_`.
    noise_variance_ : float
        The mean square of the data less `low_rank_`, corrupt cells included.
    noise_scale_ : ndarray of shape (n_features,)
        The deviation of the noise in each column, or 0 if pursuit was exact. Columns share one
        value, but for those with more noise than most, which get it times a power of 2.
    n_samples_, n_features_in_, feature_names_in_, solver_report_
        As for `PCA`.
    n_iter_ : int
        Iterations taken, of pursuit and of the reweighted fit together.
    converged_ : bool
        Whether the fit ended within `max_iter`.

    See Also
    --------
    ResistantPCA : For whole rows that do not belong.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpca import RobustPCA
    >>> X = np.outer(np.linspace(1, 2, 30), np.linspace(1, 3, 20))
    >>> X[4, 7] += 100
    >>> model = RobustPCA().fit(X)
    >>> model.n_components_, np.argwhere(model.sparse_)
    (1, array([[4, 7]]))
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    _IS_PLAIN, _ALLOWS_NAN = False, True

    low_rank_: Annotated[Array, Fitted("n d", shared=True)]
    sparse_: Annotated[Array, Fitted("n d", shared=True)]
    noise_scale_: Annotated[
        Array, Fitted("d", "float64", finite=True, test=not_negative, optional=True)
    ]
    n_iter_: Annotated[int, Fitted()]
    converged_: Annotated[bool, Fitted()]
    # The weight of the sparse part, and the largest of the rows' median magnitudes.
    _balance: Annotated[tuple[float, float], Fitted()]

    def __init__(self, *, alpha: float = 1.0, tol: float = 1e-7, max_iter: int = 1000) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter

    def _check_parameters(self) -> None:
        check_positive("alpha", self.alpha)
        check_not_negative("tol", self.tol)
        check_count("max_iter", self.max_iter)

    def _fitted_to(self, table: Table, names: Array | None) -> Self:
        found = corrupt_cells.split(table, self.alpha, self.tol, self.max_iter)
        if not found.converged:
            warn(
                f"RobustPCA did not converge in max_iter={self.max_iter} iterations, so low_rank_ "
                "and sparse_ may be far from the answer. Raise max_iter or tol.",
                ConvergenceWarning,
            )
        return self._with_decomposition(found.decomposition, names, **found._asdict())

    def _centers(self) -> bool:
        return False

    def _n_directions(self) -> int:
        return self.components_.shape[1]

    def _truncated(self, count: int) -> Self:
        """There is no `n_components` to set, and the two parts stay as the fit found them."""
        return self._with_components(np.arange(count))

    def _scores_of(self, table: Table) -> Array:
        fit = self.n_samples_, self._balance, self.__dict__.get("noise_scale_", np.zeros(1))
        scores = corrupt_cells.scores(table, self.components_, self._component_deviations(), *fit)
        return scores.astype(self._result_dtype(table), copy=False)

    def _cleaned(self, table: Table) -> Table:
        return ArrayTable(self._rows_of(ArrayTable(self._scores_of(table))))

    def _completed(self, table: Table) -> Table:
        return ArrayTable(corrupt_cells.filled(table, self._cleaned))

    def transform(self, X: MatrixLike) -> Array:
        """Find each row's scores by robust regression, so that wild cells cannot move them.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of the fit. They may have gaps.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores. `inverse_transform` turns them into the clean rows.

        Examples
        --------
        >>> import numpy as np
        >>> from fastpca import RobustPCA
        >>> model = RobustPCA().fit(np.ones((9, 9)))
        >>> model.transform([[2, 2, 2, 2, 500, 2, 2, np.nan, 2]]).round(6)
        array([[6.]])
        """
        return self._snapshot()._transformed(X)

    def to_projector(self, dtype: object = None) -> NoReturn:
        """Refuse, because robust scores are not a linear map.

        Examples
        --------
        >>> from fastpca import Projector, RobustPCA
        >>> Projector(RobustPCA().fit([[1, 1, 1]] * 3).components_)  # The plain projection.
        <Projector of 3 float64 columns to 1 scores>
        """
        raise ValueError(
            "RobustPCA's scores are not linear in the rows. For the plain projection, which wild "
            "cells do move, use fastpca.Projector(model.components_)."
        )
