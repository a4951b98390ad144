"""k-means past one GPU: each of Dask's workers keeps its share of the points on its own daemon.

    pip install ./client/python "dask[distributed]"
    python3 client/examples/dask_kmeans.py gpu0:7455 gpu1:7455

On a cluster that you start yourself, set GPUFERRY_SERVER for each `dask worker` instead.
"""

import argparse
from typing import Any

import distributed
import numpy

import gpuferry.numpy as np

TRUE_CENTRES = numpy.array([[0, 0], [10, 20], [20, 40]], numpy.float32)


def load(seed: int, points: int) -> Any:
    """Its result stays on the worker's daemon for as long as Dask holds it."""
    rng = np.random.default_rng(seed)
    truth = np.asarray(TRUE_CENTRES)[rng.integers(len(TRUE_CENTRES), size=points)]
    return truth + rng.standard_normal(truth.shape, dtype=np.float32)


def sums_and_counts(x: Any, centres: Any) -> Any:
    nearest = ((x[:, None] - centres) ** 2).sum(2).argmin(1)
    members = (nearest[:, None] == np.arange(len(centres))).astype(np.float32)
    return numpy.asarray(np.column_stack([members.T @ x, members.sum(0)]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs k-means on several daemons, with Dask.")
    parser.add_argument("daemons", nargs="+", metavar="ADDRESS")
    parser.add_argument("--points", type=int, default=1 << 24, help="on each daemon")
    flags = parser.parse_args()

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": distributed.Scheduler, "options": local}
    workers = {
        index: {"cls": distributed.Nanny, "options": local | {"env": {"GPUFERRY_SERVER": address}}}
        for index, address in enumerate(flags.daemons)
    }
    with distributed.SpecCluster(workers, scheduler) as cluster, cluster.get_client() as dask:
        shares = [dask.submit(load, index, flags.points, workers=[index]) for index in workers]
        centres = TRUE_CENTRES + 4
        for _ in range(5):
            parts = [
                dask.submit(sums_and_counts, share, centres, workers=[index])
                for index, share in enumerate(shares)
            ]
            totals = sum(dask.gather(parts))
            centres = totals[:, :-1] / totals[:, -1:]
    print("centres =", centres.round().astype(int).tolist())


if __name__ == "__main__":
    main()
