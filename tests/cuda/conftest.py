"""These tests need a driver, real or emulated. Without one, test_on_emulator.py runs them on the emulator."""

import pytest

from lookonce.hardware import has_nvidia_gpu, missing_gpu_packages

if not has_nvidia_gpu() or missing_gpu_packages():
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def gpu():
    """The GPU, with its context current."""
    from lookonce.cuda.gpu import open_gpu

    with open_gpu() as opened:
        yield opened
