"""Checks of the CUDA path, from the driver up to loading our kernels."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from lookonce.cuda.compiler import find_nvcc
from lookonce.hardware import missing_gpu_packages, tensorrt_flavour
from lookonce_benchmarks import jetson as board
from lookonce_benchmarks.driver import Driver, GpuFacts
from lookonce_benchmarks.jetson import Jetson
from lookonce_benchmarks.machine import package_version
from lookonce_cli.workflows.doctor.check import INSTALL_ON_JETSON, PIP, PYTHON, Check, try_python, version_of

_OLDEST_CUDA = 12
_OLDEST_CAPABILITY = (7, 5)
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_NO_GPU = ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY")
_INSTALL_DRIVER = "Install NVIDIA's current driver and reboot. On Ubuntu: sudo ubuntu-drivers install && sudo reboot"

_LOAD_KERNELS = """
import pycuda.driver
from lookonce.cuda.compiler import compile_kernels
from lookonce.cuda.gpu import open_gpu
try:
    with open_gpu({ordinal}) as gpu:
        pycuda.driver.module_from_buffer(compile_kernels(gpu.architecture))
except Exception as error:
    sys.exit(" ".join(str(error).replace("Run `lookonce doctor`.", "").split()))
"""


def check_gpu(driver: Driver | None, jetson: Jetson | None) -> Iterator[Check]:
    yield _check_driver(driver, jetson)
    if driver is None or not driver.gpus:
        yield from _check_without_gpu()
        return
    usable = [ordinal for ordinal, gpu in enumerate(driver.gpus) if gpu.capability >= _OLDEST_CAPABILITY]
    checks = [
        *_check_gpus(driver, usable),
        _check_nvcc(driver, jetson, [driver.gpus[ordinal] for ordinal in usable]),
        _check_tensorrt(driver, jetson),
        _check_pycuda(),
        _check_bindings(driver),
    ]
    yield from checks
    if all(check.status != "failed" for check in checks):
        yield _check_kernels(driver, usable[0])


def _check_driver(driver: Driver | None, jetson: Jetson | None) -> Check:
    if driver and driver.gpus:
        found = "supports CUDA {}.{}".format(*driver.cuda)
        if driver.cuda[0] >= _OLDEST_CUDA:
            return Check("driver", "ok", found)
        fix = "Flash JetPack 6.1 or later." if jetson else _INSTALL_DRIVER
        return Check("driver", "failed", f"{found}; expected CUDA {_OLDEST_CUDA} or later", fix)

    broken = driver is not None and driver.error not in _NO_GPU
    if not (broken or jetson or _has_nvidia_card()):
        return Check("driver", "absent", "no NVIDIA GPU: lookonce runs on the CPU")
    if driver is None:
        fix = "Run: sudo apt install --reinstall nvidia-l4t-cuda" if jetson else _INSTALL_DRIVER
        return Check("driver", "failed", "there is an NVIDIA GPU, but no libcuda.so.1", fix)
    if jetson:
        fix = "Run: sudo usermod -aG video,render $USER; then log in again. In Docker, add --runtime nvidia."
    elif broken:
        fix = "Reboot: a driver that has been upgraded needs it. If that does not help, install the driver again."
    else:
        fix = "Unset CUDA_VISIBLE_DEVICES, and see what nvidia-smi says. In Docker, add --gpus all."
    return Check("driver", "failed", f"it does not start: {driver.error}", fix)


def _has_nvidia_card() -> bool:
    return any(
        board.read_text(card / "vendor") == _NVIDIA_VENDOR
        and board.read_text(card / "class").startswith(_DISPLAY_CLASS)
        for card in board.ROOT.glob("sys/bus/pci/devices/*")
    )


def _check_without_gpu() -> Iterator[Check]:
    """What is installed, none of which can be tried or is needed yet."""
    nvcc, flavour = find_nvcc(), tensorrt_flavour()
    installed = {
        "nvcc": nvcc and str(nvcc),
        "TensorRT": flavour and f"{flavour} {package_version(flavour) or ''}".strip(),
        "pycuda": package_version("pycuda"),
        "cuda-bindings": package_version("cuda-bindings"),
    }
    yield Check("GPU", "absent", "none that can be used")
    for name, found in installed.items():
        yield (
            Check(name, "ok", f"{found}; not tried without a GPU") if found else Check(name, "absent", "not installed")
        )


def _check_gpus(driver: Driver, usable: list[int]) -> Iterator[Check]:
    for ordinal, gpu in enumerate(driver.gpus):
        check = Check("GPU", "ok", f"cuda:{ordinal} {gpu.name}, {gpu.architecture}, {gpu.memory_mb:,} MB")
        if ordinal not in usable:
            check = replace(
                check,
                status="warning" if usable else "failed",
                found=f"{check.found}; TensorRT needs sm_75 (Turing) or later",
                fix=f"Use --device cuda:{usable[0]}." if usable else "Use --device cpu.",
            )
        yield check


def _check_nvcc(driver: Driver, jetson: Jetson | None, gpus: list[GpuFacts]) -> Check:
    major, minor = driver.cuda
    fix = "Run: sudo apt install nvidia-jetpack"
    if not jetson:
        fix = (
            f"With NVIDIA's apt repository (https://developer.nvidia.com/cuda-downloads), run: "
            f"sudo apt install cuda-toolkit-{major}-{minor} && export PATH=/usr/local/cuda-{major}.{minor}/bin:$PATH"
        )
    nvcc = find_nvcc()
    toolkits = board.ROOT.glob(f"usr/local/cuda-{major}*/bin/nvcc")
    if others := sorted(one for one in toolkits if nvcc is None or one.resolve() != nvcc.resolve()):
        fix = f"Run: export PATH={others[-1].parent}:$PATH"  # Ubuntu's old /usr/bin/nvcc often hides NVIDIA's
    if nvcc is None:
        return Check("nvcc", "failed", "not on PATH, in $CUDA_HOME or in /usr/local/cuda; `build` needs it", fix)

    def ask(option: str) -> str:
        try:
            return subprocess.run([nvcc, option], capture_output=True, text=True, errors="replace", timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired):  # one for another processor, say
            return ""

    release = re.search(r"release (\d+\.\d+)", ask("--version"))
    if release is None:
        return Check("nvcc", "failed", f"{nvcc} does not run", fix)
    found = f"CUDA {release[1]} at {nvcc}"
    if version_of(release[1])[0] > major:
        return Check("nvcc", "failed", f"{found}, whose kernels a CUDA {major} driver cannot load", fix)
    if unknown := {gpu.architecture for gpu in gpus} - set(ask("--list-gpu-code").split()):
        return Check("nvcc", "failed", f"{found}, which cannot compile for {min(unknown)}", fix)
    return Check("nvcc", "ok", found)


def _check_tensorrt(driver: Driver, jetson: Jetson | None) -> Check:
    flavour, major = tensorrt_flavour(), driver.cuda[0]
    wheel = (flavour or "tensorrt").replace("_", "-")
    wheel_majors = [number for number in (12, 13) if package_version(f"{wheel}-cu{number}")]
    parts = [f"{wheel}-cu{number}{part}" for number in wheel_majors for part in ("", "-bindings", "-libs")]
    remove = f"{PIP} uninstall -y {wheel} {' '.join(parts)}"
    fix = f"Run: {f'{remove} && ' if parts else ''}{PIP} install --upgrade {wheel}-cu{major}"
    if jetson and wheel_majors:
        return Check("TensorRT", "failed", f"PyPI's {wheel}, which does not support JetPack", f"Run: {remove}")
    if flavour is None:
        if jetson and any(board.ROOT.glob("usr/lib/python3*/dist-packages/tensorrt")):
            found = "JetPack's is there, but this environment was made without --system-site-packages"
            return Check("TensorRT", "failed", found, INSTALL_ON_JETSON)
        return Check("TensorRT", "failed", "not installed", INSTALL_ON_JETSON if jetson else fix)
    if wheel_majors and min(wheel_majors) > major:
        return Check("TensorRT", "failed", f"{wheel} for CUDA {wheel_majors[0]}, on a CUDA {major} driver", fix)
    trial = try_python(
        "from lookonce.cuda import trt; trt.module().Builder(trt.logger()); print(trt.module().__version__)"
    )
    if not trial.passed:
        said = trial.said.removeprefix("lookonce.errors.LookonceError: ").removesuffix(" Run `lookonce doctor`.")
        if "libnvdla_compiler" in said:  # JetPack 6's TensorRT links to it, though we use no DLA
            return Check("TensorRT", "failed", said, "Run: sudo apt install nvidia-l4t-dla-compiler && sudo ldconfig")
        return Check("TensorRT", "failed", said, INSTALL_ON_JETSON if jetson else fix)
    return Check("TensorRT", "ok", f"{flavour} {trial.said}")


def _check_pycuda() -> Check:
    install = f"scripts/install-pycuda.sh {PYTHON}"
    if "pycuda" in missing_gpu_packages():
        return Check("pycuda", "failed", "not installed", f"In lookonce's folder, run: {install}")
    trial = try_python("import pycuda.driver; print('{}.{}'.format(*pycuda.driver.get_version()))")
    if not trial.passed:
        fix = f"In lookonce's folder, run: {PIP} uninstall -y pycuda && {install}"
        return Check("pycuda", "failed", trial.said, fix)
    return Check("pycuda", "ok", f"{package_version('pycuda')}, built for CUDA {trial.said}")


def _check_bindings(driver: Driver) -> Check:
    major, version = driver.cuda[0], package_version("cuda-bindings")
    fix = f"Run: {PIP} install 'cuda-bindings=={major}.*'"
    if version is None:
        return Check("cuda-bindings", "failed", "not installed", fix)
    if version_of(version)[0] > major:
        return Check("cuda-bindings", "failed", f"{version}, which needs a newer driver than CUDA {major}", fix)
    trial = try_python("from cuda.bindings import driver; status, = driver.cuInit(0); assert not status, status.name")
    if not trial.passed:
        return Check("cuda-bindings", "failed", trial.said, f"{fix} --force-reinstall")
    return Check("cuda-bindings", "ok", version)


def _check_kernels(driver: Driver, ordinal: int) -> Check:
    trial = try_python(_LOAD_KERNELS.format(ordinal=ordinal))
    if trial.passed:
        return Check("kernels", "ok", f"they compile for {driver.gpus[ordinal].architecture} and load")
    fix = (
        "nvcc needs a g++ that it supports. Run: sudo apt install g++; "
        "or, if that one is too new: sudo apt install g++-12 && export NVCC_CCBIN=g++-12"
    )
    if "could not compile" not in trial.said:
        fix = "Close other programs that hold the GPU or its memory, or reboot."
    return Check("kernels", "failed", trial.said, fix)
