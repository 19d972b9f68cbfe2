"""The linear estimators in scikit-learn's place."""

import inspect

import numpy as np
import pytest
import sklearn
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpca import (
    PCA,
    IncrementalPCA,
    ProbabilisticPCA,
    ResistantPCA,
    RobustPCA,
    SparsePCA,
    TruncatedSVD,
)

pytestmark = pytest.mark.usefixtures("backend")


# Two components, because the weight checks would otherwise compare arbitrary null directions.
@parametrize_with_checks(
    [
        PCA(2),
        PCA(2, whiten=True, standardize=True, svd_solver="full"),
        PCA(2, svd_solver="randomized", iterated_power=30, random_state=0),
        IncrementalPCA(2),
        IncrementalPCA(2, whiten=True, standardize=True),
        TruncatedSVD(1),
        ProbabilisticPCA(2),
        RobustPCA(),
        ResistantPCA(),
        SparsePCA(alpha=0.1, tol=1e-3),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, SparsePCA, TruncatedSVD])
def test_the_same_parameters_and_members(kind):
    peer = getattr(sklearn.decomposition, kind.__name__)
    ours, theirs = (inspect.signature(c).parameters for c in (kind, peer))
    for name, parameter in theirs.items():
        default = "auto" if name == "algorithm" else parameter.default
        assert (ours[name].default, ours[name].kind) == (default, parameter.kind)
    X = load_iris(as_frame=True).data
    assert {name for name in dir(peer().fit(X)) if name[0] != "_"} <= set(dir(kind().fit(X)))


@pytest.mark.parametrize("k", [None, 3, 0.999, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_same_answers(k, whiten):
    X = load_wine().data
    ours, theirs = (
        PCA(k, whiten=whiten),
        sklearn.decomposition.PCA(k, whiten=whiten, svd_solver="full"),
    )
    scores = theirs.fit_transform(X)
    assert_allclose(ours.fit_transform(X), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_names_and_set_output(library):
    frame = pytest.importorskip(library).DataFrame
    X = frame({"a": [1.0, 2.0, 4.0], "b": [3, 1, 2]})
    model = PCA().set_output(transform=library)
    for scores in (model.fit_transform(X), clone(model).fit(X).transform(X)):
        assert isinstance(scores, frame)
        assert list(scores.columns) == ["pca0", "pca1"]
    assert_array_equal(model.feature_names_in_, ["a", "b"])
    with sklearn.config_context(transform_output=library):
        assert isinstance(PCA().fit(np.eye(3)).transform(np.eye(3)), frame)


def test_grid_search_by_likelihood_and_in_a_pipeline(rng):
    X = (
        rng.standard_normal((300, 3)) @ rng.standard_normal((3, 10))
        + rng.standard_normal((300, 10)) / 3
    )
    assert (
        GridSearchCV(PCA(), {"n_components": range(1, 8)}).fit(X).best_params_["n_components"] == 3
    )
    pipeline = make_pipeline(PCA(standardize=True), LogisticRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 4]}).fit(*load_wine(return_X_y=True))
    assert search.best_params_ == {"pca__n_components": 4}


def test_routed_weights_reach_pca_only_by_request(rng):
    X, y = load_iris(return_X_y=True)
    weights = rng.random(len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(sample_weight=True)
        passed_by = make_pipeline(PCA(2), last).fit(X, y, sample_weight=weights)
        assert_allclose(passed_by[0].mean_, X.mean(axis=0))
        asking = PCA(2).set_fit_request(sample_weight=True)
        weighted = make_pipeline(asking, last).fit(X, y, sample_weight=weights)
        assert_allclose(weighted[0].mean_, np.average(X, axis=0, weights=weights))
