"""`Detector`: frames in, boxes out, the same on the CPU and on CUDA."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from lookonce.backend import Backend, Pending
from lookonce.bundle import MAX_BATCH, Bundle
from lookonce.detections import Detections
from lookonce.errors import LookonceError
from lookonce.frames import MAX_FRAME_BYTES, Frame, Pixels, as_frame
from lookonce.hardware import choose_device
from lookonce.selection import ClassRef, Selection
from lookonce.spec import Precision, parse_precision, require_choice, require_whole


class Detector:
    """Runs a bundle. Any thread may call it; calls take turns. Close it, or use it in a `with` block.

    A frame is a uint8 (H, W, 3) BGR array of any size, in host or GPU memory, or a `Frame` in another format.

    Args:
        bundle: The bundle's folder.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `fp32`, `fp16` or `int8`. `auto` is FP32 on the CPU, and the best built engine on CUDA.
        score: A box needs a score strictly above this. `None` is the bundle's own, as for the next two.
        iou: NMS drops a box whose IoU with a better, kept box is strictly above this.
        multi_label: Whether every class score of a box is a candidate, or only its best.
        max_detections: The most boxes a frame.
        classes: Keep only these, by name or number.
        class_scores: Thresholds that replace `score` for some classes, by name or number.
        agnostic: Whether boxes of different classes suppress each other.
        batch: On CUDA, insist on the engine built with this `--batch`. By default, calls use the smallest
            one built and `batch()` the largest.

    Raises:
        EngineMissingError: On CUDA, if no built engine fits this machine. A `Detector` never builds.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        device: str = "auto",
        precision: str = "auto",
        *,
        score: float | None = None,
        iou: float | None = None,
        max_detections: int = 300,
        multi_label: bool | None = None,
        classes: Iterable[ClassRef] | None = None,
        class_scores: Mapping[Any, float] | None = None,
        agnostic: bool = False,
        batch: int | None = None,
    ) -> None:
        asked = parse_precision(precision)
        if batch is not None:
            require_whole("batch", batch, 1, MAX_BATCH)
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self.spec = self.bundle.spec
        self.class_names = self.spec.class_names
        self._lock = threading.RLock()
        self._settings: dict[str, Any] = {}
        self.configure(
            score=score,
            iou=iou,
            max_detections=max_detections,
            multi_label=multi_label,
            classes=classes,
            class_scores=class_scores,
            agnostic=agnostic,
        )
        self.device = choose_device(device)
        """`cpu` or `cuda:N`."""
        backend = _open_backend(self.bundle, self.device, asked, batch)
        self._backend: Backend | None = backend
        self.precision = backend.precision
        self.batch_size = backend.batch_size
        """How many frames `batch` runs at once."""

    def __call__(self, frame: Any) -> Detections:
        """The boxes in one frame."""
        frames = (as_frame(frame),)
        with self._lock:
            return self._open().submit(frames, self._selection)()[0]

    def batch(self, frames: Iterable[Any]) -> list[Detections]:
        """The boxes in each of any number of frames, of any sizes, run `batch_size` at a time."""
        source = iter(frames)
        if source is frames and self.batch_size > 1:  # a generator may reuse its buffer before the batch is full
            source = map(_own_copy, source)
        return list(self._overlapped(iter(lambda: list(islice(source, self.batch_size)), [])))

    def stream(self, frames: Iterable[Any]) -> Iterator[Detections]:
        """The boxes in each frame, in order. The next frame is fetched and uploaded while this one runs.

        A result therefore comes when the next frame has arrived. The source may reuse its buffer for that frame.
        """
        return self._overlapped([frame] for frame in frames)

    def configure(self, **settings: Any) -> None:
        """Change any of the constructor's settings from `score` to `agnostic`, for the frames that follow."""
        for name in settings if self._settings else ():
            require_choice("The setting", name, tuple(self._settings))
        if isinstance(settings.get("classes"), Iterator):
            settings["classes"] = list(settings["classes"])
        with self._lock:
            self._selection = Selection.of(self.spec, **{**self._settings, **settings})
            self._settings.update(settings)

    def frame_buffer(self, *shape: Any) -> Pixels:
        """A uint8 array to decode frames into. On CUDA it is pinned, so the GPU reads it with no staging copy."""
        sides = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        for side in sides or (None,):
            require_whole("A side of the buffer", side, 1, MAX_FRAME_BYTES)
        with self._lock:
            return self._open().frame_buffer(tuple(map(int, sides)))

    def profile(self, *frames: Any) -> dict[str, float]:
        """Run up to `batch_size` frames stage by stage, which is slower than a call: stage → milliseconds.

        The stages are `preprocess`, `network` and `nms`; on CUDA, also `upload` and `download`.
        """
        require_whole("The number of frames", len(frames), 1, self.batch_size)
        with self._lock:
            return self._open().profile([as_frame(frame) for frame in frames], self._selection)

    def close(self) -> None:
        """Release the model and its memory. Closing twice is harmless."""
        with self._lock:
            backend, self._backend = self._backend, None
            if backend is not None:
                backend.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Backend:
        if self._backend is None:
            raise LookonceError("This Detector is closed. Make a new one.")
        return self._backend

    def _overlapped(self, groups: Iterator[Sequence[Any]]) -> Iterator[Detections]:
        running: Pending = list
        while True:
            try:
                group = next(groups, None)
                with self._lock:
                    submitted = group and self._open().submit([as_frame(f) for f in group], self._selection)
            except Exception:
                yield from self._collect(running)  # a bad frame does not cost the good one before it
                raise
            yield from self._collect(running)
            if not submitted:
                return
            running = submitted

    def _collect(self, pending: Pending) -> list[Detections]:
        with self._lock:
            return pending()


def _own_copy(frame: Any) -> Frame:
    checked = as_frame(frame)
    return checked if checked.on_gpu else replace(checked, pixels=checked.pixels.copy())


def _open_backend(bundle: Bundle, device: str, precision: Precision | None, batch: int | None) -> Backend:
    if device == "cpu":
        from lookonce.cpu import CpuBackend

        return CpuBackend(bundle, precision or "fp32")
    from lookonce.cuda.backend import CudaBackend

    return CudaBackend(bundle, int(device.removeprefix("cuda:")), precision, batch)
