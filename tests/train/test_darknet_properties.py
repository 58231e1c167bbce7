"""Seeded property tests: whatever a `.weights` file holds, the loader gives finite weights or a `LookonceError`."""

import os
import struct
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookonce import LookonceError
from lookonce_train.models.darknet import FAMILIES, read_any_darknet, read_darknet

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=12)

TINY_TRUNK_BYTES = 4 * 6_298_480  # seven convolutions, from 3 to 1,024 channels
VERSIONS = st.sampled_from([0, 1, 2, 1000, 1001]) | st.integers(-(2**31), 2**31 - 1)
HEADERS = st.builds(struct.Struct("<2i").pack, VERSIONS, VERSIONS) | st.binary(max_size=24)
PATCHES = st.lists(st.tuples(st.integers(0, 4000), st.binary(max_size=16)), max_size=3)


@contextmanager
def weights(header, size_bytes, patches=()):
    """A sparse file of zeros."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "any.weights")
        with path.open("wb") as file:
            file.write(header)
            for offset, content in patches:
                file.seek(offset)
                file.write(content)
        os.truncate(path, size_bytes)
        yield path


@SEEDED
@given(HEADERS, st.integers(0, 64) | st.integers(0, 2**33), st.sampled_from(FAMILIES))
def test_any_header_and_length(header, size_bytes, family):
    with weights(header, size_bytes) as path:
        for read in read_any_darknet, lambda path: read_darknet(path, family):
            with pytest.raises(LookonceError, match=f"has {size_bytes:,} bytes"):
                read(path)


@SEEDED
@given(HEADERS, st.sampled_from([16, 20]), PATCHES)
def test_any_values_in_a_file_of_the_right_length(header, header_bytes, patches):
    with weights(header, header_bytes + TINY_TRUNK_BYTES, patches) as path, suppress(LookonceError):
        assert all(tensor.isfinite().all() for tensor in read_any_darknet(path)[1].trunk.state_dict().values())


def test_that_length_is_right_and_nan_is_refused():
    with weights(b"", 16 + TINY_TRUNK_BYTES) as path:
        assert read_any_darknet(path)[0].name == "yolov1-tiny"
    with weights(b"", 16 + TINY_TRUNK_BYTES, [(400, b"\xff" * 4)]) as path, pytest.raises(LookonceError, match="NaN"):
        read_any_darknet(path)
