"""Compares `regrow.plan` with the measured peak of the largest worker.

    python -m benchmarks.sizing [CASE ...]

Exits with 1 if a plan is off by more than a quarter, or if a worker with external memory exceeds
the `memory` that it declared, which is the least that the plan allows.
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import sparse
from xgboost.callback import TrainingCallback

import regrow
from benchmarks.harness import on_loopback
from regrow import Data, Workers

TOLERANCE = 0.25
ROUNDS = 13
"""Enough for a rank to replace a saved copy of its margins."""
FILE_ROWS = 250_000


def table(rows, width, missing=0.0):
    random = np.random.default_rng(0)
    values = random.standard_normal((width, rows), np.float32)
    score = values[:8].sum(axis=0) + random.standard_normal(rows)
    if np.any(missing):
        values[random.random(values.shape, np.float32) < missing] = np.nan
    columns = {f"x{n}": column for n, column in enumerate(values)}
    return pa.table({**columns, "y": score > 0, "grade": np.digitize(score, np.arange(-4, 5))})


def linked(first, count):
    """Memory does not depend on whether rows repeat, so one file stands for all."""
    for number in range(1, count):
        os.link(first, first.with_stem(str(number)))
    return first.parent


def parquet(folder, rows, width, label="y", missing=0.0, **options):
    each = min(FILE_ROWS, rows // 2)
    pq.write_table(table(each, width, missing), folder / "0.parquet")
    source = linked(folder / "0.parquet", rows // each)
    return Data(source, label, ignore=list({"y", "grade"} - {label}), **options)


def selected(folder):
    return parquet(folder, 4_000_000, 20, missing=0.3, where="grade > 0", derive={"z": "x0 * x1"})


def categories(folder):
    rows, random = table(FILE_ROWS, 6), np.random.default_rng(1)
    for size in (5, 50, 200, 1000):
        words = np.array([f"word{n}" for n in range(size)])
        rows = rows.append_column(f"of{size}", pa.array(random.choice(words, len(rows))))
    pyarrow.csv.write_csv(rows, folder / "0.csv")
    return Data(linked(folder / "0.csv", 8), "y", ignore=["grade"])


def ranking(folder):
    rows = pa.concat_tables([table(FILE_ROWS, 8)] * 8)
    rows = rows.append_column("query", pa.array(np.arange(len(rows)) // 20))
    pq.write_table(rows, folder / "0.parquet", row_group_size=FILE_ROWS)
    return Data(folder, "y", qid="query", ignore=["grade"])


def words(rows, width=20_000, each=40):
    random = np.random.default_rng(0)
    columns = np.arange(each) * (width // each) + random.integers(0, width // each, (rows, each))
    counts = random.geometric(0.5, (rows, each)).astype(np.float32)
    starts = np.arange(rows + 1) * each
    matrix = sparse.csr_matrix((counts.ravel(), columns.ravel(), starts), (rows, width))
    return matrix, counts.sum(axis=1) > 2 * each


def libsvm(folder):
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(*words(20_000), str(folder / "0.svm"))
    return Data(linked(folder / "0.svm", 10))


@dataclass(frozen=True)
class Case:
    make: object
    params: dict = field(default_factory=dict)
    workers: Workers = field(default_factory=lambda: Workers(2, cpus=1))
    rounds: int = ROUNDS
    split: bool = False
    folds: int | None = None
    external: bool = False
    kill: bool = False
    figure: str = "memory"


def dense(rows, width, **options):
    return lambda folder: parquet(folder, rows, width, **options)


CASES = {
    "small": Case(dense(20_000, 12)),
    "dense": Case(dense(4_000_000, 30)),
    "selected": Case(selected, {"eval_metric": "auc"}, split=True),
    "thin": Case(dense(2_000_000, 20, missing=np.linspace(0, 0.9, 20)[:, None]), rounds=5),
    "categories": Case(categories),
    "wide": Case(dense(60_000, 1000), rounds=2),
    "sparse": Case(lambda _: Data(*words(800_000))),
    "libsvm": Case(libsvm, rounds=4),
    "classes": Case(
        dense(1_000_000, 8, label="grade"),
        {"objective": "multi:softprob", "num_class": 10, "max_depth": 2},
    ),
    "ranking": Case(ranking, {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 2}),
    "approx": Case(dense(1_000_000, 20), {"tree_method": "approx"}, rounds=2),
    "folds": Case(dense(1_500_000, 8), {"max_depth": 3}, folds=3),
    "standby": Case(
        dense(3_000_000, 12),
        workers=Workers(2, cpus=1, minimum=1, standby=True),
        rounds=2 * ROUNDS,
        kill=True,
        figure="memory_with_standby",
    ),
    "external": Case(dense(10_000_000, 40), workers=Workers(1, cpus=1), external=True),
    "external-kill": Case(
        dense(4_000_000, 20), {"max_depth": 8}, rounds=2 * ROUNDS, external=True, kill=True
    ),
}


class Scales(TrainingCallback):
    """Notes each worker's peak, and its cache's size. Rank 1 may kill its worker once."""

    def __init__(self, folder, case):
        self.folder, self.kill, self.standby = folder, case.kill, case.workers.standby

    def after_iteration(self, model, epoch, evals_log):
        lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
        status = {words[0]: words[1] for words in lines if len(words) > 1}
        peak = (int(status["VmHWM:"]) - int(status["RssShmem:"])) << 10
        caches = (self.folder / "cache").glob("*")
        disk = max((sum(f.stat().st_size for f in c.rglob("*.page")) for c in caches), default=0)
        with open(self.folder / "log", "a") as log:
            log.write(f"{peak} {disk}\n")
        killed = self.folder / "killed"
        if self.kill and epoch == ROUNDS - 1 and regrow.context().rank == 1:
            while self.standby and not (self.folder / "standby_ready").exists():
                time.sleep(0.1)
            if not killed.exists():
                killed.touch()
                os.kill(os.getpid(), 9)
        return False


def measure(case, folder):
    """Return the plan, the seconds that it took, and the peaks of memory and disk."""
    (folder / "rows").mkdir()
    data, params = case.make(folder / "rows"), {"objective": "binary:logistic", **case.params}
    options = {"external_memory": case.external and folder / "cache", "workers": case.workers}
    if case.split:
        data, valid = data.split([0.8, 0.2])
        options["evals"] = [(valid, "valid")]
    if case.folds:
        options["folds"] = case.folds
    began = time.perf_counter()
    plan = regrow.plan(params, data, **options)
    seconds = time.perf_counter() - began
    if case.external:
        options["workers"] = replace(case.workers, memory=plan.memory)
    result = (regrow.cv if case.folds else regrow.train)(
        params,
        data,
        case.rounds,
        callbacks=[Scales(folder, case)],
        on_event=lambda event: (folder / event["kind"]).touch(),
        verbose_eval=False,
        **options,
    )
    if len(result.recoveries) != case.kill:
        raise RuntimeError(f"The run had {len(result.recoveries)} recoveries.")
    return plan, seconds, *np.loadtxt(folder / "log", ndmin=2).max(axis=0)


def main(names):
    print("| Case | Plan (s) | Planned (MiB) | Peak (MiB) | Ratio | Disk, planned / written |")
    print("|---|--:|--:|--:|--:|--:|")
    failed = False
    for name in names or CASES:
        case = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            plan, seconds, peak, disk = measure(case, Path(folder))
        planned = getattr(plan, case.figure)
        failed |= abs(planned / peak - 1) > TOLERANCE or (case.external and peak > planned)
        sizes = f"{planned / 2**20:,.0f} | {peak / 2**20:,.0f} | {planned / peak:.2f}"
        disks = f"{plan.disk / 2**20:,.0f} / {disk / 2**20:,.0f}" if disk else ""
        print(f"| `{name}` | {seconds:.1f} | {sizes} | {disks} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rb", dir="/tmp", ignore_cleanup_errors=True) as home:
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(on_loopback(Path(home)))
        sys.exit(main(sys.argv[1:]))
