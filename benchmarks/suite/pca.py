"""Time and peak memory of PCA. The implementation is a parameter, so one run compares them."""

import tracemalloc
from functools import lru_cache, partial

from .workloads import FITS, IMPLEMENTATIONS, TRANSFORMS


# asv counts setup when it chooses how many calls to time, so only the first setup may be slow.
@lru_cache(maxsize=1)
def _prepare(workload, implementation, rows=None):
    """A fit, or the transform of so many rows."""
    model, X = workload.model(implementation), workload.data()
    return partial(model.fit(X).transform, X[:rows]) if rows else partial(model.fit, X)


class _Call:
    param_names = ("workload", "implementation")
    timeout = 300

    def time_call(self, *_):
        self.call()

    def track_peak_memory(self, *_):
        """Beyond the input, which would dominate the peak of the whole process."""
        tracemalloc.start()
        self.call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_peak_memory.unit = "bytes"


class Fit(_Call):
    """PCA.fit."""

    params = (list(FITS), IMPLEMENTATIONS)

    def setup(self, name, implementation):
        self.call = _prepare(FITS[name], implementation)


class Transform(_Call):
    """PCA.transform."""

    params = (list(TRANSFORMS), IMPLEMENTATIONS)

    def setup(self, name, implementation):
        workload, rows = TRANSFORMS[name]
        self.call = _prepare(workload, implementation, rows)
