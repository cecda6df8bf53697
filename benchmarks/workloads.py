"""The inputs, written once to a cache folder. Old peers import this too, so it is plain."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

CACHE = Path(__file__).resolve().parent / ".cache"
PARAMS = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 6, "subsample": 0.8}


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    width: int
    files: int
    rounds: int
    url: str | None = None
    """Where a store has the folder, if the trainers are to read it there."""

    @property
    def folder(self):
        return CACHE / f"{self.name}-{self.rows}x{self.width}"

    @property
    def raw_mib(self):
        return self.rows * self.width * 4 / 2**20

    def paths(self):
        return [str(path) for path in sorted(self.folder.glob("*.parquet"))]

    def files_to_read(self):
        """The paths, and their file system unless they are local."""
        if self.url is None:
            return self.paths(), None
        store, folder = fs.FileSystem.from_uri(self.url)
        return [f"{folder}/{Path(path).name}" for path in self.paths()], store

    def write(self):
        if len(self.paths()) != self.files:
            self.folder.mkdir(parents=True, exist_ok=True)
            for number in range(self.files):
                pq.write_table(self.table(number), self.folder / f"{number:04}.parquet")

    def table(self, number):
        rng = np.random.default_rng(number)
        x = rng.standard_normal((self.width, self.rows // self.files), np.float32)
        signal = x[0] + x[1] * x[2] + np.sin(2 * x[3]) + x[4:12].sum(axis=0) / 4
        label = (signal + rng.normal(size=len(signal)) > 0).astype(np.float32)
        return pa.table({f"x{n}": column for n, column in enumerate(x)} | {"y": label})


class Flights(Workload):
    """The demo's flights, with text turned into codes because the peers need numbers."""

    def table(self, number):
        from examples.flights import read_flights

        flights = read_flights()
        columns = {
            "y" if name == "late" else name: (
                column.combine_chunks().dictionary_encode().indices
                if pa.types.is_string(column.type)
                else column
            ).cast(pa.float32())
            for name, column in zip(flights.column_names, flights.columns, strict=True)
        }
        size = self.rows // self.files
        return pa.table(columns).slice(number * size, size)


class Sparse(Workload):
    """Made in the driver's memory, with 30 values a row."""

    @property
    def raw_mib(self):
        return self.rows * (30 * 8 + 4) / 2**20

    def arrays(self):
        from scipy import sparse

        rng, band = np.random.default_rng(0), self.width // 30
        columns = rng.integers(band, size=(self.rows, 30), dtype=np.int32)
        columns += np.arange(30, dtype=np.int32) * band
        values = rng.integers(1, 9, size=(self.rows, 30)).astype(np.float32)
        starts = np.arange(self.rows + 1) * 30
        matrix = sparse.csr_matrix(
            (values.ravel(), columns.ravel(), starts), (self.rows, self.width)
        )
        return matrix, (columns[:, 0] % 2 + rng.normal(size=self.rows) > 0.5).astype(np.float32)


WORKLOADS = {
    each.name: each
    for each in (
        Workload("standard", 2_000_000, 40, 16, 60),
        Workload("many", 2_000_000, 40, 100, 4),
        Workload("few", 2_000_000, 40, 4, 4),
        Workload("large", 20_000_000, 40, 160, 5),
        Workload("wide", 60_000, 1000, 8, 5),
        Workload("short", 20_000, 12, 2, 1000),
        Flights("flights", 336_776, 8, 8, 100),
        Sparse("sparse", 2_000_000, 30_000, 0, 5),
    )
}


def read(workload, rank=0, ranks=1):
    """The features and the labels, as a careful user reads them: one copy, and a file at a time
    from a disk or eight from a store."""
    paths, store = workload.files_to_read()

    def copy(file, at):
        table = file.read()
        features[at : at + len(table)] = np.array([table[name].to_numpy() for name in names]).T
        labels[at : at + len(table)] = table["y"].to_numpy()

    opening = partial(pq.ParquetFile, filesystem=store, pre_buffer=bool(store))
    with ThreadPoolExecutor(8 if store else 1) as pool:
        files = list(pool.map(opening, paths[rank::ranks]))
        *starts, rows = accumulate((file.metadata.num_rows for file in files), initial=0)
        names = [name for name in files[0].schema_arrow.names if name != "y"]
        features, labels = np.empty((rows, len(names)), np.float32), np.empty(rows, np.float32)
        list(pool.map(copy, files, starts))
    return features, labels
