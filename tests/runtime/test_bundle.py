import json

import pytest

from lookonce import Bundle, Detector, LookonceError, atomic
from tests.bundles import colour_bundle


@pytest.fixture
def bundle(tmp_path):
    return colour_bundle(tmp_path / "bundle")


def edit(bundle, change):
    manifest = json.loads((bundle.path / "model.json").read_text())
    change(manifest)
    (bundle.path / "model.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2, spec=None), "format version 2.*Upgrade"),
        (lambda m: m.pop("spec"), "corrupt: 'spec' is missing"),
        (lambda m: m["checksums"].update({"../secret": "0" * 64}), "corrupt.*secret"),
        (lambda m: m["spec"]["input"].update(height=10**9), "corrupt.*height"),
        (lambda m: m["spec"]["class_names"].pop(), "corrupt.*describes"),
    ],
)
def test_a_bad_manifest(bundle, change, message):
    edit(bundle, change)
    with pytest.raises(LookonceError, match=message):
        Detector(bundle.path, "cpu")


@pytest.mark.parametrize("name", ["model.json", "fp32.onnx"])
def test_a_file_cut_short_or_gone(bundle, name):
    (bundle.path / name).write_bytes((bundle.path / name).read_bytes()[:100])
    with pytest.raises(LookonceError, match=f"{name} is corrupt"):
        Detector(bundle.path, "cpu")
    (bundle.path / name).unlink()
    with pytest.raises(LookonceError, match=name):
        Detector(bundle.path, "cpu")


def test_a_manifest_saved_by_a_windows_editor(bundle):
    manifest = bundle.path / "model.json"
    manifest.write_text(manifest.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Bundle.open(bundle.path) == bundle


def test_int8_is_added_and_replaced(bundle):
    bundle.with_int8(b"first", {"within_budget": None}, {"int8": {"map50": 0.1}}).with_int8(b"second", {}, {})
    reopened = Bundle.open(bundle.path)
    assert (reopened.read_graph("int8"), reopened.accuracy) == (b"second", {})
    assert sorted(path.name for path in bundle.path.iterdir()) == ["fp32.onnx", "int8.onnx", "model.json", "probe.npz"]


def test_nothing_is_overwritten_unasked_or_left_half_made(bundle, tmp_path):
    with pytest.raises(LookonceError, match="--overwrite"):
        colour_bundle(bundle.path)
    with pytest.raises(LookonceError, match="not ours"):
        atomic.require_vacant(tmp_path, marker="probe.npz", overwrite=True)
    with pytest.raises(KeyboardInterrupt), atomic.new_folder(bundle.path, marker="probe.npz", overwrite=True) as draft:
        (draft / "probe.npz").touch()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [bundle.path]
    assert Bundle.open(bundle.path).read_probe()[0].shape == (1, 3, 64, 64)
