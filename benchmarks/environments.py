"""The peers' own virtual environments, made on first use."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.workloads import CACHE

_OLD = [
    *("xgboost_ray==0.1.19", "ray==2.9.3", "xgboost==1.7.6", "numpy<2", "pandas<2.2"),
    *("pyarrow<15", "scikit-learn<1.4", "setuptools<70", "fsspec"),
]


def python_for(trainer):
    """No peer gets scikit-learn unless it needs it, because XGBoost is slow to import it."""
    if trainer == "xgboost_ray":
        return _environment("old", "3.11", _OLD)
    if trainer == "chart":
        return _environment("chart", sys.executable, ["matplotlib"])
    if trainer in ("dask", "ray_train"):
        same = [f"{name}=={version(name)}" for name in ("xgboost", "ray", "pyarrow", "numpy")]
        return _environment("new", sys.executable, [*same, "ray[train]", "dask[complete]"])
    return sys.executable


def _environment(name, python, requirements):
    folder = CACHE / f"venv-{name}"
    interpreter, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not (interpreter.exists() and stamp.exists() and stamp.read_text().split() == requirements):
        uv = shutil.which("uv") or Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", python, folder], check=True)
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", interpreter]
        subprocess.run([*install, *requirements], check=True)
        stamp.write_text("\n".join(requirements))
    return str(interpreter)
