"""What is unusable is named; what is ambiguous or over a limit stops with its cause."""

import os

import numpy as np
import pytest

from lookonce.errors import LookonceError
from lookonce.pictures import read_picture
from lookonce_data import NoLabelsError, open_dataset, parsing
from tests.data.made_up import BOXES, JPEG, NAMES, ROWS, coco, only_boxes, picture, problems_of, usual, write, xml

YOLO = {"a.jpg": JPEG, "a.txt": ROWS, "data.yaml": NAMES}


def coco_with(**fields):
    stored = coco("a.jpg")
    stored["annotations"] = [{**stored["annotations"][0], **fields}]
    return {"a.jpg": JPEG, "set.json": stored}


def test_a_box_a_hair_outside_is_clipped(tmp_path):
    write(tmp_path, {**YOLO, "a.txt": "0 0.5 0.5 1.004 1.0001"})
    assert only_boxes(tmp_path) == [("cat", 0, 0, 100, 80)]
    assert open_dataset(tmp_path).problems == open_dataset(tmp_path).notes == ()


def test_unusable_rows_are_named_by_line(tmp_path):
    write(tmp_path, {**YOLO, "a.txt": f"0 0.5 0.5 0 0.2\n\n{ROWS}1 0.5 0.5\n0 nan 0.5 0.1 0.1\n0 1.5 0.5 0.1 0.1\n"})
    assert only_boxes(tmp_path) == BOXES
    assert sorted(problems_of(open_dataset(tmp_path))) == [("a.txt", line) for line in (1, 5, 6, 7)]


def test_unusable_objects_are_named_by_line(tmp_path):
    boxes = [("cat", 5, 5, 5, 9), *BOXES, ("dog", 30, 5, 20, 9), ("dog", "", 5, 20, 9), ("", 1, 1, 9, 9)]
    write(tmp_path, {"a.jpg": JPEG, "a.xml": xml(boxes)})
    assert only_boxes(tmp_path) == BOXES
    assert sorted(problems_of(open_dataset(tmp_path))) == [("a.xml", line) for line in (3, 6, 7, 8)]


def test_empty_and_absent_label_files_are_background(tmp_path):
    dataset = open_dataset(write(tmp_path, {**YOLO, "b.jpg": JPEG, "b.txt": "\n", "c.jpg": JPEG}))
    assert [len(sample.xyxy) for sample in dataset.split("all")] == [2, 0, 0]
    assert dataset.problems == ()


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({**YOLO, "b.txt": ROWS}, ("b.txt", None)),
        ({**YOLO, "b.jpg": JPEG, "b.txt": b"\xff\xd8\xff\xe0"}, ("b.txt", None)),
        ({**YOLO, "b.jpg": b"", "b.txt": ROWS}, ("b.jpg", None)),
        ({**YOLO, "b.jpg": JPEG[: len(JPEG) // 2], "b.txt": ROWS}, ("b.jpg", None)),
        ({**YOLO, "b.png": picture(kind="PNG")[:-500], "b.txt": ROWS}, ("b.png", None)),
        ({**YOLO, "b.bmp": picture(kind="BMP")[:-500], "b.txt": ROWS}, ("b.bmp", None)),
        ({**YOLO, "train.txt": "a.jpg\ngone.jpg"}, ("train.txt", 2)),
        ({**usual("a.jpg a.xml b.jpg"), "b.xml": xml()[:-20]}, ("b.xml", 4)),
        (usual("a.jpg a.xml b.jpg"), ("b.jpg", None)),
        (usual("train/a.jpg train/a.xml val/a.xml"), ("a.xml", None)),
        (
            {"train/a.jpg": JPEG, "train.json": coco("a.jpg"), "val.json": {**coco("a.jpg"), "annotations": []}},
            ("val.json", None),
        ),
        (usual("a.jpg a.xml b.xml"), ("b.xml", None)),
        ({**usual("a.jpg a.xml b.jpg"), "b.xml": xml().replace("object>", "Object>")}, ("b.xml", None)),
        ({**usual("a.jpg a.xml"), "old/a.xml": xml(BOXES[:1])}, ("a.xml", None)),
        ({**usual("a.jpg a.xml"), "ImageSets/Main/train.txt": "a\na copy"}, ("train.txt", 2)),
        ({**YOLO, **usual("b.jpg b.xml")}, ("b.jpg", None)),
        ({"day/a.jpg": JPEG, "set.json": coco("day/a.jpg", "night/a.jpg")}, ("set.json", None)),
        ({**usual("a.jpg a.xml"), "ImageSets/Main/train.txt": "a\ngone"}, ("train.txt", 2)),
        ({**usual("a.jpg b.jpg"), "set.json": coco("a.jpg")}, ("b.jpg", None)),
        ({"a.jpg": JPEG, "set.json": coco("a.jpg", "gone.jpg")}, ("set.json", None)),
    ],
)
def test_an_unusable_picture_is_left_out_and_named(tmp_path, files, named):
    assert only_boxes(write(tmp_path, files)) == BOXES
    assert problems_of(open_dataset(tmp_path)) == [named]


@pytest.mark.parametrize(
    "content", [picture(mode="L"), picture(mode="CMYK"), JPEG + b"a phone's trailer", picture(kind="PNG")]
)
def test_odd_but_whole_pictures_are_used(tmp_path, content):
    assert only_boxes(write(tmp_path, {**YOLO, "a.jpg": content})) == BOXES
    assert read_picture(tmp_path / "a.jpg").shape == (80, 100, 3)


def test_a_listed_folder_does_not_borrow_from_another(tmp_path):
    files = {**usual("day/1.jpg day/1.txt night/2.jpg night/2.txt"), "train.txt": "/x/night/1.jpg\n/x/night/2.jpg"}
    dataset = open_dataset(write(tmp_path, files))
    assert [sample.path.name for sample in dataset.split("train")] == ["2.jpg"]
    assert problems_of(dataset) == [("train.txt", 1)]


def test_pipes_and_dangling_links(tmp_path):
    write(tmp_path, YOLO)
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    assert problems_of(open_dataset(tmp_path)) == [("gone.jpg", None)]


@pytest.mark.parametrize("files", [{"a.txt": ROWS, "data.yaml": NAMES}, {"a.xml": xml()}, {"set.json": coco("a.jpg")}])
def test_labels_are_on_the_upright_picture(tmp_path, files):
    assert only_boxes(write(tmp_path, {"a.jpg": picture(size=(80, 100), orientation=6), **files})) == BOXES


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_that_state_the_stored_size_turn_with_the_picture(tmp_path, orientation):
    write(tmp_path, {"plain.png": picture(kind="PNG"), "set/a.png": picture(kind="PNG", orientation=orientation)})
    write(tmp_path, {"set/a.xml": xml(BOXES[1:])})
    ((_, *box),) = only_boxes(tmp_path / "set")
    x1, y1, x2, y2 = map(int, box)
    turned, stored = (
        read_picture(tmp_path / "set/a.png")[y1:y2, x1:x2],
        read_picture(tmp_path / "plain.png")[8:40, 40:90],
    )
    assert np.array_equal(np.sort(turned, axis=None), np.sort(stored, axis=None))


def test_flags_and_polygons(tmp_path):
    (voc,) = open_dataset(
        write(tmp_path / "v", {"a.jpg": JPEG, "a.xml": xml(inside="<difficult>1</difficult>")})
    ).split("all")
    (crowd,) = open_dataset(write(tmp_path / "c", coco_with(iscrowd=1, area=7))).split("all")
    assert (voc.difficult.tolist(), voc.counted.any()) == ([True, True], False)
    assert (crowd.crowd.tolist(), crowd.area.tolist(), crowd.counted.any()) == ([True], [7], False)
    assert only_boxes(write(tmp_path / "p", coco_with(bbox=[], segmentation=[[10, 20, 50, 30, 20, 60]]))) == BOXES[:1]


LAUGHS = "a: &a [x, x]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
CORNERS = coco("a.jpg")
CORNERS["annotations"] = [{"image_id": 0, "category_id": 3, "bbox": [60 + i, 50, 90, 70]} for i in range(6)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({**YOLO, "a.txt": ROWS + "0 30 40 40 40"}, r"a.txt:3: .* looks like pixels"),
        ({**YOLO, "a.txt": "2 0.5 0.5 0.1 0.1"}, r"a.txt:1: the class id is 2; expected .* 0 to 1"),
        ({**YOLO, "a.txt": "-1 0.5 0.5 0.1 0.1"}, "the class id is -1"),
        ({**YOLO, "a.txt": "0.5 0.5 0.1 0.1 1"}, "the class id is 0.5"),
        ({**YOLO, "a.txt": "0 0.5 0.5 0.1 0.1 0.9"}, "a.txt:1: the row has 6 values"),
        ({**YOLO, "a.txt": "0 0,5 0,5 0,1 0,1\n" * 10}, "Most labels .* a.txt:1"),
        ({**YOLO, "a.txt": "cat 0.5 0.5 0.1 0.1"}, "no usable pictures.* a.txt:1"),
        ({**YOLO, "data.yaml": NAMES + "nc: 3"}, "nc: 3, but 2 names"),
        ({**YOLO, "data.yaml": "names: {1: cat, 2: dog}"}, "expected 0, 1, 2"),
        ({**YOLO, "data.yaml": "names: [cat\nnc: 2"}, r"data.yaml:2: is not valid YAML"),
        ({**usual("a.jpg a.txt"), "classes.txt": "cat\n\ndog"}, "classes.txt:2: a blank line"),
        ({**usual("a.jpg a.txt"), "classes.txt": "cat\ndog", "obj.names": "dog\ncat"}, "name the classes differently"),
        ({**usual("a.jpg a.txt"), "one.yaml": NAMES, "two.yaml": "names: [a, b]"}, "several dataset YAMLs"),
        (usual("images/train/1.jpg images/val/1.jpg labels/1.txt"), "could label a picture in"),
        (usual("left/a.jpg right/a.jpg xml/a.xml"), "could describe the pictures in"),
        (usual("photos/a.jpg new/a.txt old/a.txt"), "both have labels for the pictures"),
        ({**usual("photos/a.jpg new/a.xml"), "old/a.xml": xml(BOXES[:1])}, "describe .* differently"),
        (
            {**YOLO, **usual(" ".join(f"images/{n}.jpg labels/id-{n}.txt" for n in range(10)))},
            "10 label files with no picture .* 10 pictures have no label",
        ),
        ({**YOLO, "data.yaml": "names:\n  0: cat\n  1: dog\n  1: fox"}, "data.yaml:4: .*1 is a key twice"),
        (
            {**YOLO, **usual("more/b.jpg more/b.txt"), "classes.txt": "cat", "more/classes.txt": "dog\ncat"},
            "number the classes differently",
        ),
        ({**YOLO, "a.txt": "0 0.5 0.5 0.2 0.2 0.5 0.5 2 0 0 0"}, "a.txt:1: .* keypoints"),
        (
            {"a.jpg": JPEG, "set.json": {**coco("a.jpg"), "annotations": [{"image_id": 0, "category_id": 3}] * 10}},
            "Most labels",
        ),
        ({"a.jpg": JPEG, "a.xml": xml([("cat", 0.1, 0.2, 0.5, 0.6)])}, "a.xml:3: the box looks like fractions"),
        ({"a.jpg": JPEG, "a.xml": xml([("cat", 20, 40, 180, 120)], size=(200, 160))}, "seems resized"),
        (coco_with(bbox=[0.1, 0.2, 0.3, 0.3]), r"annotations\[0\] looks like fractions"),
        (coco_with(category_id=4), "category_id 4; the categories' ids are 3, 17"),
        ({"a.jpg": JPEG, "set.json": CORNERS}, "Corners may have been written"),
        ({"a.jpg": JPEG, "set.json": {**coco(), "images": [{"id": 1}, {"id": 1, "width": 2}]}}, "id 1 of an earlier"),
        ({"a.jpg": JPEG, "set.json": '{"images": [\n{'}, "set.json:2: is not valid JSON"),
        ({**coco_with(), "valid/_annotations.coco.json": ""}, "coco.json:1: is not valid JSON"),
        ({"set.json": coco("a.jpg")}, "none of their pictures"),
        ({"a.jpg": JPEG, "a.xml": "<annotation>"}, "a.xml:1: is not valid XML"),
        ({**YOLO, "data.yaml": LAUGHS + "names: *i"}, "limit of 16 YAML aliases"),
        ({**YOLO, "data.yaml": "names: " + "[" * 5000}, "not valid YAML"),
        ({"a.jpg": JPEG, "set.json": '{"images":' + "[" * 100_000}, "not valid JSON"),
        ({"a.jpg": JPEG, "a.xml": '<!DOCTYPE a [<!ENTITY b "bb">]><annotation>&b;</annotation>'}, "XML entities"),
        ({**usual("a.jpg a.txt"), "classes.txt": "x\n" * 10_001}, "10,001 classes, over the limit"),
    ],
)
def test_what_is_ambiguous_or_over_a_limit_stops(tmp_path, files, cause):
    with pytest.raises(LookonceError, match=cause.replace(" a.txt", ".*a.txt")) as caught:
        open_dataset(write(tmp_path, files)).split("all")
    assert not isinstance(caught.value, NoLabelsError)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("a.txt", parsing.MAX_LABEL_BYTES), ("data.yaml", parsing.MAX_YAML_BYTES), ("set.json", parsing.MAX_JSON_BYTES)],
)
def test_a_file_over_its_limit_is_refused_unread(tmp_path, name, limit):
    write(tmp_path, coco_with() if name == "set.json" else YOLO)
    os.truncate(tmp_path / name, limit + 1)  # sparse
    with pytest.raises(LookonceError, match="over the limit"):
        open_dataset(tmp_path).split("all")


def test_a_picture_over_the_limit_is_named_undecoded(tmp_path):
    huge = b"P5 20000 20000 255 "
    (problem,) = open_dataset(write(tmp_path, {**YOLO, "b.pgm": huge})).problems
    assert "over the limit" in problem.message


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (usual("a.jpg a.xml later/z.jpg"), "later"),
        (usual("train/a.jpg train/a.xml night/z.jpg night/z.xml"), "z.jpg"),
        ({**YOLO, **usual("z.jpg z.txt"), "train.txt": "a.jpg"}, "z.jpg"),
        ({**YOLO, **usual("later/z.jpg later/z.txt"), "train.txt": "a.jpg"}, "later"),
    ],
)
def test_pictures_that_training_would_not_use_are_noted(tmp_path, files, named):
    (note,) = open_dataset(write(tmp_path, files)).notes
    assert note.endswith(named)


def test_no_dataset(tmp_path):
    with pytest.raises(LookonceError, match="does not exist"):
        open_dataset(tmp_path / "gone")
    for files in {}, {"a.jpg": JPEG, "captions/a.txt": "From the east camera.", "camera.yaml": "fps: 30"}:
        with pytest.raises(NoLabelsError):
            open_dataset(write(tmp_path, files))
