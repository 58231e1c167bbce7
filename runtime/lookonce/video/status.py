"""Signs of life: the status line for people, and the watchdog's ping for systemd."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable

from lookonce.video.results import SourceStats
from lookonce.video.streams import Streams

log = logging.getLogger(__name__)

_TICK_S = 0.5
_LOG_EVERY_S = 60.0
_ERASE_LINE = "\r\x1b[K"


def status_line(sources: Iterable[SourceStats]) -> str:
    return " | ".join(map(_describe, sources))


def _describe(stats: SourceStats) -> str:
    if not stats.up:
        return f"{stats.name}: {stats.problem}"
    text = f"{stats.name}: {stats.fps:.1f} fps"
    if stats.live:
        text += f", {stats.latency_ms or 0:.0f} ms, {stats.dropped:,} dropped"
    else:
        text += f", {stats.frames:,} frames"
    return f"{text}, {len(stats.latest.detections) if stats.latest else 0} boxes"


class Heartbeat:
    """A thread that shows the status, and pings systemd's watchdog for as long as the loop turns.

    Args:
        in_place: Redraw one line on stderr. Otherwise the status is logged once a minute.
    """

    def __init__(self, streams: Streams, *, in_place: bool) -> None:
        self._streams, self._in_place = streams, in_place
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="lookonce status", daemon=True)
        self._handlers = list(logging.getLogger().handlers) if in_place else []
        for handler in self._handlers:
            handler.addFilter(_erase_line)
        _notify_systemd("READY=1")  # with or without cameras: they may come hours later
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join()
        _notify_systemd("STOPPING=1")
        for handler in self._handlers:
            handler.removeFilter(_erase_line)
        if self._in_place:
            _show(_ERASE_LINE)

    def _beat(self) -> None:
        logged_s = time.monotonic()
        while not self._done.wait(_TICK_S):
            line = "".join(c if c.isprintable() else "?" for c in status_line(self._streams.stats.values()))
            if self._streams.responsive:
                _notify_systemd(f"WATCHDOG=1\nSTATUS={line[:1000]}")
            if self._in_place:
                _show(f"{_ERASE_LINE}\x1b[?7l{line}\x1b[?7h")  # with wrapping off, so that it stays one line
            elif time.monotonic() - logged_s >= _LOG_EVERY_S:
                logged_s = time.monotonic()
                log.info("%s", line)


def _erase_line(record: logging.LogRecord) -> bool:
    """A logging filter, so that a message starts on a clean line."""
    _show(_ERASE_LINE)
    return True


def _show(text: str) -> None:
    try:
        print(text, end="", file=sys.stderr, flush=True)
    except OSError:  # the terminal has gone
        return


def _notify_systemd(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    import socket

    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        log.debug("systemd was not notified: %s", error)
