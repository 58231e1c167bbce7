"""Fixtures for every test, and CI's rule that a skip is a failure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.bundles", "tests.detector_contract", "tests.postprocess_contract")

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and models beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run `lookonce ARGS...` in a process of its own, and check its exit code."""

    def run(*args, code=0, **options):
        command = [sys.executable, "-m", "lookonce_cli", *map(str, args)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and "real_gpu" not in report.keywords:
        report.outcome = "failed"
        report.longrepr = f"Skipped, which CI does not allow: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
