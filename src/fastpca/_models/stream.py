"""The fitted state of a stream: a summary, and attributes that wait until they are read."""

import math
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from fastpca._core.devices import Device, on_host
from fastpca._core.parameters import as_dtype
from fastpca._core.results import Decomposition, SolverReport, rounded
from fastpca._core.types import FLOAT64, Array
from fastpca._methods.stream import resume, tracking
from fastpca._methods.stream.decompose import decompose
from fastpca._methods.stream.factors import Budget, folded, settled
from fastpca._methods.stream.summary import Columns, Summary
from fastpca._models.gaussian import GaussianModel
from fastpca._models.state import Fitted, State, holding, swap
from fastpca._operators.weights import as_weights
from fastpca._tables.arrays import ArrayTable
from fastpca._tables.base import Table

# The entries of `Summary.plain`. Its columns are the u in use, apart from the g that are ignored.
_SUMMARY = {
    "n_rows": int,
    "n_positive": int,
    "total": Fitted(kind=float, test=lambda total: 0 < total < math.inf),
    "pairs": float,
    "mean": Fitted("u", "float64", finite=True),
    "remainder": Fitted("u", "float64", finite=True),
    "dtype": Fitted(kind=str, test=("float32", "float64").__contains__),
    "resolutions": Fitted("u", "float64", finite=True, kind=Array | float),
    "factor": Fitted("r u", "float64", finite=True),
    "is_triangle": bool,
    "discarded": Fitted("2 u", "float64", finite=True, kind=Array | None),
    "ignored_means": Fitted("g", "float64", optional=True),
}


class StreamModel(GaussianModel):
    """It decomposes, stores and restores its summary. `IncrementalPCA` adds the rows."""

    _ARRAY_PARAMETERS = ("feature_weight",)
    # For older pickles, and for subclasses that set only scikit-learn's parameters.
    standardize: bool = False
    half_life: float | None = None
    feature_weight: Any = None

    var_: Annotated[Array, Fitted("d")]
    n_samples_seen_: Annotated[int, Fitted(kind=float)]  # scikit-learn's may be a float.
    batch_size_: Annotated[int, Fitted(optional=True)]
    _summary: Annotated[Summary | None, Fitted(kind=_SUMMARY)] = None
    # n_components and standardize as they were when rows last came, for the lazy decomposition.
    _asked: Annotated[tuple[int | None, bool], Fitted()]
    _has_warned: Annotated[bool, Fitted()] = False
    # A cache for the next reading, which is never stored.
    _tracked: Annotated[tracking.Tracked | None, Fitted(optional=True)] = None

    def _weights_of(self, table: Table) -> Array | None:
        return as_weights(self.feature_weight, table, "feature_weight", "column")

    def _weights_for(self, width: int, labels: Array | None) -> Array | None:
        """The same, when there are no rows to hand."""
        table = ArrayTable(np.zeros((1, width)))
        table.column_labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
        return self._weights_of(table)

    def _with_summary(
        self, summary: Summary, budget: Budget, names: Array | None, device: Device | None
    ) -> Self:
        """A new model with this summary, and none of the attributes that need a decomposition."""
        fields = {
            "summary": summary,
            "asked": (budget.n_components, budget.standardize),
            "has_warned": summary.discarded is not None,
            "n_samples_seen": summary.counts.n_rows + summary.n_waiting,
            "n_features_in": summary.n_columns,
            "feature_weight": copy(summary.columns.all_weights),
        }
        if "batch_size_" in self.__dict__:
            fields["batch_size"] = self.batch_size_
        if summary.waiting:  # Otherwise the next reading cannot tell what came after the last.
            fields["tracked"] = self._tracked
        return self._with_fit(fields, names, device)

    def _decomposed(self, report: SolverReport | None = None) -> Self:
        """A new model that has those attributes too. A report replaces the summary's own."""
        (found, variances), tracked = self._decomposition()
        found = found if report is None else replace(found, solver_report=report)
        if (dtype := as_dtype(self.dtype)) is not None:
            with np.errstate(over="ignore", under="ignore"):
                found, variances = rounded(found, dtype), variances.astype(dtype)
        fields = {"var": variances, "tracked": tracked}
        model = self._with_decomposition(found, self._labels_of_columns(), self._device, **fields)
        if not (counts := tracked.counts).are_equal() or counts.total != counts.n_rows:
            model._n_effective = counts.effective_count()
            model._is_weighted = not counts.are_equal()
        return holding(self, self.__dict__ | model.__dict__)

    @np.errstate(all="ignore")
    def _decomposition(self) -> tuple[tuple[Decomposition, Array], tracking.Tracked]:
        """From the last reading if only a few rows came since, and otherwise from the summary."""
        summary, last = self._summary, self._tracked
        assert summary is not None
        if as_dtype(self.dtype) is FLOAT64:  # It may have come from a model with another dtype.
            summary = summary._replace(dtype=FLOAT64)
        if (tracked := tracking.followed(last, summary)) is None:
            summary, waiting = settled(summary), summary.waiting
            tracked = tracking.started(last, summary, waiting)
        pause = 0 if last is None else max(last.pause - 1, 0)
        if tracked is not None:
            if found := tracking.decomposed(tracked, summary, *self._asked):
                return found
            summary, pause = settled(summary), tracking.PAUSE
        return decompose(summary, *self._asked), tracking.Tracked(summary.counts, pause=pause)

    def _resumed(self) -> Self:
        """A snapshot to add rows to. If only public attributes were set, they give its summary."""
        model = holding(self, self.__dict__)
        if model._summary is not None or model.__dict__.get("n_samples_seen_") == 0:
            return model
        needed = (*resume.ATTRIBUTES, "scale_") if self.standardize else resume.ATTRIBUTES
        state = {name: on_host(model.__dict__.get(name)) for name in needed}
        if len(missing := [name for name in needed if state[name] is None]) == len(needed):
            return model
        if missing:
            raise ValueError(
                f"This IncrementalPCA has fitted attributes, but it lacks {', '.join(missing)}, "
                "so its stream cannot go on. Set those too, or call fit to start afresh."
            )
        weights, width = on_host(model._feature_weight), np.size(state["mean_"])
        if weights is None:
            weights = model._weights_for(width, model._labels_of_columns())
        summary = resume.summary_of_attributes(state, Columns.of(weights), self.half_life)
        asked = (summary.height, bool(self.standardize))
        added = {"_summary": summary, "_asked": asked, "_has_warned": True}
        added |= {"_feature_weight": weights, "n_features_in_": width}
        return holding(self, model.__dict__ | added)

    def __sklearn_is_fitted__(self) -> bool:
        state = self.__dict__
        summary = state.get("_summary")
        return "components_" in state or (summary is not None and summary.counts.total > 0)

    def _snapshot(self) -> Self:
        """Decompose the summary if need be, and publish that unless more rows came meanwhile."""
        model = super()._snapshot()
        if "components_" in model.__dict__:
            return model
        decomposed = model._decomposed()
        swap(self, decomposed, model)
        return decomposed

    def _is_lazy(self, name: str) -> bool:
        """Whether reading this attribute may have to wait for a decomposition."""
        rule = self._DECLARED.get(name)
        return rule is not None and not rule.optional and self.__sklearn_is_fitted__()

    if not TYPE_CHECKING:  # Or type checkers would accept any misspelled attribute.

        def __getattr__(self, name: str) -> Any:
            return object.__getattribute__(self._snapshot() if self._is_lazy(name) else self, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name not in self.__dict__ and self._is_lazy(name):
                self._snapshot()  # A later decomposition would undo the edit.
            restores = name in ("n_samples_seen_", "var_") and self._summary is not None
            if restores and not np.array_equal(on_host(value), on_host(self.__dict__.get(name))):
                # These belong to another state, so the stream goes on from the attributes.
                if self.__sklearn_is_fitted__():
                    self._snapshot()
                del self._summary
                self.__dict__.pop("_tracked", None)
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        lazy = filter(self._is_lazy, self._DECLARED) if self._summary is not None else ()
        return sorted({*super().__dir__(), *lazy})

    def _n_rows(self) -> int:
        if (summary := self._summary) is None:
            return super()._n_rows()
        return summary.counts.n_positive + summary.n_waiting

    def _n_columns(self) -> int:
        return super()._n_columns() if self._summary is None else self.n_features_in_

    def _column_deviations(self) -> Array:
        summary = self._resumed()._summary
        assert summary is not None
        rows = settled(summary).counts.as_weights()
        return np.sqrt(self.var_ * (rows.total / rows.dof))

    def _truncated(self, count: int) -> Self:
        model = super()._truncated(count)
        if self._summary is not None:
            model._asked = (count, self._asked[1])
        return model

    def _for_workers(self) -> Self:
        model = super()._for_workers()
        for name in ("_summary", "_tracked"):  # They are large, and no map reads them.
            model.__dict__.pop(name, None)
        return model

    @classmethod
    def _is_consistent(cls, state: State, sizes: dict[str, int]) -> bool:
        summary, weights = state["_summary"], state["_feature_weight"]
        n_used = sizes["d"] if weights is None else int(np.count_nonzero(weights))
        return (
            super()._is_consistent(state, sizes)
            and state["_asked"][0] in (None, sizes["k"])
            and 0 < summary["n_positive"] <= summary["n_rows"]
            and 0 < n_used == sizes["u"] == sizes["d"] - sizes.get("g", 0)
            and (sizes["r"] == n_used if summary["is_triangle"] else sizes["r"] <= n_used)
        )

    def __getstate__(self) -> State:
        state = super().__getstate__()
        state.pop("_tracked", None)
        if state.get("_summary") is not None:
            with np.errstate(all="ignore"):
                state["_summary"] = folded(settled(state["_summary"])).plain()
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if (plain := self.__dict__.get("_summary")) is not None:
            self._summary = Summary.of(plain, copy(self._feature_weight))
