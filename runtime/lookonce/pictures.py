"""Picture files: which they are, their size, and their pixels."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from lookonce.errors import LookonceError
from lookonce.frames import Pixels

PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"})
MAX_PICTURE_PIXELS = 160_000_000

_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


def is_picture(path: Path) -> bool:
    """By its name alone. Hidden files, such as macOS's `._photo.jpg`, are not pictures."""
    return path.suffix.lower() in PICTURE_SUFFIXES and not path.name.startswith(".")


def picture_size(path: Path) -> tuple[int, int]:
    """(height, width) as `read_picture` will give it, from the file's header."""
    return _header(path)[0]


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """The upright (height, width), and whether it is a WebP with a tag that OpenCV 4.8 would not apply."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            # Of odd EXIF data, and of sizes that our own limit covers. Only Pillow's: threads that overlap here
            # can leave the filter in place.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            with Image.open(path) as image:
                width, height = image.size
                # Pillow decodes a whole PNG to look for EXIF data that its header lacks, and turns TIFFs itself.
                orientation = image.getexif().get(_EXIF_ORIENTATION, 1) if "exif" in image.info else 1
                is_tagged_webp = image.format == "WEBP" and orientation != 1
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise LookonceError(f"{path} is not a picture that can be read.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise LookonceError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if width * height > MAX_PICTURE_PIXELS:
        raise _too_large(path)
    return (width, height) if orientation in _QUARTER_TURNS else (height, width), is_tagged_webp


def read_picture(path: Path) -> Pixels:
    """uint8 (H, W, 3) BGR, turned by its EXIF tag. Grey, alpha and 16-bit pictures are converted."""
    _, is_tagged_webp = _header(path)  # refuses what is too large before it is decoded
    picture = _read_with_pillow(path) if is_tagged_webp else cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if picture is None:
        raise LookonceError(f"{path} is damaged or cut short: its pixels cannot be decoded.")
    return cast(Pixels, picture)


def _read_with_pillow(path: Path) -> cv2.typing.MatLike | None:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as image:
            return cv2.cvtColor(np.asarray(ImageOps.exif_transpose(image).convert("RGB")), cv2.COLOR_RGB2BGR)
    except (OSError, EOFError):
        return None


def _too_large(path: Path) -> LookonceError:
    return LookonceError(f"{path} is over the limit of {MAX_PICTURE_PIXELS:,} pixels. Scale it down or tile it.")
