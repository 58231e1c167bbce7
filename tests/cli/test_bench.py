"""`lookonce bench`, on a tiny bundle. These tests check what is reported, never how fast it is."""

import copy
import json
import threading
import time
from pathlib import Path

import cv2
import pytest

from lookonce import Detector
from lookonce.errors import LookonceError
from lookonce.video import Source, VideoWriter, count_frames, read_video
from lookonce_benchmarks.clip import write_clip
from lookonce_benchmarks.comparison import Baseline, compare
from lookonce_benchmarks.measure import measure
from lookonce_benchmarks.tables import Table, to_markdown
from lookonce_cli.workflows.bench import Workload, bench
from lookonce_export.plan import BuildError
from tests.bundles import COLOURS, colour_bundle, colour_frame
from tests.cli.test_eval_and_inspect import squares

QUICK = ("--device", "cpu", "--seconds", "0.2")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """With a second precision, whose graph is the same."""
    made = colour_bundle(tmp_path_factory.mktemp("bench") / "colours")
    return made.with_int8(made.read_graph("fp32"), {}, {}).path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    with VideoWriter(path, 25) as video:
        for seed in range(10):
            video.write(colour_frame(seed))
    return path


@pytest.fixture(scope="module")
def saved(cli, bundle, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved") / "out"
    printed = cli("bench", bundle, *QUICK, "--frame-size", "160x120", "--json", "--out", out).stdout
    assert json.loads(printed) == json.loads((out / "bench.json").read_text())
    return out


@pytest.fixture
def report(saved):
    return json.loads((saved / "bench.json").read_text())


def test_compares_every_precision(report):
    assert report["machine"]["versions"]["onnxruntime"]
    assert [(each["device"], each["precision"]) for each in report["results"]] == [("cpu", "fp32"), ("cpu", "int8")]
    for result in report["results"]:
        assert result["frame_size"] == [160, 120]
        assert result["fps"] == pytest.approx(result["frames"] / result["seconds"])
        assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p95"] <= result["latency_ms"]["p99"]
        assert list(result["stages_ms"]) == ["decode", "preprocess", "network", "nms"]


def test_writes_markdown_and_a_chart(saved):
    assert "\n| int8 | " in (saved / "bench.md").read_text()
    assert cv2.imread(str(saved / "bench.png")).std() > 0


def test_the_made_up_clip_is_a_whole_video(tmp_path):
    path = write_clip(tmp_path, 64, 48)
    frames = list(read_video(path))
    assert len(frames) == count_frames(path) == 900
    assert (frames[0] == frames[30]).all()
    assert (frames[0] != frames[1]).any()


def test_counts_the_frames_that_the_detector_really_ran(bundle, clip):
    """A short clip comes round again, and neither the warm-up nor the stages' pass is counted."""
    finished_s = []

    class Watched(Detector):
        def batch(self, frames):
            time.sleep(0.005)
            found = super().batch(frames)
            finished_s.append(time.monotonic())
            return found

    with Watched(bundle, "cpu") as detector:
        result = measure(detector, Source(str(clip)), seconds=0.4)
    window_s = finished_s[-2] - finished_s[-2 - result["frames"]]  # the last frame only ends the run
    assert len(finished_s) >= result["frames"] + 4
    assert result["seconds"] == pytest.approx(window_s, abs=0.1)
    assert result["seconds"] >= 0.4
    assert result["latency_ms"]["p50"] >= 5
    assert result["boxes_per_frame"] > 0


def test_a_slow_detector_drops_frames_of_each_stream(bundle, clip):
    class Slow(Detector):
        def batch(self, frames):
            time.sleep(0.1)
            return super().batch(frames)

    threads = threading.active_count()
    with Slow(bundle, "cpu") as detector:
        result = measure(detector, Source(str(clip)), seconds=0.8, streams=2)
    assert (result["camera_fps"], result["keeps_up"]) == (25, False)
    assert [stream["name"] for stream in result["per_stream"]] == ["stream 1", "stream 2"]
    assert all(stream["dropped"] > 0 and stream["fps"] <= 10 for stream in result["per_stream"])
    assert result["capture_latency_ms"]["p50"] > result["latency_ms"]["p50"]
    assert threading.active_count() <= threads + 1  # the cancelled timer may still be ending


def test_prints_streams_and_accuracy(cli, bundle, clip, tmp_path):
    frame = colour_frame(0, 64, 64)
    with Detector(bundle, "cpu", iou=0.65) as detector:
        found = detector(frame)
    (tmp_path / "images/val").mkdir(parents=True)
    (tmp_path / "labels/val").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "images/val/a.png"), frame)
    rows = zip(found.class_id, found.xyxy / 64, strict=True)
    labels = [f"{c} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}" for c, (x1, y1, x2, y2) in rows]
    (tmp_path / "labels/val/a.txt").write_text("\n".join(labels))
    (tmp_path / "data.yaml").write_text(f"val: images/val\nnames: {list(COLOURS)}")

    options = ("--source", clip, "--streams", "2", "--precision", "fp32", "--data", tmp_path)
    lines = cli("bench", bundle, *QUICK, *options).stdout.splitlines()
    first_row = next(line for line in lines if "fp32, 2 streams" in line)
    assert first_row.split()[-2:] == ["1.000", "1.000"]
    assert any("stream 2" in line for line in lines)


def test_classes_that_differ_are_told_before_any_timing_and_can_be_paired(cli, bundle, clip, report, tmp_path):
    data, stages = squares(tmp_path / "data", ("navy", "red")), []
    with pytest.raises(LookonceError, match="lacks: navy"):
        bench(bundle, Workload(str(clip)), device="cpu", data=data, progress=lambda stage, *_: stages.append(stage))
    assert not any(stage.startswith("Timing") for stage in stages)

    report["results"][0]["map50_95"] = 0.75
    (tmp_path / "old.json").write_text(json.dumps(report))
    options = "--source", clip, "--data", data, "--map", "navy=blue", "--against", tmp_path / "old.json"
    rows = [line.split() for line in cli("bench", bundle, *QUICK, *options).stdout.splitlines()]
    assert [row[-1] for row in rows if row[:1] == ["fp32"]][::2] == ["1.000", "+0.250"]
    assert [row[-1] for row in rows if row[:1] == ["int8"]][::2] == ["1.000", "absent"]


def test_an_engine_that_does_not_build_is_named_and_tried_once(bundle, clip, tmp_path, monkeypatch):
    tried = []

    def open_detector(bundle, device, precision, progress, **settings):
        tried.append(precision)
        if precision == "int8":
            raise BuildError("no tactic")
        return Detector(bundle, device, precision, **settings)

    monkeypatch.setattr("lookonce_cli.workflows.bench.open_detector", open_detector)
    report = bench(bundle, Workload(str(clip), seconds=0.05), device="cpu", data=squares(tmp_path))
    assert (report["skipped"], tried.count("int8")) == ({"int8": "no tactic"}, 1)
    assert [(result["precision"], result["map50"]) for result in report["results"]] == [("fp32", pytest.approx(1))]


def test_a_camera_that_gives_nothing_is_an_error(bundle):
    with pytest.raises(LookonceError, match=r"Too few frames.*video99"):
        bench(bundle, Workload("/dev/video99", {"timeout_s": 0.1}, seconds=0.2), device="cpu")


def test_a_damaged_clip_is_an_error(bundle, tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    with pytest.raises(LookonceError, match=r"bad\.mp4 cannot be read"):
        bench(bundle, Workload(str(tmp_path / "bad.mp4")), device="cpu")


@pytest.mark.parametrize(
    ("fps", "p50", "regressed"), [(1, 1, False), (0.91, 1.09, False), (0.89, 1, True), (1, 1.11, True), (2, 0.5, False)]
)
def test_a_regression_is_a_change_past_the_limit(saved, report, fps, p50, regressed):
    report["results"][1]["fps"] *= fps
    report["results"][1]["latency_ms"]["p50"] *= p50
    same, changed = compare(report, Baseline.read(saved), 10)
    assert (same["regressed"], changed["regressed"]) == (False, regressed)
    assert changed["change"] == pytest.approx({"fps": fps - 1, "p50_ms": p50 - 1, "p99_ms": 0})


def test_a_regression_exits_1(cli, bundle, clip, report, tmp_path):
    report["results"][0]["fps"] = 1e9
    (tmp_path / "old.json").write_text(json.dumps(report), "utf-16")  # as PowerShell's > saves it
    options = ("--source", clip, "--precision", "fp32", "--against", tmp_path / "old.json", "--max-regression", "10")
    result = cli("bench", bundle, *QUICK, *options, code=1)
    assert "-100.0% from 1000000000" in result.stdout
    assert "was measured with source None" in result.stderr


def test_a_gate_with_nothing_to_compare_fails(bundle, clip, report, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({**report, "results": []}))
    workload = Workload(str(clip), seconds=0.05, precisions=["fp32"])
    assert bench(bundle, workload, device="cpu", against=tmp_path / "old.json", max_regression=10)["regressed"]


def test_unusable_baselines_are_refused(report, tmp_path):
    still = copy.deepcopy(report)
    still["results"][0]["fps"] = 0
    cases = [("[]", "cannot be compared"), ("{", "cannot be compared"), ("{}", "'format_version' is missing")]
    cases += [(json.dumps(still), "out of range"), (json.dumps({**report, "format_version": 2}), "Upgrade")]
    for text, message in cases:
        (tmp_path / "old.json").write_text(text)
        with pytest.raises(LookonceError, match=message):
            Baseline.read(tmp_path / "old.json")


@pytest.mark.parametrize(
    ("workload", "options", "message"),
    [
        ({"seconds": 0}, {}, "seconds is 0"),
        ({"streams": [0]}, {}, "streams is 0"),
        ({"precisions": ["fp16"]}, {}, "has no fp16 graph"),
        ({"source": "missing.mp4"}, {}, "does not exist"),
        ({"source": "/dev/video99", "streams": [2]}, {}, "expects a clip"),
        ({"source_options": {"frame_size": "720p"}}, {}, "WIDTHxHEIGHT"),
        ({}, {"max_regression": 5}, "--against"),
        ({}, {"split": "test"}, "--data"),
        ({}, {"out": Path(__file__) / "out"}, "is not a folder"),
    ],
)
def test_mistakes_are_told_before_any_timing(bundle, workload, options, message):
    with pytest.raises(LookonceError, match=message):
        bench(bundle, Workload(**workload), device="cpu", **options)


def test_does_not_overwrite_a_result(bundle, saved):
    with pytest.raises(LookonceError, match="already exists"):
        bench(bundle, out=saved)


def test_names_stay_text_in_markdown(report):
    report["workload"]["source"] = "<b>[a](b)|\n# c.mp4"
    assert r"\<b\>\[a\](b)\| \# c.mp4" in to_markdown(report)


def test_a_wide_table_is_turned_for_a_narrow_terminal():
    table = Table("", ["", "fps", "p50", "p99"], [["fp32", "1", "2", "3"]])
    assert table.fitted(80) == table
    assert table.fitted(20) == Table("", ("", "fp32"), [("fps", "1"), ("p50", "2"), ("p99", "3")])
