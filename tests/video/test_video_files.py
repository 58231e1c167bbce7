"""Reading and writing files, and the loop over them."""

import struct
import threading

import av
import cv2
import numpy as np
import pytest

from lookonce import Frame, LookonceError
from lookonce.video import Source, Streams, VideoWriter, count_frames, draw_boxes, read_video
from lookonce.video.capture import Thinner, cropped, turned
from tests.cameras import patch_frame, require_gstreamer, write_clip


def results_of(detector, *sources):
    with Streams(detector, sources) as streams:
        return list(streams)


def centre(found):
    return ((found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2).mean(axis=0)


@pytest.fixture(params=["builtin", "gstreamer"])
def decoder(request):
    if request.param == "gstreamer":
        require_gstreamer()
    return request.param


@pytest.mark.parametrize("name", ["clip.mp4", "12:30 ! x.mkv", "clip.mov"])
def test_what_is_written_reads_back_as_h264_in_its_colours(tmp_path, name):
    path = write_clip(tmp_path / name, frames=5, width=127, height=95)
    with av.open(f"file:{path}") as video:
        stream = video.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, video.duration) == ("h264", "yuv420p", 200_000)
    frames = list(read_video(path))
    assert len(frames) == count_frames(path) == 5
    assert frames[0].shape == (96, 128, 3)
    assert np.allclose(frames[0][32, 16], (0, 0, 255), atol=6)
    assert np.allclose(frames[0][80, 100], 110, atol=4)
    assert np.array_equal(list(read_video(path, [3, 1])), [frames[1], frames[3]])


def test_a_frame_of_another_size_is_fitted_in(tmp_path):
    with VideoWriter(tmp_path / "a.mp4") as writer:
        writer.write(patch_frame())
        writer.write(np.full((200, 100, 3), 200, np.uint8))
    _, fitted = read_video(tmp_path / "a.mp4")
    assert fitted[48, 10].max() < 10 < 190 < fitted[48, 64].min()


def test_a_file_loses_no_frame(detector, tmp_path, decoder):
    path = write_clip(tmp_path / "a ! b.mp4", frames=20)
    results = results_of(detector, Source(path, decoder=decoder))
    assert [(result.source, result.index) for result in results] == [(str(path), index) for index in range(20)]
    assert [result.time for result in results] == pytest.approx(np.arange(20) / 25, abs=1e-4)
    for result in results:  # after the run, so no later frame has changed an earlier one
        assert np.allclose(centre(result.detections), (16 + 4 * result.index, 32), atol=6)
        assert np.array_equal(result.detections.xyxy, detector(result.frame).xyxy)


def test_the_real_video_gives_opencvs_frames(shared):
    path = shared / "data/videos/car-detection.mp4"
    assert count_frames(path) == 377
    assert np.allclose(next(read_video(path)), cv2.VideoCapture(str(path)).read()[1], atol=3)


def test_a_phones_rotation_tag_is_obeyed(detector, tmp_path, decoder):
    content = write_clip(tmp_path / "a.mp4", frames=2).read_bytes()
    upright, clockwise = (struct.pack(">5i", a << 16, b << 16, 0, -b << 16, a << 16) for a, b in ((1, 0), (0, 1)))
    track = content.rindex(b"tkhd")
    (tmp_path / "a.mp4").write_bytes(content[:track] + content[track:].replace(upright, clockwise, 1))
    first, _ = results_of(detector, Source(tmp_path / "a.mp4", decoder=decoder))
    assert (first.frame.width, first.frame.height) == (96, 128)
    assert np.allclose(centre(first.detections), (64, 16), atol=6)


def test_bad_files_are_named_and_the_rest_go_on(detector, tmp_path, decoder):
    content = write_clip(tmp_path / "a.mkv", frames=75).read_bytes()
    (tmp_path / "a.mkv").write_bytes(content[: len(content) // 2])
    (tmp_path / "b.jpg").write_text("not a picture")
    (tmp_path / "c.mp4").touch()
    cv2.imwrite(str(tmp_path / "d.png"), patch_frame())
    with Streams(detector, Source(tmp_path, decoder=decoder)) as streams:
        names = [result.path.name for result in streams]
    assert 0 < names.count("a.mkv") < 75
    assert names[-1] == "d.png"
    assert [failure.split()[0] for failure in streams.failures] == [
        str(tmp_path / name) for name in ("a.mkv", "b.jpg", "c.mp4")
    ]


def test_alpha_16_bit_and_grey_pictures(detector, tmp_path):
    frame = patch_frame()
    cv2.imwrite(str(tmp_path / "1.png"), cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA))
    cv2.imwrite(str(tmp_path / "2.png"), frame.astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "3.png"), frame[..., 0])
    alpha, deep, grey = (result.frame.pixels for result in results_of(detector, tmp_path))
    assert np.array_equal(alpha, frame)
    assert np.array_equal(deep, frame)
    assert np.array_equal(grey, frame[..., [0, 0, 0]])


def test_photos_are_turned_by_their_exif_tag(detector, shared):
    first, *others = (result.frame.pixels.astype(int) for result in results_of(detector, shared / "data/exif"))
    assert [np.abs(other - first).mean() < 10 for other in others] == [True, True]


@pytest.mark.parametrize(
    ("options", "size", "expected"),
    [
        ({"crop": "64,32,64,64"}, (128, 96), (96, 64)),
        ({"crop": (64, 32, 999, 999)}, (128, 96), (96, 64)),
        ({"rotate": 90}, (96, 128), (32, 96)),
        ({"rotate": 180, "crop": "0,0,64,64"}, (128, 96), (32, 32)),
        ({"frame_size": "256x192"}, (256, 192), (192, 128)),
    ],
)
def test_boxes_are_in_the_whole_frames_pixels(detector, tmp_path, options, size, expected):
    cv2.imwrite(str(tmp_path / "a.png"), patch_frame(left=80, top=48))
    (result,) = results_of(detector, Source(tmp_path / "a.png", **options))
    assert (result.frame.width, result.frame.height) == size
    assert np.allclose(centre(result.detections), expected, atol=6)


@pytest.mark.parametrize(("form", "shape"), [("nv12", (18, 16)), ("yuyv", (12, 16, 2)), ("bgrx", (12, 16, 4))])
def test_other_formats_turn_and_crop_as_bgr_does(form, shape):
    frame = Frame(np.random.default_rng(0).integers(0, 256, shape, np.uint8), form, "bt709")
    assert np.array_equal(turned(frame, 270).to_bgr(), np.rot90(frame.to_bgr()))
    part, (left, top) = cropped(frame, (3, 5, 6, 100))
    assert part.format == form
    assert np.array_equal(part.to_bgr(), frame.to_bgr()[top:, left : left + part.width])
    with pytest.raises(LookonceError, match="outside the frame of 16x12"):
        cropped(frame, (16, 0, 4, 4))


@pytest.mark.parametrize(("fps", "kept"), [(None, 300), (30, 300), (60, 300), (20, 200), (1, 10)])
def test_thinning_a_jittery_30_fps_source(fps, kept):
    times = np.arange(300) / 30 + np.random.default_rng(0).uniform(-0.005, 0.005, 300)
    assert sum(map(Thinner(fps).keeps, times)) == pytest.approx(kept, abs=1)


@pytest.mark.parametrize("batch_size", [1, 3])
def test_overlapped_calls_as_on_a_gpu_keep_each_frame_with_its_boxes(detector, tmp_path, monkeypatch, batch_size):
    monkeypatch.setattr(detector, "device", "cuda:0")
    if batch_size > 1:
        monkeypatch.setattr(detector, "batch_size", batch_size)
        monkeypatch.setattr(detector, "batch", lambda frames: [detector(frame) for frame in frames])
    results = results_of(detector, write_clip(tmp_path / "a.mp4", frames=20))
    assert [result.index for result in results] == list(range(20))
    assert all(np.array_equal(result.detections.xyxy, detector(result.frame).xyxy) for result in results)


def test_a_name_that_is_not_utf8(detector, tmp_path, decoder):
    assert len(results_of(detector, Source(write_clip(tmp_path / "caf\udce9.mp4"), decoder=decoder))) == 12


def test_leaving_early_ends_the_threads(detector, tmp_path):
    before = set(threading.enumerate())
    with Streams(detector, write_clip(tmp_path / "a.mp4", frames=40)) as streams:
        assert next(iter(streams)).index == 0
    assert set(threading.enumerate()) <= before


def test_drawing_leaves_the_frame_alone(detector):
    frame = patch_frame()
    found = detector(frame)[0]
    drawn = draw_boxes(frame, found)
    left, _, right, bottom = found.xyxy[0].round().astype(int)
    assert np.array_equal(frame, patch_frame())
    assert (drawn[bottom, left:right] != frame[bottom, left:right]).any(axis=1).all()
