import pytest

import regrow
from regrow.cli import main
from regrow.cli.reading import parse_csv


class ReachedError(BaseException):
    pass


@pytest.mark.parametrize(("text", "missing"), [("-999", -999.0), ("?", "?")])
@pytest.mark.parametrize("command", ["train a.csv --label y", "predict m.ubj a.csv --output out"])
def test_the_flags_describe_the_data(tmp_path, monkeypatch, command, text, missing):
    def stop(first, data, *others, **options):
        raise ReachedError(data)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(regrow, command.split()[0], stop)
    flags = r"--csv delimiter=\t --csv decimal=, --csv skip_rows=2 --csv names=1,y --missing"
    with pytest.raises(ReachedError) as reached:
        main([*command.split(), *flags.split(), text])
    [data] = reached.value.args
    assert data.csv == {"delimiter": "\t", "decimal": ",", "skip_rows": 2, "names": ["1", "y"]}
    assert data.missing == missing


@pytest.mark.parametrize("pairs", [["decimal"], ["=1"], ["decimal=,", "decimal=."]])
def test_malformed_csv_flags_are_refused(pairs):
    with pytest.raises(regrow.ConfigError, match="--csv"):
        parse_csv(pairs)
