import logging
import os
import pty
import re
import subprocess
import sys
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from regrow.report import Progress
from tests.report.story import Story, eventful

FAULT_LINES = [
    "Halted at round 10: worker 1 (rank 1) died. Waiting for 1 more worker with 1 CPU.",
    "Resumed at round 10 after 5.0 s, 1 round redone.",
    "Halted at round 20: worker 0 (rank 0) was silent for 2 s. "
    "Waiting for 1 more worker with 1 CPU.",
    "Resumed at round 20 after 5.0 s, 1 round redone.",
]

SCRIPT = """
import logging, time
from regrow.report import Progress
from tests.report.story import eventful
{setup}
progress = Progress(True)
for event in eventful().events:
    progress(event)
    if event.kind == "halted":
        while {wait}:
            time.sleep(0.01)
progress.close()
"""


@pytest.fixture
def said(caplog):
    def play(story, verbose_eval):
        with closing(Progress(verbose_eval)) as progress:
            for event in story.events:
                progress(event)
        return caplog.messages

    return play


def test_a_clean_run_prints_occasional_progress_and_nothing_else(said):
    assert said(Story().start(70).train(70).finish(), True) == [
        "Training on 12,345 rows and 3 features, in 2 ranks.",
        "1/70 rounds, 2/2 workers, about 1 min 9 s left  valid-logloss:1.00000",
        "31/70 rounds, 2/2 workers, about 39 s left  valid-logloss:0.03226",
        "61/70 rounds, 2/2 workers, about 9.0 s left  valid-logloss:0.01639",
        "Finished 70 rounds in 1 min 14 s.  valid-logloss:0.01429",
    ]


@pytest.mark.parametrize("quiet", [False, None, 0])
def test_a_quiet_run_says_nothing_of_rounds_or_planned_moves(said, quiet):
    assert said(Story().start().train(5).move().train(5).finish(), quiet) == []


def test_a_fault_is_one_line_at_the_halt_and_one_at_the_resume(said, caplog):
    assert said(eventful(), False) == FAULT_LINES
    assert {record.levelno for record in caplog.records} == {logging.WARNING}


def test_a_number_prints_xgboosts_lines_and_the_last_round(said):
    lines = said(Story().start(6).train(6).finish(), 4)
    assert lines[1:-1] == [f"[{n}]\tvalid-logloss:{1 / (n + 1):.5f}" for n in (0, 4, 5)]


def test_a_wait_is_named_once_and_not_again_after_a_halt(said):
    wait = {"reason": "2 workers with 8 CPUs each", "present": 0, "wanted": 2}
    story = Story().note("waiting", **wait).note("waiting", **wait).start().train(10).kill(1)
    lines = said(story.note("waiting", reason="1 more worker", present=1, wanted=2), False)
    assert lines == ["Waiting for 2 workers with 8 CPUs each.", FAULT_LINES[0]]


@pytest.mark.parametrize(
    ("how", "word"), [("resumed", "Resuming"), ("extended", "Extending"), ("finished", "Returning")]
)
def test_it_says_what_became_of_the_checkpoint(said, how, word):
    [line] = said(Story().start(how=how, kept=7), False)
    assert word in line
    assert "7 rounds" in line


def test_a_notebook_gets_one_output_that_is_updated(said, monkeypatch):
    shown, updates = [], []
    handle = SimpleNamespace(
        display=lambda data, raw: shown.append(data),
        update=lambda data, raw: updates.append(data["text/plain"]),
    )
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    display = SimpleNamespace(DisplayHandle=lambda: handle)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    assert said(eventful(), True)[1:-1] == FAULT_LINES
    assert len(shown) == 1
    assert any("10/30 rounds, 1/2 workers\nwaiting for 1 more" in text for text in updates)
    assert updates[-1] == ""


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("", f"TIME {FAULT_LINES[0]}"),
        ("logging.basicConfig(format='mine: %(message)s')", f"mine: {FAULT_LINES[0]}"),
        ("logging.getLogger('regrow').setLevel(logging.ERROR)", None),
    ],
    ids=["no set-up", "own handler", "silenced"],
)
def test_messages_go_through_logging(setup, expected):
    script = SCRIPT.format(setup=setup, wait=False)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    if expected is None:
        assert done.stderr == ""
    else:
        lines = re.sub(r"(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "TIME", done.stderr).splitlines()
        assert [line for line in lines if "round 10:" in line] == [expected]


def test_a_terminal_gets_a_live_display_and_its_cursor_back(tmp_path):
    seen = tmp_path / "seen"
    script = SCRIPT.format(setup="import os", wait=f"not os.path.exists({str(seen)!r})")
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen([sys.executable, "-c", script], stderr=theirs, env=env)
    os.close(theirs)
    screen = b""
    try:
        with suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
                if b"10/30 rounds, 1/2 workers" in screen:
                    seen.touch()
        assert process.wait() == 0
    finally:
        process.kill()
        os.close(ours)
    assert [screen.count(line.encode()) for line in FAULT_LINES] == [1, 1, 1, 1]
    assert screen.rindex(b"\x1b[?25l") < screen.rindex(b"\x1b[?25h") < screen.index(b"Finished")
    assert not re.search(rb"\d\dZ ", screen), "A terminal's lines carry no time."


def test_a_slow_worker_and_a_stop_are_warnings(said, caplog):
    story = Story().start().train(2).note("worker_slow", worker=1, speed=0.4, waiting=0.6)
    story.note("chaos", action="slow", worker=1, phase="training").note(
        "worker_caught_up", worker=1
    )
    assert said(story.note("stop_requested").note("stopped", rounds=2), False) == [
        "Worker 1 on 10.0.0.1 is slow: 40% of the fastest worker's speed; the others wait 60% of "
        "each round.",
        "The others no longer wait for worker 1.",
        "Stopped on request after 2 of 100 rounds. The same call goes on.",
    ]
    assert {record.levelno for record in caplog.records} == {logging.WARNING}
