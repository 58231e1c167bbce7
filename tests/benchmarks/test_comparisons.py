"""The commands that run the scale benchmark and the peers. These tests check what they report, never a speed."""

import subprocess
import sys
import zipfile

import pytest

from benchmarks import peers
from benchmarks.scale.__main__ import measure, misses, report
from benchmarks.scale.cases import CASES, CLASSES, FIXED, Case
from benchmarks.scale.inputs import Inputs
from lookonce_cli.main import COMMANDS
from lookonce_data import open_dataset


def case_of(program, axis=FIXED, **options):
    return Case("made up", axis, lambda _, size: [sys.executable, "-S", "-c", program, size], **options)


def test_every_command_has_a_case_beside_its_help():
    assert {case.name.split()[0] for case in CASES if "--help" not in case.name} >= set(COMMANDS)


def test_the_made_up_formats_hold_one_dataset(tmp_path):
    sets = [open_dataset(Inputs(tmp_path).dataset(kind, 20)) for kind in ("yolo", "voc", "coco")]
    assert [(dataset.format, dataset.problems) for dataset in sets] == [("yolo", ()), ("voc", ()), ("coco", ())]
    yolo, voc, coco = ({s.path.name: s.xyxy.round().tolist() for s in dataset.split("all")} for dataset in sets)
    assert yolo == voc == coco and len(yolo) == 20


def test_a_python_case_runs(tmp_path):
    case = next(case for case in CASES if case.name == "detector(frame)")
    assert min(measure(case, Inputs(tmp_path), 72)) > 0


def test_the_peak_memory_is_the_commands_own(tmp_path):
    case = case_of("import sys; held = b'x' * int(sys.argv[1]); print(7.5)", clock="printed")
    (seconds, small_mb), (_, large_mb) = (measure(case, Inputs(tmp_path), size) for size in (0, 80_000_000))
    assert (seconds, small_mb, large_mb) == pytest.approx((7.5, 15, 90), abs=12)


def test_misses_and_failures_are_marked(tmp_path, capsys):
    case = case_of("", CLASSES, limit_s=2)
    assert misses(case, (1, 11), (10, 100)) == []
    assert misses(case, (3, 300), (10, 200)) == ["time grows 100-fold", "memory grows 20-fold", "over 2 s"]
    assert not report(case_of("raise SystemExit(3)"), Inputs(tmp_path))
    assert report(case_of("", needs="no_such_module"), Inputs(tmp_path))
    failed, absent = capsys.readouterr().out.splitlines()
    assert "failed with status 3" in failed and "not measured: needs no_such_module" in absent


def test_a_part_that_cannot_run_is_marked_and_the_rest_go_on(tmp_path, capfd):
    options = "--quick", "--data", tmp_path, "--models", tmp_path, "--peer-python", sys.executable
    assert peers.main(["cpu", "scoring", *map(str, options)]) == 0
    *_, cpu, scoring = capfd.readouterr().out.splitlines()
    assert cpu == f"cpu: did not run: there is no {tmp_path / 'yolo11n_bccd.onnx'} (see --models)"
    assert scoring == "scoring: ran"


def test_a_peer_is_installed_once_and_apart(tmp_path):
    wheel, about = tmp_path / "rival-1-py3-none-any.whl", "rival-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("rival.py", "import numpy")
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: rival\nVersion: 1\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
    python = peers.peer_python(tmp_path / "peers", str(wheel))
    wheel.unlink()
    assert peers.peer_python(tmp_path / "peers", str(wheel)) == python
    assert [subprocess.run([one, "-c", "import rival"]).returncode for one in (python, sys.executable)] == [0, 1]
