"""scanpy under the patch, and a pipeline through ONNX."""

import time

import numpy as np
import onnxruntime
import scanpy
import scipy.sparse
from skl2onnx import to_onnx
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastpca


def scanpy_pca(counts):
    cells, start = scanpy.AnnData(counts), time.perf_counter()
    scanpy.pp.pca(cells, n_comps=50)
    return cells.uns["pca"]["variance"], time.perf_counter() - start


rng = np.random.default_rng(0)
rates = rng.gamma(0.3, 1, (30, 2000)) / np.arange(1, 2001) ** 0.4
counts = scipy.sparse.csr_matrix(rng.poisson(4 * rates[rng.integers(30, size=20_000)]), dtype="f")
expected, before = scanpy_pca(counts.log1p())
fits, fit = [], fastpca.PCA._fit
fastpca.PCA._fit = lambda *arguments: fits.append(arguments) or fit(*arguments)
fastpca.patch()
found, after = scanpy_pca(counts.log1p())
fastpca.unpatch()
assert fits, "scanpy did not reach fastpca"
np.testing.assert_allclose(found, expected, rtol=1e-3)
print(f"scanpy.pp.pca is {before / after:.1f} times as fast under the patch")

X = load_wine().data.astype(np.float32)
pipeline = make_pipeline(StandardScaler(), fastpca.PCA(5, whiten=True)).fit(X)
exported = to_onnx(make_pipeline(pipeline[0], pipeline[1].to_sklearn()), X[:1])
(scores,) = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"X": X})
np.testing.assert_allclose(scores, pipeline.transform(X), atol=1e-5)
print("onnxruntime gives the same scores")
