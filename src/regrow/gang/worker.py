"""A worker: it obeys the driver's orders, and reports what happens."""

from __future__ import annotations

import os
import queue
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from regrow.gang import orders
from regrow.gang.context import on_progress
from regrow.gang.failure import Failure, ends_worker
from regrow.gang.shelf import Shelf
from regrow.gang.stage import Stage
from regrow.gang.terms import Terms
from regrow.gang.threads import RankThread, drain, spawn
from regrow.recovery import events


class Worker:
    def __init__(self, terms: Terms, number: int) -> None:
        self._terms = terms
        self._number = number
        self._news: queue.SimpleQueue[events.Event] = queue.SimpleQueue()
        self._progressed = False
        self._tasks = ThreadPoolExecutor(terms.threads, "regrow-task")
        self._shelf = Shelf(
            terms.threads, on_beat=self._beat, on_loaded=self._loaded, on_error=self._failed
        )
        self._stage: Stage | None = None
        self._abandoned: list[RankThread] = []

    def obey(self, order: orders.Order) -> None:
        stage = self._stage
        match order:
            case orders.RunTask():
                self._tasks.submit(self._run_task, order)
            case orders.Load():
                self._shelf.load(order)
            case orders.Drop():
                self._shelf.drop(order.rank)
            case orders.Start():
                slots = self._shelf.slots
                self._stage = Stage(self._number, self._terms, order, slots, self._news.put)
            case orders.Pause() if stage and stage.generation == order.generation:
                stage.pause()
            case orders.Halt() if stage and stage.generation == order.generation:
                self._stage = None
                spawn("halt", partial(self._halt, stage, order.since))
            case orders.Halt():
                self._news.put(events.Halted(self._number, order.generation))
            case orders.Strike("exit"):
                os._exit(1)
            case orders.Strike(action):
                os.kill(os.getpid(), signal.SIGKILL if action == "kill" else signal.SIGSTOP)

    def report(self) -> list[events.Event]:
        news = drain(self._news, min(1, self._terms.silence_seconds / 5))
        if stage := self._stage:
            news += stage.news()
        progressed, self._progressed = self._progressed, False
        return [events.Heard(self._number, progressed), *news]

    def lend(self, rank: int) -> Any:
        slot = self._shelf.slots.get(rank)
        return slot.lend() if slot else None

    def _run_task(self, order: orders.RunTask) -> None:
        on_progress.set(self._beat)
        try:
            function, items = order.work.get()
            result = function(items[order.index])
        except BaseException as error:
            self._failed(order.job, error)
        else:
            self._beat()
            self._news.put(events.TaskDone(self._number, order.job, order.index, result))

    def _halt(self, stage: Stage, since: int) -> None:
        try:
            halted = stage.halt(since)
        except Exception as error:
            if cause := ends_worker(error):
                self._news.put(events.Lost(self._number, cause))
            else:
                self._news.put(orders.Crashed(Failure.of(error, "while halting")))
            return
        # Those of this generation do not count yet: most are only finishing a long round.
        earlier = [thread for thread in self._abandoned if thread.is_alive()]
        self._abandoned = [*earlier, *stage.threads.values()]
        self._news.put(replace(halted, abandoned=len(earlier)))

    def _beat(self) -> None:
        self._progressed = True

    def _loaded(self, order: orders.Load) -> None:
        self._beat()
        self._news.put(events.Loaded(self._number, order.rank, order.ticket))

    def _failed(self, job: int, error: BaseException) -> None:
        if cause := ends_worker(error):
            self._news.put(events.Lost(self._number, cause))
        else:
            self._news.put(events.Failed(self._number, job, Failure.of(error)))
