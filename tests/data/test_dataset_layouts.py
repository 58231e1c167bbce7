"""Every ordinary layout gives the same pictures and boxes, with no problem reported."""

import json
import unicodedata

import pytest

from lookonce_data import open_dataset, read_class_names
from tests.data.made_up import BOXES, JPEG, NAMES, ROWS, boxes_of, coco, picture, usual, write, xml

IMAGES_FIRST = usual("images/train/a.jpg images/val/b.jpg labels/train/a.txt labels/val/b.txt")
SPLIT_FIRST = usual("train/images/a.jpg valid/images/b.jpg train/labels/a.txt valid/labels/b.txt")
FLAT_YOLO = usual("images/a.jpg images/b.jpg labels/a.txt labels/b.txt")
VOC = usual("JPEGImages/a.jpg JPEGImages/b.jpg Annotations/a.xml Annotations/b.xml")
SETS = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}
OFFICIAL = {
    **usual("train2017/a.jpg val2017/b.jpg"),
    "annotations/instances_train2017.json": coco("a.jpg"),
    "annotations/instances_val2017.json": coco("b.jpg"),
}


def with_yaml(files, train, val, rest=NAMES):
    return {**files, "data.yaml": f"train: {train}\nval: {val}\n{rest}"}


def roboflow(name):
    stored = coco(name, ids=(1, 2))
    children = [{**category, "supercategory": "pets"} for category in stored["categories"]]
    return {**stored, "categories": [{"id": 0, "name": "pets", "supercategory": "none"}, *children]}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


LAYOUTS = {
    "yolo images first": with_yaml(IMAGES_FIRST, "images/train", "images/val"),
    "yolo split first": with_yaml(SPLIT_FIRST, "train/images", "valid/images"),
    "yolo split folders named": with_yaml(SPLIT_FIRST, "train", "valid"),
    "yolo roboflow": with_yaml(SPLIT_FIRST, "../train/images", "../valid/images", NAMES + "test:\nnc: 2"),
    "yolo other machine": with_yaml(SPLIT_FIRST, "/home/x/d/train/images", "/home/x/d/valid/images"),
    "yolo windows": with_yaml(SPLIT_FIRST, r"C:\d\train\images", r"C:\d\valid\images"),
    "yolo stale path key": with_yaml(IMAGES_FIRST, "images/train", "images/val", NAMES + "path: ../datasets/pets"),
    "yolo val for valid": with_yaml(SPLIT_FIRST, "train/images", "val/images"),
    "yolo names as a map": with_yaml(IMAGES_FIRST, "[images/train]", "images/val", "names:\n  1: dog\n  0: cat"),
    "yolo only names": {**IMAGES_FIRST, "pets.yml": NAMES},
    "yolo classes.txt": {**SPLIT_FIRST, "train/labels/classes.txt": "cat\ndog\n"},
    "yolo in a wrapper": under("pets v2", with_yaml(SPLIT_FIRST, "../train/images", "../valid/images")),
    "yolo lists": {
        **with_yaml(FLAT_YOLO, "one.txt", "two.txt"),
        "one.txt": "./images/a.jpg\n",
        "two.txt": "/elsewhere/images/b.jpg\n",
    },
    "yolo darknet": {
        **usual("obj/a.jpg obj/a.txt obj/b.jpg obj/b.txt"),
        "obj.names": "cat\r\ndog\r\n\r\n",
        "train.txt": "data/obj/a.jpg\n",
        "valid.txt": "data\\obj\\b.jpg\n",
    },
    "yolo capitals": {
        **usual("Images/Train/a.JPG Images/Validation/b.JPEG Labels/Train/a.TXT Labels/Validation/b.txt"),
        "classes.txt": "cat\ndog",
    },
    "yolo beside runs": {
        **with_yaml(IMAGES_FIRST, "images/train", "images/val"),
        "runs/train/args.yaml": "epochs: 3",
        "runs/train/plot.jpg": None,
    },
    "yolo polygons": {
        **IMAGES_FIRST,
        "data.yaml": NAMES,
        "labels/val/b.txt": "0 0.1 0.25 0.5 0.3 0.2 0.75\n1 0.4 0.1 0.9 0.1 0.9 0.5 0.4 0.5",
    },
    "yolo keypoints": {
        **IMAGES_FIRST,
        "data.yaml": NAMES + "kpt_shape: [1, 3]",
        "labels/val/b.txt": ROWS.replace("\n", " 0.5 0.5 2\n"),
    },
    "yolo bom, crlf, tabs": {
        **IMAGES_FIRST,
        "data.yaml": "\ufeffnames: [cat, dog]\r\n",
        "labels/train/a.txt": "\ufeff" + ROWS.replace(" ", "\t").replace("\n", " \r\n\r\n"),
        "labels/val/b.txt": ROWS.replace("0 0.3", "0.0 3e-1").encode("utf-16"),
    },
    "yolo tabs in the yaml": {**SPLIT_FIRST, "data.yaml": "train:\ttrain\nval:\tvalid\nnames:\n\t- cat\n\t- dog"},
    "yolo quoted windows": with_yaml(SPLIT_FIRST, r'"C:\Users\x\train\images"', r'"D:\new\valid\images"'),
    "yolo yaml in a folder": {
        **usual("day/a.jpg day/a.txt night/b.jpg night/b.txt"),
        **under("cfg", with_yaml({}, "day", "night")),
    },
    "yolo labels of any name": {
        **usual("TrainImages/a.jpg ValImages/b.jpg TrainBoxes/a.txt ValBoxes/b.txt"),
        "Classes.txt": "1: dog\n0: cat",
    },
    "yolo valid for val": {
        **usual("images/train/a.jpg images/val/b.jpg labels/train/A.txt labels/valid/b.txt"),
        "labels/valid/b.txt": ROWS.replace("\n", " # checked\n"),
        "data.yaml": NAMES,
    },
    "yolo autosplit": {
        **FLAT_YOLO,
        "autosplit_train.txt": "./images/a.jpg",
        "autosplit_val.txt": "./images/b.jpg",
        "data.yaml": NAMES,
    },
    "yolo lists of stems": {**FLAT_YOLO, **SETS, "ImageSets/Layout/val.txt": "a", "data.yaml": NAMES},
    "yolo beside plots and masks": {
        **SPLIT_FIRST,
        **usual("runs/detect/train/results.jpg runs/val/exp2/batch.jpg train/masks/a.jpg logo.jpg"),
        "train_errors.txt": "valid/images/b.jpg",
        "data.yaml": NAMES,
    },
    "yolo beside part of it as coco": {**IMAGES_FIRST, "classes.txt": "cat\ndog", "val.json": coco("b.jpg")},
    "yolo lists in a folder of imagesets": {
        **FLAT_YOLO,
        **under("ImageSets/paths", {"train.txt": "/x/images/a.jpg", "val.txt": "/x/images/b.jpg"}),
        "data.yaml": NAMES,
    },
    "yolo beside stale lists": {
        **IMAGES_FIRST,
        **under("ImageSets/Main", {"train.txt": "b", "val.txt": "a"}),
        "train_bad.txt": "images/val/b.jpg",
        "val_bad.txt": "images/train/a.jpg",
        "data.yaml": NAMES,
    },
    "voc": {**VOC, **SETS},
    "voc beside a yaml and predictions": {**VOC, **SETS, "data.yaml": NAMES, "found/b.txt": "0 0.5 0.5 0.1 0.1 0.9"},
    "voc beside trimaps": {
        **usual("images/a.jpg images/b.jpg annotations/xmls/a.xml annotations/xmls/b.xml"),
        **dict.fromkeys(("annotations/trimaps/a.png", "annotations/trimaps/b.png"), picture(kind="PNG")),
        **SETS,
    },
    "voc in camel case": usual("PetsTrain/a.jpg PetsTrain/a.xml PetsVal/b.jpg PetsVal/b.xml"),
    "voc one folder for two splits": usual("images/train/a.jpg images/val/b.jpg xml/a.xml xml/B.xml"),
    "voc classes named like splits": usual(
        "train/test_tube/a.jpg train/test_tube/a.xml val/train/b.jpg val/train/b.xml"
    ),
    "voc lists for each class": {
        **VOC,
        **under("ImageSets/Main", {"train_train.txt": "a 1", "train_val.txt": "b 1"}),
        **under("ImageSets/Main", {"cat_train.txt": "a.jpg 1", "cat_val.txt": "b.jpg -1"}),
    },
    "voc with a copy": {**VOC, **SETS, **usual("Backup/a.xml Backup/b.xml")},
    "voc objects in a wrapper": {
        **VOC,
        **SETS,
        "Annotations/a.xml": xml().replace("</size>", "</size><all>").replace("</annotation>", "</all></annotation>"),
    },
    "voc other lists": {
        **VOC,
        **SETS,
        "ImageSets/Main/cat_train.txt": "a 1\nb -1\n",
        "ImageSets/Segmentation/train.txt": "b\n",
        "SegmentationClass/a.png": picture(kind="PNG"),
        "SegmentationClass/b.png": picture(kind="PNG"),
    },
    "voc years": {
        **under("VOCdevkit/VOC2007", {**usual("JPEGImages/a.jpg Annotations/a.xml"), "ImageSets/Main/train.txt": "a"}),
        **under("VOCdevkit/VOC2012", {**usual("JPEGImages/b.jpg Annotations/b.xml"), "ImageSets/Main/val.txt": "b"}),
    },
    "voc beside pictures": usual("train/a.jpg train/a.xml valid/b.JPG valid/b.XML"),
    "voc any sibling": usual("train/photos/a.jpg train/boxes/a.xml val/photos/b.jpg val/boxes/b.xml"),
    "voc lists of paths": {**VOC, "train.txt": "JPEGImages/a.jpg Annotations/a.xml", "val.txt": "\ufeffb.jpg\r\n"},
    "voc stale fields": {
        **VOC,
        **SETS,
        "Annotations/a.xml": xml(size=(0, 0), filename="b.jpg"),
        "Annotations/b.xml": "\ufeff" + xml([(f"\n {n} ", *map(float, box)) for n, *box in BOXES], size=(640, 480)),
    },
    "voc parts": {
        **VOC,
        **SETS,
        "Annotations/a.xml": xml(inside="<part><name>paw</name><bndbox><xmin>1</xmin></bndbox></part>"),
    },
    "voc filename field": {**usual("train/a.jpg val/b.jpg val/b.xml"), "train/1.xml": xml(filename="C:\\x\\a.jpg")},
    "coco official": {**OFFICIAL, "annotations/captions_val2017.json": {"images": [], "annotations": []}},
    "coco beside panoptic masks": {**OFFICIAL, "annotations/panoptic_val2017/b.png": picture(size=(9, 9), kind="PNG")},
    "coco in camel case": {**usual("a.jpg b.jpg"), "petsTrain.json": coco("a.jpg"), "petsVal.json": coco("b.jpg")},
    "coco one file for two splits": {**usual("train/a.jpg val/b.jpg"), "set.json": coco("train/A.jpg", "val/b.jpg")},
    "coco roboflow": {
        **usual("train/a.jpg valid/b.jpg"),
        "train/_annotations.coco.json": roboflow("a.jpg"),
        "valid/_annotations.coco.json": roboflow("b.jpg"),
    },
    "coco one pool": {
        **usual("images/a.jpg images/b.jpg"),
        "train.json": "\ufeff" + json.dumps(coco("D:\\set\\images\\a.jpg")),
        "val.json": coco("images/b.jpg", ids=("9", "2")),
        "stats.json": {"images": 2},
    },
}
LITTER = {".DS_Store": b"\0\0", "__MACOSX/train/._a.jpg": b"\0", "README.txt": "Pets.", ".git/x.json": "{"}


def assert_usual(dataset, stems=("a", "b")):
    found = {name: [sample.path.stem for sample in samples] for name, samples in dataset.splits.items()}
    assert found == {"train": [stems[0]], "val": [stems[1]]}
    assert dataset.class_names == ("cat", "dog")
    assert dataset.problems == ()
    for sample in dataset.split("all"):
        assert (sample.height, sample.width) == (80, 100)
        assert boxes_of(dataset, sample) == BOXES


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(tmp_path, name):
    files = LAYOUTS[name]
    shadows = {"/._".join(path.rsplit("/", 1)): b"\0\5" for path in files if "/" in path}
    root = write(tmp_path / "test données 1", {**files, **LITTER, **shadows})
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    dataset = open_dataset(root)
    assert dataset.format == name.split()[0]
    assert_usual(dataset)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_yaml_or_json_can_be_named(tmp_path):
    assert_usual(open_dataset(write(tmp_path / "y", LAYOUTS["yolo roboflow"]) / "data.yaml"))
    root = write(tmp_path / "c", LAYOUTS["coco beside panoptic masks"])
    dataset = open_dataset(root / "annotations/instances_val2017.json")
    assert [sample.path.name for sample in dataset.split("val2017")] == ["b.jpg"]
    assert (dataset.category_ids, dataset.problems) == ((3, 17), ())


def test_a_yaml_kept_apart_from_its_pictures(tmp_path):
    files = {
        **under("pets", IMAGES_FIRST),
        "cfg/p.yaml": f"path: ../pets\ntrain: images/train\nval: images/val\n{NAMES}",
    }
    assert_usual(open_dataset(write(tmp_path, files) / "cfg/p.yaml"))


def test_roboflows_stray_dots_do_not_lead_to_a_neighbour(tmp_path):
    write(tmp_path, usual("train/images/z.jpg train/labels/z.txt"))
    assert_usual(open_dataset(write(tmp_path / "pets", LAYOUTS["yolo roboflow"])))


@pytest.mark.parametrize("linked", [("images",), ("images", "labels")])
def test_linked_folders(tmp_path, linked):
    store, root = write(tmp_path / "store", IMAGES_FIRST), write(tmp_path / "set", {"data.yaml": NAMES})
    for name in linked:
        (root / name).symlink_to(store / name)
    (store / "images/train/loop").symlink_to(root)
    for name in "images", "labels":
        (store / name / "valid").symlink_to("val")
    (root / "self").symlink_to(root / "self")
    assert_usual(open_dataset(root))


def test_accents_match_however_they_are_stored(tmp_path):
    name, apart = "café 1.5", unicodedata.normalize("NFD", "café 1.5")
    files = {
        f"JPEGImages/{apart}.jpg": None,
        f"Annotations/{name}.xml": None,
        **usual("JPEGImages/b.jpg Annotations/b.xml"),
    }
    assert_usual(open_dataset(write(tmp_path, {**files, **SETS, "ImageSets/Main/train.txt": name})), (apart, "b"))


@pytest.mark.parametrize(
    "labels",
    [
        {"labels/train/1.txt": ROWS, "labels/val/1.txt": "", "data.yaml": NAMES},
        {"xml/train/1.xml": xml(), "xml/val/1.xml": xml([])},
        {"annotations/train.json": coco("1.jpg"), "annotations/val.json": {**coco("1.jpg"), "annotations": []}},
    ],
)
def test_names_that_repeat_between_splits(tmp_path, labels):
    dataset = open_dataset(write(tmp_path, {"images/train/1.jpg": JPEG, "images/val/1.jpg": JPEG, **labels}))
    found = {name: (s.path.parent.name, len(s.xyxy)) for name, (s,) in dataset.splits.items()}
    assert found == {"train": ("train", 2), "val": ("val", 0)}


def test_coco_years_are_not_joined(tmp_path):
    """COCO's val2014 is mostly train2017."""
    files = {**OFFICIAL, "val2014/c.jpg": None, "annotations/instances_val2014.json": coco("c.jpg")}
    dataset = open_dataset(write(tmp_path, files))
    assert [sample.path.name for sample in dataset.split("val")] == ["b.jpg"]
    assert [sample.path.name for sample in dataset.split("val2014")] == ["c.jpg"]


def test_coco_parts_are_joined_but_not_folds(tmp_path):
    parts = {**usual("a.jpg b.jpg c.jpg"), "train_1.json": coco("a.jpg"), "train_2.json": coco("b.jpg")}
    assert len(open_dataset(write(tmp_path, {**parts, "val_1.json": coco("c.jpg")})).split("train")) == 2
    assert len(open_dataset(write(tmp_path, {"val_1.json": coco("b.jpg", "c.jpg")})).split("train")) == 1


def test_the_filename_field_tells_two_pictures_of_one_stem_apart(tmp_path):
    dataset = open_dataset(
        write(tmp_path, {"a.jpg": JPEG, "a.png": picture(kind="PNG"), "a.xml": xml(filename="a.png")})
    )
    assert [sample.path.name for sample in dataset.split("all")] == ["a.png"]
    assert [problem.file.name for problem in dataset.problems] == ["a.jpg"]


def pictures_of(dataset):
    return {name: sorted(sample.path.stem for sample in split) for name, split in dataset.splits.items()}


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (under("BloodTest", VOC), {"all": ["a", "b"]}),
        (usual("Beaker/a.jpg Beaker/a.xml TestTube/b.jpg TestTube/b.xml"), {"all": ["a", "b"]}),
        ({"a.jpg": JPEG, "RapidTest.json": coco("a.jpg")}, {"all": ["a"]}),
        (usual("Images/a.jpg Images/a.xml TestImages/b.jpg TestImages/b.xml"), {"train": ["a"], "test": ["b"]}),
        ({**VOC, "train.txt": "/x/a.jpg 10,20,50,60,0\n/x/b.jpg"}, {"train": ["a", "b"]}),
        (
            {**VOC, **under("ImageSets/Main", {"default.txt": "a\nb", "cat_default.txt": "a  1\nb -1"})},
            {"default": ["a", "b"]},
        ),
        ({**VOC, "ImageSets/Main/train.txt": "a", "all.json": coco("a.jpg", "b.jpg")}, {"train": ["a"]}),
        (usual("Images/a.jpg Labels/a.txt Images/empty/b.jpg"), {"all": ["a", "b"]}),
        ({**usual("a.jpg a.txt b.jpg"), "b.xml": xml([]), "data.yaml": NAMES}, {"all": ["a", "b"]}),
    ],
)
def test_splits_of_layouts_that_resemble_others(tmp_path, files, splits):
    dataset = open_dataset(write(tmp_path, files))
    assert (pictures_of(dataset), dataset.problems) == (splits, ())


def test_a_splits_folder_outweighs_the_datasets_name(tmp_path):
    root = write(tmp_path / "test", usual("train_images/a.jpg train_images/a.xml"))
    assert pictures_of(open_dataset(root)) == {"train": ["a"]}


def test_a_converters_copies_do_not_outnumber_the_original(tmp_path, caplog):
    files = {**under("VOC2007", {**VOC, **usual("YOLOLabels/a.txt YOLOLabels/b.txt")}), **IMAGES_FIRST}
    assert open_dataset(write(tmp_path, files)).class_names == ("cat", "dog")
    assert "called by their numbers" not in caplog.text


@pytest.mark.parametrize("stray", ["labels_old/a.txt", "one/a.txt two/a.txt"])
def test_an_unlabelled_split_takes_no_backup_or_predictions(tmp_path, stray):
    files = usual(f"train/images/a.jpg train/labels/a.txt test/images/a.jpg {stray}")
    assert [len(sample.xyxy) for sample in open_dataset(write(tmp_path, files)).split("test")] == [0]


def test_a_named_json_keeps_to_its_own_pictures(tmp_path):
    write(tmp_path, {**usual("scanned/images/a.jpg other/val/a.jpg"), "scanned/val.json": coco("a.jpg")})
    (sample,) = open_dataset(tmp_path / "scanned/val.json").split("val")
    assert sample.path == tmp_path / "scanned/images/a.jpg"


def test_class_names_stay_text(tmp_path):
    dataset = open_dataset(write(tmp_path, {**FLAT_YOLO, "data.yaml": "names: [no, 007, 1.10, null]"}))
    assert dataset.class_names == ("no", "007", "1.10", "null")


def test_class_names_from_one_file(tmp_path):
    write(tmp_path, {"a.yml": NAMES, "a.names": "\ufeffcat \r\ndog\r\n"})
    assert read_class_names(tmp_path / "a.yml") == read_class_names(tmp_path / "a.names") == ("cat", "dog")


def test_class_names_that_look_alike_are_one_class(tmp_path):
    names = "big café", "big\u00a0cafe\u0301", "\u200bbig \t café"
    write(tmp_path, {"a.jpg": JPEG, "a.xml": xml([(name, 1, 1, 9, 9) for name in names])})
    assert open_dataset(tmp_path).class_names == ("big café",)


@pytest.mark.parametrize("part", ["valid", "valid/images"])
def test_one_splits_folder_has_its_datasets_names(tmp_path, part):
    dataset = open_dataset(write(tmp_path, LAYOUTS["yolo roboflow"]) / part)
    assert [boxes_of(dataset, sample) for sample in dataset.split("all")] == [BOXES]


def test_unnamed_classes_are_numbered(tmp_path, caplog):
    assert open_dataset(write(tmp_path, FLAT_YOLO)).class_names == ("0", "1")
    assert "called by their numbers" in caplog.text
    assert open_dataset(write(tmp_path, with_yaml({}, "images", "images", "nc: 3"))).class_names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("name", "counts", "problems"),
    [
        ("bccd", {"train": (205, 2804), "val": (87, 1137), "trainval": (292, 3941), "test": (72, 945)}, 2),
        ("aquarium", {"train": (448, 3324), "val": (127, 909), "test": (63, 582)}, 2),
        ("coco", {"train": (129, 1160), "val": (129, 1196)}, 0),
    ],
)
def test_real_datasets(shared, name, counts, problems):
    dataset = open_dataset(shared / "data" / name)
    assert {name: (len(split), sum(len(s.xyxy) for s in split)) for name, split in dataset.splits.items()} == counts
    assert len(dataset.problems) == problems
