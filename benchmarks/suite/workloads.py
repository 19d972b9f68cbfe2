"""Shapes of data, and the implementations that are measured on them."""

import os
from typing import NamedTuple

import numpy as np
import sklearn.decomposition

import fastpca

IMPLEMENTATIONS = ["native", "numpy", "scikit-learn"]
SMOKE = bool(os.environ.get("FASTPCA_BENCHMARK_SMOKE"))


class Workload(NamedTuple):
    """A generated matrix, and the components wanted of it."""

    rows: int
    columns: int
    n_components: int | float | None
    dtype: str = "float64"
    order: str = "C"
    estimator: str = "PCA"
    options: tuple[tuple[str, object], ...] = ()
    working_memory: int = 1024

    def data(self) -> np.ndarray:
        """Up to 300 factors whose variances fall like 1/j, with noise and column means."""
        n, d = (min(self.rows, 120), min(self.columns, 80)) if SMOKE else (self.rows, self.columns)
        rng, rank = np.random.default_rng(0), min(n, d, 300)
        loadings = np.linalg.qr(rng.standard_normal((d, rank))).Q / np.sqrt(np.arange(1, rank + 1))
        means, X = rng.random(d), np.empty((n, d), self.dtype, order=self.order)
        # In slabs, so that making the data does not set the peak memory.
        for slab in np.array_split(X, 1 + X.size // 2**20):
            signal = rng.standard_normal((len(slab), rank)) @ loadings.T
            slab[:] = signal + rng.normal(means, 0.03, slab.shape)
        return X

    def model(self, implementation: str):
        library = sklearn.decomposition if implementation == "scikit-learn" else fastpca
        if library is fastpca:
            try:
                fastpca.set_config(backend=implementation, working_memory=self.working_memory)
            except ValueError as error:
                raise NotImplementedError from error  # asv skips what this build lacks.
        return getattr(library, self.estimator)(self.n_components, **dict(self.options))


def rbf(rows: int, columns: int, n_components: int, **options) -> Workload:
    options = (("kernel", "rbf"), ("gamma", 0.1), *options.items())
    return Workload(rows, columns, n_components, estimator="KernelPCA", options=options)


FITS = {
    "narrow": Workload(2_000_000, 16, 4),
    "tall": Workload(1_000_000, 64, 10),
    "medium": Workload(200_000, 256, 20),
    "images": Workload(60_000, 784, 50, "float32"),
    "genes": Workload(500, 50_000, 10),
    "faces": Workload(400, 10_304, None),
    "square": Workload(10_000, 4000, 20),
    "all": Workload(5000, 1000, None),
    "fraction": Workload(8000, 2000, 0.95),
    "tiny": Workload(150, 4, 2),
    "points": Workload(5_000_000, 3, 2, "float32"),
    "frame": Workload(500_000, 75, 10, order="F"),
    "kernel-4k": rbf(4000, 64, 20),
    "kernel-10k": rbf(10_000, 64, 5),
}

# Fits that scikit-learn has no memory for.
LARGE_FITS = {
    "kernel-50k": rbf(50_000, 64, 10)._replace(working_memory=512),
    "nystroem": rbf(1_000_000, 20, 10, eigen_solver="nystroem", random_state=0),
}

# Each with the number of rows to transform.
TRANSFORMS = {
    "batch": (Workload(200_000, 256, 20), 200_000),
    "frame": (FITS["frame"], 500_000),
    "row": (Workload(10_000, 768, 64, "float32"), 1),
    "kernel-batch": (FITS["kernel-10k"], 10_000),
}
