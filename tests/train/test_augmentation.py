import time
from dataclasses import replace
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch

from lookonce import LookonceError
from lookonce.spec import InputSpec
from lookonce_data import open_dataset
from lookonce_train.augment import Augmenter, Flips, MosaicAugmenter, PaperAugmenter, WholeMosaicAugmenter
from lookonce_train.batches import PictureCache, batches, work_ahead
from lookonce_train.detection import size_for
from lookonce_train.losses.boxes import IGNORED
from lookonce_train.machine import Machine
from lookonce_train.models.architecture import preset


@pytest.fixture(scope="module")
def samples(blocks):
    return open_dataset(blocks).split("train")


@pytest.mark.parametrize("augmenter", [Augmenter, MosaicAugmenter, PaperAugmenter, WholeMosaicAugmenter])
@pytest.mark.parametrize("fraction", [0.0, 0.95])
def test_boxes_stay_on_their_objects(samples, augmenter, fraction):
    make = augmenter(samples, InputSpec(96, 160), Flips(vertical=True))
    pictures, picture, xyxy, class_id = make(range(16), np.random.default_rng(0), fraction)

    rgb = pictures.numpy().astype(int)
    painted = [rgb[..., 0] - rgb[..., 1] > 70, rgb[..., 1] - rgb[..., 0] > 70]  # red, green
    unexplained = painted[0] | painted[1]
    assert (class_id != IGNORED).sum() >= 24
    for owner, box, label in zip(picture.tolist(), xyxy.round().int().tolist(), class_id.tolist(), strict=True):
        x1, y1, x2, y2 = box
        unexplained[owner, max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
        assert label == IGNORED or painted[label][owner, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
    assert unexplained.sum() < 0.01 * (painted[0] | painted[1]).sum()  # slivers at a tile's edge have no box


@pytest.mark.parametrize("flip", [False, True])
def test_flips_can_be_turned_off(samples, flip):
    make = PaperAugmenter(samples, InputSpec(64, 64), Flips(horizontal=flip))
    labels = [make.compose(0, np.random.default_rng(seed), 0)[1] for seed in range(20)]
    assert any(each[0, 0] > each[1, 0] for each in labels if len(each) == 2) == flip


def test_difficult_objects_and_crowds_are_not_targets(samples):
    sample = replace(samples[0], difficult=np.array([True, False]), crowd=np.array([False, True]))
    class_id = PaperAugmenter([sample], InputSpec(64, 64), Flips())([0, 0], np.random.default_rng(0), 0)[3]
    assert set(class_id.tolist()) == {IGNORED}


def test_processes_share_each_epoch_out():
    def make(chosen, random, fraction):
        return torch.zeros(len(chosen), 1, 1, 3, dtype=torch.uint8), torch.tensor(chosen)

    loaders = [batches(make, 12, 3, 0, 0, float, Machine(torch.device("cpu"), None, rank, 2)) for rank in range(2)]
    seen = [index for loader in loaders for _, chosen in islice(loader, 2) for index in chosen.tolist()]
    assert sorted(seen) == list(range(12))


def test_threads_that_work_ahead_keep_the_order():
    jobs = (partial(lambda index: time.sleep(0.01 * (index % 3)) or index, index) for index in count())
    assert list(islice(work_ahead(jobs, 4), 10)) == list(range(10))


def test_one_damaged_picture_is_left_out_but_most_are_an_error(samples, tmp_path, caplog):
    (cut := tmp_path / "cut.png").write_bytes(samples[0].path.read_bytes()[:200])
    cache = PictureCache([cut, samples[0].path, cut], lambda height, width: (height // 2, width // 2), 1)
    assert cache[0] is None
    assert "cut.png" in caplog.text
    assert cache[1].shape == (36, 48, 3)
    with pytest.raises(LookonceError, match="Most of the training pictures"):
        cache[2]


@pytest.mark.parametrize(
    ("side", "box", "expected"), [(1000, 300, 320), (1000, 50, 448), (1000, 5, 640), (400, 5, 384)]
)
def test_the_default_size_grows_for_small_objects(samples, side, box, expected):
    sample = replace(samples[0], height=side, width=side, xyxy=np.float32([[0, 0, box, box]] * 2))
    assert size_for(preset("nano"), [sample]) == (expected, expected)
