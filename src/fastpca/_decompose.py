"""The fit as a function: from the user's data and options to results in the user's units."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpca import _backends, _progress
from fastpca._parameters import Request, check_flag
from fastpca._results import Decomposition, SolverReport
from fastpca._solvers import small
from fastpca._solvers.finish import Finished
from fastpca._solvers.solve import solve
from fastpca._sources.inputs import as_table, as_weights
from fastpca._sources.passes import plain_mean
from fastpca._sources.source import TableSource, split_mean
from fastpca._sources.sparse import SparseTable
from fastpca._sources.tables import Selected, Table
from fastpca._sources.weights import RowWeights
from fastpca._types import Array


def decompose(
    X: ArrayLike,
    n_components: int | float | str | None = None,
    *,
    center: bool = True,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    feature_weight: ArrayLike | None = None,
    svd_solver: str = "auto",
    tol: float = 0.0,
    iterated_power: int | str = "auto",
    n_oversamples: int = 10,
    power_iteration_normalizer: str = "auto",
    random_state: int | np.random.RandomState | None = None,
) -> Decomposition:
    """Find principal components, without importing scikit-learn.

    Parameters
    ----------
    X : array-like, DataFrame, sparse matrix or on-disk array of shape (n_samples, n_features)
        The data. It is never modified.
    n_components : int, float, "mle" or None, default=None
        As for `PCA`.
    center, standardize, feature_weight
        As for `PCA`.
    sample_weight : array-like of shape (n_samples,), default=None
        As for `PCA.fit`.
    svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        As for `PCA`.

    Returns
    -------
    Decomposition
        The components, their variances, and how they were computed.

    Examples
    --------
    >>> import fastpca
    >>> result = fastpca.decompose([[0, 1], [2, 1], [4, 1], [6, 1]], 1)
    >>> result.components, result.explained_variance_ratio.round(6)
    (array([[1., 0.]]), array([1.]))
    """
    request = Request(
        n_components,
        svd_solver,
        tol,
        iterated_power,
        n_oversamples,
        power_iteration_normalizer,
        random_state,
    )
    fields = fit(as_table(X), request, center, standardize, sample_weight, feature_weight)
    return Decomposition(**fields)


def fit(
    table: Table,
    request: Request,
    center: bool = True,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    feature_weight: ArrayLike | None = None,
) -> dict[str, Any]:
    """The fields of a `Decomposition`."""
    request.check()
    check_flag("center", center)
    check_flag("standardize", standardize)
    (n, d), backend = table.shape, _backends.current()
    rows = RowWeights.of(n, as_weights(sample_weight, n, "sample_weight", "row"))
    weights = as_weights(feature_weight, d, "feature_weight", "column")

    plain = center and not standardize and weights is None and rows.roots is None
    count = d if request.n_components is None else request.n_components
    if plain and request.svd_solver == "auto" and type(count) is int:
        solved = small.solve(table, count, backend)
        if solved is not None:
            finished, report, mean, remainder = solved
            return _fields(finished, report, split_mean(mean, remainder, table.dtype), rows, n, d)

    counted = None if weights is None or weights.all() else weights > 0
    used = _columns_to_use(table, counted, request, rows)
    source = TableSource(
        table if used is None else Selected(table, used),
        backend,
        rows,
        weights if weights is None or used is None else weights[used],
        center=bool(center),
        standardize=bool(standardize),
    )
    # Overflow and NaN are looked for where they matter, and a variance may rightly be infinite.
    with np.errstate(all="ignore"), _progress.task():
        n_columns = d if counted is None else int(counted.sum())
        fields = fields_of(source, *solve(source, request), n, n_columns)
        fields["feature_weight"] = weights
        if used is not None:
            _restore_columns(fields, used, d)
        if counted is not None and center:
            ignored = np.flatnonzero(~counted)
            fields["mean"][ignored] = plain_mean(Selected(table, ignored), rows)
    return fields


def truncated_svd(table: Table, request: Request) -> dict[str, Any]:
    """The uncentered fit, with variances of scores about their mean, over the number of rows."""
    (n, d), dtype = table.shape, table.dtype
    rows = RowWeights.of(n, None)
    used = _columns_to_use(table, None, request, rows)
    chosen = table if used is None else Selected(table, used)
    source = TableSource(chosen, _backends.current(), rows, None, center=False, standardize=False)
    with np.errstate(all="ignore"), _progress.task():
        (values, components, *_), report = solve(source, request)
        squares, total = source.spread_along(components, values)
        fields = {
            "components": components,
            "singular_values": np.ldexp(np.sqrt(values), source.exponent).astype(dtype),
            "explained_variance": np.ldexp(squares / n, 2 * source.exponent).astype(dtype),
            "explained_variance_ratio": (squares / (total or np.inf)).astype(dtype),
            "solver_report": replace(report, passes=source.passes),
        }
    if used is not None:
        _restore_columns(fields, used, d)
    return fields


def _columns_to_use(
    table: Table, counted: Array | None, request: Request, rows: RowWeights
) -> Array | None:
    """Those that count, less the empty ones if they are most. None is all."""
    (_, d), count = table.shape, request.n_components
    if isinstance(table, SparseTable) and table.n_stored < 64 * d and isinstance(count, Integral):
        occupied = table.occupied() if counted is None else table.occupied() & counted
        if int(count) < min(rows.n_positive, n_occupied := occupied.sum()) and n_occupied < d / 2:
            return np.flatnonzero(occupied)
    return None if counted is None else np.flatnonzero(counted)


def fields_of(
    source: TableSource, finished: Finished, report: SolverReport, n_samples: int, n_columns: int
) -> dict[str, Any]:
    mean = source.mean(source.dtype)
    fields = _fields(finished, report, mean, source.rows, n_samples, n_columns, source.exponent)
    return fields | {"scale": source.deviations()}


def _fields(
    finished: Finished,
    report: SolverReport,
    mean: tuple[Array, Array],
    rows: RowWeights,
    n_samples: int,
    n_columns: int,
    exponent: int = 0,
) -> dict[str, Any]:
    """From a source's units to the user's."""
    values, components, is_noise, left_over, total = finished
    dtype, n_others = components.dtype, min(rows.n_positive, n_columns) - len(components)
    noise_deviation = math.sqrt(left_over / max(n_others, 1) / rows.freedom)
    singular_values = np.sqrt(values)
    deviations = singular_values / math.sqrt(rows.freedom)
    if rows.unit != 1 or exponent:
        singular_values = np.ldexp(singular_values * math.sqrt(rows.unit), exponent)
        deviations = np.ldexp(deviations, exponent)
        noise_deviation = float(np.ldexp(noise_deviation, exponent))
    return {
        "components": components,
        "singular_values": singular_values.astype(dtype, copy=False),
        "explained_variance": (deviations * deviations).astype(dtype, copy=False),
        "explained_variance_ratio": (values / (total or 1)).astype(dtype, copy=False),
        "score_deviations": deviations if is_noise is None else np.where(is_noise, 0, deviations),
        "noise_variance": dtype.type(noise_deviation * noise_deviation),
        "noise_deviation": noise_deviation,
        "mean": mean[0],
        "mean_remainder": mean[1],
        "scale": None,
        "feature_weight": None,
        "n_samples": n_samples,
        "solver_report": report,
    }


def _restore_columns(fields: dict[str, Any], used: Array, d: int) -> None:
    for name, filler in (("components", 0), ("mean", 0), ("mean_remainder", 0), ("scale", 1)):
        if (narrow := fields.get(name)) is not None:
            fields[name] = np.full((*narrow.shape[:-1], d), filler, narrow.dtype)
            fields[name][..., used] = narrow
