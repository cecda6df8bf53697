import pytest

import regrow
from regrow.cli import main
from regrow.cli.reading import parse_csv


class ReachedError(BaseException):
    pass


@pytest.mark.parametrize(("text", "missing"), [("-999", -999.0), ("?", "?")])
@pytest.mark.parametrize(
    "command", ["train a.csv --label y", "cv a.csv --label y", "predict m.ubj a.csv --output out"]
)
def test_the_flags_describe_the_data(tmp_path, monkeypatch, command, text, missing):
    def stop(first=None, data=None, **options):
        raise ReachedError(data)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(regrow, command.split()[0], stop)
    flags = r"--csv delimiter=\t --csv decimal=, --csv skip_rows=2 --csv names=1,y --missing"
    with pytest.raises(ReachedError) as reached:
        main([*command.split(), *flags.split(), text])
    [data] = reached.value.args
    assert data.csv == {"delimiter": "\t", "decimal": ",", "skip_rows": 2, "names": ["1", "y"]}
    assert data.missing == missing


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (5, None, False, 0)),
        ("--folds 3 --by shop --stratified --seed 2", (3, "shop", True, 2)),
        ("--folds week", ("week", None, False, 0)),
        ("--split 0.9,0.1 --by shop", (5, "shop", False, 0)),
        ("--split 0.9,0.1 --by shop --folds week", ("week", None, False, 0)),
    ],
)
def test_the_flags_describe_the_folds(monkeypatch, flags, expected):
    def stop(folds, by, stratified, seed, **options):
        raise ReachedError(folds, by, stratified, seed)

    monkeypatch.setattr(regrow, "cv", stop)
    with pytest.raises(ReachedError) as reached:
        main(["cv", "a.csv", "--label", "y", *flags.split()])
    assert reached.value.args == expected


@pytest.mark.parametrize("pairs", [["decimal"], ["=1"], ["decimal=,", "decimal=."]])
def test_malformed_csv_flags_are_refused(pairs):
    with pytest.raises(regrow.ConfigError, match="--csv"):
        parse_csv(pairs)
