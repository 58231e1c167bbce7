import pytest

from tests.train.blocks import draw_blocks


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    return draw_blocks(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="session")
def learnt(blocks, tmp_path_factory):
    """The default model, trained from random weights until it finds the blocks. Copy it before changing it."""
    from lookonce_train import train

    return train(blocks, tmp_path_factory.mktemp("learnt") / "run", pretrained=False, size=(64, 96), epochs=50)
