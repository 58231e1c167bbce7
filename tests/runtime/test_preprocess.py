import numpy as np
import pytest

from lookonce import Frame, LookonceError
from lookonce.pictures import picture_size, read_picture
from lookonce.preprocess import place, preprocess
from lookonce.spec import InputSpec


@pytest.mark.parametrize(
    ("settings", "frame", "rectangle"),
    [
        ({}, (1080, 1920), (140, 0, 360, 640)),
        ({}, (1000, 337), (0, 212, 640, 216)),
        ({}, (639, 640), (0, 0, 639, 640)),
        ({"align": "top_left", "rounding": "down"}, (1000, 337), (0, 0, 640, 215)),
        ({"resize": "stretch"}, (10, 999), (0, 0, 640, 640)),
        ({}, (1, 5000), (319, 0, 1, 640)),
    ],
)
def test_placement(settings, frame, rectangle):
    at = place(InputSpec(640, 640, **settings), *frame)
    assert (at.top, at.left, at.height, at.width) == rectangle


def test_channels_scale_and_padding_replace_all_that_was_there():
    frame = np.full((2, 4, 3), (10, 20, 30), np.uint8)
    planes, _ = preprocess(InputSpec(4, 4, scale=0.5), frame, out=np.full((3, 4, 4), np.nan, np.float32))
    assert planes[:, :, 0].tolist() == [[57, 15, 15, 57], [57, 10, 10, 57], [57, 5, 5, 57]]
    assert preprocess(InputSpec(4, 4, channels="bgr", scale=1), frame)[0][:, 1, 1].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("matrix", "full_range", "red"),
    [
        ("bt601", False, (81, 90, 240)),
        ("bt709", False, (63, 102, 240)),
        ("bt601", True, (76, 85, 255)),
        ("bt709", True, (54, 99, 255)),
    ],
)
def test_each_standards_red_is_red(matrix, full_range, red):
    y, u, v = red
    nv12 = Frame(np.array([[y, y], [y, y], [u, v]], np.uint8), "nv12", matrix, full_range)
    yuyv = Frame(np.array([[[y, u], [y, v]]], np.uint8), "yuyv", matrix, full_range)
    for frame in nv12, yuyv:
        assert np.abs(frame.to_bgr().astype(int) - (0, 0, 255)).max() <= 1


@pytest.mark.parametrize(("shape", "name"), [((4, 4), "nv12"), ((6, 3), "nv12"), ((4, 3, 2), "yuyv"), ((4, 4), "rgb")])
def test_impossible_frames(shape, name):
    with pytest.raises(LookonceError, match=name):
        Frame(np.zeros(shape, np.uint8), name)


def test_pictures_are_turned_by_their_exif_tag(shared):
    upright, *others = sorted((shared / "data/exif").glob("*.jpg"))
    for path in others:
        picture = read_picture(path)
        assert picture.shape[:2] == picture_size(path) == picture_size(upright)
        assert np.abs(picture.astype(int) - read_picture(upright)).mean() < 5
