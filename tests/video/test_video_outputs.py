"""What a run saves, where, and within what cap."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from lookonce import LookonceError
from lookonce.video import Source, Streams, VideoWriter, count_frames, parse_sources, read_video
from lookonce.video.inputs import list_inputs
from lookonce.video.outputs import Outputs, Recorder
from lookonce.video.rotation import find_numbered
from lookonce.video.saving import Saver
from lookonce.video.targets import plan_saving
from tests.cameras import PATIENCE_S, MjpegCamera, patch_frame, until, wait_for, write_clip


def record(detector, sources, done=None, **outputs):
    inputs = list_inputs(parse_sources(sources))
    with (
        closing(Recorder(Outputs(**outputs), inputs)) as recorder,
        Streams(detector, inputs) as streams,
        ThreadPoolExecutor() as pool,
    ):
        recording = pool.submit(recorder.record, streams)
        try:
            wait_for(lambda: recording.done() or (done and done(streams)))
        finally:
            streams.stop()
        recording.result()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


@pytest.fixture
def media(tmp_path):
    """Pictures and clips whose names clash."""
    for folder in "in/a", "in/b":
        (tmp_path / folder).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / folder / "x.jpg"), patch_frame())
        write_clip(tmp_path / folder / "v.mp4", frames=2)
    cv2.imwrite(str(tmp_path / "in/b/x-2.jpg"), patch_frame())
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("source", "save", "names"),
    [
        (".", "", ["v-2.mp4", "v.mp4", "x-2.jpg", "x-3.jpg", "x.jpg"]),
        (".", "o.mp4", ["o-v-2.mp4", "o-v.mp4", "o.mp4"]),
        ("a/v.mp4", "o.mp4", ["o.mp4"]),
        ("a/v.mp4", "o.png", ["o.000000.png", "o.000001.png"]),
        ("a/x.jpg", "o.png", ["o.png"]),
        ("*/x.jpg", "o.png", ["o-x-2.png", "o-x.png"]),
    ],
)
def test_no_two_outputs_share_a_name(detector, media, tmp_path, source, save, names):
    record(detector, media / source, save=tmp_path / "out" / save)
    assert names_in(tmp_path / "out") == names
    if source == "." and save:
        assert [count_frames(tmp_path / "out" / name) for name in names] == [2, 2, 3]


@pytest.mark.parametrize("output", ["save", "jsonl", "link", "folder"])
def test_an_input_is_never_overwritten(detector, media, output):
    clip = media / "a/v.mp4"
    content = clip.read_bytes()
    (media / "link.mp4").hardlink_to(clip)
    outputs = {"link": {"save": media / "link.mp4"}, "folder": {"save": clip.parent}}.get(output, {output: clip})
    with pytest.raises(LookonceError, match="is an input of this run"):
        record(detector, clip, overwrite=True, **outputs)
    assert clip.read_bytes() == content


def test_other_files_are_replaced_only_when_asked(detector, media):
    clip, other = media / "a/v.mp4", media / "b/v.mp4"
    for source in clip, Source(clip, replay=True):
        with pytest.raises(LookonceError, match="already exists"):
            record(detector, source, save=other)
    with pytest.raises(LookonceError, match="Two outputs"):
        record(detector, clip, save=media / "o.mp4", jsonl=media / "o.mp4")
    record(detector, clip, jsonl=other, overwrite=True)
    assert [json.loads(line)["frame"] for line in other.read_text().splitlines()] == [0, 1]


def test_a_piped_video_is_saved_whole(detector, tmp_path):
    content = write_clip(tmp_path / "v.mkv").read_bytes()
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        os.write(writing, content)
        os.close(writing)
        record(detector, f"/dev/fd/{reading}", save=tmp_path / "o.mp4")
    assert count_frames(tmp_path / "o.mp4") == 12


def test_clean_frames_have_nothing_drawn(detector, tmp_path):
    clip = write_clip(tmp_path / "v.mp4", frames=60)
    record(detector, clip, collect=tmp_path / "out", collect_every_s=1)
    assert names_in(tmp_path / "out") == ["v.000000.jpg", "v.000025.jpg", "v.000050.jpg"]
    (frame,) = read_video(clip, [25])
    assert np.abs(cv2.imread(str(tmp_path / "out/v.000025.jpg")).astype(int) - frame).mean() < 1


def test_live_outputs_stay_under_the_cap_across_runs(detector, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    folders = {name: tmp_path / name for name in ("jsonl", "save", "collect")}
    outputs = {"jsonl": folders["jsonl"] / "o.jsonl", "save": folders["save"] / "o.mp4", "collect": folders["collect"]}
    series = outputs["jsonl"], outputs["save"], folders["collect"] / "a.jpg"

    def reached(number):
        return lambda _: all(max(find_numbered(path), default=0) >= number for path in series)

    with MjpegCamera(lambda n: noise[n % 8] | np.uint8([0, 0, 255]), 300) as camera:
        for number in 15, 30:
            record(detector, f"a={camera.url}", reached(number), max_size_mb=0.1, collect_every_s=0.001, **outputs)
    for folder in folders.values():
        assert 50_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 100_000
        assert not any(folder.glob("*.000000.*"))
    assert all(list(read_video(path)) for path in folders["save"].glob("o*"))
    lines = [json.loads(line) for name in names_in(folders["jsonl"]) for line in (folders["jsonl"] / name).open()]
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)


def test_a_camera_that_changes_size_starts_a_new_video(detector, tmp_path):
    with MjpegCamera() as camera:

        def resized(streams):
            stats = streams.stats["../a b"]
            if stats.frames > 2:
                camera.frame = lambda n: patch_frame(width=64)
            return any((tmp_path / "out").glob("*.000000.mp4"))

        record(detector, Source(camera.url, "../a b"), resized, save=tmp_path / "out")
    assert names_in(tmp_path / "out") == ["a_b.000000.mp4", "a_b.mp4"]
    assert [next(read_video(tmp_path / "out" / name)).shape[1] for name in names_in(tmp_path / "out")] == [128, 64]


def test_a_camera_that_was_away_all_night_starts_a_new_video(detector, media, tmp_path):
    inputs = list_inputs([Source(media / "a/x.jpg", replay=True)])
    with closing(Saver(plan_saving(inputs, tmp_path / "o.mp4"), 1e6)) as save, Streams(detector, inputs) as streams:
        result = next(iter(streams))
        for later_s in 0, 1, 40_000:  # MP4 cannot show one frame for that long
            save(replace(result, captured_s=result.captured_s + later_s))
    assert [count_frames(tmp_path / name) for name in ("o.000000.mp4", "o.mp4")] == [2, 1]


def test_a_stuck_encoder_does_not_stall_a_camera(detector, media, tmp_path, monkeypatch, caplog):
    free = threading.Event()
    monkeypatch.setattr(VideoWriter, "write", lambda *_: free.wait(PATIENCE_S))
    inputs = list_inputs([Source(media / "a/x.jpg", replay=True, fps=200)])
    with closing(Saver(plan_saving(inputs, tmp_path / "o.mp4"), 1e6)) as save, Streams(detector, inputs) as streams:
        until(streams, lambda result: save(result) or result.index == 20)
        free.set()
    assert "frames were not saved" in caplog.text
