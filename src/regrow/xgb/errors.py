"""Reads XGBoost's errors. They all have one class and no code, so only their text tells."""

from __future__ import annotations

import re
import sys


def is_native(error: BaseException) -> bool:
    """Whether XGBoost raised it. This module leaves the slow import of XGBoost to others."""
    return isinstance(error, getattr(sys.modules.get("xgboost.core"), "XGBoostError", ()))


def is_out_of_memory(error: BaseException) -> bool:
    return is_native(error) and "bad_alloc" in str(error)


def network_steps(error: BaseException) -> str | None:
    """Return the steps that failed, if the error came from the collective's network code."""
    text = _without_stack(error)
    if not (is_native(error) and re.search(r"[/\\]collective[/\\](result|comm|loop|socket)", text)):
        return None
    steps = re.findall(r"^- \[[^\]]*\]: *(.+?)\.?$", text, re.MULTILINE)
    return ": ".join(dict.fromkeys(steps)) or text


def explain(error: BaseException) -> str:
    """Return the message without its clock time, source line and native stack."""
    text = _without_stack(error)
    return text.partition(": ")[2] if text.startswith("[") else text


def _without_stack(error: BaseException) -> str:
    return str(error).partition("Stack trace:")[0].strip()
