"""Runs tests/cuda on the emulated driver, which has to be in place before a process starts."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lookonce.cuda.compiler import find_nvcc
from lookonce.hardware import missing_gpu_packages

TESTS = Path(__file__).parent
JETSON = {"EMULATOR_INTEGRATED": "1", "EMULATOR_CAPABILITY": "8.7"}

RUNS = {path.stem: ({}, [path]) for path in sorted(TESTS.glob("cuda/test_*.py"))}
RUNS["integrated"] = JETSON, [TESTS / "cuda", "-k", "TestOnCuda or costs or views or given_back"]
RUNS["uncaptured"] = {"EMULATOR_NO_CAPTURE": "1"}, [TESTS / "cuda", "-k", "TestOnCuda and (stream or batch or profile)"]


@pytest.mark.parametrize("name", RUNS)
def test_cuda_path(name):
    if missing_gpu_packages() or not (find_spec("tensorrt_rtx") and find_nvcc() and shutil.which("g++")):
        pytest.skip("needs nvcc, g++, pycuda, cuda-bindings and tensorrt-rtx")
    settings, chosen = RUNS[name]
    command = [TESTS / "emulator/run", sys.executable, "-m", "pytest", "-q", "-m", "not real_gpu", *chosen]
    done = subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
