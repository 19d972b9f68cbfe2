"""The fit as a function: from the user's data and options to results in the user's units."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpca import _backends
from fastpca._parameters import Request, check_flag
from fastpca._results import Decomposition, SolverReport
from fastpca._solvers import small
from fastpca._solvers.finish import Finished
from fastpca._solvers.solve import solve
from fastpca._sources.dense import DenseSource, split_mean
from fastpca._sources.inputs import as_table, as_weights
from fastpca._sources.passes import plain_mean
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
    X : array-like or DataFrame of shape (n_samples, n_features)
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
            return _fields(finished, report, split_mean(mean, remainder, table.dtype), rows, n)

    used = None if weights is None or weights.all() else np.flatnonzero(weights)
    source = DenseSource(
        table if used is None else Selected(table, used),
        backend,
        rows,
        weights if weights is None or used is None else weights[used],
        center=bool(center),
        standardize=bool(standardize),
    )
    # Overflow and NaN are looked for where they matter, and a variance may rightly be infinite.
    with np.errstate(all="ignore"):
        finished, report = solve(source, request)
        fields = _fields(finished, report, source.mean(table.dtype), rows, n, source.exponent)
        fields.update(scale=source.deviations(), feature_weight=weights)
        if used is not None:
            _restore_ignored_columns(fields, table, used, source)
    return fields


def _fields(
    finished: Finished,
    report: SolverReport,
    mean: tuple[Array, Array],
    rows: RowWeights,
    n_samples: int,
    exponent: int = 0,
) -> dict[str, Any]:
    """From a source's units to the user's."""
    values, components, is_noise, left_over, total = finished
    dtype, (count, d) = components.dtype, components.shape
    noise_deviation = math.sqrt(left_over / max(min(rows.n_positive, d) - count, 1) / rows.freedom)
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


def _restore_ignored_columns(
    fields: dict[str, Any], table: Table, used: Array, source: DenseSource
) -> None:
    d = table.shape[1]
    for name, filler in (("components", 0), ("mean", 0), ("mean_remainder", 0), ("scale", 1)):
        if (narrow := fields[name]) is not None:
            fields[name] = np.full((*narrow.shape[:-1], d), filler, narrow.dtype)
            fields[name][..., used] = narrow
    if source.center:
        ignored = np.setdiff1d(np.arange(d), used)
        fields["mean"][ignored] = plain_mean(Selected(table, ignored), source.rows)
