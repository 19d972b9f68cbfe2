"""Time and peak memory of PCA. The implementation is a parameter, so one run compares them."""

import tracemalloc

from .workloads import FITS, IMPLEMENTATIONS, TRANSFORMS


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
        model, X = FITS[name].model(implementation), FITS[name].data()
        self.call = lambda: model.fit(X)


class Transform(_Call):
    """PCA.transform."""

    params = (list(TRANSFORMS), IMPLEMENTATIONS)

    def setup(self, name, implementation):
        workload, rows = TRANSFORMS[name]
        X = workload.data()
        model, X = workload.model(implementation).fit(X), X[:rows]
        self.call = lambda: model.transform(X)
