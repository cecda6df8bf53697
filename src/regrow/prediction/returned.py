"""The model that a stored run returned. XGBoost is loaded only if a callback cut that model."""

from regrow.rundir.model import StoredModel
from regrow.rundir.records import understood


def returned_model(stored: StoredModel, run_name: str) -> tuple[bytes, int | None]:
    """Return the model, and its rounds if `save_best` cut it. A checkpoint keeps every round."""
    model, rounds = stored.checkpoint.model, stored.rounds_returned
    if not (stored.is_final and rounds):
        return model, None
    from regrow.xgb.forest import Forest

    with understood(run_name):
        if rounds >= len(Forest.of(model).rounds):
            return model, None
    from regrow.xgb.booster import open_model
    from regrow.xgb.categories import first_rounds

    return bytes(first_rounds(open_model(model), rounds).save_raw()), rounds
