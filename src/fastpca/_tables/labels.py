"""Matching the labels of a pandas Series or a dict with those of a table's rows or columns."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastpca._core.types import is_instance

MOST_NAMED = 5  # The number of labels that an error lists.


def has_labels(values: Any) -> bool:
    return isinstance(values, dict) or is_instance(values, "pandas", "Series")


def in_order_of(labels: Any, values: Any, name: str, each: str) -> Any:
    """The values in the order of these labels, which are None for a table that has none."""
    if isinstance(values, Mapping):
        if labels is None:
            raise ValueError(
                f"{name} is a dict, but the {each}s of X have no labels. Pass a list instead."
            )
        if missing := [label for label in labels if label not in values]:
            raise ValueError(f"{name} lacks the {each} labels {listed(missing)}. Add them.")
        return [values[label] for label in labels]
    if labels is None:
        return values
    ours, theirs = values.index, labels
    if isinstance(labels, Sequence):
        theirs = sys.modules["pandas"].Index(list(labels))
    if _are_equal(ours, theirs):
        return values
    by_position = f"To match by position, pass {name}.to_numpy()."
    if _is_default(ours) or _is_default(theirs):
        axis = "index" if each == "row" else "columns"
        # A numbering that starts anew in each part would pick the same values for every part.
        restarts = not ours.is_unique or (_is_default(theirs) and not theirs.is_unique)
        by_label = "give both unique labels" if restarts else f"pass {name}.loc[X.{axis}]"
        raise ValueError(
            f"The index of {name} ({listed(ours)}) differs from the {each} labels of X "
            f"({listed(theirs)}), and one of them is only the default numbering, so either labels "
            f"or positions could be meant. To match by label, {by_label}. {by_position}"
        )
    if not ours.is_unique:
        raise ValueError(
            f"{name} repeats the labels {listed(ours[ours.duplicated()].unique())}, so it cannot "
            f"be matched with the {each}s of X. Give it one value for each label. {by_position}"
        )
    places = ours.get_indexer(theirs)
    if (places < 0).any():
        sliced = " Cross-validation slices by position, so give it both in one order."
        raise ValueError(
            f"{name} lacks the {each} labels {listed(theirs[places < 0].unique())}. Add them."
            f"{sliced * (each == 'row')} {by_position}"
        )
    return values.iloc[places]


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two indexes have the same labels in the same order, whatever types store them."""
    if len(first) == len(second) and first.dtype != second.dtype:
        first, second = first.astype(object), second.astype(object)
    return bool(first.equals(second))


def _is_default(index: Any) -> bool:
    """Whether it counts from 0, perhaps anew in each part, as after `concat` or in Dask."""
    if index.dtype.kind not in "iu" or index.hasnans:
        return False
    numbers = index.to_numpy(np.int64)
    return bool(((np.diff(numbers, prepend=-1) == 1) | (numbers == 0)).all())


def listed(labels: Any) -> str:
    named = ", ".join(map(repr, labels[:MOST_NAMED]))
    return named if len(labels) <= MOST_NAMED else f"{named} and {len(labels) - MOST_NAMED:,} more"
