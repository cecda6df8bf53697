"""Times regrow.predict against Booster.inplace_predict, on the same cores and the same files.

    python -m benchmarks.prediction [--rows 12000000] [--trees 200] [--repeats 2]

Both sides read the Parquet files. regrow's time includes starting its workers, but not Ray.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost

import regrow
from benchmarks.harness import run_on_loopback
from regrow.cluster import connection

FEATURES = 40
FILE_ROWS = 250_000


def table(rows, seed):
    values = np.random.default_rng(seed).standard_normal((FEATURES, rows), np.float32)
    return pa.table({f"x{index}": column for index, column in enumerate(values)})


def model(trees):
    features = table(20_000, 0).to_pandas()
    label = np.sin(features).sum(axis=1) + features.x0 * features.x1 > 0
    params = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.05}
    return xgboost.train(params, xgboost.DMatrix(features, label), trees)


def plain(booster, folder):
    files = sorted(folder.iterdir())
    return np.concatenate([booster.inplace_predict(pq.read_table(file)) for file in files])


def timed(function):
    wall = time.perf_counter()
    result = function()
    return time.perf_counter() - wall, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=12_000_000)
    parser.add_argument("--trees", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()

    booster, cores = model(arguments.trees), connection.cores()
    connection.connect()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, start in enumerate(range(0, arguments.rows, FILE_ROWS)):
            rows = table(min(FILE_ROWS, arguments.rows - start), number)
            pq.write_table(rows, folder / f"{number:05}.parquet", use_dictionary=False)
        print(f"{arguments.rows:,} x {FEATURES}, {arguments.trees} trees, {cores} cores")
        for _ in range(arguments.repeats):
            base, expected = timed(lambda: plain(booster, folder))
            ours, found = timed(lambda: regrow.predict(booster, folder))
            np.testing.assert_array_equal(found, expected)
            print(
                f"inplace_predict {base:.1f} s, regrow.predict {ours:.1f} s: "
                f"{base / ours:.2f} of its throughput",
                flush=True,
            )


if __name__ == "__main__":
    sys.exit(run_on_loopback("prediction"))
