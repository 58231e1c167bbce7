"""Downloads YOLOX-nano from its publisher, checks it, and makes its bundle."""

from __future__ import annotations

import http.client
import logging
import os
import tempfile
import urllib.request
from pathlib import Path

from lookonce.bundle import MANIFEST
from lookonce.errors import LookonceError
from lookonce.progress import Progress
from lookonce_export.foreign.importer import import_onnx
from lookonce_export.package import write_bundle

log = logging.getLogger(__name__)

RELEASE_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"

_FILE = "yolox_nano.onnx"
_BYTES = range(3_000_000, 5_000_000)  # 0.91 million FP32 parameters
_TIMEOUT_S = 15
_CHUNK_BYTES = 2**16
_COCO_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush",
)  # fmt: skip


def fetch(bundle: Path, progress: Progress) -> None:
    """Make the bundle, from a file that the user saved beside it or else from a download."""
    cache = bundle.parent
    by_hand = cache / _FILE
    cache.mkdir(parents=True, exist_ok=True)
    url = f"{(os.environ.get('LOOKONCE_MODELS_URL') or RELEASE_URL).rstrip('/')}/{_FILE}"
    try:
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            file = by_hand if by_hand.is_file() else _download(url, Path(folder) / _FILE, progress)
            _make_bundle(file, bundle, progress)
    except (LookonceError, OSError, ValueError, http.client.HTTPException) as error:
        if not (bundle / MANIFEST).is_file():  # another process may have got there first
            cause = str(getattr(error, "reason", error)).partition(". ")[0].rstrip(".")
            raise LookonceError(
                f"Could not get yolox-nano from {by_hand if by_hand.is_file() else url}: {cause}.\n"
                f"On any machine, download {RELEASE_URL}/{_FILE}\nSave it here as {by_hand} and run this again."
            ) from error
    log.info("yolox-nano is Megvii's, under the Apache-2.0 licence. Its bundle is kept in %s.", bundle)


def _download(url: str, file: Path, progress: Progress) -> Path:
    log.info("Downloading %s", url)
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, file.open("wb") as saved:
        total = int(response.headers.get("Content-Length", 0))
        while saved.tell() < _BYTES.stop and (chunk := response.read(_CHUNK_BYTES)):
            saved.write(chunk)
            progress("Downloading yolox-nano", saved.tell(), total)
        if saved.tell() < min(total, _BYTES.stop):
            raise LookonceError(f"the download stopped at {saved.tell():,} of {total:,} bytes")
    return file


def _make_bundle(file: Path, bundle: Path, progress: Progress) -> None:
    """No checksum is pinned, so the file is held to what the model must be: its size, graph, input and classes."""
    if file.stat().st_size not in _BYTES:
        raise LookonceError("the file is not of the model's size, 3 to 5 MB")
    try:
        candidate = import_onnx(file, None, _COCO_NAMES, (416, 416))
    except LookonceError as error:
        raise LookonceError("the file is not a whole YOLOX graph for 416x416 pictures and 80 classes") from error
    if candidate.origin["family"] != "yolox":
        raise LookonceError(f"the file is a {candidate.origin['family']} graph, not YOLOX's")
    write_bundle(candidate, bundle, progress=progress)
