"""Fit a large file from a cold disk, beside the time it takes to read it. Linux, with h5py."""

import argparse
import os
import tempfile
import time
import tracemalloc

import h5py
import numpy as np
from suite.workloads import Workload

import fastpca

SLAB_ROWS = 2**14


def cold_seconds(path, work):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def read(path):
    buffer = bytearray(2**24)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument("--folder", help="on the disk to measure")
    options = parser.parse_args()
    slab = Workload(SLAB_ROWS, options.columns, 10, "float32").data()
    shape = (round(options.gigabytes * 1e9 / slab.nbytes) * SLAB_ROWS, options.columns)

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = os.path.join(folder, "data.h5")
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("X", shape, slab.dtype)
            for first in range(0, shape[0], SLAB_ROWS):
                stored[first : first + SLAB_ROWS] = slab + first / shape[0]
            offset = stored.id.get_offset()
        print(f"{shape[0]:,} x {shape[1]} float32")
        print(f"{'plain read':24}{cold_seconds(path, lambda: read(path)):6.1f} s")
        with h5py.File(path) as file:
            inputs = {
                "h5py": lambda: file["X"],
                "memmap": lambda: np.memmap(path, slab.dtype, "r", offset, shape),
            }
            for kind, name in [("PCA", "h5py"), ("PCA", "memmap"), ("IncrementalPCA", "h5py")]:
                model, X = getattr(fastpca, kind)(10), inputs[name]
                tracemalloc.start()
                seconds = cold_seconds(path, lambda model=model, X=X: model.fit(X()))
                peak, passes = tracemalloc.get_traced_memory()[1], model.solver_report_.passes
                tracemalloc.stop()
                print(
                    f"{f'{kind}, {name}':24}{seconds:6.1f} s, {peak / 1e6:.0f} MB, passes: {passes}"
                )


if __name__ == "__main__":
    main()
