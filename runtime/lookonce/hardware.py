"""What this machine has, and so which device a `Detector` runs on."""

from __future__ import annotations

import ctypes
import logging
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from lookonce.errors import InvalidValueError, LookonceError

log = logging.getLogger(__name__)

_CUDA_ERROR_STUB_LIBRARY = 34
_CUDA_ERROR_NO_DEVICE = 100


def is_jetson() -> bool:
    return Path("/etc/nv_tegra_release").exists()


def has_nvidia_gpu() -> bool:
    """Whether a driver is there and has a GPU. A broken driver counts, so that its error is seen."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) not in (_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE)


def tensorrt_flavour() -> str | None:
    """The module that builds and runs engines here: `tensorrt`, else `tensorrt_rtx`, else none."""
    return next((name for name in ("tensorrt", "tensorrt_rtx") if find_spec(name)), None)


def missing_gpu_packages() -> list[str]:
    """Those of the CUDA path's packages that are not installed."""
    installed = {
        "pycuda": find_spec("pycuda"),
        "cuda-bindings": find_spec("cuda") and find_spec("cuda.bindings"),
        "TensorRT": tensorrt_flavour(),
    }
    return [name for name, found in installed.items() if not found]


def install_advice() -> str:
    """How to get the CUDA path's packages on this machine."""
    command = "scripts/install-jetson.sh" if is_jetson() else "pip install '.[gpu]'"
    return f"In lookonce's folder, run `{command}`; `lookonce doctor` checks the result."


def choose_device(device: str) -> str:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into `cpu` or `cuda:N`."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InvalidValueError(f"device is {device!r}; expected auto, cpu, cuda or cuda:N.")
    if device == "cpu":
        return device
    may_use_cpu = device == "auto" and not is_jetson()
    if not has_nvidia_gpu():
        if may_use_cpu:
            return "cpu"
        raise LookonceError("No NVIDIA GPU and driver were found. Run `lookonce doctor`, or use --device cpu.")
    if missing := missing_gpu_packages():
        problem = f"This machine has an NVIDIA GPU, but not {' or '.join(missing)}. {install_advice()}"
        if not may_use_cpu:
            raise LookonceError(problem)
        log.warning("%s Using the CPU.", problem)
        return "cpu"
    try:
        import_module("lookonce.cuda.gpu")
    except ImportError as error:
        raise LookonceError(f"pycuda or cuda-bindings does not load: {error}. Run `lookonce doctor`.") from error
    return f"cuda:{int(device.partition(':')[2] or 0)}"
