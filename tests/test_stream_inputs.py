"""IncrementalPCA takes iterables of batches, feature weights and a dtype."""

import io
import pickle
import weakref
from collections import deque
from pathlib import Path

import array_api_strict
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from libraries import pl
from numpy.testing import assert_allclose, assert_array_equal

import fastpca
from fastpca import PCA, IncrementalPCA, diagnostics

pytestmark = pytest.mark.usefixtures("backend")
NAMES = list("abcdef")
WEIGHTS = np.array([1, 0, 2.5, 0.1, 0, 3])


@pytest.fixture
def X(rng):
    return rng.standard_normal((300, 6)) @ rng.standard_normal((6, 6)) + 5


def by_svd(X, count, weights=1.0, standardize=False):
    """The variances, and the components' magnitudes."""
    A = np.nan_to_num(X - X.mean(axis=0))
    if standardize:
        A /= np.where(A.any(axis=0), A.std(axis=0, ddof=1), 1)
    _, values, vectors = np.linalg.svd(A * weights, full_matrices=False)
    return values[:count] ** 2 / (len(X) - 1), abs(vectors[:count])


def assert_fits(model, X, weights=1.0, tolerance=1e-9):
    variances, vectors = by_svd(X, model.n_components_, weights, model.standardize)
    assert_allclose(model.explained_variance_, variances, rtol=tolerance)
    assert_allclose(abs(model.components_), vectors, atol=10 * tolerance)
    assert_allclose(model.mean_, X.mean(axis=0), rtol=tolerance)


class Loader:
    """As a DataLoader: it can be iterated again, and has a length but no items."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)

    def __len__(self):
        return len(self.batches)


def as_reader(parts):
    batches = [pa.record_batch(list(part.T), NAMES) for part in parts]
    return pa.RecordBatchReader.from_batches(batches[0].schema, batches)


HOLDERS = {
    "generator": lambda parts: (part for part in parts),
    "list": list,
    "deque": deque,
    "nested lists": lambda parts: [part.tolist() for part in parts],
    "pandas": lambda parts: [pd.DataFrame(part, columns=NAMES) for part in parts],
    "polars": lambda parts: (pl.DataFrame(part, NAMES, orient="row") for part in parts),
    "sparse": lambda parts: tuple(map(sp.csr_array, parts)),
    "[X]": lambda parts: Loader([[part] for part in parts]),
    "[X, y]": lambda parts: Loader([[part, np.ones(len(part))] for part in parts]),
    "list of (X, X)": lambda parts: [(part, part) for part in parts],
    "arrow": as_reader,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_fit_takes_any_iterable_of_batches(holder, X):
    model = IncrementalPCA(3).fit(X[::2, :4])  # The next fit starts afresh.
    model.fit(HOLDERS[holder](np.split(X, [1, 40, 40, 250])))
    assert_fits(model, X)
    assert (model.n_samples_seen_, model.batch_size_) == (300, 30)
    assert hasattr(model, "feature_names_in_") == (holder in ("pandas", "polars", "arrow"))


@pytest.mark.parametrize("rows", [np.ndarray.tolist, list, deque, lambda X: list(map(tuple, X))])
def test_a_list_of_rows_is_one_table(rows, X):
    assert_array_equal(IncrementalPCA(3).fit_transform(rows(X)), IncrementalPCA(3).fit_transform(X))


@pytest.mark.parametrize("height", [10, 150])
def test_a_batch_is_let_go_before_the_next_is_made(height, X):
    def batches():
        for part in np.split(X, len(X) // height):
            held = [part.copy()]
            watched = weakref.ref(held[0])
            yield held.pop()
            assert watched() is None

    assert_fits(IncrementalPCA(3).fit(batches()), X)


def test_a_failure_names_its_batch_and_leaves_the_model(X):
    def broken():
        yield X
        raise OSError("The disk is gone.")

    model, spoiled = IncrementalPCA(3).fit(X), np.where(X > 8, np.nan, X)
    for batches, message in [
        ([X, X, spoiled], "batch 2.*NaN"),
        ([X, X[:, :3]], "batch 1.*3 features"),
        (iter(X), "batch 0.*2D"),
        (iter([[X[:1], X[1:2], X[2:3]]]), "batch 0.*list of tables"),
        (iter([[X[:5], X[5:]]]), "batch 0.*list of tables"),
        (iter([]), "read already"),
        ([X[:1], X[1:2]], "n_samples=2"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(batches)
    with pytest.raises(OSError, match="gone") as caught:
        model.fit(broken())
    assert "batch 1" in caught.value.__notes__[0]
    assert_fits(model, X)


def test_what_batches_cannot_do_is_refused_before_any_is_read(X):
    batches = iter([X])
    with pytest.raises(ValueError, match="transform on each batch"):
        IncrementalPCA().fit_transform(batches)
    with pytest.raises(ValueError, match="partial_fit"):
        IncrementalPCA().fit(batches, sample_weight=np.ones(300))
    assert next(batches) is X


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("height", [7, 150, 300])
@pytest.mark.parametrize("is_watched", [False, True])
def test_feature_weights_mean_what_they_do_for_pca(standardize, height, is_watched, X):
    X[100, 1] = np.nan
    options = {"standardize": standardize, "feature_weight": WEIGHTS}
    model = IncrementalPCA(3, **options)
    for first in range(0, 300, height):
        model.partial_fit(X[first : first + height])
        if is_watched:
            assert_fits(model, X[: first + height], WEIGHTS)
    assert_fits(model, X, WEIGHTS)
    assert_allclose(model.var_, np.where(WEIGHTS > 0, X.var(axis=0), 0))
    assert ("updated" in model.solver_report_.reason) == (is_watched and height == 7)
    whole = PCA(3, **options).fit(X)
    for method in ("transform", "score_samples"):
        assert_allclose(getattr(model, method)(X), getattr(whole, method)(X), atol=1e-9)
    assert_allclose(diagnostics.correlations(model, X), diagnostics.correlations(whole, X))


def test_ignored_columns_fade_and_take_row_weights_too(X, rng):
    weights = rng.integers(0, 3, 300)
    model = IncrementalPCA(2, half_life=50, feature_weight=WEIGHTS)
    for rows in np.split(np.arange(300), [20, 21, 25, 200, 210]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    faded = weights * 0.5 ** (np.arange(300)[::-1] / 50)
    assert_allclose(model.mean_, np.average(X, 0, faded))


def test_labelled_weights_survive_merging_and_storing(X):
    X[0, 4] = np.nan
    frame, weights = pd.DataFrame(X, columns=NAMES), pd.Series(WEIGHTS, NAMES)[::-1]
    first, second = (IncrementalPCA(3, feature_weight=weights).fit(frame[i::3]) for i in (0, 1))
    fastpca.save(first, file := io.BytesIO())
    model = IncrementalPCA(3, feature_weight=weights.to_dict())
    model.merge(fastpca.load(io.BytesIO(file.getvalue()))).merge(pickle.loads(pickle.dumps(second)))
    assert_fits(model.partial_fit(frame[2::3]), X, WEIGHTS)

    for other in (IncrementalPCA(3), IncrementalPCA(3).fit(frame[1:])):
        with pytest.raises(ValueError, match="differ in feature_weight"):
            other.merge(model)
    with pytest.raises(ValueError, match="changed in mid-stream"):
        model.set_params(feature_weight=2 * weights).partial_fit(frame)
    with pytest.raises(ValueError, match="n_features=4 of positive weight"):
        model.set_params(n_components=5).fit(frame)
    assert_fits(model, X, WEIGHTS)


@pytest.mark.parametrize("name", ["stream", "gaps"])
def test_models_stored_before_these_options_take_their_defaults(name):
    folder = Path(__file__).parent / "stored"
    pickled = pickle.loads((folder / f"format-1-{name}.pickle").read_bytes())
    if name == "stream":  # That file holds several models.
        pickled = next(model for model in pickled if type(model) is IncrementalPCA)
    for model in (pickled, fastpca.load(folder / f"version-1-{name}.npz")):
        assert model.get_params()["feature_weight"] is model.get_params().get("dtype") is None
        fastpca.save(model, io.BytesIO())


def test_a_weighted_stream_goes_on_from_its_attributes(X):
    options = {"standardize": True, "feature_weight": WEIGHTS}
    first, model = IncrementalPCA(4, **options).fit(X[:100]), IncrementalPCA(4, **options)
    for name in ("components_", "singular_values_", "mean_", "var_", "n_samples_seen_", "scale_"):
        setattr(model, name, getattr(first, name))
    assert_fits(model.partial_fit(X[100:]), X, WEIGHTS)


def test_a_low_rank_summary_keeps_what_the_weights_make_large(rng):
    X = rng.standard_normal((600, 3)) @ rng.standard_normal((3, 300)) + rng.normal(size=(600, 300))
    weights = np.r_[np.zeros(20), np.full(140, 1e-4), np.ones(140)]
    X[:, 20:160] = 1e3 * rng.standard_normal((600, 140))
    with fastpca.config_context(working_memory=0.05):
        assert_fits(IncrementalPCA(3, feature_weight=weights).fit(X), X, weights)
        with pytest.warns(UserWarning, match="low-rank"):
            model = IncrementalPCA(3, feature_weight=weights).fit(np.split(X, 6))
    bound = float(model.solver_report_.reason.split()[-3])
    lacking = by_svd(X, 3, weights)[0] - model.explained_variance_
    assert 0 < lacking.min() <= lacking.max() <= bound < 0.2 * model.explained_variance_[-1]


@pytest.mark.parametrize("stored", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-9)])
@pytest.mark.parametrize("height", [10, 300])
def test_dtype_is_that_of_the_results_whatever_the_input(stored, dtype, tolerance, height, X):
    X = (5 * X + 1e9 * (stored == "float64")).astype(stored)
    model = IncrementalPCA(3, dtype=dtype).fit(np.split(X, 300 // height))
    results = model.components_, model.mean_, model.var_, model.transform(X)
    assert {result.dtype.name for result in results} == {dtype}
    assert_fits(model, X.astype(float), tolerance=max(tolerance, 1e-6 * (stored == "float64")))


def test_a_low_rank_fit_of_float32_can_give_float64(rng):
    X = (rng.standard_normal((400, 300)) * np.geomspace(1, 1e-3, 300)).astype("float32")
    with fastpca.config_context(working_memory=0.05):
        assert_fits(IncrementalPCA(3, dtype="float64").fit(X), X.astype(float))


def test_a_dtype_that_cannot_serve_is_refused(X):
    with pytest.raises(ValueError, match="dtype"):
        IncrementalPCA(dtype="int8").fit(X)
    with pytest.raises(ValueError, match="range of float32"):
        IncrementalPCA(dtype="float32").fit(1e300 * X)


def test_batches_that_could_be_misread_are_named(rng):
    X = rng.normal(size=(20, 3))
    with pytest.warns(UserWarning, match="Only the first"):
        IncrementalPCA().fit(iter([[X[:10], X[10:]]]))
    with pytest.raises(ValueError, match="columns, not rows"):
        IncrementalPCA().fit(iter([list(map(array_api_strict.asarray, X.T))]))
