"""The README's commands and code, taken from its text and run in order, on a tenth of its dataset."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lookonce import Bundle
from lookonce.cuda.engines import list_engines
from lookonce.hardware import tensorrt_flavour

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()

# The real command, with options added that make it brief and keep it off the network.
BRIEFLY = """
lookonce() {
    case $1 in
        train) set -- "$@" --minutes 0.02 --size 96 --no-pretrained ;;
        calibrate) set -- "$@" --pictures 4 --held-out 4 --max-drop 50 ;;
        bench) set -- "$@" --seconds 0.2 ;;
    esac
    command lookonce "$@"
}
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def link_a_tenth(source, target):
    for name in "JPEGImages", "Annotations", "ImageSets/Main":
        (target / name).mkdir(parents=True)
    for split in "train", "val", "test":
        stems = (source / f"ImageSets/Main/{split}.txt").read_text().split()[::10]
        (target / f"ImageSets/Main/{split}.txt").write_text("\n".join(stems))
        for name in (name for stem in stems for name in (f"JPEGImages/{stem}.jpg", f"Annotations/{stem}.xml")):
            (target / name).symlink_to(source / name)


def test_from_a_dataset_to_boxes(shared, tmp_path):
    if not tensorrt_flavour():
        pytest.skip("needs TensorRT or tensorrt-rtx")
    link_a_tenth(shared / "data/bccd", tmp_path / "bccd")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (commands,) = [block for block in blocks("sh") if not block.startswith("make ")]
    (code,) = blocks("python")
    script = f'{BRIEFLY}{commands}python -c "$CODE"'
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"CODE": code}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    bundle = Bundle.open(tmp_path / "cells")
    assert bundle.spec.class_names == ("Platelets", "RBC", "WBC")
    assert "int8" in bundle.precisions and list_engines(bundle)
    frames = [json.loads(line) for line in (tmp_path / "boxes.jsonl").read_text().splitlines()]
    assert len(frames) == len(list(tmp_path.glob("drawn/*.jpg"))) == len(list(tmp_path.glob("bccd/JPEGImages/*")))
    assert "mAP50" in done.stdout and "fps" in done.stdout


def test_its_make_targets():
    """`make test` is what runs this, and test_demo.py runs the demo."""
    (commands,) = [block for block in blocks("sh") if block.startswith("make ")]
    dry_run = f'make() {{ command make --dry-run "$@"; }}\n{commands}'
    planned = subprocess.run(["bash", "-ec", dry_run], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "lookonce demo" in planned and "pytest" in planned


def test_its_links_lead_somewhere():
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https:)([^)]+)\)", README)):
        page = ROOT / (file or "README.md")
        assert page.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
