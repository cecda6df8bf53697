"""Gives freed memory back to the operating system."""

import ctypes
import sys

import pyarrow as pa


def release_memory() -> None:
    """Both allocators keep what loading freed, and training would never use it again."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # only glibc has it
