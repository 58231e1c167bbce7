"""Gets a batch of frames, and the parameters that describe them, to where the kernels can read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from numpy.typing import NDArray

from lookonce.cuda.gpu import Gpu, Signal, new_event
from lookonce.cuda.network import Tensor
from lookonce.cuda.parameters import PICTURE, SETTINGS, Sampling, pack_picture, pack_settings, picture_bytes, sampling
from lookonce.errors import InvalidValueError
from lookonce.frames import Frame, Pixels
from lookonce.selection import Selection
from lookonce.spec import ModelSpec

# Frames are staged in pieces, so that the bus moves one while the CPU copies the next.
_PIECE_BYTES = 512 * 1024
_DEFAULT_STREAM = 1

Located = tuple[int, tuple[int, ...], bytes]  # the pixels' address on the GPU, their strides, their taps


class _Room:
    """One frame's memory on both sides of the bus, which is one and the same on an integrated GPU."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.host = gpu.pinned(size)
        self._device = None if gpu.integrated else Tensor((size,), np.uint8)
        self.address = self._device.address if self._device else int(gpu.mapped_address(self.host) or 0)


class Upload:
    """One slot's frames and parameter block. Its last graph must have finished before the next `send`."""

    def __init__(self, gpu: Gpu, spec: ModelSpec, batch: int, copy_stream: Any, compute_stream: Any) -> None:
        self._gpu, self._spec, self._copy_stream, self._compute_stream = gpu, spec, copy_stream, compute_stream
        self._picture_bytes = picture_bytes(spec.input)
        self._settings_offset = batch * self._picture_bytes
        size = self._settings_offset + SETTINGS.size + 4 * spec.num_classes
        self._host_block = gpu.pinned(size)
        self._device_block = Tensor((size,), np.uint8).write(0, compute_stream)
        self._in_block: dict[int, bytes] = {}  # offset → what the device has there
        self._selected: tuple[Selection, int] | None = None
        self._rooms: list[_Room | None] = [None] * batch
        self._copied, self._produced = new_event(), Signal()
        self._copying = False
        self.pictures_address = self._device_block.address
        self.settings_address = self._device_block.address + self._settings_offset
        self.borrows = False
        """Whether the GPU will still read the caller's own memory after `send` has returned."""

    def send(self, frames: Sequence[Frame], selection: Selection) -> None:
        """Start the copies. The compute stream's next work waits for them."""
        self.borrows = False
        for image, frame in enumerate(frames):
            address, strides, taps = self._locate(image, frame)
            self._set(image * self._picture_bytes, pack_picture(self._spec.input, frame, address, strides))
            self._set(image * self._picture_bytes + PICTURE.size, taps)
        if self._selected != (selection, len(frames)):
            self._set(self._settings_offset, pack_settings(self._spec, selection, len(frames)))
            self._selected = selection, len(frames)
        if self._copying:
            self._compute_stream.wait_for_event(self._copied.record(self._copy_stream))
            self._copying = False

    def _set(self, offset: int, content: bytes) -> None:
        """Copy part of the parameter block, if it changed: from a steady camera, none does."""
        if self._in_block.get(offset) != content:
            part = self._host_block[offset : offset + len(content)]
            part.data[:] = content
            self._copy(self._device_block.address + offset, part)
            self._in_block[offset] = content

    def _copy(self, address: int, pinned: NDArray[Any]) -> None:
        cuda.memcpy_htod_async(address, pinned, self._copy_stream)
        self._copying = True

    def _locate(self, image: int, frame: Frame) -> Located:
        reads = sampling(self._spec.input, frame.height, frame.width, frame.format == "nv12")
        pixels = frame.pixels
        if frame.on_gpu:
            self.borrows = True
            return *self._in_place(pixels.__cuda_array_interface__), reads.taps
        mapped = self._gpu.mapped_address(pixels)
        if mapped is not None and self._gpu.integrated:
            self.borrows = True
            return mapped, _reachable(pixels.shape, pixels.strides), reads.taps
        if mapped is not None and pixels[0].flags.c_contiguous and pixels.strides[0] >= pixels[0].size:
            self.borrows = True
            return self._copy_pinned(image, pixels, reads)
        return self._stage(image, pixels, reads)

    def _in_place(self, interface: dict[str, Any]) -> tuple[int, tuple[int, ...]]:
        address = interface["data"][0]
        status, owner = driver.cuPointerGetAttribute(
            driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
        )
        if status != driver.CUresult.CUDA_SUCCESS or owner != self._gpu.ordinal:
            raise InvalidValueError(f"The frame is not in the memory of cuda:{self._gpu.ordinal}. Move it there.")
        # Wait for whatever is still writing it. torch names no stream, and works on the default one.
        self._produced.record(interface.get("stream") or _DEFAULT_STREAM).hold_back(self._compute_stream)
        return address, _reachable(interface["shape"], interface.get("strides") or _packed_strides(interface["shape"]))

    def _stage(self, image: int, pixels: Pixels, reads: Sampling) -> Located:
        """Copy only the rows that the resize reads, through pinned memory."""
        rows, row_bytes = reads.rows, pixels[0].size
        room = self._room(image, len(rows) * row_bytes)
        staged = room.host[: len(rows) * row_bytes].reshape(len(rows), *pixels.shape[1:])
        step = len(rows) if self._gpu.integrated else max(1, _PIECE_BYTES // row_bytes)
        for start in range(0, len(rows), step):
            piece = slice(start, start + step)
            if len(rows) == len(pixels):
                staged[piece] = pixels[piece]
            elif pixels.flags.c_contiguous:
                pixels.take(rows[piece], axis=0, out=staged[piece], mode="clip")  # "raise" would copy twice
            else:
                staged[piece] = pixels[rows[piece]]
            if not self._gpu.integrated:
                self._copy(room.address + start * row_bytes, staged[piece])
        return room.address, staged.strides, reads.packed_taps

    def _copy_pinned(self, image: int, pixels: Pixels, reads: Sampling) -> Located:
        """Straight from the caller's buffer: only the needed rows if one strided copy gets them, else all."""
        row_bytes, pitch = pixels[0].size, pixels.strides[0]
        if reads.runs and (reads.runs[0] == 1 or pitch == row_bytes):
            (length, period), first, rows, taps = reads.runs, reads.rows[0], len(reads.rows), reads.packed_taps
        else:
            length, period, first, rows, taps = 1, 1, 0, len(pixels), reads.taps
        room = self._room(image, rows * row_bytes)
        copy = cuda.Memcpy2D()
        copy.set_src_host(pixels[first])
        copy.set_dst_device(room.address)
        copy.width_in_bytes = copy.dst_pitch = length * row_bytes
        copy.src_pitch, copy.height = period * pitch, rows // length
        copy(self._copy_stream)
        self._copying = True
        return room.address, _packed_strides(pixels.shape), taps

    def _room(self, image: int, size: int) -> _Room:
        """Grows when a larger frame than ever comes, and at no other time."""
        room = self._rooms[image]
        if room is None or room.host.size < size:
            self._copy_stream.synchronize()  # a `send` that failed halfway may have left a copy running
            room = self._rooms[image] = _Room(self._gpu, size)
        return room


def _reachable(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The strides, if the kernel's 32-bit offsets reach every pixel."""
    if sum(size * abs(stride) for size, stride in zip(shape, strides, strict=False)) >= 2**31:
        raise InvalidValueError("The frame's pixels are spread over more than 2 GB. Pass a contiguous copy.")
    return tuple(strides)


def _packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    channels = shape[2] if len(shape) == 3 else 1
    return shape[1] * channels, channels, 1
