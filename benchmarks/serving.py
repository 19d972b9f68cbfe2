"""The latency of a Projector, beside bare NumPy. The two take turns, so they share the noise."""

import time

import numpy as np
from suite.workloads import Workload


def microseconds(call, count):
    time.sleep(0.2)  # Let the other's threads go idle.
    marks = np.empty((count, 2), np.int64)
    for mark in marks:
        start = time.perf_counter_ns()
        call()
        mark[:] = start, time.perf_counter_ns()
    return np.diff(marks)[count // 10 :, 0] / 1e3


def row(d, k, n):
    workload = Workload(2000, d, k, "float32")
    model = workload.model("native").fit(X := workload.data())
    x, projector = X[:n] if n > 1 else X[0], model.to_projector()
    mean, W, out = model.mean_, np.ascontiguousarray(model.components_.T), projector(x)
    calls = (lambda: projector(x, out), lambda: (x - mean) @ W)
    turns = [[microseconds(call, max(5000 // n, 100)) for call in calls] for _ in range(3)]
    ours, bare = (np.percentile(times, [50, 99]) for times in np.hstack(turns))
    cells = [f"{n} x {d}", k, *(f"{t:.1f}" for t in (*ours, *bare)), f"{bare[0] / ours[0]:.1f}x"]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    print("| Rows | k | Median, µs | 99th | NumPy's median | NumPy's 99th | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for d, k in [(384, 32), (768, 64), (768, 256)]:
        for n in (1, 8, 100, 1000):
            row(d, k, n)
