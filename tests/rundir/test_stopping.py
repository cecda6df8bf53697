"""A request to stop reaches the driver that lives, and no other."""

import threading
from contextlib import closing

from regrow.cli import main
from regrow.rundir import claims
from regrow.rundir.stopping import StopRequest
from regrow.rundir.store import Store
from tests.rundir.support import PATIENCE, SECRET, claim, until


def two_renewals(location):
    store = Store(location)
    newest = f"claims/{max(name for name in store.names('claims') if name.endswith('.json'))}"
    for _ in range(2):
        before = store.read(newest)
        until(lambda before=before: store.read(newest) != before)


def test_a_request_stops_the_live_driver_once_and_no_later_one(location):
    stops = []
    with closing(claim(location)) as first, first.stopping_with(lambda: stops.append("first")):
        request = StopRequest(location)
        until(lambda: stops)
        two_renewals(location)
        assert not request.wait(0)
    with closing(claim(location)) as later, later.stopping_with(lambda: stops.append("later")):
        assert request.wait(PATIENCE)
        two_renewals(location)
    assert stops == ["first"]


def test_a_request_waits_for_a_block_and_never_reaches_one_that_has_ended(tmp_path):
    stops = []
    with closing(claim(tmp_path)) as run:
        with run.stopping_with(lambda: stops.append("ended")):
            pass
        StopRequest(tmp_path)
        two_renewals(tmp_path)
        with run.stopping_with(lambda: stops.append("next")):
            assert stops == ["next"]


def test_the_command_waits_for_the_driver_and_then_finds_nothing_to_stop(location, capsys):
    run, asked = claim(location), threading.Event()
    driver = threading.Thread(target=lambda: asked.wait(PATIENCE) and run.close())
    driver.start()
    with run.stopping_with(asked.set):
        assert main(["stop", location]) == 0
    driver.join()
    assert main(["stop", location]) == 0
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("Asked the driver (process")
    assert "nothing to stop" in second
    assert SECRET not in second


def test_a_driver_that_does_not_stop_is_an_error(tmp_path, capsys):
    with closing(claim(tmp_path)):
        assert main(["stop", str(tmp_path), "--wait-seconds", str(claims.BEAT_SECONDS)]) == 1
    assert "The request stands" in capsys.readouterr().err
