"""The package works as users get it: built, installed, and away from the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("regrow-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    assert (site / "regrow" / "py.typed").exists()
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(50)))
    script = """
import regrow
from regrow.cli import main
print(regrow.__file__)
assert main("train rows.csv --label y --workers 1 --run-dir run".split()) == 0
assert main("report run --output report.html".split()) == 0
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site))
    assert (tmp_path / "model.ubj").exists()
    assert "<style>" in (tmp_path / "report.html").read_text()


@pytest.mark.core
def test_an_xgboost_beyond_the_cap_draws_one_warning(tmp_path):
    [cap] = re.findall(r'"xgboost>=[\d.]+,<([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    script = f"""
import numpy, xgboost
xgboost.__version__ = "{cap}.0"
import regrow, warnings
warnings.simplefilter("always")
rows = numpy.ones((2, 1))
model = xgboost.train({{}}, xgboost.DMatrix(rows, [0, 1]), 1)
for _ in range(2):
    regrow.predict(model, rows)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.count(f"has not been tested with XGBoost {cap}.0") == 1, done.stderr
