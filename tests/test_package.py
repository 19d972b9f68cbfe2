"""Imports, layers, settings, pickles and documentation."""

import ast
import doctest
import os
import pickle
import pickletools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastpca
from fastpca import PCA, IncrementalPCA, KernelPCA, ProbabilisticPCA, TruncatedSVD
from fastpca._build import NATIVE

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "fastpca"
# A layer may import those before it. Other modules at the top are shared by all.
LAYERS = [
    "_core",
    "_native",
    "_backends",
    "_tables",
    "_operators",
    "_solvers",
    "_methods",
    "_models",
]


def run(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(SOURCE.rglob("*.py")), ids=lambda path: path.stem)
def test_imports_point_downward(path):
    layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
    height = LAYERS.index(layer) if layer in LAYERS else len(LAYERS)
    for name in imports(path):
        package, inner, *_ = [*name.split("."), ""]
        assert package != "sklearn" or layer == "_models", name
        assert package != "sklearn" or "._" not in name, name
        if package == "fastpca":
            assert inner not in LAYERS[height + 1 :], name
            assert inner != "_native" or layer == "_backends", name


def test_only_estimators_load_scikit_learn():
    script = """if True:
        import sys, fastpca
        fastpca.decompose([[1, 2], [3, 5]])
        fastpca.selection.elbow([[1, 2], [3, 5]])
        fastpca.show_config()
        assert not {"sklearn", "pandas", "polars"} & set(sys.modules)
        fastpca.PCA
        assert "sklearn" in sys.modules
    """
    result = run(script)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not NATIVE, reason="built without the extension")
def test_the_environment_chooses_the_kernels_and_a_broken_extension_is_an_error():
    show = "import fastpca; fastpca.show_config()"
    assert "baseline" in run(show, FASTPCA_BACKEND="", FASTPCA_SIMD="baseline").stdout
    assert "cannot run 'avx9'" in run(show, FASTPCA_BACKEND="", FASTPCA_SIMD="avx9").stderr
    broken = "import sys; sys.modules['fastpca._native.dense'] = None; " + show
    assert "fastpca._native.dense" in run(broken, FASTPCA_BACKEND="").stderr
    assert "NumPy reference" in run(broken, FASTPCA_BACKEND="numpy").stdout


@pytest.mark.parametrize(
    "option",
    [
        {"backend": "gpu"},
        {"n_threads": 0},
        {"n_threads": 1.5},
        {"working_memory": -1},
        {"progress": "no"},
    ]
    + [{"backend": "native"}] * (not NATIVE),
    ids=str,
)
def test_bad_settings_change_nothing(option):
    before = fastpca.get_config()
    with pytest.raises(ValueError, match=next(iter(option))):
        fastpca.set_config(**option)
    assert fastpca.get_config() == before


def test_an_unknown_setting_is_named():
    with pytest.raises(TypeError, match=r"no option 'nthreads'.*n_threads"):
        fastpca.set_config(nthreads=2)


def test_a_context_is_private_and_ends():
    with ThreadPoolExecutor(1) as other:
        before = other.submit(fastpca.get_config).result()
        with fastpca.config_context(n_threads=5):
            fastpca.set_config(working_memory=7)
            assert fastpca.get_config() == before | {"n_threads": 5, "working_memory": 7}
            assert other.submit(fastpca.get_config).result() == before
    assert fastpca.get_config() == before


FRAME = pd.DataFrame({"a": [1.0, 2, 4, 8], "b": [3.0, 1, 2, 2], "c": [0.0, 5, 1, 1]})


def test_pickles_round_trip_and_name_nothing_private():
    model = PCA(2, whiten=True, standardize=True, feature_weight=[1, 2, 1]).fit(FRAME)
    stored = pickle.dumps([model, fastpca.decompose(FRAME)])
    texts = [argument for _, argument, _ in pickletools.genops(stored) if isinstance(argument, str)]
    assert not [text for text in texts if text.startswith("fastpca.")]
    loaded, result = pickle.loads(stored)
    assert_array_equal(loaded.transform(FRAME), model.transform(FRAME))
    assert loaded.solver_report_ == model.solver_report_
    assert not result.components.flags.writeable


def test_pickles_of_format_1_open():
    model, result = pickle.loads((ROOT / "tests" / "stored" / "format-1.pickle").read_bytes())
    fresh = PCA(2, whiten=True, standardize=True, feature_weight=[1, 2, 1]).fit(FRAME)
    assert model.get_params() == fresh.get_params()
    assert vars(model).keys() == vars(fresh).keys() - {"_noise_dof", "dtype", "missing_values"}
    assert_allclose(model.transform(FRAME), fresh.transform(FRAME))
    assert_allclose(model.score_samples(FRAME), fresh.score_samples(FRAME))
    assert_allclose(result.explained_variance, np.linalg.eigvalsh(FRAME.cov())[::-1])


def kernel_models():
    return [
        KernelPCA(2),
        KernelPCA(2, kernel="rbf", gamma="median"),
        KernelPCA(2, kernel="poly", fit_inverse_transform=True),
        KernelPCA(
            1, kernel="rbf", gamma=0.04, eigen_solver="nystroem", n_landmarks=3, random_state=0
        ),
    ]


def test_kernel_pickles_of_format_1_open():
    stored = (ROOT / "tests" / "stored" / "format-1-kernel.pickle").read_bytes()
    for model, fresh in zip(pickle.loads(stored), kernel_models(), strict=True):
        scores = fresh.fit(FRAME).transform(FRAME)
        assert b"fastpca._" not in pickle.dumps(fresh)
        assert vars(model).keys() == vars(fresh).keys()
        assert_allclose(model.transform(FRAME), scores)
        assert_allclose(model.inverse_transform(scores), fresh.inverse_transform(scores), atol=1e-5)


def test_stream_pickles_of_format_1_open_and_carry_on():
    stored = (ROOT / "tests" / "stored" / "format-1-stream.pickle").read_bytes()
    svd, waiting, fitted = pickle.loads(stored)
    assert_allclose(svd.transform(FRAME), TruncatedSVD().fit_transform(FRAME))
    expected = PCA(2).fit(pd.concat([FRAME, FRAME * 2])).transform(FRAME)
    for model in (waiting, fitted):
        assert_allclose(model.partial_fit(FRAME * 2).transform(FRAME), expected)
    assert b"fastpca._" not in pickle.dumps(IncrementalPCA(2).fit(FRAME))


def test_probabilistic_pickles_of_format_1_open():
    model = pickle.loads((ROOT / "tests" / "stored" / "format-1-gaps.pickle").read_bytes())
    gaps = FRAME.mask(np.eye(4, 3) > 0)
    assert_allclose(model.impute(gaps), ProbabilisticPCA(1).fit(FRAME).impute(gaps))


def test_robust_and_sparse_pickles_of_format_1_open():
    stored = (ROOT / "tests" / "stored" / "format-1-robust.pickle").read_bytes()
    robust, *others = pickle.loads(stored)
    # A fit would now take this table for noise, so these are the scores that it gave when stored.
    scores = [[1.21264, 0.054191], [2.115567, -0.059136], [4.051308, 0.007279]]
    assert_allclose(robust.transform(FRAME[:3]), scores, atol=1e-6)
    assert b"fastpca._" not in pickle.dumps(clone(robust).fit(FRAME))
    for model in others:
        fresh = clone(model).fit(FRAME)
        assert vars(model).keys() == vars(fresh).keys() - {"_noise_dof"}
        assert b"fastpca._" not in pickle.dumps(fresh)
        assert_allclose(model.transform(FRAME), fresh.transform(FRAME), atol=1e-3)


def configured_things():
    """What tests/stored/format-N-settings.pickle holds, as the release of that format made it."""
    with sklearn.config_context(enable_metadata_routing=True):
        model = PCA(2).set_output(transform="pandas").set_fit_request(sample_weight="counts")
        stream = IncrementalPCA(2).set_partial_fit_request(sample_weight=True)
    stream.fit(FRAME).partial_fit(FRAME * 2)
    choice = fastpca.selection.variance_threshold(FRAME, 0.9)
    return [model.fit(FRAME), stream, model.to_projector(), model.solver_report_, choice]


@pytest.mark.parametrize("number", [1, 2])
def test_stored_pickles_keep_settings_and_small_values(number):
    stored = (ROOT / "tests" / "stored" / f"format-{number}-settings.pickle").read_bytes()
    model, stream, projector, report, choice = pickle.loads(stored)
    fresh = configured_things()
    for copied in (model, clone(model).fit(FRAME)):
        pd.testing.assert_frame_equal(copied.transform(FRAME), fresh[0].transform(FRAME))
        assert copied.get_metadata_routing().fit.requests == {"sample_weight": "counts"}
    assert stream.get_metadata_routing().partial_fit.requests == {"sample_weight": True}
    assert stream.get_metadata_routing().fit.requests == {"sample_weight": False}
    assert_allclose(stream.transform(FRAME), fresh[1].transform(FRAME))
    assert_allclose(projector(FRAME), fresh[0].transform(FRAME))
    assert report == model.solver_report_
    assert_allclose(choice.curve, fresh[4].curve)


def test_pickles_name_nothing_of_scikit_learn():
    stored = pickle.dumps(configured_things())
    assert not re.search(rb"sklearn|_metadata_request", stored)


def test_one_module_touches_the_private_names_of_scikit_learn():
    private = r"\b(_sklearn_\w+|_centerer|_n_features_out|\w*_metadata_request\w*|_skl_\w+)"
    touching = [
        path.name for path in SOURCE.rglob("*.py") if re.search(private, path.read_text("utf-8"))
    ]
    assert touching == ["compat.py"]


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match="Upgrade fastpca"):
        PCA().__setstate__(PCA().__getstate__() | {"fastpca_format": 99})


def public_objects():
    modules = (fastpca, fastpca.selection, fastpca.diagnostics, fastpca.plot)
    for name, thing in {
        n: getattr(module, n) for module in modules for n in module.__all__
    }.items():
        if callable(thing):
            yield pytest.param(thing, id=name)
        for member in dir(thing) if isinstance(thing, type) else ():
            method = getattr(thing, member, None)
            if not member.startswith(("_", "onnx_")) and str(
                getattr(method, "__module__", "")
            ).startswith("fastpca"):
                yield pytest.param(method, id=f"{name}.{member}")


PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```pycon" in p.read_text("utf-8")
]
PAGES.remove(ROOT / "docs" / "recipes.md")  # ci/recipes runs it, with the libraries that it needs.


def assert_examples_run(text, name):
    # The newest and the free-threaded Pythons lack wheels of these, and the newest scikit-learn
    # breaks the import of skl2onnx.
    for library in re.findall(r">>> .*\b(polars|h5py|onnxruntime|skl2onnx)\b", text):
        pytest.importorskip(library, exc_type=ImportError)
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("thing", list(public_objects()))
def test_docstring_examples(thing):
    assert_examples_run(thing.__doc__, thing.__name__)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("page", [p.relative_to(ROOT) for p in PAGES], ids=str)
def test_examples_in_the_docs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some examples write files.
    blocks = re.findall(r"```pycon\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert_examples_run("\n".join(blocks), str(page))
