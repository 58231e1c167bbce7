from dataclasses import replace

import numpy as np
import pytest
from pycuda import gpuarray

from benchmarks.rig import Rig
from lookonce.frames import Frame
from lookonce.preprocess import preprocess
from lookonce.spec import InputSpec, ModelSpec, OutputSpec

LEVELS = InputSpec(96, 128, scale=1.0)
SPECS = {
    "letterbox": LEVELS,
    "stretch": replace(LEVELS, resize="stretch", height=70, width=45),
    "yolox": replace(LEVELS, align="top_left", rounding="down", channels="bgr", pad_value=7),
}
SIZES = [(1, 1), (2, 999), (37, 53), (96, 128), (192, 256), (216, 384), (432, 768), (481, 203), (1080, 1920)]


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def rig_for(spec, batch=1, dtype=np.float32):
    return Rig(ModelSpec(spec, OutputSpec("rows", 1), ("thing",)), batch, dtype)


def check(rig, frame, reference=None, levels=1):
    expected, _ = preprocess(rig.spec.input, reference or frame)
    np.testing.assert_allclose(rig.preprocess([frame])[0], expected, rtol=0, atol=levels)


class OnGpu:
    """A view of a host array's copy in GPU memory, as torch or CuPy would describe it."""

    def __init__(self, whole, view):
        self._memory = gpuarray.to_gpu(whole)
        address = self._memory.ptr + view.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = {
            "shape": view.shape, "typestr": "|u1", "data": (address, False), "strides": view.strides, "version": 2,
        }  # fmt: skip


@pytest.mark.parametrize("name", SPECS)
def test_bgr_of_any_size_is_within_a_level_of_opencv(gpu, name):
    rig = rig_for(SPECS[name])
    for size in SIZES:
        check(rig, Frame(noise(*size, 3)))


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("size", [(2, 2), (54, 70), (432, 768)])
def test_yuv_with_padded_rows(gpu, size, matrix, full_range):
    rig, (height, width) = rig_for(LEVELS), size
    levels = 2  # one from OpenCV's three-digit coefficients, and one from rounding the blend of such pixels
    check(rig, Frame(noise(height * 3 // 2, width + 10)[:, :width], "nv12", matrix, full_range), levels=levels)
    check(rig, Frame(noise(height, width + 10, 2)[:, :width], "yuyv", matrix, full_range), levels=levels)


@pytest.mark.parametrize("size", [(37, 53), (432, 768)])
def test_grey_and_bgrx(gpu, size):
    rig = rig_for(LEVELS)
    check(rig, Frame(noise(*size), "gray"))
    check(rig, Frame(noise(*size, 4), "bgrx"))


VIEWS = {
    "whole": lambda a: a,
    "crop": lambda a: a[5:-9, 3:-20],
    "flipped": lambda a: a[::-1, ::-1, ::-1],
    "turned": lambda a: a.transpose(1, 0, 2),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("size", [(60, 80), (216, 384), (432, 768), (301, 555)])
def test_views_of_pageable_pinned_and_gpu_memory(gpu, size, view):
    rig, pixels, pinned = rig_for(LEVELS), noise(*size, 3), gpu.pinned((*size, 3))
    pinned[...] = pixels
    reference = Frame(np.ascontiguousarray(VIEWS[view](pixels)))
    for source in VIEWS[view](pixels), VIEWS[view](pinned), OnGpu(pixels, VIEWS[view](pixels)):
        check(rig, Frame(source), reference)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_batch_of_mixed_frames(gpu, dtype):
    spec = InputSpec(64, 64)
    frames = [Frame(noise(90, 200, 3)), Frame(noise(60, 30), "nv12"), Frame(noise(300, 100), "gray")]
    for found, frame in zip(rig_for(spec, 4, dtype).preprocess(frames), frames, strict=True):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, preprocess(spec, frame)[0], rtol=0, atol=1.2 / 255)
