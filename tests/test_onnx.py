"""Export through skl2onnx, with the graph run by onnxruntime."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastpca
from fastpca import PCA

onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # It can lag behind scikit-learn.

VALUES = np.random.default_rng(0).random((60, 5)) @ np.triu(np.ones((5, 5))) * 20
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "size (cm)", "4th", "e"])
MIXED = FRAME.astype(dict(zip(FRAME, ["i8", "f4", "f8", "i2", "i8"], strict=True)))
MIXED = MIXED.assign(flag=VALUES[:, 0] > 9)
MODELS = [
    PCA(3, whiten=True, standardize=True),
    fastpca.IncrementalPCA(3),
    fastpca.TruncatedSVD(3),
    fastpca.SparsePCA(2, n_nonzero=3),
    fastpca.ProbabilisticPCA(2),
    fastpca.ResistantPCA(2),
]


def exported(model, X, **options):
    """The first output of the model's graph for these rows."""
    graph = skl2onnx.to_onnx(model, X[:1], **options)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    parts = [X[[name]].to_numpy() for name in X] if isinstance(X, pd.DataFrame) else [X]
    names = [given.name for given in session.get_inputs()]
    return session.run(None, dict(zip(names, parts, strict=True)))[0]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("X", [FRAME, FRAME.astype("f4"), MIXED], ids=["f8", "f4", "mixed"])
def test_a_frame_in_any_order(model, X):
    expected = model.fit(X).transform(X)
    for given in (X, X.iloc[:, ::-1]):
        found = exported(model, given)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, atol=20 * np.finfo(found.dtype).eps * abs(expected).max())


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "i2", "u1"])
def test_integers(model, dtype):
    X = VALUES.astype(dtype)
    assert_allclose(exported(model.fit(X), X), model.transform(X), atol=1e-12)


@pytest.mark.parametrize("offset", [1_700_000_000_000_000_000, -(2**62)])
def test_integers_past_2_to_the_53_are_not_rounded(offset):
    X = VALUES.astype("i8") + offset
    projector = (model := PCA(2).fit(X)).to_projector()
    exact = np.vectorize(Fraction, otypes=[object])
    centered = X.astype(object) - exact(projector.mean) - exact(projector.remainder)
    assert_allclose(exported(model, X), centered.astype(float) @ model.components_.T, atol=1e-11)


def test_a_float64_model_keeps_its_small_components_on_float32_rows():
    X = (VALUES[:, :1] * 1e4 + VALUES / 20).astype("f4")
    model = PCA(whiten=True).fit(X.astype("f8"))
    found = exported(model, X)
    assert found.dtype == np.float32
    assert_allclose(found, model.transform(X), atol=1e-6)


def test_columns_of_weight_zero_may_hold_anything():
    X = MIXED.assign(b=np.float32("nan"), e=np.inf)
    model = PCA(2, feature_weight=[1, 0, 2, 1, 0, 1]).fit(X)
    assert_allclose(exported(model, X), model.transform(X), atol=1e-12)


def test_a_frames_model_takes_one_tensor_and_an_arrays_model_takes_a_frame():
    expected = PCA(2).fit_transform(VALUES)
    assert_allclose(exported(PCA(2).fit(FRAME), VALUES), expected, atol=1e-12)
    assert_allclose(exported(PCA(2).fit(VALUES), FRAME), expected, atol=1e-12)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [PCA(3), StandardScaler()],
        lambda: [make_union(PCA(2), fastpca.TruncatedSVD(2))],
        lambda: [make_column_transformer((PCA(2), ["e", "b", "a"]), (PCA(1), ["a", "e"]))],
        lambda: [make_column_transformer((StandardScaler(), ["b"]), (PCA(1), ["e", "a"])), PCA(2)],
        lambda: [
            make_column_transformer(
                (OneHotEncoder(sparse_output=False), ["a"]), ("passthrough", ["e", "b"])
            ),
            PCA(2),
        ],
    ],
)
def test_pipelines(steps, output):
    pipeline = make_pipeline(*steps()).set_output(transform=output).fit(MIXED)
    assert_allclose(exported(pipeline, MIXED.iloc[:, ::-1]), pipeline.transform(MIXED), atol=1e-4)


@pytest.mark.parametrize(
    "X", [MIXED.drop(columns="size (cm)"), VALUES.astype("i8"), VALUES.astype("f4")], ids=type
)
@pytest.mark.parametrize(
    "last", [LogisticRegression(), RandomForestClassifier(3, random_state=0), LinearRegression()]
)
def test_a_predictor_takes_the_scores(X, last):
    pipeline = make_pipeline(PCA(2), last).fit(X, (VALUES[:, 2] > 30).astype(int))
    assert_allclose(exported(pipeline, X).ravel(), pipeline.predict(X), atol=1e-5)


def test_a_classifier_takes_float64_scores_without_zipmap():
    pipeline = make_pipeline(PCA(2), LogisticRegression()).fit(MIXED, VALUES[:, 2] // 30)
    assert_allclose(exported(pipeline, MIXED, options={"zipmap": False}), pipeline.predict(MIXED))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.rename(columns={"a": "z"}), r"differ in \['a', 'z'\]"),
        (FRAME.drop(columns="b"), r"differ in \['b'\]"),
        (FRAME[["a"]], "has 5 columns"),
        (VALUES[:, :3], "has 5 columns"),
    ],
)
def test_other_columns_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        exported(PCA(2).fit(FRAME), X)


def test_a_converted_model_exports_too():
    X = VALUES.astype("f4")
    model = PCA(3, whiten=True).fit(X)
    assert_allclose(exported(model.to_sklearn(), X), model.transform(X), atol=1e-4)


def test_robust_scores_are_refused():
    with pytest.raises(ValueError, match="not linear"):
        exported(fastpca.RobustPCA().fit(FRAME), FRAME)


def test_under_the_patch(tmp_path):
    """skl2onnx reads scikit-learn's classes on import, so this needs a process of its own."""
    script = (
        "import runpy, sys, numpy, fastpca; fastpca.patch(); here = runpy.run_path(sys.argv[1]);"
        "X, run = here['MIXED'], here['exported'];"
        "numpy.savez(sys.argv[2], *[run(m.fit(X), X.iloc[:, ::-1]) for m in here['MODELS'][:4]])"
    )
    subprocess.run([sys.executable, "-c", script, __file__, tmp_path / "found.npz"], check=True)
    with np.load(tmp_path / "found.npz") as file:
        for found, model in zip(file.values(), MODELS[:4], strict=True):
            assert_allclose(found, model.fit(MIXED).transform(MIXED), atol=1e-10)
