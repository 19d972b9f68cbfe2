"""What all estimators share: column names, checks of new rows, and pickling."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastpca._results import stamp, unstamp
from fastpca._sources.inputs import as_table
from fastpca._sources.tables import Table
from fastpca._types import Array


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A fit changes the model in one step, at its end."""

    _FITTED_MARK: ClassVar[str]  # The attribute that only a fitted model has.

    def _names_of(self, X: object) -> Array | None:
        """Column names, read without touching this model, which a failed fit leaves as it was."""
        if type(X) is np.ndarray:
            return None
        reader = _NameReader()
        validate_data(reader, X, skip_check_array=True)
        return getattr(reader, "feature_names_in_", None)

    def _set_names(self, names: Array | None) -> None:
        if names is None:
            self.__dict__.pop("feature_names_in_", None)
        else:
            self.feature_names_in_ = names

    def __sklearn_is_fitted__(self) -> bool:
        return self._FITTED_MARK in self.__dict__

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _n_columns(self) -> int:
        return self.n_features_in_

    def _read(self, X: ArrayLike) -> Table:
        self._require_fit()
        return self._read_columns(X)

    def _read_columns(self, X: ArrayLike) -> Table:
        """New rows, which must have the columns of the fit."""
        table, width = as_table(X), self._n_columns()
        if type(X) is not np.ndarray or "feature_names_in_" in self.__dict__:
            validate_data(self, X, reset=False, skip_check_array=True)
        if table.shape[1] != width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting {width} "
                f"features as input. {self._cure_for_width(table)}"
            )
        return table

    def _cure_for_width(self, table: Table) -> str:
        return "Pass the columns that it was fitted on."

    def _read_scores(self, X: ArrayLike) -> Table:
        scores = as_table(X, least_columns=0)
        if scores.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but the model has {self._n_features_out} "
                "components. Pass scores, as transform gives them."
            )
        return scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return stamp(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(unstamp(state))


class _NameReader(BaseEstimator):
    """A stand-in on which scikit-learn records column names."""
