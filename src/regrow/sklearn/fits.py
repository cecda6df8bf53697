"""Gives each distinct fit a run directory of its own, so that clones never share one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from regrow.boosting.driver.code_fingerprint import fingerprint
from regrow.config import check_kind
from regrow.rundir.reader import FIT_PREFIX
from regrow.storage import subfolder

_NO_EFFECT = ("n_jobs", "nthread", "verbosity")
"""Changing this list renames every stored fit's folder."""


def fit_folder(run_dir: str | os.PathLike[str], arguments: Mapping[str, Any]) -> str:
    """The same arguments give the same folder, in any process."""
    check_kind("run_dir", run_dir, str, os.PathLike)
    params = {name: value for name, value in arguments["params"].items() if name not in _NO_EFFECT}
    digest = fingerprint({**arguments, "params": params}).digest
    return subfolder(run_dir, FIT_PREFIX + digest[:16])
