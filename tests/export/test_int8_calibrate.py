"""`calibrate` from end to end, and which pictures it uses."""

import io
import json
import shutil
import tracemalloc
from html.parser import HTMLParser

import av
import numpy as np
import pytest

from lookonce import Bundle, Detector, LookonceError
from lookonce.preprocess import preprocess
from lookonce.progress import silent
from lookonce.spec import InputSpec
from lookonce_data import EVAL_SETTINGS, evaluate, open_dataset
from lookonce_export.int8 import calibrate
from lookonce_export.int8.sources import gather
from lookonce_export.int8.spool import Origin, Spool
from tests.bundles import COLOURS, colour_frame
from tests.export.int8_models import detector_bundle, write_dataset, write_pictures

SPLITS = {"train": range(20), "val": range(20, 45), "test": range(45, 50)}


@pytest.fixture
def bundle(tmp_path):
    return detector_bundle(tmp_path / "bundle")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    return write_dataset(folder / "colours", detector_bundle(folder / "labeller"), SPLITS)


def write_video(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=160, height=120)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="bgr24")))
        container.mux(stream.encode())
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def origins(*paths, most=(64, 200), seed=0):
    found = gather(paths, COLOURS, Spool(InputSpec(64, 64), io.BytesIO()), most, seed, silent)
    return [[picture.origin for picture in pictures] for pictures in found]


def test_only_the_fragile_layer_stays_float_and_the_figures_are_evals(bundle, dataset, cli):
    result = json.loads(cli("calibrate", bundle.path, dataset, "--json").stdout)
    assert (result["within_budget"], result["float_layers"], result["measure"]) == (True, ["fragile"], "map50_95")
    assert 0.99 < result["int8_mac_share"] < 1 and result["sensitivity"][0]["layers"] == ["fragile"]
    assert result["interval"][0] <= result["drop"] <= min(result["interval"][1], 1)
    assert result["worst_class"]["name"] in COLOURS and result["worst_source"]["name"] == "colours"
    for precision in "fp32", "int8":
        with Detector(bundle.path, "cpu", precision, **EVAL_SETTINGS) as detector:
            assert evaluate(detector, open_dataset(dataset), "val").map50_95 == result[precision]["map50_95"]
    assert set(contents(bundle.path)) == {"model.json", "probe.npz", "fp32.onnx", "int8.onnx"}
    assert Bundle.open(bundle.path).calibration["within_budget"] is True
    assert "colours" not in (bundle.path / "model.json").read_text()


def test_an_impossible_budget_exits_1_and_leaves_the_bundle(bundle, dataset, cli, tmp_path):
    write_pictures(tmp_path / "pictures", range(30))
    calibrate(bundle, dataset)
    before, page = contents(bundle.path), (tmp_path / "bundle-int8.html").read_bytes()
    result = cli("calibrate", bundle.path, tmp_path / "pictures", "--max-drop", 0, code=1)
    assert "Use FP16" in result.stderr and contents(bundle.path) == before
    assert (tmp_path / "bundle-int8.html").read_bytes() == page and "bundle-int8-failed.html" in result.stderr


def test_the_same_inputs_give_the_same_graph_and_statistics_are_kept(bundle, dataset, tmp_path):
    def run(**options):
        stages = set()
        report = calibrate(bundle.path, dataset, progress=lambda stage, *_: stages.add(stage), **options)
        return report.bundle.read_graph("int8"), bool(stages & {"Ranking layers", "Measuring activations"})

    graph, measured = run()
    stricter, measured_again = run(max_drop=0.01)
    assert measured and stricter != graph and not measured_again and not run(max_drop=50)[1]
    assert run() == (graph, False)
    (tmp_path / "bundle-int8.npz").write_bytes(b"PK\x03\x04 cut short")
    assert run() == (graph, True)
    assert run(pictures=10)[1] and run(pictures=10, method="minmax")[1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_without_labels_the_measure_is_called_agreement(tmp_path):
    bundle = detector_bundle(tmp_path / "bundle", fixed_batch=2)
    write_pictures(tmp_path / "pictures", range(30))
    video = write_video(tmp_path / "clip.mp4", map(colour_frame, range(100, 160)))
    result = calibrate(bundle, [tmp_path / "pictures", video]).to_json()
    assert (result["within_budget"], result["measure"], result["int8"]) == (True, "agreement", None)
    assert [source["name"] for source in result["sources"]] == ["pictures", "clip.mp4"]


@pytest.mark.parametrize("count", [1, 60])
def test_an_empty_road_cannot_tell(bundle, tmp_path, count):
    road = np.random.default_rng(0).integers(100, 140, (count, 120, 160, 1), np.uint8).repeat(3, axis=3)
    report = calibrate(bundle, write_video(tmp_path / "road.mp4", road))
    assert report.within_budget is None and "cannot tell" in report.verdict and report.page.is_file()
    assert report.bundle.calibration["within_budget"] is None and "int8" in report.bundle.precisions


def test_a_video_is_sampled_along_its_length_with_whole_stretches_held_out(tmp_path):
    setting, held = origins(write_video(tmp_path / "clip.mp4", map(colour_frame, range(400))), most=(20, 30))
    first, second = (np.array([int(origin.name.split()[1]) for origin in part]) for part in (setting, held))
    assert (set(first // 20), set(second // 20)) == (set(range(0, 20, 2)), set(range(1, 20, 2)))
    assert np.abs(first[:, None] - second).min() > 6
    assert [origin.stretch for origin in held] == (second // 20).tolist()


def test_the_test_split_is_never_used(dataset, tmp_path):
    unlabelled = shutil.copytree(dataset, tmp_path / "copy", ignore=shutil.ignore_patterns("labels", "*.yaml"))
    for source in dataset, unlabelled:
        setting, held = origins(source)
        assert sorted(int(origin.name[:3]) for origin in setting + held) == list(range(45))
    for path in dataset / "test", dataset / "test" / "images", unlabelled / "test" / "images" / "045.png":
        with pytest.raises(LookonceError, match="test split"):
            origins(path)


def test_a_dataset_with_no_validation_split_still_has_enough_to_judge_on(dataset):
    assert [len(part) for part in origins(dataset / "train")] == [10, 10]


def test_a_copy_of_a_picture_that_sets_scales_does_not_judge(dataset, tmp_path):
    write_pictures(tmp_path / "copies", SPLITS["train"], "copy {}.png")
    setting, held = origins(dataset, tmp_path / "copies")
    assert len(setting) == 20 and {origin.source for origin in held} == {"colours"}


def test_a_small_source_is_not_drowned_and_seeds_draw_other_pictures(tmp_path):
    write_pictures(tmp_path / "large", range(80))
    loose = write_pictures(tmp_path / "small", range(100, 106))
    (tmp_path / "large" / "000.png").write_bytes(b"junk")
    draws = [origins(tmp_path / "large", *loose, most=(10, 10), seed=seed)[0] for seed in (0, 0, 1)]
    assert sum(origin.source == "single pictures" for origin in draws[0]) == 3
    assert draws[0] == draws[1] != draws[2]


def test_another_models_labels_are_set_aside(dataset, tmp_path, caplog):
    report = calibrate(detector_bundle(tmp_path / "bundle", ("x", "y", "z")), dataset)
    assert report.loss.measure == "agreement" and "are not used" in caplog.text


def test_the_spool_gives_back_the_runtimes_own_input():
    for spec in (
        InputSpec(64, 96),
        InputSpec(50, 50, "stretch", channels="bgr", scale=1),
        InputSpec(8, 8, scale=1 / 256),
    ):
        spool = Spool(spec, io.BytesIO())
        pictures = [spool.add(Origin("", "", 0, False), colour_frame(seed)) for seed in (0, 1)]
        np.testing.assert_array_equal(spool.input(pictures[0]), preprocess(spec, colour_frame(0))[0])


def test_memory_does_not_grow_with_the_pictures_that_set_scales(bundle, tmp_path):
    write_pictures(tmp_path / "pictures", range(280))
    peaks = []
    for pictures in 8, 40, 120:  # the first warms up; the others are above the 32 whose detections the search keeps
        tracemalloc.start()
        calibrate(bundle, tmp_path / "pictures", pictures=pictures, held_out=10)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 80 * 3 * 64 * 64 / 2


def test_names_in_the_page_stay_text(tmp_path):
    attack = '"><img src=x onerror=alert(1)>'
    bundle = detector_bundle(tmp_path / "<i>", (attack, "</title><script>b", "c"))
    write_dataset(tmp_path / "<b>", bundle, {"train": range(8), "val": range(8, 28)})
    write_pictures(tmp_path / "<u>", range(30, 34), "<em>{}.png")
    tags, links, texts = set(), [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            links.extend(value for name, value in attrs if name in ("src", "href"))

        def handle_data(self, data):
            texts.append(data)

    Page().feed(calibrate(bundle, [tmp_path / "<b>", tmp_path / "<u>"]).page.read_text())
    assert not tags & {"script", "img", "i", "b", "u", "em"} and {attack, "<b>", "<u>"} <= set(texts)
    assert len(links) == 12 and all(link.startswith("data:image/jpeg") for link in links)
    assert {"mAP50-95 by object size", "Shift in confidence", "Layer sensitivity", "Trade-off"} <= set(texts)


def test_an_int8_graph_that_came_with_the_model_is_kept_unless_asked(bundle, dataset):
    bundle.with_int8(b"the model's own", {"source": "model", "within_budget": None}, {})
    with pytest.raises(LookonceError, match="--overwrite"):
        calibrate(bundle.path, dataset)
    assert calibrate(bundle.path, dataset, overwrite=True).within_budget


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing", {}, "does not exist"),
        ("empty", {}, "no pictures or videos"),
        ("notes.txt", {}, "another kind"),
        ("junk.mp4", {}, "cannot be read"),
        ("junk.jpg", {}, "No picture"),
        ("empty", {"max_drop": -1}, "--max-drop"),
        ("empty", {"max_drop": float("nan")}, "--max-drop"),
        ("empty", {"method": "best"}, "--method"),
        ("empty", {"pictures": 0}, "--pictures"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(bundle, tmp_path, name, options, message):
    (tmp_path / "empty").mkdir()
    for junk in "notes.txt", "junk.mp4", "junk.jpg":
        (tmp_path / junk).write_text("junk")
    before = contents(bundle.path), set(tmp_path.iterdir())
    with pytest.raises(LookonceError, match=message):
        calibrate(bundle, tmp_path / name, **options)
    assert (contents(bundle.path), set(tmp_path.iterdir())) == before
