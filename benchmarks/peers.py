"""Run every side-by-side comparison that this machine allows.

    python -m benchmarks.peers [PART...] [--quick]

Each part prints its own result, and a list of what ran comes last. A part that cannot run is marked with the reason.
It exits 1 if one fails. Keep the machine idle meanwhile.

pip installs the peers into environments of their own, which later runs reuse. These see lookonce's packages, so both
sides share one torch and one TensorRT; lookonce never sees theirs.
"""

from __future__ import annotations

import argparse
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lookonce_benchmarks.driver import find_driver
from lookonce_export.export import export

ROOT = Path(__file__).resolve().parents[1]

ULTRALYTICS = "ultralytics==8.4.190"
MODELOPT = "nvidia-modelopt[onnx]==0.49.*"
PYCOCOTOOLS = "pycocotools"
TRTUTILS = "trtutils"

Command = list[object]


class UnavailableError(Exception):
    """Why a part cannot run on this machine."""


@dataclass(frozen=True)
class Setup:
    """What the parts draw on. Asking for something that cannot be had raises `UnavailableError`."""

    data: Path
    models: Path
    environments: Path
    peer_python: Path | None  # these two are used in place of environments that are made here
    modelopt_python: Path | None
    quick: bool
    scratch: Path

    def dataset(self, name: str) -> Path:
        return _existing(self.data / name, "--data")

    def model(self, name: str = "yolo11n_bccd.onnx") -> Path:
        return _existing(self.models / name, "--models")

    def picture(self) -> Path:
        return min(self.dataset("bccd/JPEGImages").glob("*.jpg"))

    def if_quick(self, *options: object) -> Command:
        return list(options) if self.quick else []

    def python(self, requirement: str, environment: str = "cpu") -> Path:
        """A Python that has this peer. Those that replace packages, as ONNX Runtime or NumPy, stand apart."""
        given = self.modelopt_python if requirement == MODELOPT else self.peer_python
        return given or peer_python(self.environments / environment, requirement)


def peer_python(folder: Path, requirement: str) -> Path:
    """Make the environment if it is missing, and install the requirement if it has not been."""
    python, record = folder / "bin" / "python", folder / "installed.txt"
    if not record.exists():
        venv.create(folder, symlinks=True)  # its pip is ours, by the line below
        packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        (packages / "lookonce.pth").write_text("\n".join(site.getsitepackages()))
        record.touch()
    if requirement not in (installed := record.read_text().splitlines()):
        print(f"Installing {requirement} into {folder}", file=sys.stderr)
        if subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], stdout=2).returncode:
            raise UnavailableError(f"pip could not install {requirement}")
        record.write_text("\n".join([*installed, requirement]))
    return python


def _existing(path: Path, option: str) -> Path:
    if not path.exists():
        raise UnavailableError(f"there is no {path} (see {option})")
    return path


def _module(name: str, *arguments: object, python: object = sys.executable) -> Command:
    return [python, "-m", f"benchmarks.{name}", *arguments]


def cpu(setup: Setup) -> Command:
    """A call's time, start-up and memory, beside Ultralytics."""
    given = setup.model(), setup.picture(), "--peer-python", setup.python(ULTRALYTICS)
    return _module("cpu_peers", *given, *setup.if_quick("--rounds", 1))


def boxes(setup: Setup) -> Command:
    """Whether Ultralytics finds the same boxes."""
    given = setup.model(), setup.picture().parent, "--peer-python", setup.python(ULTRALYTICS)
    return _module("ultralytics_boxes", *given, *setup.if_quick("--per-shape", 1))


def scoring(setup: Setup) -> Command:
    """COCO's figures and their time, beside pycocotools."""
    return _module("coco_peers", "--peer-python", setup.python(PYCOCOTOOLS), *setup.if_quick("--pictures", 50))


def int8_yolo11n(setup: Setup) -> Command:
    """INT8's loss on BCCD, beside ONNX Runtime's quantiser and Model Optimizer."""
    data = setup.dataset("bccd")
    return _int8(setup, export(setup.model(), setup.scratch / "yolo11n").path, data)


def int8_yolox(setup: Setup) -> Command:
    """The same for YOLOX-nano on COCO."""
    data = setup.dataset("coco/annotations/instances_train2017.json"), "--score-on", setup.dataset("coco")
    bundle = export(setup.model("yolox_nano.onnx"), setup.scratch / "yolox", classes=setup.model("coco_classes.txt"))
    return _int8(setup, bundle.path, *data, "--split", "val")


def _int8(setup: Setup, *arguments: object) -> Command:
    command = _module("int8_peers", *arguments, *setup.if_quick("--seeds", 0, "--pictures", 2, "--max-drop", 100))
    try:
        return [*command, "--modelopt-python", setup.python(MODELOPT, "modelopt")]
    except UnavailableError as reason:
        print(f"Model Optimizer did not run: {reason}")
        return command


def training(setup: Setup) -> Command:
    """Accuracy for the time spent, beside Ultralytics' trainer."""
    if setup.quick:
        raise UnavailableError("it has no quick form")
    if not find_spec("timm"):
        raise UnavailableError("it needs the train extra")
    runs = setup.dataset("bccd").parent, "bccd-yolo11n", "bccd-trainval"
    return _module("accuracy", *runs, "--yolo11n", setup.model(), "--peer-python", setup.python(ULTRALYTICS))


def gpu(setup: Setup) -> Command:
    """The kernels and the loop, beside Ultralytics and trtutils, into gpu_check.json."""
    if not (driver := find_driver()) or not driver.gpus:
        raise UnavailableError("there is no NVIDIA GPU")
    python, real = Path(sys.executable), []
    for requirement in ULTRALYTICS, TRTUTILS:
        with suppress(UnavailableError):  # gpu_check marks a peer that it cannot import
            python = setup.python(requirement, "gpu")
    with suppress(UnavailableError):  # it has a network of its own
        real = ["--model", setup.model(), "--picture", setup.picture()]
    return _module("gpu_check", *real, *setup.if_quick("--rehearse"), python=python)


PARTS: dict[str, Callable[[Setup], Command]] = {
    part.__name__.replace("_", "-"): part for part in (cpu, boxes, scoring, int8_yolo11n, int8_yolox, training, gpu)
}


def run_part(name: str, setup: Setup) -> str:
    """How it went."""
    print(f"\n## {name}: {PARTS[name].__doc__}", flush=True)
    try:
        command = list(map(str, PARTS[name](setup)))
    except UnavailableError as reason:
        return f"did not run: {reason}"
    sys.stdout.flush()
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    status = subprocess.run(command, env={**os.environ, "PYTHONPATH": search_path}).returncode
    return f"failed with status {status}" if status else "ran"


def main(arguments: Sequence[str] | None = None) -> int:
    parts = "\n".join(f"  {name:14}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"parts:\n{parts}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    shared = ROOT.parent / "shared"  # where the tests look too
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--quick", action="store_true", help="only show that each part runs; the figures mean little")
    parser.add_argument("--data", type=Path, default=shared / "data", help="a folder that holds bccd and coco")
    parser.add_argument(
        "--models",
        type=Path,
        default=shared / "models",
        help="a folder that holds yolo11n_bccd.onnx, yolox_nano.onnx and coco_classes.txt",
    )
    parser.add_argument("--environments", type=Path, default=ROOT / ".venv-peers", help="where the peers go")
    parser.add_argument("--peer-python", type=Path, help="use this Python, which has Ultralytics and pycocotools")
    parser.add_argument("--modelopt-python", type=Path, help="use this Python, which has Model Optimizer")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"there is no part {', '.join(unknown)}; expected {', '.join(PARTS)}")

    pythons = given.peer_python, given.modelopt_python
    for python in filter(None, pythons):
        if not python.is_file():
            parser.error(f"{python} is not a file; expected an environment's bin/python")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(given.data, given.models, given.environments.resolve(), *pythons, given.quick, Path(scratch))
        outcomes = {name: run_part(name, setup) for name in dict.fromkeys(given.parts or PARTS)}
    print("\n## Parts", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(any(outcome.startswith("failed") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
