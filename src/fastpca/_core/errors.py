"""Exceptions for input that cannot be used, and the one way to warn."""

import sys
import warnings
from types import FrameType

# Packages whose frames can stand between the user's call and a warning: pipelines and searches
# run through scikit-learn and joblib, and decorators through NumPy and contextlib.
INTERMEDIARIES = ("fastpca", "sklearn", "joblib", "numpy", "contextlib", "abc")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however many calls lie between it and here."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in INTERMEDIARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class InvalidInputError(ValueError, TypeError):
    """Data or a parameter of the wrong kind. Like scikit-learn's, it is caught as either base."""


class UnsupportedInputError(InvalidInputError, NotImplementedError):
    """Input that one option cannot take, which scikit-learn reports as not implemented."""


class MissingValueError(ValueError):
    """The input holds NaN. ProbabilisticPCA catches this, and goes on to EM."""


class NotFiniteError(ArithmeticError):
    """A pass met NaN, infinity or overflow, and stopped. Its caller works out which it was."""
