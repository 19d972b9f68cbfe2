"""Other people's code: subclasses, and programs under the patch. scikit-learn is the oracle."""

import copy
import io
import pickle
from functools import wraps

import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.decomposition as module
import xarray as xr
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.datasets import load_iris

import fastpca
from fastpca._models.patch import NAMES, THEIRS

FRAME = load_iris(as_frame=True).data
X = FRAME.to_numpy()
each_name = pytest.mark.parametrize("name", NAMES)


def make(kind):
    """Two components, in one batch and with no penalty, so that both libraries are exact."""
    model = kind(2)
    options = {"batch_size": 150, "tol": 1e-9, "algorithm": "arpack"}
    if "ridge_alpha" in model.get_params():
        options["alpha"] = 0
    return model.set_params(**{k: v for k, v in options.items() if k in model.get_params()})


@pytest.fixture
def patched():
    fastpca.patch()
    yield
    fastpca.unpatch()


def overriding(parent, methods):
    """A subclass in which each of these methods doubles its rows, and records the call."""
    calls = []

    def doubling(name):
        def method(self, X, *arguments, **options):
            calls.append(name)
            return getattr(parent, name)(self, 2 * X, *arguments, **options)

        return wraps(getattr(parent, name))(method)  # It then claims its parent's module.

    body = {name: doubling(name) for name in methods if hasattr(parent, name)}
    return make(type("Doubling", (parent,), body)), calls


@each_name
@pytest.mark.parametrize(
    "methods",
    ["fit", "transform", "fit_transform", "partial_fit", "transform fit_transform fit partial_fit"],
)
def test_overrides_are_called_as_in_scikit_learn(name, methods):
    results = []
    for parent in (getattr(fastpca, name), THEIRS[name]):
        model, calls = overriding(parent, methods.split())
        results.append((abs(model.fit_transform(X)), abs(model.fit(X).transform(X)), calls))
    assert results[0][2] == results[1][2]
    assert_allclose(results[0][:2], results[1][:2], atol=1e-6)


@each_name
@pytest.mark.parametrize("is_set_first", [True, False])
def test_a_subclass_keeps_its_scale_and_needs_only_their_parameters(name, is_set_first):
    def scores(parent):
        class Scaled(parent):
            def __init__(self):
                vars(self).update(make(THEIRS[name]).get_params())

            def fit(self, X, y=None):
                if is_set_first:
                    self.scale_ = X.std(axis=0)
                super().fit(X / X.std(axis=0))
                if not is_set_first:
                    self.scale_ = X.std(axis=0)
                return self

            def transform(self, X):
                return super().transform(X / self.scale_)

        return abs(Scaled().fit(X[::2]).fit(X).transform(X))

    assert_allclose(scores(getattr(fastpca, name)), scores(THEIRS[name]), atol=1e-6)


@each_name
def test_a_subclass_has_the_short_private_names_to_itself(name):
    names = [
        "mean",
        "scale",
        "fitted",
        "kernel",
        "names",
        "labels",
        "covariance",
        "precision",
        "transform",
    ]
    model = make(type("Own", (getattr(fastpca, name),), {}))
    vars(model).update({f"_{key}": key for key in names})
    expected = make(getattr(fastpca, name)).fit(FRAME)
    assert_allclose(scores := model.fit(FRAME).transform(FRAME), expected.transform(FRAME))
    assert_allclose(model.inverse_transform(scores), expected.inverse_transform(scores))
    if hasattr(model, "get_precision"):
        assert_allclose(model.get_precision() @ model.get_covariance(), np.eye(4), atol=1e-12)
    assert [getattr(model, f"_{key}") for key in names] == names


@pytest.mark.parametrize(
    ("name", "hook"), [("KernelPCA", "_get_kernel"), ("PCA", "_fit_full"), ("SparsePCA", "_fit")]
)
def test_an_override_of_a_private_method_is_not_silently_lost(name, hook):
    with pytest.warns(UserWarning, match=f"Own.{hook} replaces a private method") as caught:
        type("Own", (getattr(fastpca, name),), {hook: id})
    assert caught[0].filename == __file__


@each_name
def test_a_helper_that_clashes_with_a_private_method_warns(name):
    parent, helper = getattr(fastpca, name), type("Helper", (), {"_check_columns": id})
    with pytest.warns(UserWarning, match="Own._check_columns replaces a private method of fastpca"):
        type("Own", (helper, parent), {})
    type("Own", (parent, helper), {"_validate_params": id, "_n_features_out": 1, "__repr__": id})


@pytest.mark.parametrize("parent", [fastpca.PCA, fastpca.IncrementalPCA])
def test_a_subclass_is_told_if_standardize_takes_its_scale(parent):
    class Scaled(parent):
        def __init__(self, standardize=True):
            super().__init__()
            self.standardize = standardize

        def fit(self, X, y=None):
            self.scale_ = X.std(axis=0)
            return super().fit(X / self.scale_)

    with pytest.warns(UserWarning, match="Scaled has a scale_ of its own") as caught:
        Scaled().fit(X)
    assert len(caught) == 1


@pytest.mark.parametrize("parent", ["PCA", "IncrementalPCA"])
@pytest.mark.parametrize("method", ["get_covariance", "get_precision"])
@pytest.mark.parametrize("k", [2, 4])
def test_likelihoods_follow_an_overridden_matrix(parent, method, k):
    def answers(kind):
        ridged = {method: lambda self: getattr(kind, method)(self) + np.eye(4)}
        model = type("Ridged", (kind,), ridged)(k)
        getattr(model, "partial_fit", model.fit)(X)  # In one batch, for which both are exact.
        scores = [*model.score_samples(X), model.score(X)] if parent == "PCA" else []
        return [*model.get_precision().flat, *scores]

    assert_allclose(answers(getattr(fastpca, parent)), answers(THEIRS[parent]))


def test_an_overridden_precision_is_in_the_units_of_the_data():
    same = type("Same", (fastpca.PCA,), {"get_precision": lambda m: fastpca.PCA.get_precision(m)})
    options = {"standardize": True, "feature_weight": [2, 0, 1, 1]}
    expected = fastpca.PCA(2, **options).fit(X).score_samples(X)
    assert_allclose(same(2, **options).fit(X).score_samples(da.from_array(X, 50)), expected)


@pytest.mark.parametrize("parent", [fastpca.PCA, fastpca.IncrementalPCA])
def test_a_subclass_can_still_standardize(parent):
    model = type("Plain", (parent,), {})(2)
    for standardize in (False, True, False):
        expected = parent(2, standardize=standardize)
        scores = model.set_params(standardize=standardize).fit_transform(X)
        assert_allclose(scores, expected.fit_transform(X))
        assert (model.scale_ is not None) == standardize


@pytest.mark.parametrize("parent", [fastpca.KernelPCA, fastpca.SparsePCA])
def test_a_subclass_may_add_the_variances_that_scikit_learn_lacks(parent):
    body = dict.fromkeys(["explained_variance_", "explained_variance_ratio_"], property(id))
    assert_allclose(
        make(type("Own", (parent,), body)).fit_transform(X), make(parent).fit_transform(X)
    )


def test_an_overridden_partial_fit_gets_the_batches_of_scikit_learn():
    def fitted(parent, data):
        class Logs(parent):
            def partial_fit(self, X, y=None, check_input=True):
                self.sizes = [*getattr(self, "sizes", []), len(X)]
                return super().partial_fit(np.log1p(X, out=X), check_input=check_input)

        return Logs(4, batch_size=37).fit(data)

    for data in (FRAME, X.copy(), sp.csr_array(X)):
        ours, peer = fitted(fastpca.IncrementalPCA, data), fitted(THEIRS["IncrementalPCA"], data)
        assert (ours.sizes, ours.batch_size_) == (peer.sizes, peer.batch_size_)
        assert_allclose(ours.transform(data), peer.transform(data), atol=1e-9)
    with pytest.raises(ValueError, match="NaN"):
        ours.fit(np.vstack([X, np.full(4, np.nan)]))
    assert_allclose(ours.mean_, peer.mean_)


@each_name
@pytest.mark.parametrize("kind", ["dask", "xarray", "lazy xarray", "device"])
def test_the_patch_gives_numpy_results(name, kind, patched):
    if kind == "device":
        hold = pytest.importorskip("array_api_strict").asarray
    else:
        lazy = {"lazy xarray": lambda A: xr.DataArray(da.from_array(A))}
        hold = (lazy | {"dask": da.from_array, "xarray": xr.DataArray})[kind]
    model, expected = make(getattr(module, name)), make(getattr(fastpca, name)).fit_transform(X)
    for scores in (model.fit_transform(hold(X)), model.fit(hold(X)).transform(X=hold(X))):
        assert type(scores) is np.ndarray
        assert_allclose(scores, expected, atol=1e-6)
    assert type(model.inverse_transform(hold(expected))) is np.ndarray
    assert type(getattr(model, model._FITTED_MARK)) is np.ndarray


@each_name
@pytest.mark.filterwarnings("ignore:.*may_share_memory")  # scikit-learn calls it on Dask's arrays.
@pytest.mark.parametrize("kind", ["numpy", "pandas", "polars", "column", "rows", "dask", "tensor"])
def test_the_patch_keeps_float32_where_scikit_learn_does(name, kind, patched):
    holders = {"numpy": np.asarray, "pandas": pd.DataFrame, "rows": list, "dask": da.from_array}
    if kind in ("polars", "column"):
        pl = pytest.importorskip("polars")
        holders |= {"polars": pl.DataFrame, "column": pl.Series}
    rows = (holders.get(kind) or pytest.importorskip("torch").tensor)(X.astype(np.float32))

    def dtypes(library):
        model = library(2, **({"tol": 0.1} if name == "SparsePCA" else {}))
        scores = model.fit_transform(rows), model.fit(rows).transform(rows)
        return [part.dtype for part in (*scores, getattr(model, "components_", scores[0]))]

    assert dtypes(getattr(module, name)) == dtypes(THEIRS[name])


@pytest.mark.parametrize(("k", "batch_size"), [(None, None), (3, None), (3, 21)])
@pytest.mark.parametrize("kind", ["numpy", "tensor"])
def test_a_patched_stream_widens_from_the_same_batch_on(k, batch_size, kind, patched):
    hold = np.asarray if kind == "numpy" else pytest.importorskip("torch").tensor

    def dtypes(library):
        model, rows = library(k, batch_size=batch_size), hold(X.astype(np.float32))
        found = [model.partial_fit(rows).components_.dtype for _ in range(2)]
        return found + [model.fit_transform(rows[:n]).dtype for n in range(19, 26)]

    assert dtypes(module.IncrementalPCA) == dtypes(THEIRS["IncrementalPCA"])


def test_widening_keeps_the_values_the_labels_and_a_chosen_dtype(patched):
    pl = pytest.importorskip("polars")
    single = FRAME.astype(np.float32)[::-1]
    expected = abs(THEIRS["PCA"](2).fit_transform(single.astype(float)))
    model = module.PCA(2)
    assert_allclose(abs(model.fit_transform(pl.DataFrame(single.to_dict("series")))), expected)
    assert list(model.feature_names_in_) == list(FRAME)
    scores = module.IncrementalPCA(2).set_output(transform="pandas").fit_transform(single)
    assert_allclose(abs(scores), expected)
    assert scores.index.equals(single.index)
    assert module.IncrementalPCA(dtype="float32").fit(single).components_.dtype == np.float32


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine"])
def test_a_patched_kernel_model_has_the_centerer_that_exporters_read(kernel, patched):
    options = {"kernel": kernel, "fit_inverse_transform": True}
    model, peer = (kind(2, **options) for kind in (module.KernelPCA, THEIRS["KernelPCA"]))
    assert not hasattr(model, "_centerer")
    K = peer.fit(X)._get_kernel(X[:5], X)
    assert_allclose(model.fit(X)._centerer.transform(K), peer._centerer.transform(K), atol=1e-9)


def test_dispatch_keeps_arrays_on_their_device(patched, monkeypatch):
    rows = pytest.importorskip("array_api_strict").asarray(X)
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        assert type(module.PCA(2).fit_transform(rows)) is type(rows)
        peer = THEIRS["PCA"](0.95, svd_solver="full", whiten=True).fit(rows)
    fastpca.save(fastpca.from_sklearn(peer), file := io.BytesIO())
    expected = THEIRS["PCA"](0.95, whiten=True).fit_transform(X)
    assert_allclose(fastpca.load(io.BytesIO(file.getvalue())).transform(X), expected, atol=1e-9)


@each_name
def test_patched_models_are_stored_as_public_ones_and_copied_as_they_are(name, patched):
    kind, public = getattr(module, name), getattr(fastpca, name)
    model = make(kind).set_output(transform="pandas").fit(FRAME)
    fastpca.save(model, file := io.BytesIO())
    assert b"_models" not in pickle.dumps(model)
    stored = [pickle.loads(pickle.dumps(model)), fastpca.load(io.BytesIO(file.getvalue()))]
    stored.append(fastpca.from_sklearn(model))
    copies = [copy.copy(model), copy.deepcopy(model), clone(model).fit(FRAME)]
    assert list(map(type, stored + copies)) == [public] * 3 + [kind] * 3
    for twin in stored + copies:
        assert twin.transform(FRAME).equals(model.transform(FRAME))
    assert pickle.loads(pickle.dumps(kind)) is kind
    assert kind().get_params().keys() == THEIRS[name]().get_params().keys()


def test_an_option_of_fastpca_survives_a_clone_under_the_patch(patched):
    assert clone(module.PCA(standardize=True)).standardize is True


@each_name
def test_isinstance_under_the_patch(name, patched):
    for other in NAMES:
        for kind in (THEIRS[other], getattr(fastpca, other), getattr(module, other)):
            assert isinstance(kind(), getattr(module, name)) == (other == name)
    assert not isinstance(THEIRS[name](), getattr(fastpca, name))


@each_name
def test_subclasses_under_the_patch_have_the_private_parts(name, patched):
    parent = getattr(module, name)

    class Mine(parent):
        _parameter_constraints = parent._parameter_constraints | {"extra": [int]}

        def __init__(self, n_components=2, extra=0):
            parent.__init__(self, **make(THEIRS[name]).get_params())
            self.extra = extra

        def fit(self, X, y=None):
            return parent.fit(self, X)

        def transform(self, X):
            return np.asarray(super().transform(X))

    model = clone(Mine()).set_output(transform="pandas").fit(X)
    assert Mine.__bases__ == (THEIRS[name],)
    assert isinstance(model, parent)
    assert list(model.transform(X)) == ["mine0", "mine1"]


def test_only_some_estimators_are_patched():
    for only in (["PCA", "NMF"], 3, [fastpca.PCA]):
        with pytest.raises(ValueError, match="only"):
            fastpca.patch(only)
    assert module.PCA is THEIRS["PCA"]
    try:
        fastpca.patch(only="KernelPCA")
        fastpca.patch(only=["SparsePCA"])
        changed = [name for name in NAMES if getattr(module, name) is not THEIRS[name]]
    finally:
        fastpca.unpatch()
    assert changed == ["KernelPCA", "SparsePCA"]


@each_name
@pytest.mark.parametrize("stored", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "bfloat16"])
def test_small_floats_are_read_as_their_values(name, stored):
    small = X.astype(getattr(ml_dtypes, stored))[::-1]
    model, expected = (make(getattr(fastpca, name)) for _ in range(2))
    scores = expected.fit_transform(small.astype(float))
    for rows in (small, list(small), da.from_array(small, 50)):
        assert_allclose(model.fit_transform(rows), scores, atol=1e-6)
    with pytest.raises(TypeError, match="masked"):
        model.fit(np.ma.MaskedArray(small, X > 7, fill_value=small[0, 0]))
