"""Control limits by theory, for Gaussian rows."""

import math

from scipy.special import chdtri, fdtri, ndtri

from fastpca._types import Array


def t2_limit(count: int, n: int, confidence: float) -> float:
    """For a new row, when the mean and the variances come from n others."""
    if not count:
        return 0.0
    return count * (n * n - 1) / (n * (n - count)) * float(fdtri(count, n - count, confidence))


def q_limit(others: Array, confidence: float) -> float:
    """From the variances that the model leaves out, by Jackson and Mudholkar's approximation."""
    if not others.any():
        return 0.0
    first, second, third = (float(((others / others[0]) ** power).sum()) for power in (1, 2, 3))
    power = 1 - 2 * first * third / (3 * second**2)
    if power < 0.001:  # It fails when one variance stands far above many.
        return box_limit(first * others[0], second / first * others[0], confidence)
    spread = float(ndtri(confidence)) * power * math.sqrt(2 * second) / first
    base = max(1 + spread + second * power * (power - 1) / first**2, 0)
    return float(first * others[0] * base ** (1 / power))


def box_limit(total: float, typical: float, confidence: float) -> float:
    """For equal variances of this size, with this sum."""
    return float(typical * chdtri(total / typical, 1 - confidence)) if total and typical else 0.0
