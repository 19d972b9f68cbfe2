"""The fit as a function: from the user's data and options to results in the user's units."""

import math
import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpca import _backends, _progress
from fastpca._devices import active, device_of
from fastpca._parameters import RULES, Request, check_flag
from fastpca._results import Decomposition, SolverReport
from fastpca._selection.rules import choose
from fastpca._selection.spectrum import spectrum
from fastpca._solvers import small
from fastpca._solvers.finish import Finished
from fastpca._solvers.solve import solve
from fastpca._sources.inputs import as_weights, table_to_fit
from fastpca._sources.matrices import backend_for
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
        The data, which may be with Dask or on a GPU. It is never modified.
    n_components : int, float, str or None, default=None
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
        The components, their variances, and how they were computed. The arrays are NumPy's.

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
    table = table_to_fit(X, sample_weight, feature_weight)
    with active(device_of(X)):
        fields = fit(table, request, center, standardize, sample_weight, feature_weight)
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
    (n, d), count = table.shape, request.n_components
    plain = center is True and standardize is False and sample_weight is feature_weight is None
    if plain and request.svd_solver == "auto" and (count is None or type(count) is int):
        solved = small.solve(table, d if count is None else count, _backends.current())
        if solved is not None:
            finished, report, mean, remainder = solved
            means = split_mean(mean, remainder, table.dtype)
            return _fields(finished, report, means, RowWeights.of(n, None), n, d)

    weights = as_weights(feature_weight, d, "feature_weight", "column")
    source = source_of(table, center, standardize, sample_weight, weights, count)
    # Overflow and NaN are looked for where they matter, and a variance may rightly be infinite.
    with np.errstate(all="ignore"), _progress.task():
        n_columns = d if weights is None else int(np.count_nonzero(weights))
        chosen = _by_rule(source, request) if count in RULES else None
        fields = fields_of(source, *solve(source, request, chosen), n, n_columns)
        fields["feature_weight"] = weights
        _restore_columns(fields, source, d)
        if weights is not None and n_columns < d and center:
            ignored = np.flatnonzero(weights == 0)
            fields["mean"][ignored] = plain_mean(Selected(table, ignored), source.rows)
    return fields


def source_of(
    table: Table,
    center: bool,
    standardize: bool,
    sample_weight: ArrayLike | None,
    feature_weight: ArrayLike | None,
    count: object = None,
) -> TableSource:
    """Without columns of weight 0, nor empty ones if they are most, and `count` allows."""
    check_flag("center", center)
    check_flag("standardize", standardize)
    n, d = table.shape
    rows = RowWeights.of(n, as_weights(sample_weight, n, "sample_weight", "row"))
    weights = as_weights(feature_weight, d, "feature_weight", "column")
    is_used = None if weights is None or weights.all() else weights > 0
    if isinstance(table, SparseTable) and table.n_stored < 64 * d and isinstance(count, Integral):
        occupied = table.occupied() if is_used is None else table.occupied() & is_used
        if int(count) < min(rows.n_positive, n_occupied := occupied.sum()) and n_occupied < d / 2:
            is_used = occupied
    used = None if is_used is None else np.flatnonzero(is_used)
    if used is not None:
        table, weights = Selected(table, used), None if weights is None else weights[used]
    source = TableSource(
        table,
        backend_for(table),
        rows,
        weights,
        center=bool(center),
        standardize=bool(standardize),
    )
    source.columns = used
    return source


def _by_rule(source: TableSource, request: Request) -> int:
    request.target(source.rows.n_positive, source.shape[1])  # It may refuse.
    choice = choose(request.n_components, source, spectrum(source), request.random_state)
    if not choice.n_components:
        warnings.warn(
            f"n_components={choice.rule!r} finds no component above the noise. One is kept, and "
            "may mean nothing. If the columns' units differ, try standardize=True.",
            stacklevel=5,
        )
    return max(choice.n_components, 1)


def truncated_svd(table: Table, request: Request) -> dict[str, Any]:
    """The uncentered fit, with variances of scores about their mean, over the number of rows."""
    (n, d), dtype = table.shape, table.dtype
    source = source_of(table, False, False, None, None, request.n_components)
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
    _restore_columns(fields, source, d)
    return fields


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


def _restore_columns(fields: dict[str, Any], source: TableSource, d: int) -> None:
    if (used := source.columns) is None:
        return
    for name, filler in (("components", 0), ("mean", 0), ("mean_remainder", 0), ("scale", 1)):
        if (narrow := fields.get(name)) is not None:
            fields[name] = np.full((*narrow.shape[:-1], d), filler, narrow.dtype)
            fields[name][..., used] = narrow
