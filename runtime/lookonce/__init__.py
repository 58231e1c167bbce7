"""lookonce's runtime: frames in, boxes out, on the CPU or on CUDA."""

from typing import TYPE_CHECKING

from lookonce.lazy import lazy_getattr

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
__getattr__ = lazy_getattr(__name__, _MODULES)
