"""What a run shows and says while it trains."""

from __future__ import annotations

import logging
from contextlib import nullcontext

from regrow import journal
from regrow.journal import JournalEvent
from regrow.phrases import count
from regrow.report import log, words
from regrow.report.displays import Frame, open_display, screen
from regrow.report.state import RunState

_LINE_SECONDS = 30.0


class Progress:
    """Turns one run's events into a live display and log lines.

    `verbose_eval` switches progress on or off, and a number prints the metrics every so many
    rounds. Faults, warnings, waits and what became of a checkpoint are logged regardless.
    """

    def __init__(self, verbose_eval: bool | int | None) -> None:
        log.install()
        self._verbose = bool(verbose_eval)
        self._period = 0 if isinstance(verbose_eval, bool) else verbose_eval or 0
        self._state = RunState()
        visible = self._verbose and log.logger.isEnabledFor(logging.INFO)
        self._display = open_display() if visible else None
        self._last_line: float | None = None
        self._last_wait: str | None = None
        self._unprinted: str | None = None

    def __call__(self, event: JournalEvent) -> None:
        self._state.apply(event)
        self._announce(event)
        if self._verbose:
            self._narrate(event)
        if self._display is not None:
            self._display.show(_frame(self._state))

    def close(self) -> None:
        display, self._display = self._display, None
        if display is not None:
            display.close()

    def _announce(self, event: JournalEvent) -> None:
        match event:
            case journal.Warned():
                _say(event.message, logging.WARNING)
            case journal.RunHalted() if not event.planned:
                _say(words.halt(event), logging.WARNING)
            case journal.RunResumed() if not event.planned:
                _say(words.resume(event), logging.WARNING)
            case journal.WorkerSlow():
                host = self._state.driver.hosts.get(event.worker)
                who = f"Worker {event.worker}" + (f" on {words.clause(host)}" if host else "")
                _say(
                    f"{who} is slow: {words.slowness(event.speed, event.waiting)}.", logging.WARNING
                )
            case journal.WorkerCaughtUp():
                _say(f"The others no longer wait for worker {event.worker}.", logging.WARNING)
            case journal.RunStopped():
                self.close()
                rounds = f"{event.rounds:,} of {count(self._state.rounds, 'round')}"
                _say(f"Stopped on request after {rounds}. The same call goes on.", logging.WARNING)
            case journal.Continuing():
                _say(words.continuation(event))
            # During a fault, the line at the halt has already said what the run waits for.
            case journal.Waiting() if self._state.driver.halt is None:
                if (reason := words.clause(event.reason)) != self._last_wait:
                    _say(f"Waiting for {reason}.")
                self._last_wait = reason

    def _narrate(self, event: JournalEvent) -> None:
        match event:
            case journal.DataRead():
                rows = count(event.rows, "row")
                features = count(event.features, "feature")
                _say(f"Training on {rows} and {features}, in {count(event.ranks, 'rank')}.")
            case journal.RoundDone() if self._period and event.metrics:
                self._print_scores(event)
            case journal.RoundDone() if self._display is None:
                self._print_position(event.time)
            case journal.RunResumed() if event.planned:
                _say(words.resume(event))
            case journal.RunFinished():
                self.close()
                if self._unprinted:
                    _say(self._unprinted)
                _say(_summary(self._state, event.time))

    def _print_scores(self, event: journal.RoundDone) -> None:
        self._unprinted = f"[{event.round}]\t" + words.scores(event.metrics, "\t")
        if event.round % self._period == 0:
            _say(self._unprinted)
            self._unprinted = None

    def _print_position(self, now: float) -> None:
        if self._last_line is None or now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            frame = _frame(self._state)
            _say(f"{frame.headline}, {frame.activity}  {frame.scores}".rstrip())


def _frame(state: RunState) -> Frame:
    parts = [f"{state.done:,}/{state.rounds:,} rounds", words.presence(state)]
    if state.recoveries:
        parts.append(words.recoveries(state.recoveries))
    return Frame(
        fraction=state.done / max(state.rounds, state.done, 1),
        headline=", ".join(parts),
        activity=words.activity(state),
        scores=words.scores(state.scores),
        stalled=state.driver.phase != "training",
    )


def _summary(state: RunState, now: float) -> str:
    text = f"Finished {count(state.done, 'round')}"
    if state.driver.first_round:
        text += f" ({state.done - state.driver.first_round:,} new)"
    text += f" in {words.duration(now - state.driver.began)}"
    if state.recoveries:
        recoveries = words.recoveries(state.recoveries)
        text += f", with {recoveries} ({words.duration(state.seconds_stalled)} stalled)"
    return f"{text}.  {words.scores(state.scores)}".rstrip()


def _say(message: str, level: int = logging.INFO) -> None:
    # The user's handlers hold the real stderr, and would write through the live display.
    with screen.cleared() if log.user_has_handlers() else nullcontext():
        log.logger.log(level, "%s", message)
