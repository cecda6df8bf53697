"""The flags that select rows and derive columns."""

import shlex

import pytest

import regrow
from regrow import Data
from regrow.cli import main
from regrow.data.spec import selection_text

TRAIN, PREDICT = "train a.csv --label y ", "predict m.ubj a.csv --output out "
SQL = """--where "a = 'x y'" --derive 'w = a = b' --derive v=w --table-version 3 """
DATA = Data("a.csv", "y", where="a = 'x y'", derive={"w": "a = b", "v": "w"})


class ReachedError(BaseException):
    pass


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    def stop(model=None, data=None, *, evals=(), **options):
        raise ReachedError({"data": data} | {name: each for each, name in evals})

    def run(command):
        with pytest.raises(ReachedError) as reached:
            main(shlex.split(command))
        found = reached.value.args[0].items()
        return {name: (data.source, data.version, selection_text(data)) for name, data in found}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(regrow, "train", stop)
    monkeypatch.setattr(regrow, "predict", stop)
    return run


def test_training_splits_samples_and_filters(inputs):
    flags = "--split 0.8,0.2 --sample 0=0.1 --by k --hash-seed 4 --eval b.csv"
    first, second = DATA.split([0.8, 0.2], by="k", seed=4)
    assert inputs(TRAIN + SQL + flags) == {
        "data": ("a.csv", 3, selection_text(first.sample({0: 0.1}, by="k", seed=4))),
        "valid": ("a.csv", 3, selection_text(second)),
        "valid2": ("b.csv", None, selection_text(DATA)),
    }
    later = inputs(TRAIN + "--where a<5 --eval a.csv --eval-where a>4")["valid"]
    assert later == ("a.csv", None, selection_text(Data("a.csv", where="a>4")))


def test_prediction_takes_one_part(inputs):
    expected = selection_text(DATA.split([0.8, 0.2], by="k")[1].sample(0.5, by="k"))
    flags = "--split 0.8,0.2 --part 2 --sample 0.5 --by k"
    assert inputs(PREDICT + SQL + flags) == {"data": ("a.csv", 3, expected)}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (TRAIN + "--derive a", "--derive takes NAME=SQL"),
        (TRAIN + "--derive a=1 --derive a=2", "--derive a is given twice"),
        (TRAIN + "--split 80/20", "--split takes shares"),
        (TRAIN + "--split 0.2", "add up to 1"),
        (TRAIN + "--sample 0.1 --sample 0.2", "--sample takes"),
        (TRAIN + "--sample 0=0.1 --sample 0=0.2", "twice for one label"),
        (TRAIN + "--by k", "need --split or --sample"),
        (TRAIN + "--eval-where true", "needs --eval"),
        (PREDICT + "--split 0.5,0.5", "both --split and --part"),
        (PREDICT + "--split 0.5,0.5 --part 0", "from 1 to 2"),
    ],
)
def test_wrong_flags_are_refused(command, message, inputs, capsys):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
