"""Which pictures training, calibration and scoring use."""

import logging

import pytest

from lookonce.errors import LookonceError
from lookonce_data import calibration_splits, evaluation_split, open_dataset, picture_marks, training_splits
from lookonce_data.summary import summarize
from tests.data.made_up import NAMES, picture, usual, write


def dataset_of(root, **splits):
    """A VOC set whose splits list these ranges of pictures."""
    for name, numbers in splits.items():
        write(root, [f"{number}.{suffix}" for number in numbers for suffix in ("jpg", "xml")])
        if name != "all":
            write(root, {f"ImageSets/Main/{name}.txt": "\n".join(map(str, numbers))})
    return open_dataset(root)


def numbers(split):
    return {int(sample.path.stem) for sample in split.samples}


def test_a_datasets_own_splits_are_the_defaults(tmp_path):
    dataset = dataset_of(tmp_path, train=[0, 1], valid=[2], trainval=[0, 1, 2], test=[3])
    assert list(map(numbers, training_splits(dataset))) == [{0, 1}, {2}]
    assert list(map(numbers, calibration_splits(dataset))) == [{0, 1}, {2}]
    assert numbers(evaluation_split(dataset)) == {2}
    assert numbers(evaluation_split(dataset, "all")) == {0, 1, 2, 3}
    learn, judge = training_splits(dataset, "trainval", "none")
    assert (numbers(learn), judge) == ({0, 1, 2}, None)
    with pytest.raises(LookonceError, match=r"no split 'tset'.* It has: train, val, trainval, test"):
        evaluation_split(dataset, "tset")


def test_a_made_up_split_is_said_and_stays_as_pictures_are_added(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    learn, judge = training_splits(dataset_of(tmp_path / "a", all=range(30)))
    assert "held out" in caplog.text
    assert numbers(judge) == {8, 9, 13, 29}  # pinned: stored models were validated on this choice
    assert numbers(learn) == set(range(30)) - numbers(judge)
    _, sooner = training_splits(dataset_of(tmp_path / "b", train=range(150), test=[999]))
    _, later = training_splits(dataset_of(tmp_path / "c", train=range(200)))
    assert numbers(later) & set(range(150)) == numbers(sooner)


def test_pictures_beside_a_test_folder_are_for_training(tmp_path):
    dataset = open_dataset(write(tmp_path, usual("1.jpg 1.xml 2.jpg 2.xml test/3.jpg test/3.xml")))
    learn, judge = training_splits(dataset)
    assert numbers(learn) | numbers(judge) == {1, 2}


def test_the_smallest_sets(tmp_path):
    assert [len(split.samples) for split in training_splits(dataset_of(tmp_path / "a", all=[0, 1]))] == [1, 1]
    with pytest.raises(LookonceError, match="--val-split none"):
        training_splits(dataset_of(tmp_path / "b", all=[0]))


@pytest.mark.parametrize("train", [None, "trainval"])
@pytest.mark.parametrize("val", [range(5), range(20)])
def test_default_validation_is_never_trained_on(tmp_path, train, val):
    learn, judge = training_splits(dataset_of(tmp_path, trainval=range(20), val=val), train)
    assert numbers(judge) and numbers(learn) == set(range(20)) - numbers(judge)


def test_calibration_never_sees_the_test_split(tmp_path):
    scale, judge = calibration_splits(dataset_of(tmp_path / "a", train=range(21), val=[20, 21], test=[20, 21]))
    assert numbers(judge) and numbers(scale) == set(range(20)) - numbers(judge)
    with pytest.raises(LookonceError, match="test split"):
        calibration_splits(dataset_of(tmp_path / "b", test=range(3)))


def test_scoring_an_unsplit_set_leaves_out_what_the_model_learnt_from(tmp_path, caplog):
    dataset = dataset_of(tmp_path, all=range(30))
    learn, judge = training_splits(dataset)
    marks = picture_marks(learn.samples)
    assert numbers(evaluation_split(dataset)) == set(range(30))
    assert numbers(evaluation_split(dataset, trained_on=marks)) == numbers(judge)
    assert numbers(evaluation_split(dataset, "val")) == numbers(judge)
    assert "flatter" not in caplog.text
    evaluation_split(dataset, "all", marks)
    assert "flatter" in caplog.text
    assert {name: split["images"] for name, split in summarize(dataset)["splits"].items()} == {"train": 26, "val": 4}


def test_shared_pictures_are_found_by_content(tmp_path):
    pictures = {"train/a.jpg": picture(1), "train/b.jpg": picture(2), "val/a.jpg": picture(3), "test/c.jpg": picture(2)}
    write(tmp_path, {**pictures, **usual("train/a.txt train/b.txt val/a.txt test/c.txt"), "data.yaml": NAMES})
    files = [str(tmp_path / "train/b.jpg"), str(tmp_path / "test/c.jpg")]
    assert summarize(open_dataset(tmp_path))["shared_pictures"] == [{"splits": ["train", "test"], "files": files}]
