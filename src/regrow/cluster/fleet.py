"""The driver's side of its workers. No call here blocks on the cluster, except `close`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from regrow.cluster import deaths, notices
from regrow.cluster.actor import Resident
from regrow.cluster.hire import Hire
from regrow.cluster.objects import Answer
from regrow.cluster.recruiter import Recruiter
from regrow.cluster.shape import Shape

SURVEY_SECONDS = 0.5
CLOSE_SECONDS = 2.5


class Fleet:
    """Hires workers of one shape, replaces those released, and passes on what they report."""

    def __init__(
        self,
        shape: Shape,
        make_resident: Callable[[int], Resident],
        post: Callable[[notices.Notice], None],
    ) -> None:
        self._post = post
        self._closed = threading.Event()
        self._wake = threading.Event()
        self._recruiter = Recruiter(shape, make_resident, post, self._closed, self._wake)
        self._hired = self._recruiter.hired
        self._thread = threading.Thread(target=self._recruit, name="regrow-fleet", daemon=True)
        self._thread.start()

    def tell(self, worker: int, order: Any) -> None:
        if hire := self._hired.get(worker):
            hire.tell(order).add_done_callback(partial(self._answered, hire))

    def listen(self, worker: int) -> None:
        """Ask for the worker's next report, which is also its heartbeat."""
        if hire := self._hired.get(worker):
            hire.poll().add_done_callback(partial(self._answered, hire))

    def borrow(self, worker: int, rank: int) -> Answer | None:
        hire = self._hired.get(worker)
        return hire.borrow(rank) if hire else None

    def release(self, worker: int, *, silent: bool) -> None:
        hire = self._hired.pop(worker)
        hire.suspect |= silent
        self._recruiter.released.put(hire)
        self._wake.set()

    def close(self) -> None:
        """End every worker. If the control store is down, that finishes when it is back."""
        self._closed.set()
        self._wake.set()
        self._thread.join(CLOSE_SECONDS)
        self._hired.clear()

    def _answered(self, hire: Hire, answer: Future[Any]) -> None:
        if self._closed.is_set():
            return
        if error := answer.exception():
            cause, suspect = deaths.describe(error)
            hire.suspect |= suspect
            self._post(notices.Gone(hire.number, cause))
        elif answer.result() is not None:
            self._post(notices.Reported(hire.number, answer.result()))

    def _recruit(self) -> None:
        try:
            self._recruiter.look_after()
            while not self._recruiter.rest(SURVEY_SECONDS):
                self._recruiter.look_after()
        except Exception as error:
            self._post(notices.Broke(error))
            self._closed.wait()
        self._recruiter.clear()
