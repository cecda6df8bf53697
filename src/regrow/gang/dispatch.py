"""Carries out the state machine's commands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from regrow.cluster import connection
from regrow.cluster.fleet import Fleet
from regrow.collective.tracker import Tracker
from regrow.config import Network
from regrow.gang import orders
from regrow.gang.failure import Failure
from regrow.gang.jobs import Job, Ranks, Tasks
from regrow.gang.journal import Journal
from regrow.gang.sabotage import Saboteur
from regrow.recovery import commands


@dataclass(frozen=True)
class Listening:
    """The notice that a generation's tracker has its address, or has failed."""

    tracker: Tracker
    command: commands.Start


class Dispatcher:
    def __init__(
        self,
        fleet: Fleet,
        network: Network,
        journal: Journal,
        saboteur: Saboteur,
        post: Callable[[Listening], None],
    ) -> None:
        self.job: Job | None = None
        self.hosts: dict[int, str] = {}
        """The address of each worker."""
        self._fleet = fleet
        self._network = network
        self._journal = journal
        self._saboteur = saboteur
        self._tracker_host = network.tracker_host or connection.driver_address()
        self._post = post
        self._tracker: Tracker | None = None
        self._forming: commands.Start | None = None
        self._placement: Sequence[int] = ()

    def carry_out(self, command: commands.Command) -> None:
        tell, job = self._fleet.tell, self.job
        match command:
            case commands.Note():
                self._journal.note(command.kind, **command.fields)
            case commands.RunTask() if isinstance(job, Tasks):
                tell(command.worker, orders.RunTask(job.number, job.work, command.index))
            case commands.Load() if isinstance(job, Ranks):
                self._load(command, job)
            case commands.Drop():
                tell(command.worker, orders.Drop(command.rank))
            case commands.Start() if isinstance(job, Ranks):
                self._open_tracker(command, job)
                return
            case commands.Pause():
                tell(command.worker, orders.Pause(command.generation))
            case commands.Halt():
                self.close_tracker()
                for worker in command.workers:
                    tell(worker, orders.Halt(command.generation, command.since))
            case commands.Keep() if isinstance(job, Ranks):
                job.keep(command.delta)
            case commands.Release():
                del self.hosts[command.worker]
                self._fleet.release(command.worker, silent=command.silent)
            case commands.Finish():
                self.finish(command.results, command.error)
            case _:
                raise AssertionError(f"{command} does not fit the job {job}")
        self._saboteur.watch(command)

    def finish(self, results: dict[int, Any], error: BaseException | Failure | None) -> None:
        job, self.job = self.job, None
        if job and error is None:
            job.done.set_result(results)
        elif job and error is not None:
            job.done.set_exception(error.error() if isinstance(error, Failure) else error)

    def close_tracker(self, *, wait: bool = False) -> None:
        self._forming = None
        if self._tracker:
            self._tracker.close()
            if wait:
                self._tracker.wait()

    def start_ranks(self, listening: Listening) -> None:
        """Send the workers to the tracker, unless their generation was halted while it started."""
        address, command, job = listening.tracker.address.result(), listening.command, self.job
        if command is not self._forming or not isinstance(job, Ranks):
            return
        state, traps = job.shared_state(), self._saboteur.traps()
        for worker, ranks in self._share_ports(command.hosts).items():
            order = orders.Start(command.generation, address, job.count, ranks, state, traps)
            self._fleet.tell(worker, order)
        self._saboteur.watch(command)

    def _load(self, command: commands.Load, job: Ranks[Any]) -> None:
        rank, state, background = command.rank, job.shared_state(), command.background
        # Only a running generation has loads in the background.
        loan = self._fleet.borrow(self._placement[rank], rank) if background else None
        order = orders.Load(job.number, job.program, state, rank, command.ticket, background, loan)
        self._fleet.tell(command.worker, order)

    def _open_tracker(self, command: commands.Start, job: Ranks[Any]) -> None:
        self._placement, self._forming = command.hosts, command
        # A straggler from the last generation must not find the new tracker, if there is a choice.
        ports = list(self._network.tracker_ports or [0])
        turn = command.generation % len(ports)
        ports = ports[turn:] + ports[:turn]
        self._tracker = tracker = Tracker(self._tracker_host, ports, job.count, self._tracker)
        tracker.address.add_done_callback(lambda _: self._post(Listening(tracker, command)))

    def _share_ports(self, workers: Sequence[int]) -> dict[int, dict[int, Sequence[int] | None]]:
        """Each worker's ranks, with ports that no other rank on their host will try."""
        by_host = defaultdict(list)
        for rank, worker in enumerate(workers):
            by_host[self.hosts[worker]].append(rank)
        ports = self._network.worker_ports
        shares: dict[int, dict[int, Sequence[int] | None]] = defaultdict(dict)
        for ranks in by_host.values():
            for place, rank in enumerate(ranks):
                shares[workers[rank]][rank] = ports[place :: len(ranks)] if ports else None
        return shares
