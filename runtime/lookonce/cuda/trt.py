"""Whichever TensorRT is installed, and what it has to say."""

from __future__ import annotations

import logging
from collections import deque
from functools import cache
from importlib import import_module
from typing import Any

from lookonce.errors import LookonceError
from lookonce.hardware import install_advice, tensorrt_flavour

log = logging.getLogger(__name__)

OLDEST_TENSORRT = (10, 3)

_errors: deque[str] = deque(maxlen=8)


@cache
def module() -> Any:
    """`tensorrt`, else `tensorrt_rtx`."""
    flavour = tensorrt_flavour()
    if flavour is None:
        raise LookonceError(
            f"TensorRT is not installed. {install_advice()} With no GPU, `pip install tensorrt-rtx` builds engines."
        )
    try:
        trt = import_module(flavour)
    except (ImportError, OSError) as error:
        raise LookonceError(f"{flavour} is installed but does not load: {error}. Run `lookonce doctor`.") from error
    if flavour == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST_TENSORRT:
        raise LookonceError(f"TensorRT is {trt.__version__}; expected 10.3 (JetPack 6.1) or later. Upgrade it.")
    return trt


@cache
def logger() -> Any:
    """The one logger that TensorRT allows a process. It keeps errors for `take_errors`."""
    trt = module()

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                _errors.append(message.strip())

    return Logger()


def take_errors() -> str:
    """TensorRT's latest errors since the last call."""
    said = " ".join(dict.fromkeys(_errors))
    _errors.clear()
    return said or "It gave no reason."
