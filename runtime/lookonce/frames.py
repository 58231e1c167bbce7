"""A frame as a camera gives it: pixels, and how to read them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, cast, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce.errors import InvalidValueError
from lookonce.spec import require_choice

PixelFormat = Literal["bgr", "bgrx", "gray", "nv12", "yuyv"]
ColorMatrix = Literal["bt601", "bt709"]
Pixels = NDArray[np.uint8]

MAX_FRAME_BYTES = 2**30

_CHANNEL_AXIS = {"bgr": (3,), "bgrx": (4,), "gray": (), "nv12": (), "yuyv": (2,)}
_SHAPES = {
    "bgr": "(H, W, 3). Wrap other formats, as in Frame(pixels, 'gray')",
    "bgrx": "(H, W, 4)",
    "gray": "(H, W)",
    "nv12": "(3H/2, W) with even H and W",
    "yuyv": "(H, W, 2) with even W",
}
_TO_BGR = {
    "bgrx": cv2.COLOR_BGRA2BGR,
    "gray": cv2.COLOR_GRAY2BGR,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
}
_LUMA_OF_RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


@dataclass(frozen=True, eq=False)
class Frame:
    """uint8 pixels in host memory (a NumPy array, any strides) or on the GPU (`__cuda_array_interface__`).

    Shapes are OpenCV's: bgr (H, W, 3), bgrx (H, W, 4), gray (H, W), yuyv (H, W, 2), and nv12 (3H/2, W),
    the Y rows followed by the UV rows. For padded rows, pass a view: `buffer[:, :width]`.
    `matrix` and `full_range` apply to nv12 and yuyv.
    """

    pixels: Any
    format: PixelFormat = "bgr"
    matrix: ColorMatrix = "bt601"
    full_range: bool = False
    height: int = field(init=False)
    width: int = field(init=False)

    def __post_init__(self) -> None:
        if self.format not in _CHANNEL_AXIS or self.matrix not in _LUMA_OF_RED_AND_BLUE:
            require_choice("The frame's format", self.format, get_args(PixelFormat))
            require_choice("The frame's matrix", self.matrix, get_args(ColorMatrix))
        shape, dtype = _shape_and_dtype(self.pixels)
        if dtype != np.uint8:
            raise InvalidValueError(f"The frame is {dtype}; expected uint8, from 0 to 255.")
        fits = len(shape) >= 2 and shape[2:] == _CHANNEL_AXIS[self.format] and 0 not in shape
        if fits and self.format in ("nv12", "yuyv"):
            fits = shape[1] % 2 == 0 and (self.format == "yuyv" or shape[0] % 3 == 0)
        if not fits:
            raise InvalidValueError(f"The frame has shape {shape}; {self.format} is {_SHAPES[self.format]}.")
        if shape[0] * shape[1] * self.bytes_per_pixel > MAX_FRAME_BYTES:
            raise InvalidValueError(f"The frame has shape {shape}; the limit is {MAX_FRAME_BYTES:,} bytes.")
        object.__setattr__(self, "height", shape[0] * 2 // 3 if self.format == "nv12" else shape[0])
        object.__setattr__(self, "width", shape[1])

    @property
    def on_gpu(self) -> bool:
        return not isinstance(self.pixels, np.ndarray)

    @property
    def bytes_per_pixel(self) -> int:
        """Along one row of `pixels`."""
        return max(_CHANNEL_AXIS[self.format], default=1)

    def to_bgr(self) -> Pixels:
        """The (H, W, 3) picture, in host memory. A bgr frame gives its own pixels, not a copy."""
        if self.on_gpu:
            raise InvalidValueError("The frame is in GPU memory; the CPU path needs a NumPy array. Use device='cuda'.")
        if self.format == "bgr":
            return cast(Pixels, self.pixels)
        if self.format in ("bgrx", "gray") or (self.matrix == "bt601" and not self.full_range):
            return cast(Pixels, cv2.cvtColor(self.pixels, _TO_BGR[self.format]))
        # OpenCV's own conversions know limited-range BT.601 only.
        if self.format == "nv12":
            luma, chroma = self.pixels[: self.height], self.pixels[self.height :]
        else:
            luma, chroma = self.pixels[..., 0], self.pixels[..., 1]
        pairs = chroma.reshape(len(chroma), -1, 2)
        u, v = cv2.split(cv2.resize(pairs, (self.width, self.height), interpolation=cv2.INTER_NEAREST_EXACT))
        luma = np.maximum(luma, 0 if self.full_range else 16)
        return cast(Pixels, cv2.transform(cv2.merge([luma, u, v]), yuv_to_bgr(self.matrix, self.full_range)))


def yuv_to_bgr(matrix: ColorMatrix, full_range: bool) -> NDArray[np.float32]:
    """The (3, 4) affine map from (Y, U, V, 1) to (B, G, R)."""
    red, blue = _LUMA_OF_RED_AND_BLUE[matrix]
    green = 1 - red - blue
    black, luma_gain, chroma_gain = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    u, v = 2 * (1 - blue) * chroma_gain, 2 * (1 - red) * chroma_gain
    linear = np.array([[luma_gain, u, 0], [luma_gain, -u * blue / green, -v * red / green], [luma_gain, 0, v]])
    return np.column_stack([linear, -linear @ (black, 128, 128)]).astype(np.float32)


def as_frame(frame: Any) -> Frame:
    """A `Frame` as it is; a bare array as BGR."""
    return frame if isinstance(frame, Frame) else Frame(frame)


def _shape_and_dtype(pixels: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if isinstance(pixels, np.ndarray):
        return pixels.shape, pixels.dtype
    interface = getattr(pixels, "__cuda_array_interface__", None)
    if interface is None:
        hint = " (cv2.imread gives None for a file that it cannot read)" if pixels is None else ""
        raise InvalidValueError(
            f"The frame is a {type(pixels).__name__}{hint}; expected a uint8 NumPy array or a GPU array."
        )
    return tuple(interface["shape"]), np.dtype(interface["typestr"])
