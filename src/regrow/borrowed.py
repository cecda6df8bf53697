"""Fetches an object that another process owns, around a race in Ray.

When a process drops its last reference, Ray first counts it down and then, under another lock,
deletes its note that the object exists. If a second thread receives the same reference in between,
that thread's note is deleted, and `ray.get` waits for ever.
"""

from __future__ import annotations

from typing import Any

import ray
from ray.exceptions import GetTimeoutError


def fetch(reference: Any, seconds: float) -> Any:
    """`ray.get`, except that another try after a timeout cannot hang on that race."""
    try:
        return ray.get(reference, timeout=seconds)
    except GetTimeoutError:
        if not ray.wait([reference], timeout=0, fetch_local=False)[0]:
            ray.get(ray.put([reference]))  # Receiving it again makes Ray ask the owner.
        raise
