"""Models that a newcomer can ask for by name. Each is downloaded once from its publisher and cached as a bundle."""

from __future__ import annotations

import http.client
import logging
import os
import tempfile
import urllib.request
from pathlib import Path

from lookonce.bundle import MANIFEST
from lookonce.errors import LookonceError
from lookonce.progress import Progress, silent

log = logging.getLogger(__name__)

YOLOX_NANO = "yolox-nano"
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


def resolve_bundle(name_or_path: str | os.PathLike[str], progress: Progress = silent) -> Path:
    """The folder of a bundle, given its path or the name `yolox-nano`. A path that exists wins over the name.

    The cache is `$XDG_CACHE_HOME/lookonce`, by default under `~/.cache`. `$LOOKONCE_MODELS_URL` names a mirror of
    the publisher's release.

    Raises:
        LookonceError: If the download fails or is not that model. Nothing is cached then.
    """
    if os.fspath(name_or_path) != YOLOX_NANO or Path(name_or_path).exists():
        return Path(name_or_path)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lookonce"
    bundle, by_hand = cache / YOLOX_NANO, cache / _FILE
    if (bundle / MANIFEST).is_file():
        return bundle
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
                f"Could not get {YOLOX_NANO} from {by_hand if by_hand.is_file() else url}: {cause}.\n"
                f"On any machine, download {RELEASE_URL}/{_FILE}\nSave it here as {by_hand} and run this again."
            ) from error
    log.info("%s is Megvii's, under the Apache-2.0 licence. Its bundle is kept in %s.", YOLOX_NANO, bundle)
    return bundle


def _download(url: str, file: Path, progress: Progress) -> Path:
    log.info("Downloading %s", url)
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, file.open("wb") as saved:
        total = int(response.headers.get("Content-Length", 0))
        while saved.tell() < _BYTES.stop and (chunk := response.read(_CHUNK_BYTES)):
            saved.write(chunk)
            progress(f"Downloading {YOLOX_NANO}", saved.tell(), total)
        if saved.tell() < min(total, _BYTES.stop):
            raise LookonceError(f"the download stopped at {saved.tell():,} of {total:,} bytes")
    return file


def _make_bundle(file: Path, bundle: Path, progress: Progress) -> None:
    """No checksum is pinned, so the file is held to what the model must be: its size, graph, input and classes."""
    from lookonce_export.foreign.importer import import_onnx
    from lookonce_export.package import write_bundle

    if file.stat().st_size not in _BYTES:
        raise LookonceError("the file is not of the model's size, 3 to 5 MB")
    try:
        candidate = import_onnx(file, None, _COCO_NAMES, (416, 416))
    except LookonceError as error:
        raise LookonceError("the file is not a whole YOLOX graph for 416x416 pictures and 80 classes") from error
    if candidate.origin["family"] != "yolox":
        raise LookonceError(f"the file is a {candidate.origin['family']} graph, not YOLOX's")
    write_bundle(candidate, bundle, progress=progress)
