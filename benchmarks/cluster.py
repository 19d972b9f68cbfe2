"""Fits on a local Dask cluster: beside dask-ml, and of more rows than memory holds."""

import argparse
import resource
import time

import dask.array as da
from distributed import Client, LocalCluster, wait
from suite.workloads import Workload

import fastpca

COLUMNS, COMPONENTS, BLOCK_ROWS = 128, 10, 100_000


def lazy_rows(n):
    return da.random.default_rng(0).random((n, COLUMNS), chunks=(BLOCK_ROWS, -1))


def seconds(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def bytes_between(client):
    counts = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return sum(counts.values())


def beside_dask_ml(client):
    from dask_ml.decomposition import PCA

    draws, mixing = lazy_rows(4_000_000), Workload(COLUMNS, COLUMNS, None).data()
    wait(X := draws.map_blocks(lambda block: block @ mixing, dtype=float).persist())
    for name, model in [("fastpca", fastpca.PCA(COMPONENTS)), ("dask-ml", PCA(COMPONENTS))]:
        before, best = bytes_between(client), seconds(lambda model=model: model.fit(X), 3)
        moved = (bytes_between(client) - before) / 3e6
        print(f"{name}: {best:.2f} s, {moved:,.1f} MB sent by workers", flush=True)


def beyond_memory(client, gigabytes):
    X = lazy_rows(int(gigabytes * 1e9 / 8 / COLUMNS))
    model, before = fastpca.PCA(COMPONENTS), bytes_between(client)
    fitting = seconds(lambda: model.fit(X), 1)
    moved = (bytes_between(client) - before) / 1e6
    peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    making = seconds(X[:, 0].sum().compute, 1)
    print(
        f"{gigabytes} GB: {fitting:.0f} s in {model.solver_report_.passes} pass, of which making "
        f"the rows takes {making:.0f} s; {moved:.0f} MB sent by workers, whose peak is "
        f"{max(peaks.values()):.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=50)
    options = parser.parse_args()
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        beyond_memory(client, options.gigabytes)
        beside_dask_ml(client)
