"""Fitted models to and from scikit-learn's classes."""

import copy
import math
from typing import Any, NoReturn

import numpy as np
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

from fastpca._core.devices import device_of, on_host
from fastpca._core.errors import InvalidInputError
from fastpca._core.results import SolverReport
from fastpca._core.types import FLOAT64
from fastpca._methods.kernel.embedding import Embedding
from fastpca._methods.kernel.kinds import support_for
from fastpca._methods.kernel.learned_map import LearnedMap
from fastpca._methods.kernel.points import mean_of
from fastpca._models import compat
from fastpca._models.patch import THEIRS, ours
from fastpca._operators.base import Operator
from fastpca._tables import open_table

_VARIANCES = ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_")
_CENTERED = (*_VARIANCES, "mean_", "noise_variance_", "n_components_")
# The attributes that mean the same in both libraries.
SHARED = {
    "PCA": (*_CENTERED, "n_samples_"),
    "IncrementalPCA": (*_CENTERED, "var_", "n_samples_seen_", "batch_size_"),
    "TruncatedSVD": _VARIANCES,
    "SparsePCA": ("components_", "mean_", "n_components_", "error_", "n_iter_"),
    "KernelPCA": ("eigenvalues_", "eigenvectors_", "X_fit_", "gamma_"),
}
# Options that only fastpca has, and the values at which they change nothing.
NEUTRAL = {
    "standardize": False,
    "center": True,
    "whiten_eps": 0,
    "feature_weight": None,
    "half_life": None,
    "dtype": None,
    "missing_values": None,
}
THEIR_KERNELS = ("linear", "poly", "rbf", "sigmoid", "cosine", "precomputed", "callable")
# A conversion is tried on so many rows, whose scores may differ by this share of the largest.
PROBES, SCORES_APART = 16, 1e-3
CONVERTED = SolverReport("scikit-learn", "converted, and as accurate as that fit was", 0, None)


def _converted(model: Any, kind: Any, name: str) -> Any:
    """An estimator of this class, with the parameters and attributes that both libraries have."""
    parameters, state = model.get_params(deep=False), vars(model)
    twin = kind(**{key: parameters[key] for key in kind().get_params() if key in parameters})
    shared = state.keys() & {*SHARED[name], "n_features_in_"}
    vars(twin).update({key: copy.deepcopy(state[key]) for key in sorted(shared)})
    return twin


def _labelled(twin: Any, model: Any) -> Any:
    """The twin, with the model's column names and `set_output`."""
    if "feature_names_in_" in vars(model):
        twin.feature_names_in_ = copy.copy(model.feature_names_in_)
    return twin.set_output(transform=compat.own_output(model))


def _refuse(what: str, cure: str) -> NoReturn:
    raise ValueError(f"scikit-learn has no equivalent of {what}. {cure}")


def to_sklearn(model: Any) -> Any:
    name = next((name for name in THEIRS if isinstance(model, ours(name))), None)
    if name is None:
        _refuse(type(model).__name__, "Keep the model with fastpca.save.")
    model = model._snapshot()._on_host()
    for option, neutral in NEUTRAL.items():
        value = model.get_params().get(option, neutral)
        if value is not None if neutral is None else value != neutral:
            _refuse(
                f"the option {option}",
                "Fit without it, with an imputer or a scaler first if need be.",
            )
    if getattr(model, "whiten", False) and not model._component_deviations().all():
        _refuse("whitening a component with no variance to 0", "Truncate the model first.")
    twin = _converted(model, THEIRS[name], name)
    if name == "PCA" and isinstance(model.n_components, str) and model.n_components != "mle":
        twin.n_components = model.n_components_
    elif name == "IncrementalPCA":
        vars(twin).setdefault("batch_size_", model.batch_size or 5 * model.n_features_in_)
    elif name == "TruncatedSVD" and model.algorithm == "auto":
        twin.algorithm = "randomized"
    elif name == "KernelPCA":
        _finish_their_kernel(twin, model)
    if name not in ("TruncatedSVD", "SparsePCA") and not _scores_agree(twin, model):
        _refuse(
            "this model: its transform loses the scores of rows so far from 0, or so small",
            "Center and scale the data first, or use model.to_projector().",
        )
    return _labelled(twin, model)


def _scores_agree(twin: Any, model: Any) -> bool:
    """Try some training rows, or rows a deviation out along the first and last components."""
    if hasattr(model, "X_fit_"):
        rows = model.X_fit_[:PROBES]
    else:
        offsets = model.components_ * np.sqrt(model.explained_variance_)[:, None]
        rows = model.mean_ + np.concatenate([offsets[:PROBES], offsets[-PROBES:]])
    expected = model._scores_of(open_table(rows))
    with config_context(transform_output="default"):
        gaps = abs(twin.transform(rows) - expected)
    return bool(gaps.max(initial=0) <= SCORES_APART * abs(expected).max(initial=0))


def _finish_their_kernel(twin: Any, model: Any) -> None:
    embedding = model._embedded()
    if embedding.kernel.name not in THEIR_KERNELS or model.eigen_solver == "nystroem":
        _refuse("this kernel or solver", "Fit with another, or keep the model with fastpca.save.")
    if model.fit_inverse_transform:
        _refuse("a learned inverse map with an intercept", "Fit with fit_inverse_transform=False.")
    setattr(twin, compat.CENTERER, kernel_centerer(model))
    twin.gamma = model.gamma_ if isinstance(model.gamma, str) else model.gamma


def kernel_centerer(model: Any) -> Any:
    """What scikit-learn would center the kernel of our KernelPCA with."""
    model = model._snapshot()._on_host()
    embedding = model._embedded()
    points, means = open_table(model.X_fit_), embedding.means + embedding.kernel.offset
    if embedding.kernel.name in ("linear", "cosine"):  # We center these in feature space instead.
        features = embedding.kernel.features(points)
        means = Operator(features).project(mean_of(features)[None])[:, 0]
    return compat.centerer_of(means)


def from_sklearn(model: object) -> Any:
    """Convert a fitted estimator of scikit-learn, without a refit.

    Parameters
    ----------
    model : PCA, KernelPCA, IncrementalPCA, TruncatedSVD or SparsePCA of scikit-learn
        It is left as it is.

    Returns
    -------
    estimator
        fastpca's, with the same scores wherever scikit-learn's `transform` is accurate. The
        components are no more accurate than the fit was. Its arrays are NumPy's, even if the
        model was fitted on tensors.

    Examples
    --------
    >>> import fastpca, sklearn.decomposition
    >>> theirs = sklearn.decomposition.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> fastpca.from_sklearn(theirs).transform([[9, 12]]).round(6)
    array([[10.]])
    """
    if public := vars(type(model)).get("_PUBLIC"):  # Under the patch, it is ours already.
        vars(twin := public()).update(vars(copy.deepcopy(model)))
        return twin._snapshot()
    name = next((name for name, kind in THEIRS.items() if type(model) is kind), None)
    if name is None:
        raise InvalidInputError(
            f"from_sklearn takes scikit-learn's {', '.join(THEIRS)}, not {type(model)}."
        )
    check_is_fitted(model)
    model = _on_host(model)
    twin = _converted(model, ours(name), name)
    finish = _finish_our_kernel if name == "KernelPCA" else _finish_our_linear
    return _labelled(finish(twin, model), model)


def _on_host(model: Any) -> Any:
    """A copy with NumPy's arrays and scalars for the tensors that `array_api_dispatch` leaves."""
    fetched = {key: on_host(value)[()] for key, value in vars(model).items() if device_of(value)}
    if "n_components_" in fetched:
        fetched["n_components_"] = int(fetched["n_components_"])
    vars(twin := copy.copy(model)).update(fetched)
    return twin


def _finish_our_linear(twin: Any, model: Any) -> Any:
    """Each class takes those of the fields that it declares."""
    dtype = twin.components_.dtype
    fields: dict[str, Any] = {
        # A count of 0 rows tells the diagnostics that they lack what they need.
        "n_samples": int(getattr(model, "n_samples_seen_", 0)),
        "mean_remainder": np.zeros(twin.components_.shape[1], dtype),
        "scale": None,
        "feature_weight": None,
        "solver_report": CONVERTED,
    }
    for name, field in twin._FIELDS:
        if (value := vars(twin).get(name)) is not None:
            is_array = isinstance(value, np.ndarray)
            fields[field] = np.ascontiguousarray(value, dtype) if is_array else value
    if "noise_variance" in fields:
        fields["fitted_variance"] = fields["explained_variance"].copy()
        fields["score_deviations"] = np.sqrt(fields["explained_variance"], dtype=FLOAT64)
        fields["noise_deviation"] = math.sqrt(fields["noise_variance"])
    twin = twin._with_fit(fields, None)
    if isinstance(twin, ours("SparsePCA")):  # scikit-learn's keeps no variances.
        twin._score_factor, twin._deviation = np.zeros((twin.n_components_, 1)), math.nan
        twin._with_variances().explained_variance_[:] = math.nan
    return twin._resumed() if isinstance(twin, ours("IncrementalPCA")) else twin


def _finish_our_kernel(twin: Any, model: Any) -> Any:
    points = open_table(model.X_fit_)
    kernel, values = twin._kernel_for(points), twin.eigenvalues_
    means = np.array(compat.kernel_means(model), FLOAT64)
    total = (kernel.among(points).diagonal() - means).sum()
    fitted = twin._training_state()._replace(points=points.kept(copy=True))
    embedding, learned = Embedding(kernel, means), None
    if kernel.name == "linear" and support_for(points).can_center:
        mean = mean_of(points)
        weights = np.ascontiguousarray(embedding.axes_of(fitted), FLOAT64)
        axes = Operator(points, mean).back_project(weights)
        embedding = Embedding(kernel, mean, axes, np.zeros_like(mean))
    if model.fit_inverse_transform:
        anchors, coefficients = model.X_transformed_fit_.copy(), model.dual_coef_.astype(FLOAT64)
        learned = LearnedMap(kernel, anchors, coefficients, np.zeros(points.shape[1]), None)
    shares = (values / (max(total, values.sum()) or 1)).astype(values.dtype)
    return twin._with_maps(fitted, embedding, learned, shares, CONVERTED, None)
