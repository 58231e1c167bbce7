"""Reading picture files."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from lookonce.pictures import picture_size, read_picture


@pytest.mark.parametrize("suffix", ["webp", "png"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_picture_is_turned_by_its_tag(tmp_path, suffix, orientation, quarter_turns):
    rgb, exif = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(rgb).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    upright = np.rot90(rgb, quarter_turns)[..., ::-1]
    np.testing.assert_array_equal(read_picture(path), upright)
    assert picture_size(path) == upright.shape[:2]


def test_threads_that_read_pictures_leave_a_programs_warnings_on(tmp_path, monkeypatch):
    """The first thread to enter leaves first, so the second puts back the filters that the first had set."""
    path, open_picture = tmp_path / "a.png", Image.open
    Image.new("RGB", (64, 64)).save(path)
    inside, released = threading.Semaphore(0), [threading.Event(), threading.Event()]
    turns = iter(released)

    def held_open(file):
        turn = next(turns)
        inside.release()
        turn.wait()
        return open_picture(file)

    monkeypatch.setattr(Image, "open", held_open)
    with warnings.catch_warnings(record=True) as seen, ThreadPoolExecutor(2) as pool:
        warnings.simplefilter("always")
        reads = [(pool.submit(picture_size, path), inside.acquire())[0] for _ in released]
        for turn, read in zip(released, reads, strict=True):
            turn.set()
            assert read.result() == (64, 64)
        warnings.warn("the program's own", stacklevel=1)
    assert [str(one.message) for one in seen] == ["the program's own"]
