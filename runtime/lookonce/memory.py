"""Returning freed memory to the system."""

import ctypes
import sys


def give_back_memory() -> None:
    """glibc keeps what threads have freed, in arenas that may never be used again."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
