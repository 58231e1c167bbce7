"""Cameras on loopback and small clips, for the tests and benchmarks of the video loop."""

import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from lookonce.video import VideoWriter

PATIENCE_S = 60


def require_gstreamer():
    gi = pytest.importorskip("gi", reason="needs PyGObject and Debian's GStreamer packages; .ci/run lists them")
    try:
        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0", "GstRtspServer": "1.0"})
    except ValueError as error:
        pytest.skip(f"needs Debian's GStreamer packages, which .ci/run lists: {error}")


def patch_frame(left=16, top=16, width=128, height=96, side=32):
    """Grey, with one red square."""
    frame = np.full((height, width, 3), 110, np.uint8)
    frame[top : top + side, left : left + side] = (0, 0, 255)
    return frame


def write_clip(path, frames=12, fps=25, **size):
    """A red square that moves four pixels to the right a frame."""
    with VideoWriter(path, fps) as writer:
        for index in range(frames):
            writer.write(patch_frame(left=4 * index % 96, **size))
    return path


def true_age_ms(result):
    """How old an `RtspCamera`'s frame was when its inference started, from the time drawn in it."""
    frame = result.frame
    bar = frame.width // 32
    bits = frame.to_bgr()[frame.height // 4, bar // 2 :: bar, 1] > 128
    stamp_ms = sum(int(bit) << place for place, bit in enumerate(bits))
    return (round(result.started_s * 1000) - stamp_ms) % 2**32


def until(results, condition):
    """The results up to and including the first that meets `condition`."""
    seen = []
    for result in results:
        seen.append(result)
        if condition(result):
            return seen
    raise AssertionError(f"the condition was not met in {len(seen)} results")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class AbsentCamera:
    """A loopback port that is ours and refuses connections."""

    def __enter__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self._socket.close()


class RtspCamera:
    """tests/rtsp_server.py, which can be killed, frozen, and started again on the same port."""

    def __init__(self, **options):
        self._options = {"port": 0, **options}
        self.start()

    def start(self, **changes):
        self._options |= changes
        command = [sys.executable, Path(__file__).with_name("rtsp_server.py")]
        command += [f"--{name}={value}" for name, value in self._options.items()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, **pipes)
        self._options["port"] = int(self._process.stdout.readline())
        self.url = f"rtsp://127.0.0.1:{self._options['port']}/stream"

    def kill(self):
        with self._process:
            self._process.kill()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class MjpegCamera(ThreadingHTTPServer):
    """Sends `self.frame(n)` as the nth picture of each connection, until `self.frame` gives None.

    With `cut`, the last picture is broken off halfway. Without `lengths`, only boundaries part the pictures.
    """

    def __init__(self, frame=lambda n: patch_frame(), fps=50, cut=False, lengths=True):
        super().__init__(("127.0.0.1", 0), _MjpegHandler)
        self.frame, self.fps, self.cut, self.lengths, self.closed = frame, fps, cut, lengths, False
        self.url = f"http://127.0.0.1:{self.server_port}/video"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """A viewer went away."""

    def __exit__(self, *_):
        self.closed = True
        self.shutdown()
        self.server_close()


class _MjpegHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        count = 0
        while not self.server.closed and (frame := self.server.frame(count)) is not None:
            jpeg = cv2.imencode(".jpg", frame)[1].tobytes()
            length = b"Content-Length: %d\r\n" % len(jpeg) if self.server.lengths else b""
            part = b"--frame\r\nContent-Type: image/jpeg\r\n%b\r\n%b\r\n" % (length, jpeg)
            count += 1
            self.wfile.write(part[: len(part) // 2] if self.server.cut and self.server.frame(count) is None else part)
            time.sleep(1 / self.server.fps)

    def log_message(self, *_):
        pass
