"""Messages for the common ways in which a file of numbers is read wrongly."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from fastpca._core.errors import warn

_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]*,\d+([eE][-+]?\d+)?\s*")
_PRINTED_VECTOR = re.compile(r"\[\s*[-+]?\d")
# What pandas, Polars and Arrow call an index with no name that was saved to CSV (once or twice)
# or to Parquet.
_SAVED_INDEX = frozenset(("Unnamed: 0", "Unnamed: 0.1", "", "__index_level_0__"))


def cure_for_text(texts: Iterable[str], n_columns: int) -> str | None:
    """The cause and the cure, if one of these entries shows how the file was misread."""
    for text in texts:
        if _DECIMAL_COMMA.fullmatch(text):
            return (
                f"{text!r} looks like a number with a decimal comma. Read the file with "
                "decimal=',' in pandas or decimal_comma=True in Polars, or with thousands=',' if "
                "the comma groups digits."
            )
        if _PRINTED_VECTOR.match(text):
            return (
                "It holds vectors that were turned into text, as CSV files and Dask's frames do "
                "to a column of lists. Pass the vectors as the rows of a 2D array."
            )
        for separator in _SEPARATORS if n_columns == 1 else ():
            if separator in text.strip():
                return cure_for_separator(separator)
    return None


def cure_for_separator(separator: str) -> str:
    return (
        "The whole table is one column of text, so the file was probably read with the wrong "
        f"separator. It seems to use {_SEPARATORS[separator]}: read it with sep={separator!r} in "
        f"pandas or separator={separator!r} in Polars."
    )


def text_in(error: Exception) -> list[str]:
    """The text that a failed conversion to float quotes, if any."""
    quoted = re.findall(r"to float: [\w.(]*['\"](.*)['\"]", str(error))
    return [text.replace("\\t", "\t") for text in quoted]


def warn_of_saved_index(labels: Sequence[Any] | None, feature_weight: Any = None) -> None:
    """Row numbers vary so much that they would be the first component."""
    if not labels or type(labels[0]) is not str:  # A file's header gives only strings.
        return
    for column, label in enumerate(labels):
        is_index = type(label) is str and label in _SAVED_INDEX
        if is_index and (feature_weight is None or feature_weight[column]):
            warn(
                f"The column {label!r} looks like an index that was saved with the table, and it "
                "is being fitted as data. Drop it, or read the file with index_col=0 in pandas. "
                "If it is data, rename it."
            )
            return
