"""Seeded property tests: whatever a file holds, a reader gives a sound result or a `LookonceError`."""

import copy
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce import Bundle, Detector, LookonceError
from lookonce_data import open_dataset
from lookonce_data.summary import summarize
from tests.bundles import colour_bundle, colour_frame
from tests.data.made_up import JPEG, NAMES, ROWS, boxes_of, coco, picture, write, xml

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)

CONFIG = {"path": ".", "train": "train.txt", "val": ["images"], "nc": 2, "names": {0: "cat", 1: "dog"}}
COCO = coco("a.jpg", "b.jpg")
COCO["categories"][0]["supercategory"] = "dog"
COCO["annotations"][0] |= {"area": 9, "iscrowd": 0, "segmentation": [[1, 2, 30, 4, 5, 60]]}
PICTURES = {"images/a.jpg": JPEG, "images/b.jpg": picture(size=(80, 100), orientation=6)}
LABELS = {"labels/a.txt": ROWS, "labels/b.txt": ROWS, "train.txt": "images/a.jpg\n"}
DATASETS = {
    "voc": {**PICTURES, "xml/a.xml": xml(), "xml/b.xml": xml(), "ImageSets/Main/train.txt": "a\nb\n"},
    "yolo": {**PICTURES, **LABELS, "data.yaml": yaml.safe_dump(CONFIG)},
    "darknet": {**PICTURES, **LABELS, "obj.names": "cat\ndog\n"},
    "coco": {**PICTURES, "train.json": json.dumps(COCO)},
}

ODD_TEXT = ["", "nan", "-inf", "1e999", "-1", "9" * 400, "\0", "\ud800", "../images", "x" * 5000, "²", "~x", "cat"]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*ODD_TEXT, 10**400])
VALUES = SCALARS | st.lists(SCALARS, max_size=5) | st.dictionaries(st.sampled_from(["id", "0"]), SCALARS)
SPLICES = st.binary(max_size=4) | st.sampled_from([*ODD_TEXT, *'\n <>[]{}:,&*"', "*a", "\ufeff"]).map(
    lambda text: text.encode(errors="surrogatepass")
)


def spliced(data, content):
    content = content.encode() if isinstance(content, str) else content
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, min(len(content), 2000)))
        content = content[:start] + data.draw(SPLICES) + content[start + data.draw(st.sampled_from([0, 1, 4, 9999])) :]
    return content


def slots(node):
    for name in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, name
        yield from slots(node[name])


def altered(data, stored):
    """`stored` with one or two of its values replaced or removed."""
    stored = copy.deepcopy(stored)
    for _ in range(data.draw(st.integers(1, 2))):
        choices = list(slots(stored))
        node, name = choices[data.draw(st.integers(0, len(choices) - 1))]
        if data.draw(st.integers(0, 4)):
            node[name] = data.draw(VALUES)
        else:
            del node[name]
    return stored


def assert_sound_or_refused(files):
    with tempfile.TemporaryDirectory() as folder, suppress(LookonceError):
        dataset = open_dataset(write(Path(folder, "pets"), files))
        json.dumps(summarize(dataset), allow_nan=False)
        for sample in dataset.split("all"):
            assert (sample.xyxy >= 0).all() and (sample.xyxy[:, 2:] <= (sample.width, sample.height)).all()
            assert (sample.xyxy[:, 2:] > sample.xyxy[:, :2]).all()
            assert set(sample.class_id) <= set(range(len(dataset.class_names)))


@pytest.mark.parametrize("name", DATASETS)
@SEEDED
@given(data=st.data())
def test_damaged_bytes(name, data):
    files = DATASETS[name]
    damaged = data.draw(st.sampled_from(sorted(files)))
    assert_sound_or_refused({**files, damaged: spliced(data, files[damaged])})


@SEEDED
@given(data=st.data())
def test_any_value_in_coco_json(data):
    assert_sound_or_refused({**DATASETS["coco"], "train.json": altered(data, COCO)})


@SEEDED
@given(data=st.data())
def test_any_value_in_a_yaml(data):
    assert_sound_or_refused({**DATASETS["yolo"], "data.yaml": yaml.safe_dump(altered(data, CONFIG), sort_keys=False)})


def spans(side):
    return st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted)


@settings(SEEDED, max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 1), spans(100), spans(80)), min_size=1, max_size=6))
def test_every_format_gives_back_the_boxes_that_were_written(drawn):
    boxes = [(("cat", "dog")[c], x1, y1, x2, y2) for c, (x1, x2), (y1, y2) in drawn]
    xywh = [(c, np.array([x1, y1, x2 - x1, y2 - y1])) for c, (x1, x2), (y1, y2) in drawn]
    rows = "".join(f"{c} {(x + w / 2) / 100} {(y + h / 2) / 80} {w / 100} {h / 80}\n" for c, (x, y, w, h) in xywh)
    annotations = [{"image_id": 0, "category_id": (3, 17)[c], "bbox": box.tolist()} for c, box in xywh]
    as_coco = {**coco("a.jpg"), "annotations": annotations}
    for files in {"a.xml": xml(boxes)}, {"a.txt": rows, "data.yaml": NAMES}, {"set.json": as_coco}:
        with tempfile.TemporaryDirectory() as folder:
            dataset = open_dataset(write(Path(folder), {"a.jpg": JPEG, **files}))
            assert boxes_of(dataset, dataset.split("all")[0]) == boxes


PLACES = [
    ("{}", "{}"),
    ("{}/images", "{}/labels"),
    ("images/{}", "labels/{}"),
    ("{}/photos", "{}/boxes"),
    ("photos/{}", "boxes/{}"),
]


@settings(SEEDED, max_examples=150)
@given(
    kind=st.sampled_from(["xml", "txt", "json"]),
    places=st.sampled_from(PLACES),
    groups=st.sampled_from([("train", "val", "test"), ("day", "night", "dusk")]),
    gone=st.sets(st.integers(0, 17), max_size=3),
)
def test_no_picture_gets_its_namesakes_labels(kind, places, groups, gone):
    """Three folders each have 0.jpg to 5.jpg, less a few. A box's width says whose it is."""
    files, widths = {"classes.txt": "cat"}, {}
    for at, group in enumerate(groups):
        pictures, labels = (place.format(group) for place in places)
        stored = {**coco(*(f"{n}.jpg" for n in range(6))), "annotations": []}
        for n in range(6):
            width = 10 + 6 * at + n
            if width - 10 not in gone:
                files[f"{pictures}/{n}.jpg"], widths[f"{pictures}/{n}.jpg"] = JPEG, width
            stored["annotations"].append({"image_id": 10 * n, "category_id": 3, "bbox": [0, 0, width, 40]})
            content = {"xml": xml([("cat", 0, 0, width, 40)]), "txt": f"0 .5 .5 {width / 100} .5", "json": stored}
            files[f"{labels}/{'set' if kind == 'json' else n}.{kind}"] = content[kind]
    with tempfile.TemporaryDirectory() as folder:
        dataset = open_dataset(root := write(Path(folder, "pets"), files))
        samples = [sample for split in dataset.splits.values() for sample in split]
        found = [(str(one.path.relative_to(root)), round(one.xyxy[0, 2] - one.xyxy[0, 0])) for one in samples]
        assert sorted(found) == sorted(widths.items())
        assert len(dataset.problems) == len(gone)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    path = colour_bundle(tmp_path_factory.mktemp("properties") / "bundle").path / "model.json"
    return path, path.read_text()


@settings(SEEDED, max_examples=300)
@given(data=st.data())
def test_any_manifest(manifest, data):
    path, text = manifest
    by_value = data.draw(st.integers(0, 4))
    path.write_bytes(json.dumps(altered(data, json.loads(text))).encode() if by_value else spliced(data, text))
    with suppress(LookonceError), Detector(path.parent, "cpu") as detector:
        assert np.isfinite(detector(colour_frame(0)).xyxy).all()


@pytest.mark.parametrize("name", ["../fp32.onnx", "/tmp/fp32.onnx", "engines/../../fp32.onnx"])
def test_a_manifest_cannot_point_outside_its_folder(manifest, name):
    path, text = manifest
    stored = json.loads(text)
    stored["checksums"][name] = stored["checksums"]["fp32.onnx"]
    path.write_text(json.dumps(stored))
    with pytest.raises(LookonceError, match="corrupt"):
        Bundle.open(path.parent)
