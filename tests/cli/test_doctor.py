"""`lookonce doctor`, on this machine and on made-up ones."""

import json

import pytest

from lookonce_benchmarks import jetson
from lookonce_benchmarks.driver import Driver, GpuFacts
from lookonce_cli.workflows import doctor
from lookonce_cli.workflows.doctor import gpu, system
from lookonce_cli.workflows.doctor.check import Trial, try_python
from tests.boards import JETPACK_5, orin, write_files


class Machine:
    """A healthy desktop, until a test changes it. `answers` are its libraries', by a word of the code that asks."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self.driver = Driver((12, 6), (GpuFacts("RTX", (8, 7), 8000, "0000:01:00.0"),))
        self.packages = {"numpy": "1.26.4", "pycuda": "2026.1", "cuda-bindings": "12.9.1", "tensorrt": "10.3"}
        self.answers = {"cv2": "4.8.0 1.26.4", "has_hardware_decoder": "True"}
        self.set_nvcc("12.6", "sm_75 sm_87")

        def answer(code):
            said = next((said for word, said in self.answers.items() if word in code), "1.0")
            return said if isinstance(said, Trial) else Trial(True, said)

        monkeypatch.setattr(jetson, "ROOT", root)
        monkeypatch.setattr(jetson.shutil, "which", lambda _name: None)
        monkeypatch.setattr(doctor, "find_driver", lambda: self.driver)
        monkeypatch.setattr(gpu, "find_nvcc", lambda: self.nvcc)
        monkeypatch.setattr(gpu, "tensorrt_flavour", lambda: "tensorrt" if "tensorrt" in self.packages else None)
        monkeypatch.setattr(gpu, "missing_gpu_packages", lambda: {"pycuda"} - self.packages.keys())
        for module in gpu, system:
            monkeypatch.setattr(module, "try_python", answer)
            monkeypatch.setattr(module, "package_version", self.packages.get)

    def set_nvcc(self, release, architectures):
        self.nvcc = self.root / "nvcc"
        write_files(self.root, {"nvcc": f"#!/bin/sh\necho 'tools, release {release}, {architectures}'"})

    def problems(self):
        return {check.name: check for check in doctor.diagnose() if check.status in ("warning", "failed")}

    def only_problem(self, name, status="failed"):
        """What was found and the fix, as one text."""
        problems = self.problems()
        assert {name: check.status for name, check in problems.items()} == {name: status}
        return f"{problems[name].found} {problems[name].fix}"


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture
def board(desktop):
    write_files(desktop.root, orin(mode="MAXN_SUPER"))
    return desktop


def test_this_machine(cli):
    report = json.loads(cli("doctor", "--json").stdout)
    names = {check["name"] for check in report["checks"]}
    assert report["ok"]
    assert names >= {"driver", "GPU", "nvcc", "TensorRT", "pycuda", "cuda-bindings", "GStreamer", "cameras"}


def test_a_library_that_crashes_does_not_take_doctor_with_it():
    assert try_python("import os; os.kill(os.getpid(), 9)") == Trial(False, "it crashed (Killed)")
    assert try_python("import nowhere") == Trial(False, "ModuleNotFoundError: No module named 'nowhere'")


def test_healthy_machines(desktop):
    assert desktop.problems() == {}
    write_files(desktop.root, orin(mode="MAXN_SUPER"))
    assert desktop.problems() == {}


def test_no_gpu_is_no_problem_but_a_card_without_a_driver_is(desktop):
    desktop.driver, desktop.nvcc = None, None
    assert desktop.problems() == {}
    write_files(desktop.root / "sys/bus/pci/devices/0000:01:00.0", {"vendor": "0x10de", "class": "0x030000"})
    assert "ubuntu-drivers install" in desktop.only_problem("driver")


def test_a_driver_upgraded_without_a_reboot(desktop):
    desktop.driver = Driver((13, 0), (), "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")
    assert "Reboot" in desktop.only_problem("driver")


def test_a_gpu_that_is_too_old(desktop):
    desktop.driver = Driver((12, 6), (GpuFacts("GTX 1080", (6, 1), 8000, ""),))
    desktop.set_nvcc("12.6", "sm_61")
    assert "--device cpu" in desktop.only_problem("GPU")


def test_an_old_display_card_beside_a_good_gpu(desktop):
    desktop.driver = Driver((12, 6), (GpuFacts("GT 1030", (6, 1), 2000, ""), *desktop.driver.gpus))
    desktop.answers["open_gpu(0)"] = Trial(False, "no kernel image")
    assert "--device cuda:1" in desktop.only_problem("GPU", "warning")


def test_an_nvcc_that_does_not_start(desktop):
    desktop.nvcc.write_bytes(b"\0")
    assert "does not run" in desktop.only_problem("nvcc")


def test_nvcc_missing_hidden_too_new_or_too_old(desktop):
    desktop.nvcc = None
    assert "apt install cuda-toolkit-12-6" in desktop.only_problem("nvcc")
    write_files(desktop.root, {"usr/local/cuda-12.4/bin/nvcc": ""})
    use_it = f"export PATH={desktop.root}/usr/local/cuda-12.4/bin:$PATH"
    assert use_it in desktop.only_problem("nvcc")
    desktop.set_nvcc("13.0", "sm_87")
    assert "a CUDA 12 driver cannot load" in desktop.only_problem("nvcc")
    desktop.set_nvcc("11.2", "sm_75 sm_86")
    assert f"cannot compile for sm_87 Run: {use_it}" in desktop.only_problem("nvcc")


def test_packages_for_a_newer_cuda_than_the_driver(desktop):
    desktop.packages["cuda-bindings"] = "13.4.4"
    assert "pip install 'cuda-bindings==12.*'" in desktop.only_problem("cuda-bindings")
    desktop.packages.update({"cuda-bindings": "12.9.1", "tensorrt-cu13": "11.4"})
    assert "pip install --upgrade tensorrt-cu12" in desktop.only_problem("TensorRT")


def test_the_base_install_on_a_gpu_machine(desktop):
    for name in "pycuda", "cuda-bindings", "tensorrt":
        del desktop.packages[name]
    problems = desktop.problems()
    assert list(problems) == ["TensorRT", "pycuda", "cuda-bindings"]
    assert "scripts/install-pycuda.sh" in problems["pycuda"].fix


def test_a_host_compiler_that_nvcc_refuses(desktop):
    desktop.answers["compile_kernels"] = Trial(False, "nvcc could not compile the kernels: unsupported GNU version")
    assert "NVCC_CCBIN" in desktop.only_problem("kernels")


def test_an_old_jetpack(board):
    write_files(board.root, orin(JETPACK_5, "MAXN_SUPER"))
    assert "JetPack 5.1 (L4T 35.4.1)" in board.only_problem("JetPack")


def test_a_slow_power_mode(board):
    write_files(board.root, orin(mode="7W"))
    assert "sudo nvpmodel -m 2" in board.only_problem("power mode", "warning")


def test_an_environment_that_cannot_see_jetpacks_tensorrt(board):
    del board.packages["tensorrt"]
    write_files(board.root, {"usr/lib/python3.10/dist-packages/tensorrt/__init__.py": ""})
    assert "--system-site-packages" in board.only_problem("TensorRT")


def test_a_jetpack_without_the_dla_compiler(board):
    board.answers["Builder"] = Trial(False, "libnvdla_compiler.so: cannot open shared object file")
    assert "apt install nvidia-l4t-dla-compiler" in board.only_problem("TensorRT")


def test_pypis_packages_in_place_of_jetpacks(board):
    board.packages["opencv-python"] = "4.10"
    write_files(board.root, {"usr/lib/python3.10/dist-packages/cv2/__init__.py": ""})
    assert "pip uninstall -y opencv-python" in board.only_problem("OpenCV", "warning")
    board.packages["tensorrt-cu12"] = board.packages.pop("opencv-python")
    assert "pip uninstall -y tensorrt tensorrt-cu12" in board.only_problem("TensorRT")


def test_numpy_2_under_jetpacks_opencv(board):
    board.packages["numpy"] = "2.2.6"
    board.answers["cv2"] = Trial(False, "ImportError: numpy.core.multiarray failed to import")
    assert "pip install 'numpy<2'" in board.only_problem("OpenCV")


def test_a_crashing_onnxruntime_does_not_stop_the_cuda_path(board):
    board.answers["onnxruntime"] = Trial(False, "it crashed (Aborted)")
    assert "work without it" in board.only_problem("ONNX Runtime", "warning")


def test_no_hardware_decoder(board):
    board.answers["has_hardware_decoder"] = "False"
    assert "apt install nvidia-l4t-gstreamer" in board.only_problem("GStreamer")


def test_lists_each_camera_once_and_says_who_may_open_it(board, monkeypatch):
    for number, (name, index) in enumerate([("vi-output, imx219 9-0010", 0), ("Webcam", 0), ("Webcam", 1)]):
        write_files(board.root / f"sys/class/video4linux/video{number}", {"name": name, "index": index})
        write_files(board.root, {f"dev/video{number}": ""})
    assert doctor.diagnose()[-1].found == "csi://0 (imx219 9-0010), /dev/video1 (Webcam)"
    monkeypatch.setattr(system.os, "access", lambda *_: False)
    assert "usermod -aG video" in board.only_problem("cameras")
