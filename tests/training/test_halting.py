"""One rank's round loop in this process, stopped in the middle of a round."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import xgboost

from regrow.boosting import parameters
from regrow.boosting.margins import Margined
from regrow.boosting.plan import Plan, UserCode
from regrow.boosting.recipe import Recipe
from regrow.boosting.rounds import Rounds
from regrow.boosting.snapshot import Snapshot
from regrow.data import Encoding
from regrow.gang.link import Interrupted, Link
from tests import support


def test_a_halt_hands_in_its_rounds_without_touching_a_booster_that_is_in_use(monkeypatch):
    inside, halted, calls = threading.Event(), threading.Event(), []

    def objective(predictions, matrix):
        calls.append(None)
        if len(calls) == 4:
            inside.set()
            assert halted.wait(60)
        return predictions - matrix.get_label(), predictions * 0 + 1

    recipe, code = Recipe(()), SimpleNamespace(get=lambda: UserCode(objective, None, []))
    traits = parameters.inspect(recipe, None)
    plan = Plan(recipe, traits, Encoding(6), [], code, 10, 0, None, {}, False, "cpu", 1)
    quiet = {"on_capture": lambda *_: None, "on_round": lambda _: None}
    link = Link(0, 1, 0, threads=1, halted=halted, scribe=True, **quiet)
    monkeypatch.setattr("regrow.gang.link.CAPTURE_SHARE", 1e-9)  # Rounds 1 and 2 stay unsent.
    matrix = Margined(xgboost.QuantileDMatrix(*support.rows()), 0)
    with ThreadPoolExecutor(1) as pool:
        rank = pool.submit(Rounds(plan, [matrix], link, Snapshot()).run, plain=False)
        assert inside.wait(60)
        try:
            with monkeypatch.context() as patch:
                patch.delattr(xgboost.Booster, "__getitem__")
                patch.delattr(xgboost.Booster, "save_raw")
                round_, delta = link.hand_in(0)
        finally:
            halted.set()
        with pytest.raises(Interrupted):
            rank.result()
    assert round_ == len(delta.payload.steps) == 3
