"""The fit as a function: from the user's data and options to results in the user's units."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastpca._backends.small import measures_of
from fastpca._core.errors import warn
from fastpca._core.parameters import RULES, Request, as_dtype, check_code, check_flag, is_binomial
from fastpca._core.progress import computation
from fastpca._core.results import Decomposition, SolverReport, assemble, read_only, rounded
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._methods.selection.evidence import keep_most_likely
from fastpca._methods.selection.rules import choose
from fastpca._methods.selection.spectrum import spectrum
from fastpca._operators.gaps import prepared
from fastpca._operators.measured import MeasuredOperator
from fastpca._operators.moments import means_of_ignored, table_to_fit
from fastpca._operators.weights import RowWeights, as_weights, equal_weights, row_weights
from fastpca._solvers import contract, small
from fastpca._solvers.basis import complete
from fastpca._solvers.finish import SIGN_TIE, Finished
from fastpca._solvers.solve import solve
from fastpca._tables.advice import warn_of_saved_index
from fastpca._tables.base import Table
from fastpca._tables.views import Selected


def decompose(
    X: MatrixLike,
    n_components: int | float | str | None = None,
    *,
    center: bool = True,
    standardize: bool | str = False,
    missing_values: float | None = None,
    sample_weight: ArrayLike | None = None,
    feature_weight: ArrayLike | dict[Any, float] | None = None,
    svd_solver: str = "auto",
    tol: float = 0.0,
    iterated_power: int | str = "auto",
    n_oversamples: int = 10,
    power_iteration_normalizer: str = "auto",
    random_state: int | np.random.RandomState | None = None,
    dtype: DTypeLike | None = None,
) -> Decomposition:
    """Find principal components, without importing scikit-learn.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data, which may be a Dask collection or on a GPU. It is never modified.
    n_components : int, float, str or None, default=None
        As for `PCA`.
    center, standardize, missing_values, feature_weight, dtype
        As for `PCA`.
    sample_weight : array-like of shape (n_samples,), default=None
        As for `PCA.fit`.
    svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        As for `PCA`.

    Returns
    -------
    Decomposition
        The components, their variances, and how they were computed. The arrays are NumPy's.

    Examples
    --------
    >>> import fastpca
    >>> result = fastpca.decompose([[0, 1], [2, 1], [4, 1], [6, 1]], 1)
    >>> result.components, result.explained_variance_ratio.round(6)
    (array([[1., 0.]]), array([1.]))
    """
    randomized = iterated_power, n_oversamples, power_iteration_normalizer, random_state
    request = Request(n_components, svd_solver, tol, *randomized)
    table = table_to_fit(X, sample_weight, feature_weight, missing_values)
    table = table.retyped(dtype := as_dtype(dtype))
    rows = row_weights(sample_weight, table)
    found = fit(table, request, center, standardize, rows, feature_weight, missing_values)
    warn_of_saved_index(table.column_labels, found.feature_weight)
    return read_only(rounded(found, dtype))


def fit(
    table: Table,
    request: Request,
    center: bool = True,
    standardize: bool | str = False,
    rows: RowWeights | None = None,
    feature_weight: ArrayLike | dict[Any, float] | None = None,
    missing_values: float | None = None,
    *,
    with_left_over: bool = True,
) -> Decomposition:
    """Without `with_left_over`, the noise variance may be NaN."""
    request.check()
    (n, d), count = table.shape, request.n_components
    plain = rows is None and feature_weight is None and request.svd_solver == "auto"
    plain = plain and (count is None or type(count) is int) and type(standardize) is bool
    plain = plain and (center is True or center is standardize is False) and missing_values is None
    wanted = d if count is None else count
    if plain and (solved := small.solve(table, wanted, center, standardize is True)):
        return in_users_units(*solved[:3], equal_weights(n), n, d, 0, solved.scale)

    weights = as_weights(feature_weight, table, "feature_weight", "column")
    with computation(table.home):
        table, operator = filled_operator(
            table, center, standardize, rows, weights, missing_values, count
        )
        n_columns = d if weights is None else int(np.count_nonzero(weights))
        result = fit_operator(operator, request, n, n_columns, with_left_over=with_left_over)
        result = with_all_columns(result, operator.columns, d, weights)
        if weights is not None and n_columns < d and center:
            ignored = np.flatnonzero(weights == 0)
            result.mean[ignored] = means_of_ignored(table, operator.rows, ignored)
    return result


def fit_operator(
    operator: MeasuredOperator, request: Request, n: int, d: int, *, with_left_over: bool = True
) -> Decomposition:
    """What the request or its rule asks for. n and d are as for `decomposition_of`."""
    chosen = _by_rule(operator, request) if request.n_components in RULES else None
    finished, report = solve(operator, request, chosen, with_left_over=with_left_over)
    if request.n_components == "mle":
        finished = keep_most_likely(finished, operator)
    return decomposition_of(operator, finished, report, n, d)


def filled_operator(
    table: Table,
    center: bool,
    standardize: bool | str,
    rows: RowWeights | None,
    weights: Array | None,
    missing_values: float | None,
    count: object = None,
) -> tuple[Table, MeasuredOperator]:
    """The table with any gaps filled, and `operator_of` that."""
    binomial = is_binomial(standardize)
    check_code(missing_values)
    check_flag("center", center)
    if missing_values is not None and not center:
        raise ValueError(
            "missing_values counts a gap as its column's mean, which center=False does not keep. "
            "Use center=True, or fill the gaps first."
        )
    table, passes = prepared(table, missing_values, rows, weights, binomial)
    operator = operator_of(table, center, bool(standardize), rows, weights, count, binomial)
    operator.passes += passes
    # Both the draws of alleles and filled gaps add independent noise to each cell.
    operator.has_noise_floor = binomial or missing_values is not None
    return table, operator


def operator_of(
    table: Table,
    center: bool,
    standardize: bool,
    rows: RowWeights | None,
    feature_weight: ArrayLike | dict[Any, float] | None,
    count: object = None,
    binomial: bool = False,
) -> MeasuredOperator:
    """The operator of a fit, without the columns of weight 0.

    Where most columns of a sparse table are empty, as after feature hashing, it leaves those out
    too, provided that the others can give `count` components.
    """
    check_flag("center", center)
    check_flag("standardize", standardize)
    n, d = table.shape
    rows = rows or RowWeights.of(n, None)
    weights = as_weights(feature_weight, table, "feature_weight", "column")
    is_used = None if weights is None or weights.all() else weights > 0
    if isinstance(count, (int, Integral)) and (occupied := table.occupied(64 * d)) is not None:
        occupied = occupied if is_used is None else occupied & is_used
        if int(count) < min(rows.n_positive, n_occupied := occupied.sum()) and n_occupied < d / 2:
            is_used = occupied
    used = None if is_used is None else np.flatnonzero(is_used)
    if used is not None:
        table, weights = Selected(table, used), None if weights is None else weights[used]
    operator = MeasuredOperator(
        table,
        rows,
        weights,
        center=bool(center),
        standardize=bool(standardize),
        is_binomial=binomial,
    )
    operator.columns = used
    return operator


def _by_rule(operator: MeasuredOperator, request: Request) -> int:
    # This refuses the solvers that need a number.
    request.target(operator.rows.n_positive, operator.shape[1])
    choice = choose(request.n_components, operator, spectrum(operator), request.random_state)
    if not choice.n_components:
        warn(
            f"n_components={choice.rule!r} finds no component above the noise. One is kept, and "
            "may mean nothing. If the columns' units differ, try standardize=True."
        )
    return max(choice.n_components, 1)


def truncated_svd(table: Table, request: Request) -> Decomposition:
    """The uncentered fit. As in scikit-learn, its variances are about the scores' mean, over n."""
    (n, d), count = table.shape, cast(int, request.n_components)
    solved = small.solve(table, count, False) if request.svd_solver == "auto" else None
    if solved and solved.spread:
        return _with_spread(in_users_units(*solved[:3], equal_weights(n), n, d), *solved.spread)
    operator = operator_of(table, False, False, None, None, count)
    if count <= n:
        finished, report = solve(operator, request, with_left_over=False)
    else:
        finished, report = solve(operator, request._replace(n_components=n), with_left_over=False)
        finished = _with_null_components(finished, count, table)
    rounding = contract.worst_product_error(table.dtype, max(n, d)) * finished.values[0]
    least = rounding / contract.TOLERANCE[table.dtype]
    squares, total = operator.spread_along(finished.vectors, finished.values, least)
    if operator.passes != report.passes:
        report = replace(report, passes=operator.passes)
    result = decomposition_of(operator, finished, report, n, d)
    result = _with_spread(result, squares, total, operator.exponent)
    return with_all_columns(result, operator.columns, d, None)


def _with_spread(
    result: Decomposition, squares: Array, total: float, exponent: int = 0
) -> Decomposition:
    """Overwrite the variances by those of scores with these sums of squares."""
    result.explained_variance[:] = np.ldexp(squares / result.n_samples, 2 * exponent)
    result.explained_variance_ratio[:] = squares / (total or np.inf)
    return result


def _with_null_components(finished: Finished, count: int, table: Table) -> Finished:
    """Complete the basis to more components than the table has rows."""
    vectors = complete(finished.vectors.astype(FLOAT64), count, table.backend)
    vectors = np.ascontiguousarray(vectors, table.dtype)
    table.backend.orient(vectors, SIGN_TIE[table.dtype])
    is_noise, found = np.ones(count, bool), len(finished.values)
    is_noise[:found] = False if finished.is_noise is None else finished.is_noise
    values = np.pad(finished.values, (0, count - found))
    return finished._replace(values=values, vectors=vectors, is_noise=is_noise)


def decomposition_of(
    operator: MeasuredOperator, finished: Finished, report: SolverReport, n: int, d: int
) -> Decomposition:
    """For a table of n rows, whose left-over variance is shared by d columns."""
    units = operator.exponent, operator.deviations()
    return in_users_units(finished, report, operator.mean(), operator.rows, n, d, *units)


def in_users_units(
    finished: Finished,
    report: SolverReport,
    mean: tuple[Array, Array],
    rows: RowWeights,
    n_samples: int,
    n_columns: int,
    exponent: int = 0,
    scale: Array | None = None,
) -> Decomposition:
    """Undo the division of the data by ``2**exponent``, and of the weights by the largest."""
    values, components, is_noise, left_over, total, dof = finished
    n_others = min(rows.n_positive, n_columns) - len(components)
    noise = math.sqrt(left_over / max(n_others, 1) / rows.dof)
    singular_values, deviations, ratios = measures_of(values, rows.dof, total or 1)
    if rows.unit != 1 or exponent:
        singular_values = np.ldexp(singular_values * math.sqrt(rows.unit), exponent)
        deviations, noise = np.ldexp(deviations, exponent), float(np.ldexp(noise, exponent))
    spectrum = singular_values, deviations, ratios, noise
    return assemble(
        components,
        *spectrum,
        mean,
        n_samples,
        report,
        is_noise=is_noise,
        scale=scale,
        noise_dof=dof,
    )


def with_all_columns(
    result: Decomposition, used: Array | None, d: int, feature_weight: Array | None
) -> Decomposition:
    """Put back the columns that the fit left out, with coefficients of 0."""
    changes: dict[str, Any] = {} if feature_weight is None else {"feature_weight": feature_weight}
    for name, filler in (("components", 0), ("mean", 0), ("mean_remainder", 0), ("scale", 1)):
        if used is not None and (narrow := getattr(result, name)) is not None:
            changes[name] = np.full((*narrow.shape[:-1], d), filler, narrow.dtype)
            changes[name][..., used] = narrow
    return replace(result, **changes) if changes else result
