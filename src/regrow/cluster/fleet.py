"""The driver's side of its workers. No call here blocks on the cluster, except `close`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from regrow.cluster import deaths, notices
from regrow.cluster.actor import Resident
from regrow.cluster.hire import Hire
from regrow.cluster.objects import Answer
from regrow.cluster.recruiter import Recruiter
from regrow.cluster.shape import Shape
from regrow.errors import ClusterError, RegrowError

SURVEY_SECONDS = 0.5
CLOSE_SECONDS = 2.5
RETRY_SECONDS = 120
"""How long Ray's calls may keep failing, unless the run would give up waiting before that."""

_WRONG_REQUEST = ValueError, TypeError
_BUGS = ArithmeticError, AssertionError, AttributeError, LookupError, NameError

T = TypeVar("T")


class Fleet:
    """Hires workers of one shape, replaces those released, and passes on what they report."""

    def __init__(
        self,
        shape: Shape,
        make_resident: Callable[[int], Resident],
        post: Callable[[notices.Notice], None],
        wait_seconds: float,
    ) -> None:
        self._patience = min(RETRY_SECONDS, wait_seconds / 2)
        self._has_retried = False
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
        self._recruiter.released.append(hire)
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
        error = answer.exception()
        if error and deaths.raised_by_regrow(error):
            self._post(notices.Broke(error))
        elif error:
            cause, suspect = deaths.describe(error)
            hire.suspect |= suspect
            self._post(notices.Gone(hire.number, cause))
        elif answer.result() is not None:
            self._post(notices.Reported(hire.number, answer.result()))

    def _recruit(self) -> None:
        try:
            self._persist(self._recruiter.look_after)
            while not self._persist(partial(self._recruiter.rest, SURVEY_SECONDS)):
                self._persist(self._recruiter.look_after)
        except Exception as error:
            self._post(notices.Broke(error))
            self._closed.wait()
        with suppress(Exception):  # Nobody is left to tell, and Ray clears up when the job ends.
            self._persist(self._recruiter.clear, closing=True)

    def _persist(self, action: Callable[[], T], *, closing: bool = False) -> T:
        """Call `action` again for as long as its errors may pass."""
        deadline = None
        while True:
            try:
                return action()
            except (RegrowError, *_BUGS):
                raise
            except _WRONG_REQUEST as error:
                raise ClusterError(f"Ray refused to start workers: {error}") from error
            except Exception as error:
                if not self._has_retried:
                    self._has_retried = True
                    self._post(notices.Warned(f"A call to Ray failed, and is retried: {error!r}"))
                if deadline is None:
                    deadline = time.monotonic() + (CLOSE_SECONDS if closing else self._patience)
                elif time.monotonic() > deadline or (self._closed.is_set() and not closing):
                    raise ClusterError(
                        f"Calls to Ray kept failing for {self._patience:g} s, so no worker can be "
                        f"started or replaced. Check the cluster's head node. Ray said: {error!r}"
                    ) from error
            time.sleep(SURVEY_SECONDS)
