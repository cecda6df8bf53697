"""Gives each distinct fit a run directory of its own, so that clones never share one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
from xgboost import Booster
from xgboost.callback import TrainingCallback

from regrow.config import check_kind
from regrow.data import Data, needs_ray

_NO_EFFECT = ("n_jobs", "nthread", "verbosity")
"""Changing this list renames every stored fit's folder."""
_DEEPEST = 12


def fit_folder(run_dir: str | os.PathLike[str], arguments: Mapping[str, Any]) -> str:
    """The same arguments give the same folder, in any process."""
    check_kind("run_dir", run_dir, str, os.PathLike)
    params = {name: value for name, value in arguments["params"].items() if name not in _NO_EFFECT}
    digest = joblib.hash(_essence({**arguments, "params": params}, _DEEPEST))
    place, mark, query = os.fspath(run_dir).partition("?")
    return f"{place.rstrip('/')}/fit-{digest[:16]}{mark}{query}"


def _essence(value: Any, depth: int) -> Any:
    """What a value comes to. Pickles of code will not do: they differ between processes."""
    within = partial(_essence, depth=depth - 1)
    match value:
        case _ if not depth:
            return None
        case Data():
            # Rows in Ray have no lasting name. The run itself refuses others than it began with.
            unnamed = {"source": None} if needs_ray(value) else {}
            return joblib.hash(vars(value) | {"filesystem": None} | unnamed)
        case Booster():
            return bytes(value.save_raw())
        case Mapping():
            return sorted((str(key), within(item)) for key, item in value.items())
        case list() | tuple():
            return [within(item) for item in value]
        case FunctionType():
            closed = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return within([value.__code__, defaults, closed, _globals(value)])
        case ModuleType():
            return value.__name__
        case CodeType():
            return within([value.co_name, value.co_code, value.co_names, value.co_consts])
        case MethodType():
            return within([value.__func__, value.__self__])
        case partial():
            return within([value.func, value.args, value.keywords])
        case type():
            return value.__qualname__
        case _ if isinstance(value, TrainingCallback) or callable(value):
            return within([type(value), getattr(value, "__dict__", None)])
    try:
        return joblib.hash(value)
    except Exception:
        return type(value).__qualname__


def _globals(function: FunctionType) -> dict[str, Any]:
    """The global values that the user's own function names. A library's do not change."""
    if "site-packages" in function.__code__.co_filename:
        return {}
    names = _names(function.__code__) & function.__globals__.keys()
    return {name: function.__globals__[name] for name in names}


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
