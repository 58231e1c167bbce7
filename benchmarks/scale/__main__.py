"""Time every command and Python entry point, at a usual size and at ten times that, on Linux.

    python -m benchmarks.scale [WORD...] [--keep FOLDER]

It prints a Markdown table, a row at a time. A WORD picks the cases that have it in their name. It exits 1 if a case
fails or passes its time limit, or if its time or memory grows faster than its input.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.scale import stopwatch
from benchmarks.scale.cases import CASES, Case
from benchmarks.scale.inputs import Inputs
from lookonce.hardware import tensorrt_flavour

ROOT = Path(__file__).resolve().parents[2]

_NOISE = 1.25  # one run of each size cannot tell linear growth from this much more


def measure(case: Case, inputs: Inputs, size: int) -> tuple[float, float]:
    """Median seconds and peak megabytes."""
    runs = []
    for _ in range(case.repeats):
        command = [sys.executable, "-S", stopwatch.__file__, case.clock, *map(str, case.command(inputs, size))]
        with tempfile.TemporaryDirectory() as empty:
            environment = {**os.environ, "PYTHONPATH": str(ROOT)}
            done = subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True, check=True)
        runs.append(json.loads(done.stdout))
    return median(run["seconds"] for run in runs), median(run["peak_mb"] for run in runs)


def misses(case: Case, seconds: tuple[float, ...], peaks_mb: tuple[float, ...]) -> list[str]:
    found = [
        f"{name} grows {values[-1] / values[0]:.0f}-fold"
        for name, values in (("time", seconds), ("memory", peaks_mb))
        if values[-1] > _NOISE * case.axis.growth * values[0]
    ]
    return found + ([f"over {case.limit_s:g} s"] if case.limit_s and seconds[0] > case.limit_s else [])


def report(case: Case, inputs: Inputs) -> bool:
    """Print the case's row. False if it failed or missed."""

    def row(*cells: str) -> None:
        print(f"| {' | '.join((case.name, case.axis.label, *cells))} |", flush=True)

    if case.needs and not (tensorrt_flavour() if case.needs == "tensorrt" else find_spec(case.needs)):
        row("", "", f"not measured: needs {case.needs}")
        return True
    try:
        seconds, peaks_mb = zip(*(measure(case, inputs, size) for size in case.axis.sizes), strict=True)
    except subprocess.CalledProcessError as error:
        print(error.stderr, file=sys.stderr)
        row("", "", f"failed with status {error.returncode}")
        return False
    unit, per_s = ("ms", 1000) if seconds[0] < 0.05 else ("s", 1)
    times = " → ".join(f"{value * per_s:.3g}" for value in seconds)
    missed = misses(case, seconds, peaks_mb)
    row(f"{times} {unit}", " → ".join(f"{value:,.0f}" for value in peaks_mb), ", ".join(missed))
    return not missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--keep", type=Path, help="a folder to make the inputs in, or find them in; about 2 GB")
    options = parser.parse_args()
    cases = [case for case in CASES if any(word in case.name for word in options.words or [""])]
    if not cases:
        parser.error(f"no case has such a name. They are: {'; '.join(case.name for case in CASES)}")

    for package in (marker.parent for marker in ROOT.glob("*/lookonce*/py.typed")):  # as an install does
        compileall.compile_dir(package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs((options.keep or Path(scratch)).resolve())
        inputs.folder.mkdir(parents=True, exist_ok=True)
        print("| What | Input | Time | Peak MB | Missed |\n|---|---|--:|--:|---|")
        passed = [report(case, inputs) for case in cases]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
