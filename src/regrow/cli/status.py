"""`regrow status`"""

import time
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from regrow.report.status import Observer, Status
from regrow.rundir import RunReader

WATCH_SECONDS = 2.0


def status(run_dir: str, /, *, json: bool = False, watch: bool = False) -> None:
    """Say where a run stands. Needs no cluster.

    Args:
        run_dir: The run directory: a path or a URL.
        json: Print one JSON object on one line.
        watch: Follow the run until it ends or is abandoned.
    """
    observer = Observer(RunReader(run_dir))
    console = Console()
    if not watch:
        now = observer.look()
        print(now.as_json() if json else now.as_table())
    elif console.is_interactive and not json:
        _redraw(_follow(observer), console)
    else:
        _print_changes(_follow(observer), Status.as_json if json else Status.as_line)


def _follow(observer: Observer) -> Iterator[Status]:
    while (now := observer.look()).live:
        yield now
        time.sleep(WATCH_SECONDS)
    yield now


def _redraw(statuses: Iterable[Status], console: Console) -> None:
    with Live(console=console, auto_refresh=False) as live:
        for now in statuses:
            live.update(Text(now.as_table()), refresh=True)


def _print_changes(statuses: Iterable[Status], as_text: Callable[[Status], str]) -> None:
    last = None
    for text in map(as_text, statuses):
        if text != last:
            print(text, flush=True)
        last = text
