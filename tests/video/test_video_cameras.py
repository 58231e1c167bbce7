"""Live sources: real RTSP and MJPEG servers on loopback, GStreamer pipelines, and a made-up USB camera."""

import importlib.util
import logging
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import islice

import cv2
import numpy as np
import pytest

from lookonce import Detector, LookonceError
from lookonce.video import Source, Streams, choice, gstreamer, network, usb
from tests.cameras import (
    PATIENCE_S,
    AbsentCamera,
    MjpegCamera,
    RtspCamera,
    patch_frame,
    require_gstreamer,
    until,
    wait_for,
    write_clip,
)
from tests.conftest import ROOT

PASSWORD = "hun@t/er#2"


def watch(detector, *sources):
    return Streams(detector, sources, seconds=PATIENCE_S)


def first(detector, source, count=3):
    with watch(detector, source) as streams:
        results = list(islice(streams, count))
    assert [result.index for result in results] == list(range(count))
    return results


def is_red(result):
    return np.allclose(result.frame.to_bgr()[-8, 8], (0, 0, 255), atol=30) and set(result.detections.class_id) == {0}


@pytest.fixture(scope="module", params=["h264", "h265"])
def camera(request):
    require_gstreamer()
    with RtspCamera(codec=request.param, password=PASSWORD, audio=1) as camera:
        camera.login_url = camera.url.replace("//", f"//admin:{PASSWORD}@")
        yield camera


@pytest.fixture(params=["builtin", "gstreamer"])
def decoder(request):
    require_gstreamer()
    return request.param


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_rtsp(detector, camera, decoder, transport):
    began = time.time()
    for result in first(detector, Source(camera.login_url, decoder=decoder, transport=transport)):
        assert (result.source, result.live, is_red(result)) == (camera.url, True, True)
        assert began - 1 < result.time < time.time()


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_a_camera_that_is_joined_between_key_frames_gives_no_grey_frames(detector, decoder, codec):
    with RtspCamera(codec=codec, gop=40) as camera, watch(detector, camera.url) as earlier_viewer:
        next(iter(earlier_viewer))
        assert all(map(is_red, first(detector, Source(camera.url, decoder=decoder))))


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(detector, camera, decoder, caplog):
    wrong = Source(camera.url.replace("//", "//admin:hunter3@"), "door", decoder=decoder, timeout_s=PATIENCE_S)
    with watch(detector, wrong, "gst:videotestsrc is-live=true") as streams:
        until(streams, lambda _: streams.stats["door"].problem != "connecting")
    assert "door: the camera refused the user name or password" in caplog.text
    assert "hunter3" not in caplog.text


def test_a_camera_dies_returns_at_another_size_and_freezes_while_another_goes_on(detector, decoder):
    with RtspCamera() as camera, MjpegCamera() as other:
        door = Source(camera.url, "door", decoder=decoder, timeout_s=1)
        with watch(detector, door, Source(other.url, "other", timeout_s=PATIENCE_S)) as streams:
            stats = streams.stats["door"]

            def only_the_other_sends():
                until(streams, lambda _: not stats.up)
                # The door's last frame may still be waiting for its turn.
                return {result.source for result in list(islice(streams, 7))[2:]} == {"other"}

            before = until(streams, lambda result: result.source == "door")[-1]
            camera.kill()
            assert only_the_other_sends()
            camera.start(width=192)
            after = until(streams, lambda result: result.source == "door")[-1]
            assert (before.frame.width, after.frame.width, is_red(after)) == (128, 192, True)
            assert after.connection > before.connection
            camera.freeze()
            assert only_the_other_sends()
            camera.thaw()
            assert until(streams, lambda result: result.source == "door")[-1].connection > after.connection
            assert streams.stats["other"].reconnects == 0


def test_a_decoder_that_falls_behind_skips_to_a_key_frame(camera):
    with closing(network.read_network(Source(camera.login_url, timeout_s=PATIENCE_S), threading.Event())) as captures:
        skipped = until(islice(captures, 50), lambda capture: capture.skipped or time.sleep(0.8))[-1]
        assert np.allclose(skipped.frame().pixels[-8, 8], (0, 0, 255), atol=30)


def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted(detector, decoder):
    def numbered(n):
        return np.full((32, 32, 3), 20 * min(n, 10), np.uint8)

    with MjpegCamera(numbered) as camera, watch(detector, Source(camera.url, "a", decoder=decoder)) as streams:
        results, stats = iter(streams), streams.stats["a"]
        next(results)
        # A frame is counted as dropped a moment before its successor is there, so let the count rise a few times more.
        for _ in range(5):
            wait_for(lambda before=stats.dropped: stats.dropped > max(before, 11))
        newest = next(results)
    assert (newest.index, stats.frames) == (1, 2)
    assert np.allclose(newest.frame.to_bgr(), 200, atol=3)


@pytest.mark.parametrize("lengths", [True, False])
def test_a_picture_that_is_broken_off_is_not_passed_on(detector, decoder, lengths):
    noise = np.random.default_rng(0).integers(200, 256, (96, 128, 3), np.uint8)
    with (
        MjpegCamera(lambda n: noise // (1 + n) if n < 4 else None, cut=True, lengths=lengths) as camera,
        watch(detector, Source(camera.url, decoder=decoder)) as streams,
    ):
        results = until(streams, lambda result: result.connection >= 2)
    for result in results:
        top, bottom = np.split(result.frame.to_bgr(), [80])
        assert abs(top.mean() - bottom.mean()) < 5


def test_absent_cameras_yield_nothing_and_log_once(detector, caplog):
    with AbsentCamera() as absent:
        sources = f"rtsp://admin:hunter2@{absent.address}/s", "/dev/v4l/by-id/absent"
        with Streams(detector, sources, seconds=0.8) as streams:
            assert list(streams) == []
    assert streams.responsive
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) <= 2
    assert "hunter2" not in caplog.text


def test_cameras_share_batches_and_none_is_starved(detector, tmp_path, monkeypatch):
    clip, sizes = write_clip(tmp_path / "a.mp4"), []

    def slow_batch(frames):
        sizes.append(len(frames))
        time.sleep(0.03)
        return [detector(frame) for frame in frames]

    monkeypatch.setattr(detector, "batch_size", 2)
    monkeypatch.setattr(detector, "batch", slow_batch)
    with watch(detector, *(Source(clip, name, replay=True, fps=200) for name in "abc")) as streams:
        until(streams, lambda _: all(stats.frames >= 8 and stats.dropped for stats in streams.stats.values()))
    assert max(sizes) == 2
    assert not any(stats.reconnects for stats in streams.stats.values())


@pytest.mark.parametrize(
    ("caps", "form"),
    [
        ("NV12,colorimetry=bt709", "nv12"),
        ("NV12,colorimetry=bt601", "nv12"),
        ("NV12,colorimetry=1:4:0:0", "nv12"),
        ("YUY2,colorimetry=bt709", "yuyv"),
        ("BGRx", "bgrx"),
        ("BGR", "bgr"),
    ],
)
def test_a_pipelines_frames_keep_their_format_pitch_and_colours(detector, caps, form):
    require_gstreamer()
    pipeline = "gst:videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xffc83c28 ! video/x-raw,format=RGB"
    pipeline += f" ! videoconvert ! video/x-raw,width=130,height=98,format={caps} ! appsink drop=1"
    with watch(detector, pipeline) as streams:
        results = list(streams)
    assert [(result.frame.format, result.frame.width, result.frame.height) for result in results] == [
        (form, 130, 98)
    ] * 3
    assert np.allclose(results[0].frame.to_bgr(), (0x28, 0x3C, 0xC8), atol=3)


def test_a_pipeline_that_cannot_be_made_is_an_error_at_once(detector):
    require_gstreamer()
    with pytest.raises(LookonceError, match="no property") as raised:
        watch(detector, "gst:videotestsrc user-pw=hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def jetson(monkeypatch, request):
    """Software elements under the names of a Jetson's, so that its pipelines are chosen, linked and run."""
    require_gstreamer()
    _, gst, _ = gstreamer._libraries()
    stand_ins = {"nvv4l2decoder": ("decodebin", 0), "nvvidconv": ("videoconvert", 0)}
    if request.node.callspec.params["camera"] == "h264":
        # NVIDIA's rank, and like NVIDIA's it takes only a byte stream, which is not how MP4 and RTP carry H.264.
        stand_ins["nvv4l2decoder"] = "openh264dec", gst.Rank.PRIMARY + 11
    if gstreamer.has_hardware_decoder():
        stand_ins.clear()
    for name, (software, rank) in stand_ins.items():
        gst.Element.register(None, name, rank, gst.ElementFactory.make(software).__gtype__)
    monkeypatch.setattr(choice, "is_jetson", lambda: True)
    choice._hardware_decoder_is_usable.cache_clear()
    yield
    for name in stand_ins:
        gst.Registry.get().remove_feature(gst.ElementFactory.find(name))


def test_on_a_jetson_the_detector_gets_bgrx_or_nv12(detector, camera, jetson, tmp_path):
    (bgrx,) = first(detector, Source(camera.login_url), 1)
    (nv12,) = first(detector, Source(camera.login_url, yuv="bt601"), 1)
    assert (bgrx.frame.format, nv12.frame.format, is_red(bgrx), is_red(nv12)) == ("bgrx", "nv12", True, True)
    assert first(detector, write_clip(tmp_path / "a.mp4"), 12)[-1].frame.format == "bgrx"


def test_what_a_jetsons_elements_print_stays_off_stdout():
    require_gstreamer()
    program = """
import ctypes
from lookonce.video import gstreamer
gstreamer.is_jetson = lambda: True
gstreamer.has_hardware_decoder()
ctypes.CDLL(None).printf(b"GST_ARGUS: Creating output stream\\n")
ctypes.CDLL("libglib-2.0.so.0").g_print(b"Opening in BLOCKING MODE\\n")
print("{}")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout == "{}\n"
    assert "GST_ARGUS" in result.stderr and "BLOCKING" in result.stderr


def test_a_file_that_gstreamer_refuses_is_decoded_by_ffmpeg_with_a_warning(detector, monkeypatch, tmp_path, caplog):
    require_gstreamer()
    monkeypatch.setattr(gstreamer.pipelines, "_decoder", lambda *_: "identity error-after=1")
    results = first(detector, Source(str(write_clip(tmp_path / "a.mp4")), decoder="gstreamer"), 12)
    assert results[-1].frame.format == "bgr"
    assert "a.mp4: GStreamer cannot decode it" in caplog.text


def test_any_failure_of_the_receiver_is_the_cameras_problem(monkeypatch):
    def refuse(address, *_, **__):
        raise TypeError(f"cannot take {address}")

    monkeypatch.setattr(network.av, "open", refuse)
    with pytest.raises(LookonceError, match="cannot take") as raised:
        next(network.read_network(Source("rtsp://admin:hunter2@127.0.0.1/stream"), threading.Event()))
    assert "hunter2" not in str(raised.value)


def test_a_usb_camera_gives_raw_yuyv_and_is_reopened(detector, monkeypatch):
    opened = []

    class Camera(dict):
        def __init__(self, _source):
            opened.append(self)
            self.left = 3

        def set(self, name, value):
            self[name] = value
            return True

        def grab(self):
            time.sleep(0.01)
            self.left -= 1
            return self.left >= 0

        def retrieve(self):
            return True, np.tile(np.uint8([81, 90, 81, 240]), (1, 64 * 48 // 2))

        def release(self):
            self.released = True

    monkeypatch.setattr(usb, "_open", Camera)
    with watch(detector, Source("0", frame_size="64x48", fps=120)) as streams:
        result = until(streams, lambda result: result.connection)[-1]
    assert (result.frame.format, result.frame.width, is_red(result)) == ("yuyv", 64, True)
    assert (opened[0][cv2.CAP_PROP_FPS], opened[0].released) == (120, True)


def test_the_example_counts_crossings_on_two_cameras_through_a_reconnect(detector):
    pytest.importorskip("trackers", reason="needs `pip install --no-deps trackers`")
    spec = importlib.util.spec_from_file_location("count_crossings", ROOT / "examples/count_crossings.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)

    def walker(start, step):
        """One object crosses the middle, and then the connection ends."""
        return lambda n: patch_frame(start + step * n, 16, 64, 64, 8) if n < 32 else None

    with (
        Detector(detector.bundle, "cpu", max_detections=1) as one_box,
        MjpegCamera(walker(12, 1), 60) as east,
        MjpegCamera(walker(44, -1), 60) as west,
        watch(one_box, f"east={east.url}", f"west={west.url}") as streams,
    ):
        seen = []
        for result, direction in example.crossings(streams):
            seen.append((result.source, result.connection, direction))
            if all(len([each for each in seen if each[0] == name]) >= 2 for name in ("east", "west")):
                break
    assert {(name, direction) for name, _, direction in seen} == {("east", "right"), ("west", "left")}
    assert len(set(seen)) == len(seen) >= 4  # once a connection
