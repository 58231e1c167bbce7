"""`lookonce eval` and `lookonce inspect`, on a model that finds squares of colour."""

import json

import cv2
import numpy as np
import pytest

from lookonce import LookonceError
from lookonce_cli.workflows.eval import score_bundle
from tests.bundles import colour_bundle
from tests.data.made_up import write


def squares(root, names=("blue", "red")):
    """COCO JSON whose class order is not the model's. Each picture has one square, which the model finds exactly."""
    files, images, annotations = {}, [], []
    for index in range(4):
        pixels = np.zeros((64, 64, 3), np.uint8)
        left = 8 + 8 * index
        pixels[16:24, left : left + 8, (0, 2)[index % 2]] = 255
        files[f"val/{index}.png"] = cv2.imencode(".png", pixels)[1].tobytes()
        images.append({"id": 100 + index, "file_name": f"{index}.png"})
        annotations.append({"image_id": 100 + index, "category_id": (5, 9)[index % 2], "bbox": [left - 2, 14, 12, 12]})
    categories = [{"id": 5, "name": names[0]}, {"id": 9, "name": names[1]}]
    return write(root, {**files, "val.json": {"images": images, "annotations": annotations, "categories": categories}})


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return colour_bundle(tmp_path_factory.mktemp("eval") / "colours").path


def test_eval_writes_scores_predictions_and_plots(cli, bundle, tmp_path):
    data, predictions, plots = squares(tmp_path / "data"), tmp_path / "out/found.json", tmp_path / "plots"
    command = "eval", bundle, data, "--device", "cpu", "--json", "--predictions", predictions
    result = json.loads(cli(*command, "--plots", plots).stdout)
    assert (result["split"], result["images"], result["precision"]) == ("val", 4, "fp32")
    assert [result[key] for key in ("map50", "map50_95", "voc_map_11_points")] == pytest.approx([1, 1, 1])
    assert result["map50_95_by_size"] == {"small": pytest.approx(1), "medium": None, "large": None}
    assert {name: row["boxes"] for name, row in result["per_class"].items()} == {"red": 2, "blue": 2}
    assert result["best_f1"]["f1"] == 1
    first = {"image_id": 100, "category_id": 5, "bbox": [6, 14, 12, 12], "score": pytest.approx(1, abs=1e-4)}
    assert json.loads(predictions.read_text())[0] == first
    for name in "precision_recall", "f1", "confusion":
        assert cv2.imread(str(plots / f"{name}.png")).std() > 5
    assert "--overwrite" in cli(*command, code=2).stderr


def test_eval_lists_classes_that_do_not_match(cli, bundle, tmp_path):
    command = "eval", bundle, squares(tmp_path, ("[navy]", "Red")), "--device", "cpu"
    refusal = cli(*command, code=2)
    assert refusal.stdout == "" and "lacks: [navy]." in refusal.stderr and "green, blue" in refusal.stderr
    assert "cannot be paired by order" in cli(*command, "--by-order", code=2).stderr
    rows = [line.split() for line in cli(*command, "--map", "[navy]=blue").stdout.splitlines()]
    assert ["all", "4", *["100.0"] * 6] in rows


def test_eval_refuses_outputs_that_it_could_not_write_before_it_reads_anything(bundle, tmp_path):
    (file := tmp_path / "file").touch()
    both = {"plots": tmp_path / "out", "predictions": tmp_path / "out"}
    for outputs in {"predictions": file / "p.json"}, {"plots": file / "plots"}, both:
        with pytest.raises(LookonceError, match=r"is not a folder|cannot be a folder"):
            score_bundle(bundle, tmp_path / "no dataset", **outputs)


def test_predictions_name_the_picture_where_splits_repeat_an_id(bundle, tmp_path):
    stored = json.loads((squares(tmp_path) / "val.json").read_text())
    stored["images"], stored["annotations"] = [{"id": 100, "file_name": "other.png"}], stored["annotations"][:1]
    write(tmp_path, {"train.json": stored, "train/other.png": (tmp_path / "val/0.png").read_bytes()})
    score_bundle(bundle, tmp_path, split="all", device="cpu", predictions=tmp_path / "p.json")
    rows = json.loads((tmp_path / "p.json").read_text())
    assert {row["file_name"] for row in rows if row["image_id"] == 100} == {"0.png", "other.png"}


def test_eval_says_when_a_crowded_picture_is_past_cocos_limit(cli, tmp_path):
    cells = [(x, y) for x in range(1, 12) for y in range(1, 12)]
    pixels = np.zeros((104, 104, 3), np.uint8)
    pixels[8:96, 8:96, 2] = 255
    rows = "".join(f"0 {(x + 0.5) / 13} {(y + 0.5) / 13} {12 / 104} {12 / 104}\n" for x, y in cells)
    files = {"a.png": cv2.imencode(".png", pixels)[1].tobytes(), "a.txt": rows, "classes.txt": "red"}
    command = "eval", colour_bundle(tmp_path / "bundle", 104).path, write(tmp_path / "data", files), "--device", "cpu"
    done = cli(*command, "--json", "--max-detections", "110", "--no-multi-label")
    result = json.loads(done.stdout)
    assert "over 100 objects of one class" in done.stderr
    assert (result["recall50_95"], result["voc_map_all_points"]) == pytest.approx((100 / 121, 110 / 121))
    assert result["settings"]["multi_label"] is False


def test_inspect_a_dataset(cli, tmp_path):
    data = write(squares(tmp_path / "data", ("[bold]x", "red")), {"val/stray.jpg": None})
    summary = json.loads(cli("inspect", data, "--json", "--sheet", tmp_path / "sheet.png").stdout)
    assert (summary["format"], summary["classes"]) == ("coco", ["[bold]x", "red"])
    val = summary["splits"]["val"]
    assert (val["images"], val["boxes"], val["box_sizes"]["small"], val["class_counts"]["red"]) == (4, 4, 4, 2)
    assert summary["problems"] == [{"file": str(data / "val/stray.jpg"), "line": None, "message": "is not in the JSON"}]
    assert (cv2.imread(str(tmp_path / "sheet.png")) == (255, 0, 0)).all(axis=2).any()
    shown = cli("inspect", data).stdout
    assert "[bold]x" in shown and "stray.jpg: is not in the JSON" in shown
    assert "--overwrite" in cli("inspect", data, "--sheet", tmp_path / "sheet.png", code=2).stderr


def test_inspect_a_bundle(cli, bundle):
    assert "green" in json.dumps(json.loads(cli("inspect", bundle, "--json").stdout))


def test_inspect_nothing(cli, tmp_path):
    assert "Found no labelled pictures" in cli("inspect", tmp_path, code=2).stderr
