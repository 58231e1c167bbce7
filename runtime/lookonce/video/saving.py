"""Saved video and pictures, drawn and encoded on threads of their own."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Mapping
from pathlib import Path

import cv2

from lookonce.frames import Pixels
from lookonce.video.capture import Thinner
from lookonce.video.draw import draw_boxes
from lookonce.video.inputs import Input
from lookonce.video.reader import DEFAULT_FPS, frame_rate
from lookonce.video.results import Result
from lookonce.video.rotation import Shelf, numbered
from lookonce.video.targets import Target
from lookonce.video.writer import VideoWriter, cannot_write

log = logging.getLogger(__name__)

SLIDE_FPS = 5.0
"""The rate of a video that is made of pictures."""
_QUEUED_FRAMES = 4
# A camera's video starts anew after this many frames, since MP4's index grows in memory until the file is closed;
# and after this long a gap, which would play as one frozen frame.
_PART_FRAMES, _LONGEST_GAP_S = 18_000, 60.0


class Saver:
    """Saves each input's frames to its target. A file waits for the encoder; a camera never does, and skips frames.

    Args:
        targets: Where each input goes.
        cap_bytes: For all the cameras' files together.
        clean_every_s: Save a frame this often, with nothing drawn on it, instead of every frame with its boxes.
    """

    def __init__(self, targets: Mapping[Input, Target], cap_bytes: float, clean_every_s: float | None = None) -> None:
        self._targets = targets
        self._fps = 1 / clean_every_s if clean_every_s else None
        self._thinners: dict[Input, Thinner] = {}
        self._cap_bytes = cap_bytes / max(1, sum(target.live for target in targets.values()))
        self._workers: dict[Input | None, _Worker] = {}

    def __call__(self, result: Result) -> None:
        """Raises what went wrong with an earlier frame."""
        target = self._targets.get(result.input)
        if target is None:
            return
        if self._fps and not self._thinners.setdefault(result.input, Thinner(self._fps)).keeps(_clock_s(result)):
            return
        key = result.input if result.live else None  # files come one after another, so they share a thread
        if key not in self._workers:
            self._workers[key] = _Worker(self._cap_bytes, annotate=self._fps is None)
        self._workers[key].put(result, target)

    def close(self) -> None:
        """Finish every file, even if one of them fails."""
        workers, self._workers = self._workers, {}
        for worker in workers.values():
            worker.finish()
        for camera, worker in workers.items():
            if worker.failure:
                raise worker.failure
            if camera and worker.skipped:
                log.warning("%s: %d frames were not saved, as the encoder was too slow.", camera.label, worker.skipped)


def _clock_s(result: Result) -> float:
    """A camera's Unix time jumps when the clock is set."""
    return result.captured_s if result.live else result.time


class _Worker:
    def __init__(self, cap_bytes: float, annotate: bool) -> None:
        self.failure: Exception | None = None
        self.skipped = 0
        self._cap_bytes, self._annotate = cap_bytes, annotate
        self._queue: queue.Queue[tuple[Result, Target] | None] = queue.Queue(_QUEUED_FRAMES)
        self._shelf: Shelf | None = None
        self._slides: VideoWriter | None = None  # stays open while the videos between its pictures are saved
        self._video: VideoWriter | None = None
        self._video_frames = 0
        self._previous: Result | None = None
        self._thread = threading.Thread(target=self._work, name="lookonce saver", daemon=True)
        self._thread.start()

    def put(self, result: Result, target: Target) -> None:
        if self.failure:
            raise self.failure
        try:
            self._queue.put((result, target), block=not result.live)
        except queue.Full:
            self.skipped += 1

    def finish(self) -> None:
        self._queue.put(None)
        self._thread.join()
        for video in filter(None, (self._video, self._slides)):
            try:
                video.close()
            except Exception as error:
                self.failure = self.failure or error

    def _work(self) -> None:
        while job := self._queue.get():
            try:
                if not self.failure:  # after one, the queue is still emptied, so that nobody waits on it
                    self._save(*job)
            except OSError as error:
                self.failure = cannot_write(job[1].path, error)
            except Exception as error:
                self.failure = error

    def _save(self, result: Result, target: Target) -> None:
        pixels = draw_boxes(result.frame, result.detections) if self._annotate else result.frame.to_bgr()
        if target.live and self._shelf is None:
            self._shelf = Shelf(target.path, self._cap_bytes)
        if target.kind == "video" and result.input.still:
            self._slides = self._slides or VideoWriter(target.path, result.input.source.fps or SLIDE_FPS)
            self._slides.write(pixels)
        elif target.kind == "video":
            self._video_for(result, target).write(pixels, _clock_s(result))
            self._video_frames, self._previous = self._video_frames + 1, result
        elif self._shelf:
            self._shelf.add(_draft_picture(target.path, pixels))
        else:
            path = numbered(target.path, result.index) if target.kind == "series" else target.path
            _draft_picture(path, pixels).replace(path)

    def _video_for(self, result: Result, target: Target) -> VideoWriter:
        video, shelf = self._video, self._shelf
        full = video and shelf and (video.size_bytes >= shelf.part_bytes or self._video_frames >= _PART_FRAMES)
        if video and video.path == target.path and not full and self._follows_on(result):
            return video
        if video:
            video.close()
        if shelf:
            shelf.set_aside()
        path = result.path if result.path and result.path.is_file() else None  # opening a pipe would take its frames
        fps = result.input.source.fps or (frame_rate(path) if path else DEFAULT_FPS)
        self._video, self._video_frames = VideoWriter(target.path, fps, live=target.live), 0
        return self._video

    def _follows_on(self, result: Result) -> bool:
        before = self._previous
        if not result.live or before is None:
            return True
        same_size = (before.frame.width, before.frame.height) == (result.frame.width, result.frame.height)
        return same_size and result.captured_s - before.captured_s < _LONGEST_GAP_S


def _draft_picture(path: Path, pixels: Pixels) -> Path:
    """Write a hidden file beside `path`, to be renamed: a picture under its real name is always whole."""
    draft = path.with_name(f".{path.name}.tmp")
    encoded, content = cv2.imencode(path.suffix, pixels)
    if not encoded:
        raise OSError(0, f"a picture of {pixels.shape[1]}x{pixels.shape[0]} does not fit this format")
    try:
        draft.write_bytes(content.data)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return draft
