"""One finding, and a way to try something that may crash."""

from __future__ import annotations

import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "absent", "warning", "failed"]

PYTHON = shlex.quote(sys.executable)
PIP = f"{PYTHON} -m pip"
INSTALL_ON_JETSON = "In lookonce's folder, run: scripts/install-jetson.sh"

_PATIENCE_S = 180


@dataclass(frozen=True)
class Check:
    name: str
    status: Status  # `absent`: not there, and this machine does not need it
    found: str
    fix: str | None = None


@dataclass(frozen=True)
class Trial:
    passed: bool
    said: str  # the last line of its output, or of its error


def try_python(code: str) -> Trial:
    """Run code in a Python of its own: a library that does not suit the machine may crash as it loads."""
    # With -c, Python would look in the current folder first, as the `lookonce` command does not.
    command = [sys.executable, "-c", f"import sys; sys.path = list(filter(None, sys.path))\n{code}"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_S)
    except subprocess.TimeoutExpired:
        return Trial(False, f"no answer in {_PATIENCE_S} s")
    if result.returncode < 0:
        return Trial(False, f"it crashed ({signal.strsignal(-result.returncode)})")
    lines = (result.stderr if result.returncode else result.stdout).strip().splitlines()
    return Trial(result.returncode == 0, lines[-1].strip() if lines else "")


def version_of(text: str) -> tuple[int, ...]:
    """(major, minor) from text such as `12.6.68`."""
    return tuple(int(part) for part in text.split(".")[:2] if part.isdecimal())
