"""For tests in the ordinary process that start Python on the emulator."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from lookonce.cuda.compiler import find_nvcc

needs_emulator = pytest.mark.skipif(
    not (find_nvcc() and find_spec("pycuda") and find_spec("tensorrt_rtx")),
    reason="needs nvcc, pycuda (scripts/install-pycuda.sh) and tensorrt-rtx",
)


def emulate(*arguments, **settings):
    """The JSON that `python ARGUMENTS...` prints."""
    command = [Path(__file__).with_name("run"), sys.executable, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
