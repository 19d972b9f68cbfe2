"""The components of a summary, by the solvers that any table gets."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastpca import _backends, _progress
from fastpca._backends.interface import Summary
from fastpca._decompose import fields_of
from fastpca._parameters import Request
from fastpca._results import SolverReport
from fastpca._solvers import contract
from fastpca._solvers.solve import solve
from fastpca._sources.passes import Centered
from fastpca._sources.source import TableSource
from fastpca._sources.summaries import about_zero, summarize
from fastpca._sources.tables import ArrayTable
from fastpca._sources.weights import RowWeights
from fastpca._stream.summary import StreamSummary
from fastpca._types import Array, DType


class FactorSource(TableSource):
    """A summary's factor in place of the centered rows, whose scatter it has."""

    def __init__(self, summary: StreamSummary, standardize: bool, least_height: int = 1) -> None:
        rows = summary.counts.as_weights()
        table = ArrayTable(summary.factor(unit=rows.unit, least_height=least_height))
        table.resolution = float(np.max(summary.resolutions))
        table.resolutions = np.broadcast_to(summary.resolutions, table.shape[1])
        super().__init__(
            table, _backends.current(), rows, None, center=True, standardize=standardize
        )
        self.summary = summary

    def _read(self, precision: DType, products: bool) -> Summary:
        rows = RowWeights.of(self.shape[0], None)
        found, passes = summarize(self.table, rows, precision, products, self.backend)
        found, self.passes = about_zero(found, rows.total), self.passes + passes
        exponents = 0 if self._exponents is None else -self._exponents
        mean, remainder = np.ldexp([self.summary.mean, self.summary.remainder], exponents)
        self._lacking = np.zeros(len(mean))
        if self.summary.discarded is not None:
            self._lacking = np.ldexp(self.summary.discarded.norms / self.rows.unit**0.5, exponents)
        return found._replace(
            mean=mean, remainder=remainder, squares=found.squares + self._lacking**2
        )

    def _matrix(self, precision: DType, *, center: bool | None = None) -> Centered:
        return super()._matrix(precision, center=False)

    def residual(self, vectors: Array) -> float:
        lacking = self._lacking if self._scale is None else self._lacking * self._scale
        return super().residual(vectors) + float((lacking**2).sum())


@np.errstate(all="ignore")
def decompose(summary: StreamSummary, count: int | None, standardize: bool) -> dict[str, Any]:
    """The fields of a `Decomposition`, and the columns' variances."""
    source = FactorSource(
        summary, standardize, count or min(summary.counts.n_positive, len(summary.mean))
    )
    source.dtype = summary.dtype
    with _progress.task():
        finished, report = solve(source, Request(count), count)
    fields = fields_of(source, finished, report, summary.counts.n_rows, source.shape[1])
    fields["variances"] = ((source.norms() / summary.counts.total**0.5) ** 2).astype(summary.dtype)
    fields["solver_report"] = _report(report, source, fields)
    return fields


def _report(report: SolverReport, source: FactorSource, fields: dict[str, Any]) -> SolverReport:
    summary = source.summary
    if summary.discarded is None:
        return replace(report, reason=f"an exact summary of the rows; {report.reason}", passes=1)
    bounds = summary.discarded.bounds / (1 if fields["scale"] is None else fields["scale"])
    bound = bounds.max() / (source.rows.freedom * source.rows.unit) ** 0.5
    deviations = fields["score_deviations"]
    allowed = np.hypot(
        deviations[-1] * contract.TOLERANCE[summary.dtype] ** 0.5,
        deviations[0] * contract.FLOOR[summary.dtype] ** 0.5,
    )
    reason = f"a low-rank summary of the rows: each variance is too low by {bound**2:.3g} at most"
    error = max(float((bound / allowed) ** 2) if bound else 0, report.error or 0)
    return SolverReport(report.route, reason, 1, error)
