"""A made-up camera clip, for a benchmark that is given no source."""

from __future__ import annotations

from pathlib import Path

import av
import cv2
import numpy as np

from lookonce.video import VideoWriter

_FRAMES = 30  # one key frame a second, as cameras send
_REPEATS = 30  # so that opening the file again is a small part of the time
_PAN_PIXELS = 2


def write_clip(folder: Path, width: int, height: int) -> Path:
    """H.264 at 30 fps of a slow pan across blotches and grain. It shows no real objects."""
    rng = np.random.default_rng(0)
    extent = width + _FRAMES * _PAN_PIXELS, height

    def blotches(side: int, contrast: int) -> cv2.typing.MatLike:
        coarse = rng.integers(0, contrast, (height // side + 2, width // side + 2, 3), np.uint8)
        return cv2.resize(coarse, extent, interpolation=cv2.INTER_CUBIC)

    scene = np.asarray(cv2.add(blotches(96, 210), blotches(6, 40)), np.uint8)
    second, clip = folder / "second.mp4", folder / "clip.mp4"
    with VideoWriter(second, _FRAMES) as video:
        for left in range(0, _FRAMES * _PAN_PIXELS, _PAN_PIXELS):
            video.write(scene[:, left : left + width])

    with av.open(str(second)) as source, av.open(str(clip), "w") as target:
        original = source.streams.video[0]
        copy = target.add_stream_from_template(original)
        for repeat in range(_REPEATS):
            source.seek(0)
            for index, packet in enumerate(packet for packet in source.demux(original) if packet.size):
                packet.pts = packet.dts = round((repeat + index / _FRAMES) / packet.time_base)
                packet.stream = copy
                target.mux(packet)
    return clip
