"""The robust and sparse estimators, each beside its own yardstick."""

import timeit

import numpy as np
from sklearn.datasets import load_digits
from suite.workloads import ITERATIVE_FITS

import fastpca


def seconds(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def textbook_pursuit(X):
    """The inexact augmented Lagrangian method, with a full SVD in each iteration."""
    weight, norm = max(X.shape) ** -0.5, np.linalg.norm(X, 2)
    penalty, duals, low_rank = 1.25 / norm, X / max(norm, abs(X).max() / weight), 0
    while True:
        gaps = X - low_rank + duals / penalty
        sparse = gaps - gaps.clip(-weight / penalty, weight / penalty)
        left, values, right = np.linalg.svd(X - sparse + duals / penalty, full_matrices=False)
        low_rank = left * (values - 1 / penalty).clip(0) @ right
        violation = X - low_rank - sparse
        if np.linalg.norm(violation) < 1e-7 * np.linalg.norm(X):
            return low_rank
        duals, penalty = duals + penalty * violation, 1.5 * penalty


def report(name, workload, X):
    model = workload.model("native")
    ours = seconds(lambda: model.fit(X))
    if workload.estimator == "RobustPCA":
        verdict = f"{seconds(lambda: textbook_pursuit(X), 1) / ours:.0f}x the textbook iteration"
    elif workload.estimator == "ResistantPCA":
        verdict = (
            f"{ours / seconds(lambda: fastpca.PCA(workload.n_components).fit(X)):.0f} plain fits"
        )
    else:
        peer = workload.model("scikit-learn").set_params(random_state=0)
        verdict = f"{seconds(lambda: peer.fit(X), 1) / ours:.0f}x scikit-learn"
        verdict += f", objective {model.error_[-1] / peer.error_[-1] - 1:+.3%}"
    print(f"{name:9}{ours * 1e3:6.0f} ms, {verdict}", flush=True)


if __name__ == "__main__":
    for name, workload in ITERATIVE_FITS.items():
        report(name, workload, workload.data())
    digits = ITERATIVE_FITS["loadings"]._replace(n_components=8, options=(("alpha", 5),))
    report("digits", digits, load_digits().data)
