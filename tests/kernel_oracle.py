"""Kernel matrices by their definitions, in extended precision, and the contract for them."""

import numpy as np
from oracle import CONTRACT

KERNELS = ["linear", "poly", "rbf", "sigmoid", "cosine", "laplacian", "chi2", "additive_chi2"]


def kernel_matrix(name, X, Y=None, gamma=None, degree=3, coef0=1):
    X = np.asarray(X, np.longdouble)
    Y = X if Y is None else np.asarray(Y, np.longdouble)
    gamma = 1 / X.shape[1] if gamma is None else gamma
    if name == "cosine":
        X, Y = (Z / np.maximum(np.sqrt((Z * Z).sum(axis=1))[:, None], 1e-300) for Z in (X, Y))
    if name == "linear":
        X, Y = X - Y.mean(axis=0), Y - Y.mean(axis=0)  # The same, once the matrix is centered.
    sums = np.zeros((len(X), len(Y)), np.longdouble)
    for x, y in zip(X.T[:, :, None], Y.T, strict=True):
        if name == "rbf":
            with np.errstate(over="ignore"):  # An infinite distance gives the right entry, 0.
                sums += (x - y) ** 2
        elif name == "laplacian":
            sums += abs(x - y)
        elif "chi2" in name:
            sums += (x - y) ** 2 / np.where(x + y > 0, x + y, 1)
        else:
            sums += x * y
    if name in ("rbf", "laplacian", "chi2"):
        return np.exp(-gamma * sums)
    if name == "poly":
        return (gamma * sums + coef0) ** degree
    if name == "sigmoid":
        return np.tanh(gamma * sums + coef0)
    return -sums if name == "additive_chi2" else sums


def centered(K, training=None):
    K = K - (K if training is None else training).mean(axis=0)
    return (K - K.mean(axis=1, keepdims=True)).astype(np.float64)


def kernel_of(model, X, Y=None):
    return kernel_matrix(model.kernel, X, Y, model.gamma_, model.degree, model.coef0)


def assert_kernel_contract(model, X=None, K=None, *, allowance=True):
    """Without the allowance, the rounding of K's entries must not show."""
    K = kernel_of(model, X) if K is None else np.asarray(K, np.longdouble)
    values, vectors = model.eigenvalues_.astype(float), model.eigenvectors_.astype(float)
    C, dtype = centered(K), model.eigenvalues_.dtype
    t, f = CONTRACT[dtype.name]
    exact = np.linalg.eigvalsh(C)[::-1][: len(values)]
    allowed = t * abs(exact) + f * abs(exact).max(initial=0) + 1e-300
    if allowance and model.kernel != "linear":
        allowed += len(K) * np.finfo(dtype).eps * float(abs(K).max())
    np.testing.assert_array_less(abs(values - exact.clip(0)), allowed)
    residuals = np.linalg.norm(C @ vectors - vectors * values, axis=0)
    checked = (values > 0) | (np.linalg.eigvalsh(C)[0] > -allowed.min(initial=np.inf))
    np.testing.assert_array_less(residuals[checked], allowed[checked])
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), rtol=0, atol=t)


def expected_scores(model, X, training):
    """Of new rows, from the model's own eigenpairs."""
    C = centered(kernel_of(model, X, training), kernel_of(model, training))
    roots = np.sqrt(model.eigenvalues_.astype(float))
    return C @ model.eigenvectors_ / np.where(roots > 0, roots, np.inf)
