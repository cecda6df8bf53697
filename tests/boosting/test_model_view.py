"""What a callback may do to the model that it is shown."""

from types import SimpleNamespace

import pytest
import xgboost

from regrow.boosting.rank.callbacks import ModelView
from regrow.errors import ConfigError
from tests.support import rows

pytestmark = pytest.mark.core


def config(**params):
    return xgboost.train({"verbosity": 0, **params}, xgboost.DMatrix(*rows(20)), 1).save_config()


def view(*, dropout):
    return ModelView(SimpleNamespace(start_attributes={}, dropout=dropout), 0, None)


@pytest.mark.filterwarnings("ignore:.*booster=dart")
@pytest.mark.parametrize("name", ["rate_drop", "one_drop", "skip_drop"])
def test_a_configuration_cannot_turn_dropout_on(name):
    with_dropout = config(booster="dart", **{name: 1})
    view(dropout=True).load_config(with_dropout)
    view(dropout=False).load_config(config(eta=0.1))
    with pytest.raises(ConfigError, match=f"{name} cannot change"):
        view(dropout=False).load_config(with_dropout)
