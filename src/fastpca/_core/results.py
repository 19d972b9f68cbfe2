"""What a fit returns, and the plain form in which it is stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastpca._core.types import FLOAT64, Array, DType, split_mean

FORMAT = 2  # Of pickles and of model files alike.
# For each older format whose state differs, the function that turns it into the next format's.
Migrations = Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """State for a pickle, with the number of its format."""
    return {**state, "fastpca_format": FORMAT}


def unstamp(state: dict[str, Any], migrations: Migrations | None = None) -> dict[str, Any]:
    """A pickle's state in today's format, without the number."""
    state = dict(state)
    if (found := state.pop("fastpca_format", None)) not in range(1, FORMAT + 1):
        raise ValueError(
            f"This pickle has format {found}, and this fastpca reads up to format {FORMAT}. "
            "Upgrade fastpca to load it."
        )
    return migrate(state, found, migrations or {})


def migrate(state: dict[str, Any], found: int, migrations: Migrations) -> dict[str, Any]:
    """Bring the state of a pickle or of a model file from the format found to today's."""
    for older in range(found, FORMAT):
        state = migrations.get(older, dict)(state)
    return state


class _Stored:
    """A value whose pickles carry the number of their format."""

    def __getstate__(self) -> dict[str, Any]:
        return stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unstamp(state))


@dataclass(frozen=True, init=False)
class SolverReport(_Stored):
    """How a fit was computed.

    Attributes
    ----------
    route : str
        The method that gave the result: "scatter", "gram", "krylov", "svd" or "randomized"; for a
        kernel matrix also "dense" or "nystroem"; or an estimator's own, "em" or "pursuit".
    reason : str
        Why it was chosen, and what was tried before it.
    passes : int
        How many times the data, or the kernel matrix, was read.
    error : float or None
        The estimated error, as a multiple of what the accuracy contract allows: at most 1 meets
        it. None for routes outside the contract.

    Examples
    --------
    >>> import fastpca
    >>> report = fastpca.decompose([[1, 2, 0], [3, 5, 1]], 1).solver_report
    >>> report.route, report.passes, report.error <= 1
    ('gram', 3, True)
    """

    __module__ = "fastpca"

    route: str
    reason: str
    passes: int
    error: float | None

    def __init__(self, route: str, reason: str, passes: int, error: float | None) -> None:
        # A frozen dataclass's own constructor takes three times as long, which a tiny fit feels.
        self.__dict__.update(route=route, reason=reason, passes=passes, error=error)


@dataclass(frozen=True, eq=False)
class Decomposition(_Stored):
    """The result of `decompose`. It and its arrays are read-only.

    Attributes
    ----------
    components : ndarray of shape (n_components, n_features)
        Orthonormal rows, by decreasing variance.
    singular_values, explained_variance, explained_variance_ratio : ndarray of shape (n_components,)
        As for `PCA`.
    score_deviations : ndarray of shape (n_components,)
        What whitening divides by, in float64: each standard deviation, or 0 for a component
        that is only rounding noise. It stays finite where the variance overflows.
    noise_variance : float
        The mean of the other min(n_samples, n_features) - n_components variances.
    noise_deviation : float
        Its square root, which also stays finite.
    mean, mean_remainder : ndarray of shape (n_features,)
        The column means, and their rounding errors. Zeros with ``center=False``.
    scale : ndarray of shape (n_features,) or None
        What ``standardize=True`` divided the columns by.
    feature_weight : ndarray of shape (n_features,) or None
        What the columns were then multiplied by.
    n_samples : int
        Rows in the data.
    solver_report : SolverReport
        How the result was computed.
    noise_dof : float
        The degrees of freedom of the discarded variances: their squared sum over their sum of
        squares, or 0 if there are none. An iterative route only estimates it.

    Examples
    --------
    >>> import fastpca
    >>> result = fastpca.decompose([[0, 0], [3, 4], [6, 8]], 1)
    >>> result.components.round(6), result.score_deviations.round(6)
    (array([[0.6, 0.8]]), array([5.]))
    """

    __module__ = "fastpca"

    components: Array
    singular_values: Array
    explained_variance: Array
    explained_variance_ratio: Array
    score_deviations: Array
    noise_variance: float
    noise_deviation: float
    mean: Array
    mean_remainder: Array
    scale: Array | None
    feature_weight: Array | None
    n_samples: int
    solver_report: SolverReport
    noise_dof: float = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        read_only(self)


def read_only(result: Decomposition) -> Decomposition:
    """Lock its arrays, for users. An estimator leaves them writable, as scikit-learn does."""
    for value in vars(result).values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    return result


@np.errstate(over="ignore", under="ignore")
def rounded(result: Decomposition, dtype: DType | None) -> Decomposition:
    """The result in this dtype, which differs from its own if the input needed float64."""
    if dtype is None or dtype == result.components.dtype:
        return result
    names = ["components", "singular_values", "explained_variance", "explained_variance_ratio"]
    names += ["scale"] * (result.scale is not None)
    changes = {name: getattr(result, name).astype(dtype) for name in names}
    mean, remainder = split_mean(result.mean, result.mean_remainder, dtype)
    sizes = np.append(changes.get("scale", []), result.singular_values[:1].max(initial=0) or 1)
    limits = np.finfo(dtype)
    if np.isinf(mean).any() or not ((limits.tiny <= sizes) & (sizes <= limits.max)).all():
        raise ValueError(f"The data is beyond the range of {dtype}. Rescale it, or use float64.")
    noise = dtype.type(result.noise_variance)
    return replace(result, **changes, mean=mean, mean_remainder=remainder, noise_variance=noise)


def assemble(
    components: Array,
    singular_values: Array,
    deviations: Array,
    ratios: Array,
    noise_deviation: float,
    mean: tuple[Array, Array],
    n_samples: int,
    report: SolverReport,
    *,
    is_noise: Array | None = None,
    scale: Array | None = None,
    noise_dof: float = 0.0,
) -> Decomposition:
    """A method's float64 findings, in the user's units, rounded to the dtype of its components."""
    dtype = components.dtype
    variances = deviations * deviations
    if dtype is not FLOAT64:
        mean, scale = split_mean(*mean, dtype), None if scale is None else np.asarray(scale, dtype)
        singular_values, ratios = np.asarray(singular_values, dtype), np.asarray(ratios, dtype)
        variances = np.asarray(variances, dtype)
    fields = {
        "components": components,
        "singular_values": singular_values,
        "explained_variance": variances,
        "explained_variance_ratio": ratios,
        "score_deviations": deviations if is_noise is None else np.where(is_noise, 0, deviations),
        "noise_variance": dtype.type(noise_deviation * noise_deviation),
        "noise_deviation": noise_deviation,
        "mean": mean[0],
        "mean_remainder": mean[1],
        "scale": scale,
        "feature_weight": None,
        "n_samples": n_samples,
        "solver_report": report,
        "noise_dof": noise_dof,
    }
    # A frozen dataclass's constructor would take a tenth of the time of a tiny fit.
    object.__setattr__(result := object.__new__(Decomposition), "__dict__", fields)
    return result


@dataclass(frozen=True, eq=False)
class RollingDecomposition(_Stored):
    """The result of `rolling`, with one entry for each window.

    Attributes
    ----------
    components : ndarray of shape (n_windows, n_components, n_features)
        Orthonormal rows, by decreasing variance. Each has a nonnegative cosine with the same
        component of the previous window.
    explained_variance, explained_variance_ratio : ndarray of shape (n_windows, n_components)
        As for `PCA`.
    scores : ndarray of shape (n_windows, n_components)
        The scores of the window's last row, on the window's components.
    labels : Index or ndarray of shape (n_windows,)
        That row's entry in a pandas frame's index, or else its position.

    Examples
    --------
    >>> import fastpca
    >>> result = fastpca.rolling([[0, 1], [2, 1], [4, 1], [6, 1]], 3, 1)
    >>> result.components.shape, result.labels, result.scores[:, 0].round(6)
    ((2, 1, 2), array([2, 3]), array([2., 2.]))
    """

    __module__ = "fastpca"

    components: Array
    explained_variance: Array
    explained_variance_ratio: Array
    scores: Array
    labels: Any


@dataclass(frozen=True, eq=False)
class Choice(_Stored):
    """A rule's number of components, and the curve behind it.

    Attributes
    ----------
    rule : str
        Its name.
    n_components : int
        The number chosen, which may be 0.
    candidates : ndarray
        The numbers of components along the curve.
    curve : ndarray
        What the rule looked at. Its function says what that is.
    threshold : ndarray or None
        What the curve was compared with, if anything.

    Examples
    --------
    >>> from fastpca import selection
    >>> choice = selection.variance_threshold([[2, 0], [-2, 0], [0, 1], [0, -1]], 0.7)
    >>> choice.n_components, choice.candidates, choice.curve.round(6)
    (1, array([1, 2]), array([0.8, 1. ]))
    """

    __module__ = "fastpca.selection"

    rule: str
    n_components: int
    candidates: Array = field(repr=False)
    curve: Array = field(repr=False)
    threshold: Array | None = field(default=None, repr=False)


def as_text_table(rows: list[list[str]]) -> str:
    """With the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line) for line in lines)
