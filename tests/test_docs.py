"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from pyarrow import parquet

import regrow
from regrow.cli.app import _app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The files that the examples name, in the current folder."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for folder in ("flights", "flights-valid", "flights-2025"):
        hour, distance, luck = rng.normal(size=(3, 500))
        columns = {"flight_id": np.arange(500), "hour": hour, "distance": distance}
        (tmp_path / folder).mkdir()
        parquet.write_table(pa.table(columns | {"late": hour + luck > 0}), f"{folder}/0.parquet")
    features = np.column_stack([hour, distance])
    matrix = xgboost.DMatrix(features, hour > 0, feature_names=["hour", "distance"])
    xgboost.train({}, matrix, 2).save_model("model.ubj")
    return {"features": features, "labels": hour > 0, "weights": np.ones(500)}


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, bucket, tmp_path, ray_cluster):
    namespace = {"__name__": "__main__", "regrow": regrow, **bucket}
    for block in blocks(page, "python"):
        exec(block.replace("s3://bucket", str(tmp_path)), namespace)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands_are_ones_that_the_command_line_takes(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    for words in (shlex.split(line, comments=True) for line in lines if line.startswith("regrow ")):
        arguments = words[1 : words.index("&&")] if "&&" in words else words[1:]
        command, _, _ = _app().parse_args(arguments, exit_on_error=False)
        assert command.__name__ == words[1]


@pytest.mark.parametrize(
    ("script", "output"), [("kmeans", r"\[ ?9\. +-?0\.\]"), ("own_loop", r"train-rmse:0\.")]
)
def test_example_scripts_run(script, output, ray_cluster, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
    assert re.search(output, capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
