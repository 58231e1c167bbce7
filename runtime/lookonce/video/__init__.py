"""Video in and out: pictures, files and cameras through one `Detector`, and the pieces that draw and save."""

from typing import TYPE_CHECKING

from lookonce.lazy import lazy_getattr

if TYPE_CHECKING:
    from lookonce.video.draw import draw_boxes
    from lookonce.video.reader import count_frames, is_video, read_video
    from lookonce.video.results import Result, SourceStats
    from lookonce.video.source import Source
    from lookonce.video.source_lists import parse_sources
    from lookonce.video.streams import Streams
    from lookonce.video.writer import VideoWriter

__all__ = [
    "Result", "Source", "SourceStats", "Streams", "VideoWriter",
    "count_frames", "draw_boxes", "is_video", "parse_sources", "read_video",
]  # fmt: skip

# Imported on first use, so that a run on pictures never loads FFmpeg.
_MODULES = {
    "Result": "results",
    "Source": "source",
    "SourceStats": "results",
    "Streams": "streams",
    "VideoWriter": "writer",
    "count_frames": "reader",
    "draw_boxes": "draw",
    "is_video": "reader",
    "parse_sources": "source_lists",
    "read_video": "reader",
}
__getattr__ = lazy_getattr(__name__, _MODULES)
