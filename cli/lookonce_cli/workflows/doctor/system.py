"""Checks of the board, the base packages and the cameras."""

from __future__ import annotations

import os
from collections.abc import Iterator

from lookonce_benchmarks import jetson as board
from lookonce_benchmarks.jetson import Jetson
from lookonce_benchmarks.machine import package_version
from lookonce_cli.workflows.doctor.check import INSTALL_ON_JETSON, PIP, Check, try_python, version_of

_OLDEST_OPENCV = (4, 8)
_OPENCV_WHEELS = tuple(f"opencv{part}-python{form}" for part in ("", "-contrib") for form in ("", "-headless"))


def check_jetson(jetson: Jetson) -> Iterator[Check]:
    found = f"{jetson.release} on {jetson.board}"
    if jetson.l4t >= board.OLDEST_L4T:
        yield Check("JetPack", "ok", found)
    else:
        fix = "Flash JetPack 6.1 or later. Only Orin and Thor can run it: the first Nano, TX2 and Xavier cannot."
        yield Check("JetPack", "failed", f"{found}, which is not supported", fix)
    yield Check("DLA", "absent", "not supported: engines run on the GPU")

    mode, fastest = board.power_mode(), board.fastest_power_mode()
    if mode is None:
        yield Check("power mode", "warning", "nvpmodel did not say", "Run: sudo nvpmodel -q")
    elif fastest and fastest[0] != mode:
        fix = f"If the power supply and cooling allow it, run: sudo nvpmodel -m {fastest[1]}"
        yield Check("power mode", "warning", f"{mode}; the fastest is {fastest[0]}", fix)
    else:
        yield Check("power mode", "ok", mode)


def check_opencv(jetson: Jetson | None) -> Check:
    # JetPack's OpenCV imports beside some numpys that it cannot exchange arrays with.
    trial = try_python(
        "import cv2, numpy; cv2.resize(numpy.zeros((4, 4), 'uint8'), (2, 2)); print(cv2.__version__, numpy.__version__)"
    )
    wheels = [name for name in _OPENCV_WHEELS if package_version(name)]
    remove = f"{PIP} uninstall -y {' '.join(wheels)} && " if wheels else ""
    reinstall = f"Run: {remove}{PIP} install 'opencv-python-headless!=5.1.*'"  # as pyproject.toml has it
    if not trial.passed:
        numpy = package_version("numpy") or ""
        if jetson and version_of(numpy) >= (2,):
            found = f"does not work with numpy {numpy}: {trial.said}"
            return Check("OpenCV", "failed", found, f"Run: {PIP} install 'numpy<2'")
        return Check("OpenCV", "failed", trial.said, INSTALL_ON_JETSON if jetson else reinstall)

    opencv, numpy = trial.said.split()
    found = f"{opencv}, with numpy {numpy}"
    if version_of(opencv) < _OLDEST_OPENCV:
        return Check("OpenCV", "failed", f"{found}; expected 4.8 or later", INSTALL_ON_JETSON if jetson else reinstall)
    if len(wheels) > 1:
        return Check("OpenCV", "warning", f"{found}; {' and '.join(wheels)} overwrite each other", reinstall)
    if jetson and wheels and any(board.ROOT.glob("usr/lib/python3*/dist-packages/cv2")):
        return Check("OpenCV", "warning", f"{found}; it hides JetPack's", f"Run: {PIP} uninstall -y {wheels[0]}")
    return Check("OpenCV", "ok", found)


def check_onnxruntime(*, has_gpu: bool) -> Check:
    trial = try_python("import onnxruntime; print(onnxruntime.__version__)")
    if trial.passed:
        return Check("ONNX Runtime", "ok", trial.said)
    fix = f"Run: {PIP} install --upgrade --force-reinstall --no-deps onnxruntime"
    if has_gpu:
        return Check("ONNX Runtime", "warning", f"{trial.said}; `build` and the CUDA path work without it", fix)
    return Check("ONNX Runtime", "failed", trial.said, fix)


def check_gstreamer(jetson: Jetson | None) -> Check:
    trial = try_python("from lookonce.video.gstreamer import has_hardware_decoder; print(has_hardware_decoder())")
    if trial.said == "True":
        return Check("GStreamer", "ok", "with the hardware decoder")
    if jetson and trial.passed:
        found = "no nvv4l2decoder, so no CSI cameras, and video is decoded on the CPU"
        return Check("GStreamer", "failed", found, "Run: sudo apt install nvidia-l4t-gstreamer")
    if jetson:
        return Check("GStreamer", "failed", "its Python bindings do not load", INSTALL_ON_JETSON)
    if trial.passed:
        return Check("GStreamer", "ok", "its Python bindings load")
    fix = (
        "Run: sudo apt install libgirepository1.0-dev libcairo2-dev gir1.2-gst-plugins-base-1.0 "
        f"gstreamer1.0-plugins-good gstreamer1.0-plugins-bad; then, in lookonce's folder: {PIP} install '.[gstreamer]'"
    )
    return Check("GStreamer", "absent", "only gst: pipelines need it", fix)


def check_cameras(jetson: Jetson | None) -> Check:
    nodes = sorted(board.ROOT.glob("sys/class/video4linux/video*"), key=lambda node: (len(node.name), node.name))
    csi, others, forbidden = [], [], []
    for node in nodes:
        if board.read_text(node / "index") not in ("", "0"):  # a USB camera's second node carries only metadata
            continue
        name, device = board.read_text(node / "name"), board.ROOT / "dev" / node.name
        if name.startswith("vi-output"):
            csi.append(name.removeprefix("vi-output, "))
        else:
            others.append(f"/dev/{node.name} ({name})")
        if device.exists() and not os.access(device, os.R_OK | os.W_OK):
            forbidden.append(f"/dev/{node.name}")
    if forbidden:
        fix = "Run: sudo usermod -aG video $USER; then log in again."
        return Check("cameras", "failed", f"this user may not open {', '.join(forbidden)}", fix)
    if cameras := [*(f"csi://{number} ({name})" for number, name in enumerate(csi)), *others]:
        return Check("cameras", "ok", ", ".join(cameras))
    fix = "For a CSI camera, enable its connector with: sudo /opt/nvidia/jetson-io/jetson-io.py"
    return Check("cameras", "absent", "no USB or CSI camera", fix if jetson else None)
