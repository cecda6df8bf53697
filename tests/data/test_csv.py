import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from regrow import ConfigError, DataError
from regrow.data import Data
from regrow.data.sources import csv as csv_source
from regrow.data.sources import csv_text
from tests.data.helpers import fit, for_prediction, frame, gather, load, read

TABLE = frame(60)
CLEAN = TABLE.to_csv(index=False)

FORMS = {
    "clean": (CLEAN.encode(), {}),
    "semicolons": (CLEAN.replace(",", ";").encode(), {}),
    "tabs": (CLEAN.replace(",", "\t").encode(), {}),
    "pipes": (CLEAN.replace(",", "|").encode(), {}),
    "colons": (CLEAN.replace(",", ":").encode(), {"delimiter": ":"}),
    "padding": (TABLE.to_csv(index=False, na_rep="NA").replace(",", " , ").encode(), {}),
    "quotes": (TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).encode(), {}),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), {}),
    "utf-16": (CLEAN.encode("utf-16"), {}),
    "crlf": (CLEAN.replace("\n", "\r\n").encode(), {}),
    "cr": (CLEAN.replace("\n", "\r").encode(), {}),
    "no last line break": (CLEAN.strip().encode(), {}),
    "blank rows": (b"\n" + CLEAN.replace("\n", "\n\n  \n,,,\n").encode(), {}),
    "index": (TABLE.to_csv().encode(), {}),
    "trailing separators": (CLEAN.replace("\n", ",,\n").encode(), {}),
    "title": (b"Sales\n\n" + CLEAN.encode(), {"skip_rows": 1}),
    "no header": (CLEAN.partition("\n")[2].encode(), {"names": list(TABLE)}),
    "decimal commas": (TABLE.to_csv(index=False, sep=";", decimal=",").encode(), {"decimal": ","}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 200)
    monkeypatch.setattr(csv_source, "SPAN_BYTES", 500)


@pytest.mark.parametrize("form", FORMS)
def test_csv_as_people_save_it_gives_the_clean_model(path, form, tiny_blocks):
    contents, options = FORMS[form]
    path.write_bytes(contents)
    assert fit(Data(path, "y", csv=options)).save_raw() == fit(Data(TABLE, "y")).save_raw()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_are_read_and_their_truncation_is_named(tmp_path, suffix, tiny_blocks):
    TABLE.to_csv(path := tmp_path / f"a.csv.{suffix}", index=False)
    assert_array_equal(read(path, partitions=3), read(TABLE))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match=rf"a\.csv\.{suffix}, which may be truncated"):
        read(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"Sales\nx,y\n1,2\n", "starts with 'Sales'.*skip_rows"),
        (b"Sales,,\nx,z,y\n1,2,3\n", "starts with 'Sales'.*skip_rows"),
        (b"# made: today\n# by: me\nx,y\n1,2\n", "skip_rows"),
        (b"Sales, 2020\nx,z,y\n1,2,3\n", "skip_rows"),
        (b"x;y\n1,5;2\n2,25;3\n", r"'1,5' in row 1 of .*a\.csv.*decimal"),
        (b'x,y\n1,2\n"1,234",3\n', "'1,234' in row 2.*thousands"),
        (b"x,y\n1,2\noops,3\n4,5\n", r"'x' has 'oops' in row 2 of .*a\.csv.*missing='oops'"),
        (b"x,y\n1,yes\n2,no\n", "'yes' in row 1.*must hold numbers"),
        (b"x,y\n2020-01-31,1\n2020-02-01,2\n", "dates or times"),
        (b"x,y\n31/01/2020 10:00,1\n", "dates or times"),
        (b"x,y\n1,2\n3\n", "does not fit its header"),
        (b'x,y\n1,2\n"3,4\n5,6\n', "never closed"),
        (b"x,y\ncaf\xe9,2\n", "not utf-8 text.*cp1252"),
        (b"x,x,y\n1,2,3\n", "two columns called 'x'"),
        (b"x,y\n1,\n", r"Row 1 of .*a\.csv has a null or NaN label"),
        (b"x,y\n", "no rows"),
        (b"", "empty"),
        (b"\x89PNG\x00\x01", "neither Parquet nor text"),
    ],
)
def test_what_is_ambiguous_or_broken_gets_its_cause(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(DataError, match=message):
        load(Data(path, "y"))


def test_types_come_from_every_row_of_every_file(tmp_path, tiny_blocks):
    (tmp_path / "a.csv").write_text("x,e,y\n" + "1,,0\n" * 300)
    (tmp_path / "b.csv").write_text("y,e,x\n" + "0,,1\n" * 300 + "0,u,2.5\n")
    (tmp_path / "c.csv").write_text("")
    assert_array_equal(read(tmp_path)[-2:], [[1, np.nan], [2.5, 0]])
    (tmp_path / "c.csv").write_text("x,e,y\n" + "1,,0\n" * 300 + "?,,0\n")
    with pytest.raises(DataError, match=r"'\?' in row 301 of .*c\.csv"):
        read(tmp_path)
    assert np.isnan(read(tmp_path, missing="?")[-1, 0])
    encoding = load(Data(tmp_path, "y", categorical=["x"])).encoding
    assert encoding.categories[0].to_pylist() == ["1", "2.5", "?"]


def test_another_encoding_can_be_named(path):
    path.write_bytes("x,y\ncafé,1\n".encode("cp1252"))
    encoding = load(Data(path, "y", csv={"encoding": "cp1252"})).encoding
    assert encoding.categories[0].to_pylist() == ["café"]


def test_flags_are_numbers(path):
    path.write_text("x,y\nTRUE,true\nFalse,false\n,true\n")
    assert_array_equal(read(path), [[1], [0], [np.nan]])


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.lists(st.text('a,"\n\r', max_size=9), min_size=1, max_size=20), st.integers(5, 60))
def test_a_file_is_never_cut_inside_quotes(path, monkeypatch, cells, size):
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", size)
    monkeypatch.setattr(csv_source, "SPAN_BYTES", 2 * size)
    words, text = [f"b{cell}b" for cell in cells], io.StringIO()
    csv.writer(text).writerows([("x", "y"), *((word, n) for n, word in enumerate(words))])
    path.write_bytes(text.getvalue().encode())
    prepared = load(Data(path, "y"))
    codes = gather(prepared.inputs[0], partitions=3)[:, 0].astype(int)
    assert prepared.encoding.categories[0].take(codes).to_pylist() == words


def test_a_quote_inside_a_cell_is_plain_text(path, tiny_blocks):
    path.write_text("x,y\n" + 'pipe 5",1\n' + "rod,2\n" * 200)
    assert len(read(path, partitions=2)) == 201


def test_an_overlong_row_is_refused(path, monkeypatch, tiny_blocks):
    monkeypatch.setattr(csv_text, "LONGEST_RECORD", 1000)
    path.write_text("x,y\n" + "a" * 5000 + ",1\n")
    with pytest.raises(DataError, match="longer than the limit"):
        read(path)


def test_prediction_reads_by_the_models_types_and_keeps_identifiers(path):
    encoding = load(Data(pa.table({"code": ["01", "02"], "x": [1, 2], "y": [0, 1]}), "y")).encoding
    path.write_text("day,id,n,x,code,y\n2020-01-01,007,1,5,01,?\n,,,,,\n")
    ready = for_prediction(Data(path, "y", ignore=["id"]), encoding, keep=["id", "n", "day"])
    [batch] = ready.split(1)[0].batches()
    assert_array_equal(batch.features, [[0, 5], [np.nan, np.nan]])
    assert batch.kept.to_pylist()[0] == {"id": "007", "n": 1, "day": "2020-01-01"}


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"delimiter": "::"}, {"decimal": ";"}, {"skip_rows": -1}, {"encoding": "x"}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ConfigError):
        Data("a.csv", "y", csv=options)
