"""One generation as a worker sees it: a thread for each of its ranks."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

import xgboost
from ray import cloudpickle

from regrow.collective import communicator, ports
from regrow.collective.sockets import Links
from regrow.gang import orders
from regrow.gang.context import Context, current
from regrow.gang.failure import Failure, ends_worker, user_code
from regrow.gang.link import Interrupted, Link, Paused
from regrow.gang.mail import Delta
from regrow.gang.shelf import Slot
from regrow.gang.terms import Terms
from regrow.gang.threads import RankThread
from regrow.recovery import events

GRACE_SECONDS = 0.3
"""How long a rank gets to leave a broken communicator before its thread is abandoned."""


class Stage:
    def __init__(
        self,
        worker: int,
        terms: Terms,
        order: orders.Start,
        slots: Mapping[int, Slot],
        post: Callable[[events.Event], None],
    ) -> None:
        self.generation = order.generation
        self._worker = worker
        self._order = order
        self._cores = terms.threads
        self._post = post
        self._halted = threading.Event()
        self._sockets = Links(terms.silence_seconds)
        self._lock = threading.Lock()
        self._joining = set(order.ranks)
        self._connect_by = time.monotonic() + terms.silence_seconds
        self._cpu_at_start: dict[int, float] = {}
        self._links = {rank: self._link(rank, terms.threads) for rank in order.ranks}
        self.threads: dict[int, RankThread] = {}
        for rank in order.ranks:
            slot = slots[rank]
            slot.thread = RankThread(rank, partial(self._live, rank, slot, slot.thread))
            self.threads[rank] = slot.thread
            slot.thread.start()

    def pause(self) -> None:
        for link in self._links.values():
            link.wants_pause = True

    def news(self) -> list[events.Event]:
        """What the driver learns with each heartbeat."""
        if self._halted.is_set():
            return []
        who = self._worker, self.generation
        if self._joining:
            if time.monotonic() > self._connect_by and (address := self._sockets.unreached()):
                return [events.LinkBroke(*who, f"worker {self._worker} cannot reach {address}")]
            return []
        if address := self._sockets.unanswered():
            return [events.LinkBroke(*who, f"worker {self._worker} gets no answer from {address}")]
        link = self._links[min(self._links)]
        return [events.Trusted(*who, link.round)]

    def halt(self, since: int) -> events.Halted:
        """Free the ranks, hand in what they trust, and say what became of them."""
        with self._lock:
            self._halted.set()
            self._sockets.sever()
        deadline = time.monotonic() + GRACE_SECONDS
        for thread in self.threads.values():
            thread.join(max(0, deadline - time.monotonic()))
        scribe = self._links[min(self._links)]
        if rounds := scribe.hand_in(since):
            self._post(events.Trusted(self._worker, self.generation, *rounds))
        scribe.close()
        stacks = {rank: thread.user_stack() for rank, thread in self.threads.items()}
        return events.Halted(
            self._worker,
            self.generation,
            stuck={rank: stack for rank, stack in stacks.items() if stack},
            busy={
                rank: self.threads[rank].cpu_seconds() - start
                for rank, start in self._cpu_at_start.copy().items()
            },
        )

    def _link(self, rank: int, cores: int) -> Link:
        ranks, post, who = self._order.ranks, self._post, (self._worker, self.generation)

        def on_capture(round_: int, delta: Delta) -> None:
            if rank == 0:
                post(events.Trusted(*who, round_, delta))

        def on_round(round_: int) -> None:
            if round_ >= trap:
                post(orders.Trapped(self._worker, rank))
                self._halted.wait()
                raise Interrupted

        trap = self._order.traps.get(rank, math.inf)
        return Link(
            rank,
            self._order.world_size,
            self.generation,
            threads=math.ceil(cores / len(ranks)),
            halted=self._halted,
            scribe=rank == min(ranks),
            on_capture=on_capture,
            on_round=on_round,
        )

    def _live(self, rank: int, slot: Slot, predecessor: RankThread | None) -> None:
        try:
            self._post(self._run(self._links[rank], slot, predecessor))
        except BaseException as error:
            self._report(rank, error)
        # Leaving sooner would make the peers raise too, and blur the cause.
        self._halted.wait()
        communicator.leave()

    def _run(self, link: Link, slot: Slot, predecessor: RankThread | None) -> events.Event:
        # In a long round, an abandoned thread may still be working on the rank's matrix.
        while predecessor and predecessor.is_computing():
            link.check()
        # This also lifts a limit that OpenMP read before the process became a worker.
        xgboost.set_config(nthread=self._cores)
        state = self._order.state.get()
        shard = slot.ready(state, link.threads)
        self._join(link.rank)
        link.begin(state.round)
        self._cpu_at_start[link.rank] = time.thread_time()
        current.set(Context(link))
        result = shard.run(link, state)
        with user_code("Pickling the result"):
            value = cloudpickle.dumps(result)
        return events.RankFinished(self._worker, self.generation, link.rank, link.finish(value))

    def _join(self, rank: int) -> None:
        tracker, allowed = self._order.tracker, self._order.ranks[rank]
        port = None
        if allowed is not None:
            port = ports.free_port(allowed, ipv6=":" in tracker.host, halted=self._halted)
        self._links[rank].check()
        communicator.join(tracker, rank, port)
        with self._lock:
            self._links[rank].check()
            self._joining.remove(rank)
            if not self._joining:
                self._sockets.adopt()
                self._post(events.Formed(self._worker, self.generation))

    def _report(self, rank: int, error: BaseException) -> None:
        who = self._worker, self.generation
        if isinstance(error, Paused):
            self._post(events.RankPaused(*who, rank))
        elif cause := ends_worker(error):
            self._post(events.Lost(self._worker, cause))
        elif self._halted.is_set():
            pass
        elif broken := communicator.link_failure(error):
            doing = "lost its connection"
            if rank in self._joining:
                doing = f"could not join through the tracker at {self._order.tracker}"
            elif isinstance(error.__cause__ or error, communicator.BrokenVote):
                doing += ", or the ranks are making different collective calls"
            self._post(events.LinkBroke(*who, f"rank {rank} {doing} ({broken})"))
        else:
            where = f"rank {rank}, round {self._links[rank].round}"
            self._post(events.RankRaised(*who, Failure.of(error, where)))
