"""lookonce's runtime: frames in, boxes out, on the CPU or on CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lookonce.bundle import Bundle
    from lookonce.detections import Detections
    from lookonce.detector import Detector
    from lookonce.errors import LookonceError
    from lookonce.frames import Frame
    from lookonce.spec import ModelSpec

__all__ = ["Bundle", "Detections", "Detector", "Frame", "LookonceError", "ModelSpec"]

# Imported on first use, so that `lookonce --help` loads neither NumPy nor OpenCV.
_MODULES = {
    "Bundle": "bundle",
    "Detections": "detections",
    "Detector": "detector",
    "Frame": "frames",
    "LookonceError": "errors",
    "ModelSpec": "spec",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'lookonce' has no attribute {name!r}")
    return getattr(import_module(f"lookonce.{_MODULES[name]}"), name)
