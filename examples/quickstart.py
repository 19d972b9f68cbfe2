"""PCA of Fisher's iris data, then a larger fit timed beside scikit-learn."""

import argparse
import time
import timeit

import numpy as np
import sklearn.decomposition
from sklearn.datasets import load_iris

import fastpca

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the timed fit")
rows = parser.parse_args().rows

fastpca.show_config()

iris = fastpca.PCA(standardize=True).fit(load_iris().data)
ratios = iris.explained_variance_ratio_
print("\nIris, standardized\n\ncomponent  variance   share  cumulative")
for j, variance in enumerate(iris.explained_variance_):
    print(f"{f'PC{j + 1}':>9} {variance:9.4f} {ratios[j]:7.1%} {ratios[: j + 1].sum():11.1%}")
report = iris.solver_report_
print(f"\nroute: {report.route} ({report.reason}); passes over the data: {report.passes}")

X = np.random.default_rng(0).standard_normal((rows, 32)) * np.arange(1, 33) ** -0.5
print(f"\n10 components of {rows:,} x 32, best of 5\n")
seconds = {}
for name, library in (("fastpca", fastpca), ("scikit-learn", sklearn.decomposition)):
    model = library.PCA(10)
    time.sleep(0.3)  # Let the other library's threads go idle.
    seconds[name] = min(timeit.repeat(lambda model=model: model.fit(X), number=1, repeat=5))
    variance = model.explained_variance_[0]
    print(f"{name:>12} {seconds[name] * 1e3:8.1f} ms, first variance {variance:.9f}")
print(f"\nfastpca is {seconds['scikit-learn'] / seconds['fastpca']:.1f} times as fast.")
