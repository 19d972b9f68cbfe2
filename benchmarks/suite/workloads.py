"""Shapes of data, and the implementations that are measured on them."""

import os
from typing import NamedTuple

import numpy as np
import scipy.sparse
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
    draws: int = 0  # Above 0, the matrix is sparse counts, with so many draws for each row.
    missing: float = 0  # The share of cells that are NaN.

    def data(self):
        n, d = (min(self.rows, 120), min(self.columns, 80)) if SMOKE else (self.rows, self.columns)
        if self.estimator == "RobustPCA":
            return self._corrupted(n, d)
        return self._counts(n, d) if self.draws else self._factors(n, d)

    def _corrupted(self, n: int, d: int) -> np.ndarray:
        """Rank n / 20, with a tenth of the cells off by 1, as in Candès, Li, Ma and Wright."""
        rng = np.random.default_rng(0)
        left, right = (rng.normal(0, n**-0.5, (size, n // 20)) for size in (n, d))
        return left @ right.T + rng.choice([-1, 0, 1], (n, d), p=[0.05, 0.9, 0.05])

    def _counts(self, n: int, d: int):
        """Log counts from 40 topics of falling popularity, over columns that follow Zipf's law."""
        rng, ranks = np.random.default_rng(0), np.arange(1, 41)
        sizes = rng.multinomial(n, (1 / ranks) / (1 / ranks).sum())
        topics = rng.gamma(0.3, size=(40, d)) / np.arange(1, d + 1) ** 0.8
        drawn = np.concatenate(
            [
                rng.choice(d, (size, self.draws), p=topic / topic.sum())
                for size, topic in zip(sizes, topics, strict=True)
            ]
        )
        places = np.repeat(rng.permutation(n), self.draws).astype("i4"), drawn.ravel().astype("i4")
        X = scipy.sparse.csr_array((np.ones(drawn.size, self.dtype), places), (n, d)).log1p()
        return X.tocsc() if self.order == "F" else X

    def _factors(self, n: int, d: int) -> np.ndarray:
        """Up to 300 factors whose variances fall like 1/j, with noise and column means."""
        rng, rank = np.random.default_rng(0), min(n, d, 300)
        loadings = np.linalg.qr(rng.standard_normal((d, rank))).Q / np.sqrt(np.arange(1, rank + 1))
        means, X = rng.random(d), np.empty((n, d), self.dtype, order=self.order)
        # In slabs, so that making the data does not set the peak memory.
        for slab in np.array_split(X, 1 + X.size // 2**20):
            signal = rng.standard_normal((len(slab), rank)) @ loadings.T
            slab[:] = signal + rng.normal(means, 0.03, slab.shape)
            if self.missing:
                slab[rng.random(slab.shape) < self.missing] = np.nan
        return X

    def model(self, implementation: str):
        library = sklearn.decomposition if implementation == "scikit-learn" else fastpca
        if not hasattr(library, self.estimator):
            raise NotImplementedError  # asv skips it.
        if library is fastpca:
            try:
                fastpca.set_config(backend=implementation, working_memory=self.working_memory)
            except ValueError as error:
                raise NotImplementedError from error  # asv skips what this build lacks.
        counts = () if self.estimator == "RobustPCA" else (self.n_components,)
        return getattr(library, self.estimator)(*counts, **dict(self.options))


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
    "cells": Workload(100_000, 2000, 50, "float32", draws=250),
    "cells-csc": Workload(100_000, 2000, 50, order="F", draws=250),
    "text": Workload(50_000, 30_000, 50, "float32", estimator="TruncatedSVD", draws=200),
    "stream": Workload(200_000, 256, 20, estimator="IncrementalPCA"),
    "gaps": Workload(100_000, 100, 10, estimator="ProbabilisticPCA", missing=0.2),
}

# Fits that iterate, with no simple floor.
ITERATIVE_FITS = {
    "corrupt": Workload(1000, 1000, None, estimator="RobustPCA"),
    "outlying": Workload(100_000, 100, 5, estimator="ResistantPCA"),
    "loadings": Workload(1000, 300, 10, estimator="SparsePCA"),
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
    "cells": (FITS["cells"], 100_000),
    "kernel-batch": (FITS["kernel-10k"], 10_000),
}
