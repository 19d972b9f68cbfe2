"""The Projector, from Python and from Cython."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import peak_bytes

import fastpca
from fastpca import PCA, Projector
from fastpca._build import NATIVE

if NATIVE:
    from fastpca._native import dispatch

needs_extension = pytest.mark.skipif(not NATIVE, reason="built without the extension")


@needs_extension
@given(
    st.integers(0, 40), st.sampled_from([1, 7, 33, 900]), st.integers(0, 70), st.sampled_from("fd")
)
def test_every_instruction_set_and_shape(n, d, k, dtype):
    rng, before = np.random.default_rng([n, d, k]), dispatch.instruction_set()
    X, weights, terms = (rng.standard_normal((rows, d)).astype(dtype) for rows in (n, k, 2))
    ignored = rng.random(d) < rng.choice([0, 0.3])
    expected = ((X - terms.sum(axis=0, dtype=float)) * ~ignored) @ weights.T
    X[:, ignored], terms[:, ignored] = np.nan, [[np.nan], [0]]
    projectors = []
    for name in dispatch.instruction_sets():
        dispatch.use_instruction_set(name)
        projectors.append(Projector(weights, *terms))
    dispatch.use_instruction_set(before)
    for projector in projectors:
        assert_allclose(projector(X), expected, atol=2000 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda: PCA(whiten=True, whiten_eps=0.1, standardize=True, feature_weight=np.arange(9)),
        lambda: fastpca.IncrementalPCA(3, whiten=True),
        lambda: fastpca.ProbabilisticPCA(3),
        lambda: fastpca.ResistantPCA(3),
        lambda: fastpca.SparsePCA(3),
        lambda: fastpca.TruncatedSVD(3),
    ],
)
def test_it_equals_transform_far_from_the_origin(make, dtype, rng):
    X = (rng.standard_normal((60, 9)) * np.arange(1, 10) + 1e5).astype(dtype)
    model = make().fit(X)
    projector, expected = pickle.loads(pickle.dumps(model.to_projector())), model.transform(X)
    tolerance = 20 * np.finfo(dtype).eps * abs(expected).max()
    for rows in (0, slice(None), slice(None, None, 2)):
        assert projector(X[rows]).dtype == dtype
        assert_allclose(projector(X[rows]), expected[rows], rtol=0, atol=tolerance)


@needs_extension
def test_out_allocates_nothing_and_threads_may_share(rng):
    X = rng.standard_normal((3000, 200))
    model = PCA(30).fit(X)
    projector, out, row, scores = model.to_projector(), np.empty((3000, 30)), X[0], np.empty(30)
    assert projector(row, scores) is scores
    assert peak_bytes(projector, row, scores) == 0
    assert projector(X, out=out) is out
    assert peak_bytes(projector, X, out) < 20_000
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(
            np.vstack(list(pool.map(projector, np.split(X, 50)))), model.transform(X), atol=1e-12
        )


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p, x: p(x.astype("f")), TypeError, "takes float64, not float32"),
        (lambda p, x: p(x[:2]), ValueError, r"shape \(3,\)"),
        (lambda p, x: p(x[None, None]), ValueError, "shape"),
        (lambda p, x: p(x * np.nan), ValueError, "NaN"),
        (lambda p, x: p(np.ma.masked_equal(x, 1)), ValueError, "NaN"),
        (lambda p, x: p(list(np.ma.masked_equal(x, 1))), ValueError, "NaN"),
        (lambda p, x: p(x, np.empty(3)), ValueError, r"shape \(2,\)"),
        (lambda p, x: p(x, np.empty(2, "f")), TypeError, "out must"),
        (lambda p, x: p(x, x[:2]), ValueError, "apart from x"),
        (lambda p, x: p(pd.DataFrame([x], columns=list("bac"))), ValueError, "columns"),
        (lambda p, x: setattr(p, "mean", x), AttributeError, "immutable"),
        (lambda p, x: p.weights.fill(0), ValueError, "read-only"),
    ],
)
def test_refusals(call, error, message):
    projector = PCA(2).fit(pd.DataFrame(np.eye(3), columns=list("abc"))).to_projector()
    with pytest.raises(error, match=message):
        call(projector, np.ones(3))


CLIENT = """
from fastpca.embed cimport Projection, project, projection_of

def apply(projector, const float[:, ::1] rows, float[:, ::1] out):
    cdef const Projection *projection = projection_of(projector)
    cdef int status
    with nogil:
        status = project(projection, &rows[0, 0], rows.shape[0], &out[0, 0])
    return status, projection.n_features, projection.n_components
"""
USE = """
import numpy as np, client
from fastpca import Projector
rows, out = np.float32([[1, 2, 3], [4, 5, 6]]), np.empty((2, 1), "f")
print(client.apply(Projector(np.float32([[1, 0, 2]]), [1, 1, 1]), rows, out), out.ravel())
print(client.apply(Projector(np.ones((1, 3))), rows, out)[0])
"""


@needs_extension
@pytest.mark.skipif("WINEPREFIX" in os.environ and os.name == "nt", reason="Wine has no C compiler")
def test_a_cython_client(tmp_path):
    (tmp_path / "client.pyx").write_text(CLIENT)
    path = str(Path(fastpca.__file__).parents[1])
    environment = os.environ | {"CFLAGS": "-O0", "FASTPCA_BACKEND": "native"}
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "client.pyx"]
    subprocess.run(build, cwd=tmp_path, env=environment | {"PYTHONPATH": path}, check=True)
    printed = subprocess.check_output([sys.executable, "-c", USE], cwd=tmp_path, env=environment)
    assert_array_equal(printed.decode().splitlines(), ["(0, 3, 1) [ 4. 13.]", "2"])


def test_a_labelled_row_is_checked():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [3.0, 1, 2]})
    projector = fastpca.PCA().fit(frame).to_projector()
    assert_allclose(projector(frame.iloc[0]), projector(frame)[0])
    with pytest.raises(ValueError, match="not the columns"):
        projector(frame.iloc[0][::-1])
