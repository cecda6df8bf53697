"""Writes the journals of made-up runs."""

from contextlib import closing

from regrow import journal
from regrow.rundir import RunDir

EPOCH = 1_800_000_000.0


class Story:
    """A run with one rank on each worker. Loading takes 2 s, and a round 1 s."""

    def __init__(self, *, eval_name="valid", metric="logloss"):
        self.stored = []
        self.now = EPOCH
        self.done = 0
        self._eval_name, self._metric = eval_name, metric

    @property
    def events(self):
        return [journal.parse(event) for event in self.stored]

    def note(self, kind, after=0.0, **fields):
        self.now += after
        self.stored.append({"time": self.now, "kind": kind, **fields})
        return self

    def start(self, rounds=100, workers=2, params=None, *, how=None, kept=0):
        self.done, self._hosts, self._generation = kept, list(range(workers)), -1
        self.note("started", rounds=rounds, workers=workers, minimum=workers, params=params or {})
        self.now += 1
        for worker in self._hosts:
            self._join(worker)
        evals = {self._eval_name: 500}
        self.note("data", 1, rows=12_345, features=3, evals=evals, ranks=workers)
        if how:
            self.note("continuing", how=how, round=kept)
        return self if how == "finished" else self._form(range(workers))

    def train(self, rounds, value=None):
        for round_ in range(self.done, self.done + rounds):
            metrics = {self._eval_name: {self._metric: value or 1 / (round_ + 1)}}
            self.note("round", 1, round=round_, metrics=metrics)
        seconds = [0.8 * rounds] + [0.5 * rounds] * (len(self._hosts) - 1)
        self.note("busy", 0, generation=self._generation, seconds=seconds)
        self.done += rounds
        return self

    def kill(self, rank, cause="died", *, noticed_after=0.0):
        self._since, worker = self.now, self._hosts[rank]
        self._fault = {
            "generation": self._generation,
            "round": self.done,
            "cause": f"worker {worker} (rank {rank}) {cause}",
            "ranks": [rank],
            "planned": False,
        }
        self.note("worker_lost", noticed_after, worker=worker, cause=cause, ranks=[rank])
        return self.note("halted", **self._fault, waiting_for="1 more worker with 1 CPU")

    def replace(self, after=3.0):
        [rank] = self._fault["ranks"]
        self.now += after
        self._hosts[rank] = max(self._hosts) + 1
        self._join(self._hosts[rank])
        self._form([rank])
        stalled = self.now - self._since
        return self.note("resumed", **self._fault, rounds_redone=1, seconds_stalled=stalled)

    def move(self):
        move = {"round": self.done, "cause": "a node is draining", "ranks": [0], "planned": True}
        move["generation"] = self._generation
        self.note("halted", **move, waiting_for="the ranks to connect")
        self.note(
            "generation", 0.5, generation=self._generation, round=self.done, hosts=list(self._hosts)
        )
        return self.note("resumed", **move, rounds_redone=0, seconds_stalled=0.5)

    def finish(self):
        return self.note("checkpoint", round=self.done).note("finished", rounds=self.done)

    def drive(self, location, checkpoint=None):
        """Record the story as a driver that still lives."""
        run = RunDir.claim(location, identity={}, settings={}, resume="auto", warn=print)
        for event in self.stored:
            run.record(event)
        if checkpoint:
            run.save(lambda: checkpoint)
        return closing(run)

    def write(self, location, checkpoint=None):
        with self.drive(location, checkpoint):
            return str(location)

    def _join(self, worker):
        self.note("worker_joined", worker=worker, node="n", host=f"10.0.0.{worker}", pid=worker)

    def _form(self, ranks):
        loads = [{"worker": self._hosts[r], "rank": r, "background": False} for r in ranks]
        for load in loads:
            self.note("loading", **load)
        self.now += 2
        for load in loads:
            self.note("loaded", **load, seconds=2)
        self._generation += 1
        hosts = list(self._hosts)
        return self.note("generation", generation=self._generation, round=self.done, hosts=hosts)


def eventful():
    """30 rounds in 44 s, of which a fault costs 5 s, and another that is noticed late as much."""
    story = Story().start(30, 2, {"max_depth": 3}).train(10).kill(1).replace().train(10)
    return story.kill(0, "was silent for 2 s", noticed_after=2).replace(1).train(10).finish()


def slow_night(text="s3://lake/flights"):
    """20 rounds. Worker 1 is slow for 5 of them, and worker 0 from round 15 until it is killed."""
    story = Story().start(20, 2).note("versions", versions={"XGBoost": "3.5.0"})
    read = {"rows": 12_345, "files": 3, "file_bytes": 5 << 20}
    story.note("input", name="data", source=text, version=7, where="day < 5", **read).train(5)
    story.note("worker_slow", worker=1, speed=0.5, waiting=0.5).train(2)
    story.note("worker_slow", worker=1, speed=0.4, waiting=0.6).train(3)
    story.note("worker_caught_up", worker=1).train(5)
    story.note("worker_slow", worker=0, speed=0.7, waiting=0.3).train(2).kill(0).replace().train(3)
    for worker, peak in (0, 300), (1, 100), (1, 400), (2, 200):
        story.note("usage", worker=worker, cpus=4, peak_bytes=peak << 20, fetched_bytes=2 << 20)
    best = {"best_round": 18, "best_metric": "valid-logloss", "best_score": 0.05}
    return story.note("model", rounds=20, **best, gains={"hour": 0.75, "origin": 0.25}).finish()
