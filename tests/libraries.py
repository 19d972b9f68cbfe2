"""Libraries that have no wheel for a new or a free-threaded Python.

Where one is missing, a test that uses it skips. So does a module that uses it on import.
"""

import pytest


class _OnFirstUse:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest looks for its marks on every name in a module.
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


anndata, h5py, pl, zarr = map(_OnFirstUse, ["anndata", "h5py", "polars", "zarr"])
