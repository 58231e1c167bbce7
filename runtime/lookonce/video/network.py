"""RTSP and HTTP MJPEG cameras, through FFmpeg.

One thread only receives, so nothing ever waits unseen in a socket: each packet's age is known, and a decoder that
falls behind skips to the newest key frame instead of lagging ever more.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Generator
from functools import partial
from typing import Any, NamedTuple

import av

from lookonce.video.capture import CameraError, Capture
from lookonce.video.passwords import escape_password, scrub
from lookonce.video.reader import BgrConverter
from lookonce.video.source import Source

MAX_LAG_S = 0.5
_POLL_S = 0.1
_LONGEST_GOP_S = 30.0
_MAX_BACKLOG_PACKETS = 1000


def read_network(source: Source, stop: threading.Event) -> Generator[Capture, None, None]:
    """Frames from one connection. After any gap it waits for a key frame: what decodes before one is partly made up."""
    receiver, convert = _Receiver(source), BgrConverter(source.yuv)
    receiver.start()
    heard_s, shown_s = float("inf"), time.monotonic()  # until the first packet, FFmpeg times each step out
    needs_key_frame, started, skipped = True, False, 0
    try:
        while not stop.is_set():
            arrival, passed_over = receiver.take()
            now_s = time.monotonic()
            if now_s - (arrival.captured_s if arrival else heard_s) >= source.timeout_s:
                raise CameraError.silent(source.timeout_s)
            if now_s - shown_s > _LONGEST_GOP_S + source.timeout_s:
                raise CameraError("no frame can be decoded from what the camera sends")
            if arrival is None:
                continue
            heard_s, skipped = now_s, skipped + passed_over
            usable = arrival.packet.is_keyframe or not (needs_key_frame or now_s - arrival.whole_s > MAX_LAG_S)
            frames = receiver.decode(arrival.packet) if usable else None
            needs_key_frame = frames is None
            skipped += started and needs_key_frame
            for frame in frames or ():
                yield Capture(partial(convert, frame), arrival.captured_s, (time.monotonic() - now_s) * 1000, skipped)
                started, skipped, shown_s = True, 0, time.monotonic()
    finally:
        receiver.abandon()


class _Arrival(NamedTuple):
    packet: Any
    captured_s: float  # when its first bytes came
    whole_s: float  # when it could be decoded


class _Receiver(threading.Thread):
    """Owns the connection, and ends by FFmpeg's own time-out if it is abandoned while it waits."""

    def __init__(self, source: Source) -> None:
        super().__init__(name=f"lookonce {source.label} receiver", daemon=True)
        self._decoder: Any = None
        self._source = source
        self._packets: deque[_Arrival] = deque()
        self._arrived = threading.Condition()
        self._failure: CameraError | None = None
        self._abandoned = False
        self._held_back = False

    def take(self) -> tuple[_Arrival | None, int]:
        """The next packet to decode (None if none comes soon), and how many were passed over."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._packets or self._failure, _POLL_S):
                return None, 0
            if self._failure and not self._packets:
                raise CameraError(str(self._failure), self._failure.wait_s)
            passed_over = max((i for i, each in enumerate(self._packets) if each.packet.is_keyframe), default=0)
            for _ in range(passed_over):
                self._packets.popleft()
            return self._packets.popleft(), passed_over

    def decode(self, packet: Any) -> list[Any] | None:
        """On the caller's thread. None if the packet is damaged."""
        try:
            frames: list[Any] = self._decoder.decode(packet)
        except av.FFmpegError:
            return None
        # When a connection breaks, FFmpeg hands over what it held back, whole or not.
        leftover = self._held_back and self._failure and not self._packets
        return None if leftover or packet.is_corrupt or any(frame.is_corrupt for frame in frames) else frames

    def abandon(self) -> None:
        self._abandoned = True
        self.join(0.2)  # a camera that is sending gets its TEARDOWN; it may allow few sessions

    def run(self) -> None:
        failure = CameraError("the stream ended")
        try:
            self._receive()
        except CameraError as error:
            failure = CameraError(str(error))
        except av.FFmpegError as error:
            failure = self._explain(error)
        except Exception as error:  # threading's own hook would print it, password and all, at every try
            failure = CameraError(scrub(str(error) or repr(error), self._source.location))
        finally:
            with self._arrived:
                self._failure = failure
                self._arrived.notify()

    def _receive(self) -> None:
        source = self._source
        # PyAV's `timeout` would call into Python from FFmpeg, which crashes a process that is exiting.
        # The smallest probe starts the stream at once: the decoder finds out the rest.
        options = {"timeout": str(round(source.timeout_s * 1e6)), "probesize": "32", "fpsprobesize": "0"}
        if source.kind == "rtsp":
            # Over UDP, a key frame comes in one burst, and a late packet is waited for no longer than 0.1 s.
            options |= {"rtsp_transport": source.transport, "allowed_media_types": "video"}
            options |= {"buffer_size": str(2**22), "max_delay": "100000"}
        scheme, rest = escape_password(source.location).split("://", 1)
        form = "rtsp" if source.kind == "rtsp" else "mpjpeg"
        with av.open(
            f"{scheme.lower()}://{rest}", "r", form, container_options=options, metadata_errors="ignore"
        ) as camera:
            stream: Any = next(iter(camera.streams.video), None)
            if stream is None or stream.codec_context is None:
                raise CameraError("the camera sends no video that can be decoded")
            self._decoder = stream.codec_context
            self._decoder.thread_type = "SLICE"  # each frame thread would hold one frame back
            # FFmpeg knows that one of these frames is whole only when the next begins.
            self._held_back = self._decoder.name in ("h264", "hevc")
            previous_s = time.monotonic()
            for packet in camera.demux(stream):
                now_s = time.monotonic()
                if self._abandoned or not packet.size:
                    return
                if len(self._packets) >= _MAX_BACKLOG_PACKETS and not packet.is_keyframe:
                    raise CameraError("the camera sends much faster than its video can be decoded")
                with self._arrived:
                    self._packets.append(_Arrival(packet, previous_s if self._held_back else now_s, now_s))
                    self._arrived.notify()
                previous_s = now_s

    def _explain(self, error: Any) -> CameraError:
        """From the error's number alone: its text holds the address, password and all."""
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return CameraError.bad_login()
        if isinstance(error, TimeoutError):
            return CameraError.silent(self._source.timeout_s)
        if isinstance(error, av.InvalidDataError):
            return CameraError(f"the answer is not {'an RTSP' if self._source.kind == 'rtsp' else 'an MJPEG'} stream")
        return CameraError(str(error.strerror))
