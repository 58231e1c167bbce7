"""The real compilers take the kernels, for every supported GPU, with no spills."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lookonce.cuda.compiler import BLOCK_SIZES, SOURCE, find_nvcc

KERNELS = {"preprocess_float32", "preprocess_float16", "decode_float32", "decode_float16", "nms"}


def check_report(report):
    assert set(re.findall(r"Compiling entry function '(\w+)'", report)) == KERNELS
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    assert "warning" not in report


@pytest.mark.parametrize("architecture", ["sm_75", "sm_87", "sm_89", "sm_90", "sm_110", "sm_120"])
def test_nvcc(architecture, tmp_path):
    nvcc = find_nvcc()
    if not nvcc or architecture not in subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split():
        pytest.skip(f"needs an nvcc that knows {architecture}")
    flags = ["-cubin", f"-arch={architecture}", *BLOCK_SIZES.flags, "-Xptxas", "-v"]
    check_report(
        subprocess.check_output([nvcc, *flags, "-o", tmp_path / "k", SOURCE], stderr=subprocess.STDOUT, text=True)
    )


def test_jetpack_6s_cuda_12_6():
    wheels = Path(sys.prefix, "cuda12/nvidia")
    if not wheels.is_dir():
        pytest.skip("needs CUDA 12.6's NVRTC, which `make test` installs")
    ctypes.CDLL(wheels / "cuda_nvrtc/lib/libnvrtc-builtins.so.12.6")
    nvrtc = ctypes.CDLL(wheels / "cuda_nvrtc/lib/libnvrtc.so.12")
    flags = [flag for flag in BLOCK_SIZES.flags if flag != "-O3"]
    flags += ["-arch=sm_87", "--ptxas-options=-v", f"-I{SOURCE.parent}", f"-I{wheels}/cuda_runtime/include"]
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(2**20)
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), b"kernels.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*map(str.encode, flags)))
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
    check_report(log.value.decode())
