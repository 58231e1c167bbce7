"""The machine and versions that a measurement belongs to. Nothing here names the host or its user."""

from __future__ import annotations

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from lookonce_benchmarks.driver import find_driver
from lookonce_benchmarks.jetson import find_jetson, power_mode, read_text

_PACKAGES = (
    "lookonce", "numpy", "opencv-python-headless", "opencv-python", "av", "onnxruntime",
    "tensorrt", "tensorrt-rtx", "pycuda", "cuda-bindings",
)  # fmt: skip


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine() -> dict[str, Any]:
    """Facts for JSON. What this machine does not have is None."""
    jetson, driver = find_jetson(), find_driver()
    cpu = re.search(r"^model name\s*: (.+)", read_text(Path("/proc/cpuinfo")), re.MULTILINE)
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": usable_cores(),
        "memory_mb": psutil.virtual_memory().total >> 20,
        "gpus": [gpu.name for gpu in driver.gpus] if driver else [],
        "cuda_driver": "{}.{}".format(*driver.cuda) if driver else None,
        "board": jetson.board if jetson else None,
        "jetpack": jetson.release if jetson else None,
        "power_mode": power_mode() if jetson else None,
        "versions": {
            "python": platform.python_version(),
            **{name: version for name in _PACKAGES if (version := package_version(name))},
        },
    }
