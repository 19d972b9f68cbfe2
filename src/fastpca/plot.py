"""Pictures of a fitted model, with matplotlib. Each function returns the axes that it drew on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpca import diagnostics
from fastpca._core.devices import on_host
from fastpca._core.errors import InvalidInputError
from fastpca._core.parameters import check_choice, check_count, check_flag, check_fraction
from fastpca._core.types import FLOAT64, Array, MatrixLike
from fastpca._models.analysis import drawing
from fastpca._models.analysis.correlations import correlations_of
from fastpca._models.analysis.drawing import PLAIN, Axes
from fastpca._models.analysis.limits import q_by_model
from fastpca._models.analysis.reading import Reading, as_labels, fitted, require_rows, shares_of
from fastpca._models.analysis.rotating import Rotation, reading_of, spectrum_of
from fastpca._models.resistant_pca import ResistantPCA
from fastpca._tables import open_table
from fastpca._tables.grid import Grid
from fastpca._tables.open import open_vector

__all__ = [
    "biplot",
    "component_images",
    "control_chart",
    "correlation_circle",
    "cumulative_variance",
    "loadings",
    "outlier_map",
    "scores",
    "scree",
]


ALL_LABELLED, MOST_OUTLYING = 50, 15  # Rows.
FLATTEST = 5  # On one scale, a cloud any longer than this for its width would be a line.
SUPPLEMENTARY = "#1f63b4"


def scree(
    model: object,
    *,
    log: bool = False,
    errors: bool = False,
    n_effective: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each component's share of the variance.

    Parameters
    ----------
    model : estimator or Rotation
        Any fitted estimator, or a rotation of one.
    log : bool, default=False
        Use a logarithmic axis, on which small components show.
    errors : bool, default=False
        Draw `diagnostics.variance_errors` as bars, for a linear estimator.
    n_effective : float, default=None
        The number of independent rows, for those bars. Giving it draws them too.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> plot.scree(model).get_ylabel()
    'Explained variance (%)'
    """
    check_flag("errors", errors)
    error = None
    if errors or n_effective is not None:
        reading = Reading(model)
        model, error = reading.model, reading.relative_error(n_effective)
    shares = 100 * diagnostics.summary(model)["proportion"]
    shares = np.where(shares > 0, shares, np.nan) if log else shares
    ax = drawing.by_component(shares, ax)
    if error is not None:
        drawing.error_bars(shares, shares * error, ax)
    ax.set(xlabel="Component", ylabel="Explained variance (%)")
    ax.set(**{"yscale": "log"} if log else {"ylim": (0, None)})
    return ax


def cumulative_variance(
    model: object, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the share of the variance that the first components explain together.

    Parameters
    ----------
    model : estimator or Rotation
        Any fitted estimator, or a rotation of one.
    threshold : float, default=None
        A fraction to mark, with the number of components that exceeds it.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> plot.cumulative_variance(model, threshold=0.9).texts[0].get_text()
    '90% with 2 components'
    """
    shares = diagnostics.summary(model)["cumulative"]
    if threshold is not None:
        check_fraction("threshold", threshold)
    ax = drawing.by_component(100 * shares, ax)
    ax.set(xlabel="Components", ylabel="Cumulative explained variance (%)", ylim=(0, 102))
    if threshold is not None:
        ax.axhline(100 * threshold, **drawing.LIMIT)
        if (count := int(np.searchsorted(shares, threshold, side="right")) + 1) <= len(shares):
            label = f"{100 * threshold:g}% with {count} component{'s' * (count > 1)}"
            offset, side = ((6, -6), "left") if count < len(shares) * 0.6 else ((-6, -6), "right")
            point = count, 100 * threshold
            ax.annotate(label, point, offset, textcoords="offset points", ha=side, va="top")
    return ax


def _chosen(model: Any, components: Sequence[int]) -> tuple[list[int], list[str]]:
    """The components, checked, and their labels."""
    prefix, _, shares = spectrum_of(model)
    chosen = np.atleast_1d(components)
    if chosen.dtype.kind not in "iu" or not ((chosen >= 0) & (chosen < len(shares))).all():
        raise ValueError(
            f"components={components!r} must count from 0 to below {len(shares)}, which is how "
            "many the model has."
        )
    return chosen.tolist(), [f"{prefix}{j + 1} ({shares[j]:.1%})" for j in chosen]


def _held(model: object) -> Any:
    """A rotation, or the fit as it stands, for all that follows."""
    return model if isinstance(model, Rotation) else fitted(model)


def _pair(model: Any, components: Sequence[int]) -> tuple[list[int], dict[str, str]]:
    """The components along x and y, and the axes' labels."""
    chosen, titles = _chosen(model, components)
    if len(chosen) != 2:
        raise ValueError(f"components must be a pair, such as (0, 1), not {components!r}.")
    return chosen, {"xlabel": titles[0], "ylabel": titles[1]}


def _row_names(X: MatrixLike, labels: Any) -> Any:
    """Something to index by a row's number, for its name."""
    (table := open_table(X)).require_fixed_order("their labels")
    if not isinstance(labels, bool | np.bool_):
        return as_labels(open_vector(labels, "labels", table), "labels", table.shape[0], "row")
    index = table.row_labels()
    return range(table.shape[0]) if index is None else index


def _outlyingness(points: Array) -> Array:
    """Squared Mahalanobis distances within the plane, up to a factor."""
    x, y = (points - points.mean(axis=0)).T / (abs(points).max() or 1)
    y = y - x * shares_of((x * y).sum(), (x * x).sum())
    # A direction that holds only rounding must not decide.
    floor = 1e-12 * (x * x + y * y).sum()
    return shares_of(x * x, (x * x).sum() + floor) + shares_of(y * y, (y * y).sum() + floor)


def _plane(
    model: Any,
    X: MatrixLike,
    color: ArrayLike | None,
    components: Sequence[int],
    labels: Any,
    n_labels: int | None,
    ellipse: float | None,
    ax: Axes | None,
) -> tuple[Axes, Array]:
    chosen, titles = _pair(model, components)
    check_count("n_labels", n_labels, least=0, optional=True)
    if ellipse is not None:
        check_fraction("ellipse", ellipse)
    if color is not None:
        color = open_vector(color, "color", open_table(X))
    is_off = labels is None or (isinstance(labels, bool | np.bool_) and not labels)
    names = None if is_off and n_labels is None else _row_names(X, True if is_off else labels)
    points = np.asarray(on_host(model.transform(X)))[:, chosen].astype(FLOAT64)
    ax = drawing.cloud(points, color, ax, ellipse)
    ax.set(**titles)
    if names is not None:
        if n_labels is None:
            n_labels = len(points) if len(points) <= ALL_LABELLED else MOST_OUTLYING
        rows = _largest(1 + _outlyingness(points), n_labels)
        drawing.annotate(
            points[rows], [names[row] for row in rows], ax, color="0.35", size="x-small"
        )
    return ax, points


def scores(
    model: object,
    X: MatrixLike,
    color: ArrayLike | None = None,
    *,
    components: Sequence[int] = (0, 1),
    labels: bool | ArrayLike = False,
    n_labels: int | None = None,
    ellipse: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows on two components.

    Both axes have one scale, so distances are true, unless one score's range is over 5 times the
    other's.

    With over 20,000 rows, it draws a sample of that many, plus rows from the regions it misses.

    Parameters
    ----------
    model : estimator or Rotation
        Any fitted estimator, or a rotation of one.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Rows with the columns of the fit.
    color : array-like of shape (n_samples,), default=None
        Text, booleans, categoricals and integers with 12 values at most get a legend, and other
        numbers a color bar. A Series is matched with a frame's index by label.
    components : pair of int, default=(0, 1)
        The components along x and y, counted from 0.
    labels : bool or array-like of shape (n_samples,), default=False
        True names the rows by a pandas frame's index, or else by their numbers. Or give the names.
    n_labels : int, default=None
        How many rows to name: the most outlying, by Mahalanobis distance in the plane. With None,
        `labels` names every row if there are 50 or fewer, and otherwise 15.
    ellipse : float, default=None
        A probability, such as 0.95. Each class of `color` with at least 4 rows gets the ellipse
        that holds a new Gaussian row with that probability. Without classes, all rows get one.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> plot.scores(model, X, color=species).get_xlabel()
    'PC1 (73.0%)'
    """
    ax, points = _plane(_held(model), X, color, components, labels, n_labels, ellipse, ax)
    if (spans := np.ptp(points, axis=0)).max() <= FLATTEST * spans.min():
        drawing.equal_scales(ax)
    return ax


def biplot(
    model: object,
    X: MatrixLike,
    color: ArrayLike | None = None,
    *,
    components: Sequence[int] = (0, 1),
    labels: bool | ArrayLike = False,
    n_labels: int | None = None,
    ellipse: float | None = None,
    max_arrows: int = 12,
    names: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows as `scores` does, and the columns as arrows.

    The arrows are the loadings, all stretched alike to fit. Both axes have one scale, so angles and
    distances are true.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Rows with the columns of the fit.
    color : array-like of shape (n_samples,), default=None
        Text, booleans, categoricals and integers with 12 values at most get a legend, and other
        numbers a color bar. A Series is matched with a frame's index by label.
    components : pair of int, default=(0, 1)
        The components along x and y, counted from 0.
    labels, n_labels, ellipse
        As for `scores`.
    max_arrows : int, default=12
        The most arrows to draw. The longest are kept.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> [text.get_text() for text in plot.biplot(model, X, max_arrows=2).texts]
    ['x1', 'x2']
    """
    reading = reading_of(model := _held(model), names)
    check_count("max_arrows", max_arrows)
    ax, points = _plane(model, X, color, components, labels, n_labels, ellipse, ax)
    tips = reading.loadings[:, list(components)] / reading.unit
    lengths = np.hypot(*tips.T)
    # An arrow too short to see would only add its label to a heap at the origin.
    longest = _largest(lengths * (lengths > 0.01 * lengths.max()), max_arrows)
    _note_cut(len(longest), len(reading.used), ax)
    # Stretch the arrows to most of the cloud's reach, which a few outliers should not set.
    reach = np.quantile(abs(points[:: 1 + len(points) // 10_000]), 0.99, axis=0)
    reach = np.maximum(reach, reach.max() / 2 or 1)  # Equal scales leave room beside a flat cloud.
    room = (abs(tips[longest]) / reach).max(initial=0)
    tips = tips[longest] * 0.9 / (room or 1)
    drawing.equal_scales(ax)
    ax.update_datalim(tips * [1.35, 1.15])  # Room for their labels.
    drawing.origin(ax)
    drawing.arrows(tips, _names(reading, longest), ax)
    return ax


def correlation_circle(
    model: object,
    X: MatrixLike | None = None,
    *,
    components: Sequence[int] = (0, 1),
    max_arrows: int = 20,
    sample_weight: ArrayLike | None = None,
    names: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each column as an arrow to its correlations with two components.

    An arrow that reaches the circle lies wholly in their plane. For an oblique rotation, that bound
    is an ellipse. Columns of weight 0 are supplementary variables, and are drawn in blue.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    X : array-like, DataFrame or sparse matrix, default=None
        The rows, as for `diagnostics.correlations`.
    components : pair of int, default=(0, 1)
        The components along x and y, counted from 0.
    max_arrows : int, default=20
        The most arrows to draw, and the most supplementary ones. The longest are kept.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights of X, as for `diagnostics.correlations`.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X = load_iris().data
    >>> model = PCA(2, standardize=True, feature_weight=[0, 1, 1, 1]).fit(X)
    >>> [text.get_text() for text in plot.correlation_circle(model, X, names=list("abcd")).texts]
    ['b', 'c', 'd', 'a']
    """
    reading = reading_of(model := _held(model), names)
    chosen, titles = _pair(model, components)
    check_count("max_arrows", max_arrows)
    require_rows(X, sample_weight)
    tips = correlations_of(reading, X, sample_weight)[:, chosen]
    lengths, is_used = np.nan_to_num(np.hypot(*tips.T)), reading.factors > 0
    active, others = (_largest(lengths * among, max_arrows) for among in (is_used, ~is_used))
    ax = drawing.axes_or_new(ax)
    ax.set(**titles)
    _note_cut(len(active) + len(others), int(np.count_nonzero(lengths)), ax)
    drawing.equal_scales(ax)
    drawing.origin(ax)
    drawing.unit_circle(reading.score_correlations[np.ix_(chosen, chosen)], ax)
    drawing.arrows(tips[active], _names(reading, active), ax)
    if len(others):
        drawing.arrows(tips[others], _names(reading, others), ax, SUPPLEMENTARY, style="italic")
        ax.set_title(
            "Supplementary", loc="left", fontsize="small", color=SUPPLEMENTARY, style="italic"
        )
    return ax


def _note_cut(n_drawn: int, n_arrows: int, ax: Axes) -> None:
    if n_drawn < n_arrows:
        ax.set_title(f"The {n_drawn} longest of {n_arrows:,} arrows", loc="right", fontsize="small")


def _largest(sizes: Array, count: int) -> Array:
    """The places of the largest positive sizes, in their original order."""
    order = np.argsort(-sizes, kind="stable")[:count]
    return np.sort(order[sizes[order] > 0])


def _names(reading: Reading, columns: Array) -> list[Any]:
    return [f"x{j}" if reading.labels is None else reading.labels[j] for j in columns]


def loadings(
    model: object,
    components: int | Sequence[int] | None = None,
    *,
    max_columns: int = 20,
    kind: str = "auto",
    scaled: bool = True,
    names: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the loadings of some components: their coefficients times their standard deviations.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    components : int or sequence of int, default=None
        Counted from 0. None is the first two.
    max_columns : int, default=20
        The most columns to show as bars. Those with the largest coefficients are kept.
    kind : {"auto", "bars", "lines"}, default="auto"
        "auto" is lines if there are more than `max_columns` columns, and their labels are numbers
        or times in order, such as wavelengths.
    scaled : bool, default=True
        False plots the coefficients, which do not shrink for weak components.
    names : sequence of length n_features, default=None
        Labels for the columns, in place of any that the fit saw. Sparse data has none of its own.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> [label.get_text() for label in plot.loadings(model, 1, max_columns=2).get_yticklabels()]
    ['x0', 'x1']
    """
    reading = reading_of(model := _held(model), names)
    check_count("max_columns", max_columns)
    check_choice("kind", kind, ("auto", "bars", "lines"))
    check_flag("scaled", scaled)
    wanted: Any = range(min(len(reading.components), 2)) if components is None else components
    chosen, labels = _chosen(model, wanted)
    entries = (reading.loadings.T if scaled else reading.components)[chosen]
    ax, quantity = drawing.axes_or_new(ax), "Loading" if scaled else "Coefficient"
    is_long = entries.shape[1] > max_columns
    if kind == "lines" or (
        kind == "auto" and is_long and drawing.scale_of(reading.labels) is not None
    ):
        drawing.curves(np.where(reading.factors > 0, entries, np.nan), labels, reading.labels, ax)
        ax.set(xlabel="Column", ylabel=quantity)
    else:
        # By their coefficients, so that a strong component does not choose all the columns.
        shown = _largest(abs(reading.components[chosen]).max(axis=0), max_columns)
        drawing.bars(entries[:, shown], labels, _names(reading, shown), ax)
        cut = f", for the largest {len(shown)} of {entries.shape[1]:,} columns"
        ax.set_xlabel(quantity + cut * (is_long and len(shown) == max_columns))
    ax.legend(**drawing.BESIDE)
    return ax


def component_images(
    model: object,
    shape: tuple[int, int] | None = None,
    n_components: int = 12,
    *,
    origin: str = "auto",
    cmap: str = "RdBu_r",
    ax: Axes | None = None,
) -> Axes:
    """Show the first components as a grid of images: eigenfaces, or maps.

    Each has its own scale, with 0 in the middle of the color map. Land and ignored cells are gray.

    Parameters
    ----------
    model : estimator or Rotation
        A fitted linear estimator, or a rotation of one.
    shape : pair of int, default=None
        The height and the width of the image that a row is. A fit on a DataArray knows them.
    n_components : int, default=12
        How many to show, at most.
    origin : {"auto", "upper", "lower"}, default="auto"
        Where an image's first row goes. "auto" is "upper", unless the fit was on a DataArray whose
        vertical coordinate rises, as latitudes may.
    cmap : str, default="RdBu_r"
        The name of a matplotlib color map.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from fastpca import PCA, plot
    >>> plot.component_images(PCA(6).fit(load_digits().data), (8, 8)).texts[0].get_text()
    'PC1 (14.9%)'
    """
    reading = reading_of(model := _held(model))
    check_count("n_components", n_components)
    check_choice("origin", origin, ("auto", "upper", "lower"))
    grid = reading.model._cells()
    size, rises = len(reading.factors) if grid is None else grid.size, False
    if shape is None:
        shape, rises = _image_of(grid)
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != size:
        raise ValueError(
            f"shape={shape!r} must be a height and a width whose product is the model's "
            f"{size} columns."
        )
    chosen, labels = _chosen(model, range(min(n_components, len(reading.components))))
    images = reading.components[chosen]
    images = shares_of(images, abs(images).max(axis=1, keepdims=True))
    images = np.where(reading.factors > 0, images, np.nan)
    images = (images if grid is None else grid.spread(images)).reshape(-1, *shape)
    is_lower = rises if origin == "auto" else origin == "lower"
    return drawing.montage(images[:, ::-1] if is_lower else images, labels, cmap, ax)


def _image_of(grid: Grid | None) -> tuple[tuple[int, int], bool]:
    """The shape of a field's samples, and whether their vertical coordinate rises."""
    if grid is None:
        raise ValueError("Pass shape=(height, width). Only a fit on a DataArray knows them.")
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    if len(sizes) > 2:
        sizes = {dim: size for dim, size in sizes.items() if size > 1}
    if len(sizes) != 2:
        raise ValueError(
            f"The model's cells have the dimensions {grid.dims}, and an image has two. Pass "
            "shape=(height, width), or select from diagnostics.components(model) and plot that."
        )
    (vertical, height), (_, width) = sizes.items()
    values = grid.values(vertical)
    rises = values is not None and values.dtype != object and values[0] < values[-1]
    return (height, width), bool(rises)


def control_chart(
    model: object,
    X: MatrixLike,
    limits: tuple[float, float] | None = None,
    *,
    statistic: str = "both",
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows' T² and Q in order, with their limits, and mark the alarms.

    With over 6000 rows, it draws the maxima of about 2000 groups, but counts every alarm.

    Parameters
    ----------
    model : estimator
        A fitted linear estimator.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Rows with the columns of the fit.
    limits : ControlLimits, default=None
        From `diagnostics.control_limits`. None is 99% limits by theory, where Q's mean is the
        model's and its spread is estimated from the differences between successive rows.
    statistic : {"both", "t2", "q"}, default="both"
        "both" shows each as a multiple of its limit.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastpca import PCA, plot
    >>> X, species = load_iris(return_X_y=True)
    >>> model = PCA(3, standardize=True).fit(X)
    >>> plot.control_chart(model, X, statistic="t2").get_ylabel()
    "Hotelling's T²"
    """
    check_choice("statistic", statistic, ("both", "t2", "q"))
    reading = Reading(model)
    model = reading.model  # One fit for all that follows.
    if limits is None:
        residuals = np.asarray(diagnostics.squared_residuals(model, X))
        q_limit = q_by_model(reading, 0.99, residuals) * reading.unit * reading.unit
        limits = diagnostics.control_limits(model).t2, q_limit
    if np.shape(limits) != (2,):
        raise ValueError(f"limits must be a pair (t2, q), as control_limits gives, not {limits!r}.")
    t2_limit, q_limit = limits
    charts = {
        "t2": ("Hotelling's T²", diagnostics.hotelling_t2, t2_limit),
        "q": ("Squared residual Q", diagnostics.squared_residuals, q_limit),
    }
    names = ["t2", "q"][: 1 + (q_limit > 0)] if statistic == "both" else [statistic]
    series = [np.asarray(charts[name][1](model, X)) for name in names]
    ax, index = drawing.axes_or_new(ax), drawing.positions(X, len(series[0]))
    for name, values in zip(names, series, strict=True):
        label, _, limit = charts[name]
        unit = (limit or 1) if statistic == "both" else 1
        drawing.trace(index, values / unit, limit / unit, label, ax)
    ax.axhline(1 if statistic == "both" else limit, label="Limit", **drawing.LIMIT)
    ax.set_xlabel(str(getattr(index, "name", None) or "Row"), **PLAIN)
    ax.set_ylabel("Multiple of the limit" if statistic == "both" else label)
    if all((values > 0).any() for values in series):
        ax.set_yscale("log", nonpositive="mask")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")
    return ax


def outlier_map(
    model: object, X: MatrixLike | None = None, *, n_labels: int = 8, ax: Axes | None = None
) -> Axes:
    """Plot each row's two distances from a `ResistantPCA`, and their cutoffs.

    Rows to the right are far out but follow the components. Rows above do not follow them.

    Parameters
    ----------
    model : ResistantPCA
        A fitted model.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features), default=None
        The rows to show. None is those of the fit.
    n_labels : int, default=8
        How many of the worst outliers to name, by a frame's index or else by number.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> from fastpca import ResistantPCA, plot
    >>> model = ResistantPCA(1).fit([[0, 0], [1, 1], [2, 2], [3, 3], [4, 4], [9, -50]])
    >>> plot.outlier_map(model).texts[0].get_text()
    '5'
    """
    if not isinstance(model, ResistantPCA):
        raise InvalidInputError(f"outlier_map needs a ResistantPCA, not {type(model).__name__}.")
    check_count("n_labels", n_labels, least=0)
    model = model._snapshot()
    cutoffs = np.array([model.score_cutoff_, model.orthogonal_cutoff_])
    own = model.score_distances_, model.orthogonal_distances_
    names = range(len(own[0])) if X is None else _row_names(X, True)
    points = np.stack(own if X is None else model.distances(X), axis=1).astype(FLOAT64)
    is_outlier, points = (points > cutoffs).any(axis=1), points.clip(max=1e150)
    ax = drawing.cloud(points, np.where(is_outlier, "outlier", "inlier"), ax)
    ax.axvline(cutoffs[0], **drawing.LIMIT)
    ax.axhline(cutoffs[1], **drawing.LIMIT)
    ax.set(xlabel="Score distance", ylabel="Orthogonal distance")
    reach = np.maximum(points.max(axis=0), 1e-300)
    worst = _largest(np.hypot(*(points / reach).T) * is_outlier, n_labels)
    drawing.annotate(points[worst], [names[row] for row in worst], ax)
    return ax
