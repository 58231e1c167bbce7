import pytest

from lookonce.postprocess import postprocess
from lookonce.preprocess import place
from lookonce.selection import Selection
from tests.postprocess_contract import PostprocessContract


@pytest.fixture
def post():
    def run(spec, output, frame=(640, 640), **settings):
        return postprocess(spec, output, place(spec.input, *frame), Selection.of(spec, **settings))

    return run


class TestReference(PostprocessContract):
    pass
