"""The KernelPCA estimator."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from typing import Annotated, Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError, PositiveSpectrumWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastpca._core import config, progress, threads
from fastpca._core.devices import on_host
from fastpca._core.errors import UnsupportedInputError, warn
from fastpca._core.parameters import KernelRequest, check_flag, check_not_negative, refuse
from fastpca._core.results import SolverReport
from fastpca._core.slices import EVERYTHING, runs
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._methods.kernel.embedding import Embedding, Fitted as Training
from fastpca._methods.kernel.fit import fit
from fastpca._methods.kernel.functions import FORMULAS, Kernel
from fastpca._methods.kernel.learned_map import LearnedMap, learn
from fastpca._models.base import Estimator
from fastpca._models.compat import frame_library, in_container
from fastpca._models.state import Fitted, State, holding, not_negative
from fastpca._operators.base import Operator
from fastpca._tables import open_table
from fastpca._tables.base import Table
from fastpca._tables.views import Shifted

KERNELS = (*FORMULAS, "precomputed")
# Once centered, these kernels do not change when all the rows are shifted alike.
SHIFT_INVARIANT = ("linear", "rbf", "laplacian")
SCORED_ENTRIES = 1 << 22  # `score` holds pre-images of so many entries at once.

# The entries of a stored `Kernel`, `Embedding` and `LearnedMap`. There are m features.
_KERNEL = {
    "name": Fitted(kind=str, test=KERNELS.__contains__),
    **dict.fromkeys(("gamma", "degree", "coef0", "offset"), float),
    **dict.fromkeys(("vectorized", "single"), bool),
    **dict.fromkeys(("function", "parameters"), type(None)),  # A file holds no code.
}
_EMBEDDING = {
    "kernel": _KERNEL | {"center": Fitted("d", "float", kind=Array | None)},
    "means": Fitted("m", "float", finite=True),
    "axes": Fitted("j m", "float", finite=True, kind=Array | None),
    "remainder": Fitted("m", "float", finite=True, kind=Array | None),
    "landmarks": Fitted("m d", "number", finite=True, kind=Array | None),
    "origin": Fitted("m", "float", finite=True, kind=Array | None),
}
_LEARNED_MAP = {
    "kernel": _KERNEL | {"center": Fitted("k", "float", kind=Array | None)},
    "intercept": Fitted("d", "float", finite=True),
    "loadings": Fitted("k d", "float", finite=True, kind=Array | None),
}


class KernelPCA(Estimator):
    """Kernel principal component analysis, exact by default, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int or None, default=None
        How many components to keep, n_samples at most. None keeps all that have variance.
    kernel : str or callable, default="linear"
        "linear", "poly", "rbf", "sigmoid", "cosine", "laplacian", "chi2", "additive_chi2" or
        "precomputed", for which X is the kernel matrix; a function of two rows; or a kernel from
        `sklearn.gaussian_process`.
    gamma : float, "median" or None, default=None
        The coefficient of the poly, rbf, sigmoid, laplacian and chi2 kernels. None is
        1 / n_features. "median" makes the kernel 1/e at the median distance between rows.
    degree : float, default=3
        Of the poly kernel.
    coef0 : float, default=1
        The constant in the poly and sigmoid kernels.
    kernel_params : dict or None, default=None
        Keywords for a callable kernel.
    alpha : float, default=1.0
        The penalty of the ridge map that `fit_inverse_transform` learns.
    fit_inverse_transform : bool, default=False
        Learn a ridge map from scores to rows. The linear and rbf kernels have pre-images without.
    eigen_solver : {"auto", "dense", "arpack", "randomized", "nystroem"}, default="auto"
        "auto" and "arpack" take the fastest exact route, and "dense" decomposes the whole matrix.
        "randomized" and "nystroem" are approximate. Only "nystroem" takes time linear in the rows.
    tol : float, default=0
        Above 0, the relative residual at which the Krylov route may stop short of exact.
    max_iter : int or None, default=None
        Restarts after which the Krylov route gives way to the dense one.
    iterated_power : int or "auto", default="auto"
        Power iterations of the randomized solver, as for `PCA`.
    remove_zero_eig : bool, default=False
        Drop components that have no variance, as ``n_components=None`` always does.
    random_state : int, RandomState or None, default=None
        Seeds the two approximate solvers. The others give the same bits every time without it.
    copy_X : bool, default=True
        False lets `X_fit_` be the input itself, which must then be left unchanged.
    n_jobs : int or None, default=None
        Threads; -1 is all. None follows `set_config`, but calls a callable kernel from one thread.
    n_landmarks : int or None, default=None
        For "nystroem". None is 1000, or four for each component if that is more. With as many
        landmarks as rows, or a precomputed kernel, the fit is exact.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centered kernel matrix, largest first. Negative ones and rounding noise are 0.
    eigenvectors_ : ndarray of shape (n_samples, n_components)
        Orthonormal columns. The largest entry of each is positive.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each component's scores: ``eigenvalues_ / (n_samples - 1)``.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's share of the variance in feature space.
    gamma_ : float
        The gamma that was used.
    X_fit_ : ndarray or CSR matrix of shape (n_samples, n_features)
        The training data.
    X_transformed_fit_ : ndarray of shape (n_samples, n_components)
        With `fit_inverse_transform`, the scores of the training rows, or of the landmarks.
    dual_coef_ : ndarray of shape (n_samples, n_features)
        With `fit_inverse_transform`, their float64 coefficients for the rows less their mean.
    n_features_in_ : int
        Columns in the data.
    feature_names_in_ : ndarray of shape (n_features,)
        Present when the data had strings as column names.
    solver_report_ : SolverReport
        The route taken, why, the passes over the kernel matrix and the error estimate.

    See Also
    --------
    PCA : The linear case, with more options.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from fastpca import KernelPCA
    >>> X, inner = make_circles(200, factor=0.3, noise=0.03, random_state=0)
    >>> first = KernelPCA(1, kernel="rbf", gamma=4).fit_transform(X)[:, 0]
    >>> len(set(zip(first > 0, inner)))  # Its sign tells the rings apart.
    2
    """

    __module__ = "fastpca"  # Pickles name the public path, so that private ones can change.
    _USES_DEVICES = _TAKES_SPARSE_SCORES = True
    _FITTED_MARK = "eigenvalues_"
    n_landmarks: int | None = None  # For subclasses that set only scikit-learn's parameters.

    eigenvalues_: Annotated[Array, Fitted("k", test=not_negative)]
    eigenvectors_: Annotated[Array, Fitted("n k", finite=True)]
    explained_variance_: Annotated[Array, Fitted("k", test=not_negative)]
    explained_variance_ratio_: Annotated[Array, Fitted("k")]
    gamma_: Annotated[float, Fitted()]
    X_fit_: Annotated[Any, Fitted("n d", "number", finite=True, shared=True)]
    X_transformed_fit_: Annotated[Array, Fitted("a k", "float", finite=True, optional=True)]
    dual_coef_: Annotated[Array, Fitted("a d", "float", finite=True, optional=True)]
    solver_report_: Annotated[SolverReport, Fitted()]
    _embedding: Annotated[State, Fitted(kind=_EMBEDDING)]
    _learned_map: Annotated[State, Fitted(kind=_LEARNED_MAP, optional=True)]
    # For large integers, which `X_fit_` may round, the model works on the rows less an origin.
    _origin: Annotated[Array, Fitted("d", "float64", finite=True, optional=True)]
    _shifted_points: Annotated[
        Array, Fitted("n d", "float64", finite=True, optional=True, shared=True)
    ]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., Any] = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: int | np.random.RandomState | None = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        n_landmarks: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.n_landmarks = n_landmarks

    def _fitted_to(self, table: Table, names: Array | None) -> Self:
        table, request = table.as_given().in_memory(), self._request()
        if self.fit_inverse_transform:
            table.dense(
                "fit_inverse_transform=True does not support sparse input. Pass X.toarray(), or "
                "leave it False.",
                UnsupportedInputError,
            )
        median, learned = isinstance(self.gamma, str), None
        kernel, origin = self._kernel_for(table), None
        if kernel.name in SHIFT_INVARIANT and table.resolutions is not None:
            origin = table.origin_near(table.read(slice(0, 1), EVERYTHING, FLOAT64)[0])
        points = table if origin is None else Shifted(table, origin)
        with self._thread_limit():
            fitted, embedding, shares, report, cautions = fit(
                points, kernel, median, request, bool(self.copy_X)
            )
            if self.fit_inverse_transform:
                scores = np.asarray(self._training_scores(fitted, embedding, report.route))
                learned = learn(fitted, embedding, scores, self.alpha, median)
        for caution in cautions:  # Before publishing, because a filter can turn them into errors.
            category = PositiveSpectrumWarning if caution.about_spectrum else UserWarning
            warn(caution.message, category)
        model = self._with_maps(fitted, embedding, learned, shares, report, names)
        if origin is not None:
            model._origin, model._shifted_points = origin, fitted.points
            model.X_fit_ = table.kept(copy=bool(self.copy_X))
        return model._moved_to(table.home)

    def fit_transform(self, X: MatrixLike, y: object = None, **fit_params: Any) -> Array:
        """Fit, and return the scores of the same rows.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            What ``fit(X).transform(X)`` gives, within the accuracy of the fit.

        Examples
        --------
        >>> from fastpca import KernelPCA
        >>> KernelPCA(1).fit_transform([[0, 0], [6, 8]]).round(6)
        array([[ 5.],
               [-5.]])
        """
        if self._overrides("fit"):  # As in scikit-learn, the scores are of the rows that it fitted.
            self.fit(X, **fit_params)
            model = self._snapshot()
            scores = np.asarray(model._on_host()._own_scores())
            if model._device is not None and not frame_library(model):
                return model._device.put(scores)
            return in_container(model, X, scores)
        model = self._snapshot_after(KernelPCA.fit, X, **fit_params)
        scores = model._map(X, KernelPCA._scores_of, eager=KernelPCA._own_scores)
        return in_container(model, X, scores)

    def _own_scores(self, table: Table | None = None) -> Array:
        route = self.solver_report_.route
        with self._thread_limit():
            return self._training_scores(self._training_state(), self._embedded(), route)

    def _with_maps(
        self,
        fitted: Training,
        embedding: Embedding,
        learned: LearnedMap | None,
        shares: Array,
        report: SolverReport,
        names: Array | None,
    ) -> Self:
        """A new model with these maps to scores and, if one was learned, back to rows."""
        (n, d), fields = fitted.points.shape, fitted._asdict()
        # A subclass may have properties of these names, which would refuse an assignment.
        fields["explained_variance"] = fitted.eigenvalues / max(n - 1, 1)
        fields["explained_variance_ratio"] = shares
        model = self._with_fit(fields, names)
        model.X_fit_, model.n_features_in_, model.solver_report_ = fitted.points, d, report
        model.gamma_, model._embedding = embedding.kernel.gamma, embedding.plain()
        if learned is not None:
            model.X_transformed_fit_, model.dual_coef_ = learned.anchors, learned.coefficients
            model._learned_map = learned.private_state()
        return model

    @classmethod
    def _is_consistent(cls, state: State, sizes: dict[str, int]) -> bool:
        """The features are the columns, the landmarks or the training rows, each with its parts."""
        embedding = Embedding.of(state["_embedding"])
        features = "d" if embedding.is_explicit else "n" if embedding.landmarks is None else "m"
        learned = {name in state for name in ("_learned_map", "dual_coef_", "X_transformed_fit_")}
        return (
            sizes["n"] > 0
            and sizes["m"] == sizes[features]
            and sizes.get("j", sizes["k"]) >= sizes["k"]
            and (embedding.axes is None) == (features == "n")
            and (embedding.origin is None) == (features != "m")
            and (embedding.kernel.name != "precomputed" or sizes["n"] == sizes["d"])
            and len(learned) == 1
            and ("_origin" in state) == ("_shifted_points" in state)
        )

    def _request(self) -> KernelRequest:
        return KernelRequest(*(getattr(self, name) for name in KernelRequest._fields))

    def _check_parameters(self) -> None:
        self._request().check()
        if not (callable(self.kernel) or (isinstance(self.kernel, str) and self.kernel in KERNELS)):
            refuse("kernel", self.kernel, f"a callable or one of {KERNELS}")
        gamma = self.gamma
        is_number = isinstance(gamma, Real) and 0 <= float(gamma) < math.inf
        if not (gamma is None or is_number or (isinstance(gamma, str) and gamma == "median")):
            refuse("gamma", gamma, "a finite number of at least 0, 'median' or None")
        check_not_negative("degree", self.degree)
        check_not_negative("alpha", self.alpha)
        if not (isinstance(self.coef0, Real) and math.isfinite(self.coef0)):
            refuse("coef0", self.coef0, "a finite number")
        if not isinstance(self.kernel_params, dict | None):
            refuse("kernel_params", self.kernel_params, "a dict or None")
        if not (self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0)):
            refuse("n_jobs", self.n_jobs, "an integer other than 0, or None")
        check_flag("fit_inverse_transform", self.fit_inverse_transform)
        check_flag("copy_X", self.copy_X)
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError(
                "Cannot fit_inverse_transform with a precomputed kernel: there are no rows to map "
                "back to. Name the kernel, or leave fit_inverse_transform False."
            )

    def _kernel_for(self, table: Table) -> Kernel:
        gamma = float(self.gamma) if isinstance(self.gamma, Real) else 1 / table.shape[1]
        if isinstance(self.kernel, str):
            return Kernel(self.kernel, gamma, float(self.degree), float(self.coef0))
        from sklearn.gaussian_process.kernels import Kernel as ProcessKernel  # Slow to import.

        vectorized, options = isinstance(self.kernel, ProcessKernel), dict(self.kernel_params or {})
        kernel = Kernel("callable", gamma, function=self.kernel)
        return kernel._replace(parameters=options, vectorized=vectorized)

    def _thread_limit(self) -> AbstractContextManager[None]:
        """Apply `n_jobs`, in which -1 is every thread and -2 is all but one."""
        if self.n_jobs is None:
            # The user's function need not be safe to call from several threads.
            return config.config_context(n_threads=1) if callable(self.kernel) else nullcontext()
        count = self.n_jobs if self.n_jobs > 0 else threads.available() + 1 + self.n_jobs
        return config.config_context(n_threads=max(count, 1))

    def _training_state(self) -> Training:
        points = self.__dict__.get("_shifted_points", self.X_fit_)
        return Training(points, self.eigenvalues_, self.eigenvectors_)

    def _shifted(self, table: Table) -> Table:
        """The rows as the kernel sees them."""
        return Shifted(table, self._origin) if "_origin" in self.__dict__ else table

    def _embedded(self) -> Embedding:
        return Embedding.of(self._embedding)

    def _training_scores(self, fitted: Training, embedding: Embedding, route: str) -> Array:
        """The training rows' scores, which exact eigenvectors give without another pass."""
        if embedding.is_explicit or route == "randomized" or (route == "krylov" and self.tol > 0):
            return embedding.scores(open_table(fitted.points, on_device=True), fitted)
        return fitted.scores()

    def _truncated(self, count: int) -> Self:
        if "_learned_map" in self.__dict__:
            raise ValueError(
                "The map that fit_inverse_transform learned needs all the components. Fit "
                f"again with n_components={count}."
            )
        return super()._truncated(count)

    def _cure_for_width(self, table: Table) -> str:
        if self._embedding["kernel"]["name"] != "precomputed":
            return super()._cure_for_width(table)
        Operator(table).require_finite()  # scikit-learn's checks expect that error to come first.
        return "Pass the kernel of the new rows with the training rows."

    def transform(self, X: MatrixLike) -> Array:
        """Project rows on the components, a tile of their kernel at a time.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Rows with the columns of the fit, or their precomputed kernel with the training rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The scores: float32 if the model and `X` both are, and float64 otherwise.

        Examples
        --------
        >>> from fastpca import KernelPCA
        >>> KernelPCA(1, kernel="rbf").fit([[0], [1]]).transform([[0], [0.25]]).round(3)
        array([[0.562],
               [0.329]])
        """
        return self._snapshot()._transformed(X)

    def _scores_of(self, table: Table) -> Array:
        with self._thread_limit():
            return self._embedded().scores(self._shifted(table.as_given()), self._training_state())

    def inverse_transform(self, X: MatrixLike) -> Array:
        """Map scores back to rows.

        With `fit_inverse_transform`, by the learned ridge map. Without it, exactly for the linear
        kernel, and for the rbf kernel by climbing to the row whose image is nearest the scores.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_components)
            Scores, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The pre-images.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            For other kernels without `fit_inverse_transform`, and after a fit on sparse data.

        Examples
        --------
        >>> from fastpca import KernelPCA
        >>> model = KernelPCA(kernel="rbf").fit([[1, 2], [2, 4], [4, 1]])
        >>> model.inverse_transform(model.transform([[2, 4]])).round(6)
        array([[2., 4.]])
        """
        model = self._snapshot()
        model._require_preimages()
        with self._thread_limit():
            return model._map(X, KernelPCA._rows_of, "inverse_transform")

    def _require_preimages(self) -> bool:
        """Judge by the fit, or before one by the parameters. The error is an AttributeError too."""
        model = holding(self, self.__dict__)
        if model.__sklearn_is_fitted__():
            name, learned = model._embedding["kernel"]["name"], "_learned_map" in model.__dict__
            if issparse(model.X_fit_):
                raise NotFittedError(
                    "A model fitted on sparse data cannot map scores to rows. Fit on "
                    "X.toarray(), with fit_inverse_transform=True unless the kernel is 'linear' "
                    "or 'rbf'."
                )
        else:
            name, learned = self.kernel, self.fit_inverse_transform
        if not (learned or (isinstance(name, str) and name in ("linear", "rbf"))):
            named = "a named kernel and " if name == "precomputed" else ""
            raise NotFittedError(
                f"With a {name} kernel, the map from scores to rows has to be learned. Fit on the "
                f"rows, with {named}fit_inverse_transform=True."
            )
        return True

    def _rows_of(self, scores: Table) -> Array:
        rows = self._shifted_rows_of(scores)
        return rows + self._origin if "_origin" in self.__dict__ else rows

    def _shifted_rows_of(self, scores: Table) -> Array:
        scores, fitted = scores.in_memory(), self._training_state()
        Operator(scores).require_finite()
        if "_learned_map" not in self.__dict__:
            return self._embedded().preimages(scores, fitted)
        learned = LearnedMap.of(self._learned_map, self.X_transformed_fit_, self.dual_coef_)
        return learned.rows(scores).astype(fitted.result_dtype(scores), copy=False)

    @available_if(_require_preimages)  # type: ignore[untyped-decorator]
    def score(self, X: MatrixLike, y: object = None) -> float:
        """Return minus the mean squared error of the rows' pre-images, where those exist.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows with the columns of the fit.
        y : ignored
            Present for pipelines.

        Returns
        -------
        float
            ``-((inverse_transform(transform(X)) - X) ** 2).mean()``: the higher, the better.

        Examples
        --------
        >>> from fastpca import KernelPCA
        >>> round(KernelPCA(1).fit([[0, 0], [4, 0]]).score([[1, 2]]), 6)
        -2.0
        """
        model = self._snapshot()
        with self._thread_limit(), progress.computation():
            errors = model._map(X, KernelPCA._squared_errors, "score")
        return -float(on_host(errors).mean()) / model.n_features_in_

    def _squared_errors(self, table: Table) -> Array:
        table = table.in_memory()
        scores, squares = np.asarray(self._scores_of(table)), np.empty(table.shape[0])
        for rows in runs(0, len(scores), max(SCORED_ENTRIES // table.shape[1], 1)):
            own = scores[rows].astype(FLOAT64)
            found = self._shifted_rows_of(table.alongside(own))
            errors = np.asarray(found) - self._shifted(table).read(rows, EVERYTHING, FLOAT64)
            squares[rows] = np.einsum("ij,ij->i", errors, errors)
        return squares

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.fit_inverse_transform
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel in ("chi2", "additive_chi2")
        return tags
