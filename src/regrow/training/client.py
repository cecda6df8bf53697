"""Training through Ray Client: the run is inside the cluster, and its progress is shown here."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Any

from regrow import remote
from regrow.boosting.driver.request import Request
from regrow.config import Recovery, check_kind
from regrow.journal import EventDict, parse
from regrow.report import Progress
from regrow.runtime.failure import user_code
from regrow.training.result import Result
from regrow.training.run import TrainingRun
from regrow.xgb.booster import open_model


def train_remotely(*, verbose_eval: Any, on_event: Any, **arguments: Any) -> Result:
    check_kind("recovery", arguments["recovery"], Recovery)
    if arguments["xgb_model"] is not None and not hasattr(arguments["xgb_model"], "save_config"):
        model = open_model(arguments["xgb_model"])
        is_file = not hasattr(arguments["xgb_model"], "get_booster")
        arguments["xgb_model"] = model.save_raw() if is_file else model
    with closing(Progress(verbose_eval)) as progress:

        def listen(event: EventDict) -> None:
            progress(parse(event))
            if on_event is not None:
                with user_code("on_event"):
                    on_event(event)

        seconds = (arguments["recovery"] or Recovery()).wait_seconds
        return remote.follow(partial(_train, arguments), listen, seconds)


def _train(arguments: dict[str, Any], listener: remote.Relay) -> Result:
    return TrainingRun(Request(**arguments, verbose_eval=False, on_event=listener)).train()
