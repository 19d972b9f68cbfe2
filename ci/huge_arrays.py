"""Fits of more than 2^31 entries, where a 32-bit index would wrap. Run by ci/huge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastpca import PCA


@pytest.mark.parametrize(
    ("shape", "order", "route"),
    [
        ((2**26 + 2**20, 33), "C", "scatter"),
        ((2**26 + 2**20, 33), "F", "scatter"),
        ((2**29 + 2**20, 4), "C", "scatter"),
        ((300, 7_300_000), "C", "gram"),
        ((60_000, 36_500), "C", "krylov"),
        ((60_000, 36_500), "F", "krylov"),
    ],
    ids=str,
)
def test_the_last_entries_are_read(shape, order, route):
    """All the variance lies in the far corner, so the small corner gives the answer."""
    (n, d), corner = shape, np.array([[5, -1, 2], [-5, 1, -2], [1, 3, 0], [-1, -3, 0]], np.float32)
    X = np.ones(shape, np.float32, order=order)
    assert X.size > 2**31
    X[-4:, -3:] += corner
    model = PCA(1).fit(X)
    _, singular_values, right = np.linalg.svd(corner)

    assert model.solver_report_.route == route
    assert_allclose(model.singular_values_, singular_values[:1], rtol=1e-4)
    assert_allclose(abs(model.components_[0, d - 3 :]), abs(right[0]), atol=1e-4)
    assert_allclose(abs(model.transform(X)[n - 4 :, 0]), abs(corner @ right[0]), atol=1e-3)
