"""The loop's counts, as JSON for the page and as text for Prometheus."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lookonce.video.results import SourceStats
from lookonce.video.streams import Streams


def _latency_s(stats: SourceStats) -> float | None:
    latency_ms = stats.latency_ms
    return None if latency_ms is None else latency_ms / 1000


_METRICS: tuple[tuple[str, str, Callable[[SourceStats], float | None]], ...] = (
    ("source_up", "Whether frames are coming.", lambda stats: int(stats.up)),
    ("frames_total", "Frames that went through the detector.", lambda stats: stats.frames),
    ("dropped_frames_total", "Frames that a newer one replaced.", lambda stats: stats.dropped),
    ("reconnects_total", "Times that the source came back.", lambda stats: stats.reconnects),
    ("detections_total", "Boxes found.", lambda stats: stats.detections),
    ("fps", "Frames a second through the detector, over the last five seconds.", lambda stats: stats.fps),
    ("latency_seconds", "Median time from capture to boxes, over the last five seconds.", _latency_s),
)


def health(streams: Streams) -> dict[str, Any]:
    """`ok` is whether the loop turns and every camera sends."""
    sources = [
        {
            "name": stats.name,
            "up": stats.up,
            "problem": stats.problem,
            "frames": stats.frames,
            "dropped": stats.dropped,
            "reconnects": stats.reconnects,
            "fps": stats.fps,
            "latency_ms": stats.latency_ms,
        }
        for stats in streams.stats.values()
    ]
    return {"ok": streams.responsive and all(source["up"] for source in sources), "sources": sources}


def prometheus_text(streams: Streams) -> str:
    lines = []
    for name, meaning, read in _METRICS:
        lines.append(f"# HELP lookonce_{name} {meaning}")
        lines.append(f"# TYPE lookonce_{name} {'counter' if name.endswith('_total') else 'gauge'}")
        for stats in streams.stats.values():
            label = stats.name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            if (value := read(stats)) is not None:
                lines.append(f'lookonce_{name}{{source="{label}"}} {value}')
    return "\n".join(lines) + "\n"
