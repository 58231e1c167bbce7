"""On a real GPU: the CUDA tests, compute-sanitizer and every GPU benchmark, into one JSON file.

    python -m benchmarks.gpu_check [--out FILE] [--model FILE.onnx --picture FILE.jpg]

It runs from a bare checkout with no network, and its steps' time limits add up to under eight minutes. It needs
nvcc, pycuda, cuda-bindings, pytest and lookonce's base packages.
With no TensorRT, PyTorch runs the network in its place, and the file
says so. Ultralytics and trtutils are measured where they can be imported.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = [str(ROOT / name) for name in ("runtime", "data", "train", "export", "benchmarks", "cli", ".")]
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "--continue-on-collection-errors",
    "-m",
    "not emulated",
]
SANITIZED = [
    "tests/cuda/test_preprocess_kernel.py",
    "tests/cuda/test_postprocess_kernels.py",
    "-k",
    "in_a_batch or mixed",
]
LIMITS_S = {"kernels": 90, "loop": 150, "tests": 110, "memcheck": 50, "racecheck": 60}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--model", type=Path, action="append", default=[], help="a YOLO ONNX file to measure too")
    parser.add_argument("--picture", type=Path, help="what the models look at; noise by default")
    parser.add_argument("--only", nargs="+", choices=LIMITS_S, default=list(LIMITS_S), help="run just these steps")
    parser.add_argument("--torch", action="store_true", help="run the network in PyTorch even if TensorRT is there")
    parser.add_argument(
        "--rehearse", action="store_true", help="run each case once, with no time limit, and keep no times"
    )
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits; a Jetson needs about 10")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path[:0] = PACKAGES
    if options.step:
        return _measure(options)

    from benchmarks.gpu_targets import judge
    from lookonce.hardware import has_nvidia_gpu, tensorrt_flavour

    if not has_nvidia_gpu() or not find_spec("pycuda"):
        parser.error("this needs an NVIDIA GPU and pycuda; `lookonce doctor` says what is missing")
    flavour = None if options.torch else tensorrt_flavour()
    paths = PACKAGES + ([] if flavour else [str(ROOT / "benchmarks/torch_standin")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, *filter(None, [os.environ.get("PYTHONPATH")])])

    from lookonce.cuda.gpu import open_gpu

    report: dict[str, Any] = {
        "gpu": f"{open_gpu().name} ({open_gpu().architecture})",
        "host": f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        "network_runs_in": flavour or "PyTorch, captured in the same graph: there is no TensorRT here",
        "rehearsal": options.rehearse,
    }
    for step in options.only:
        report[step] = _run_step(step, options)
        print(f"{step}: {report[step]['outcome']} in {report[step]['seconds']} s", file=sys.stderr)
        report["targets"] = judge(*(report.get(name, {}).get("rows", []) for name in ("kernels", "loop")))
        options.out.write_text(json.dumps(_without_times(report) if options.rehearse else report, indent=1))
    if not options.rehearse:
        for line in report["targets"]:
            print(f"{line['target']}: {line['measured']}", {True: "met", False: "MISSED", None: ""}[line["met"]])
    return int(any(report[step]["outcome"] in ("failed", "timed out") for step in options.only))


def _run_step(step: str, options: argparse.Namespace) -> dict[str, Any]:
    """In a process of its own, so that a fault or a hang costs only that step's remaining rows."""
    with tempfile.TemporaryDirectory() as folder:
        rows_file = Path(folder, "rows.jsonl")
        rows_file.touch()
        if step in ("kernels", "loop"):
            command = [
                sys.executable,
                "-m",
                "benchmarks.gpu_check",
                *sys.argv[1:],
                "--step",
                step,
                "--out",
                str(rows_file),
            ]
        elif step == "tests":
            command = [*PYTEST, "tests/cuda"]
        elif sanitizer := shutil.which("compute-sanitizer"):
            command = [sanitizer, "--tool", step, "--error-exitcode", "1", *PYTEST, *SANITIZED]
        else:
            return {"outcome": "not run: compute-sanitizer is not on PATH", "seconds": 0}
        started, limit_s = time.monotonic(), None if options.rehearse else LIMITS_S[step] * options.patience
        with subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        ) as job:
            try:
                said, _ = job.communicate(timeout=limit_s)
                outcome = "failed" if job.returncode else "passed"
            except subprocess.TimeoutExpired as late:
                outcome, said = "timed out", late.stdout or b""
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)  # with whatever it started
        return {
            "outcome": outcome,
            "seconds": round(time.monotonic() - started),
            "output": said[-4000:].decode(errors="replace"),
            "rows": [json.loads(line) for line in rows_file.read_text().splitlines()],
        }


def _measure(options: argparse.Namespace) -> int:
    import numpy as np

    from benchmarks import gpu_kernels, gpu_loop
    from lookonce.pictures import read_picture
    from lookonce_export.export import export

    folder = options.out.parent
    models = [export(model, folder / model.stem) for model in options.model]
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    picture = read_picture(options.picture) if options.picture else noise
    batches, repeats = ((1, 2), 1) if options.rehearse else ((1, 8), 200)
    if options.step == "kernels":
        rows = gpu_kernels.measure(models, picture, batches, repeats)
    else:
        rows = gpu_loop.measure(models, picture, batches, repeats, folder)
    correct = True
    with options.out.open("w") as file:
        for row in rows:
            print(json.dumps(row), file=file, flush=True)
            correct &= row.get("correct", True)
    return int(not correct)


def _without_times(value: Any, key: str = "") -> Any:
    if key.endswith(("_us", "_ms", "_fps")) or key in ("measured", "met"):
        return None
    if isinstance(value, dict):
        return {name: _without_times(item, name) for name, item in value.items()}
    return [_without_times(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    sys.exit(main())
