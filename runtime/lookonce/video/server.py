"""`--serve`: a page of the cameras, /healthz and /metrics.

The detection loop does nothing for it. A picture is drawn on the thread of the request that asks for it.
"""

from __future__ import annotations

import hmac
import ipaddress
import json
import re
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import cv2

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.video.draw import draw_boxes
from lookonce.video.metrics import health, prometheus_text
from lookonce.video.results import Result
from lookonce.video.streams import Streams

MIN_TOKEN_LENGTH = 16
MAX_CONNECTIONS = 64

_PREVIEW_SIDE = 1280
_TEXT = "text/plain; charset=utf-8"
_PAGE = Path(__file__).with_name("page")
_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show the cameras in an <img>
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Server(ThreadingTCPServer):
    """Holds its port from when it is made, so that a busy port is reported before anything slow. Port 0 is any."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS
    streams: Streams

    def __init__(self, host: str, port: int, token: str | None) -> None:
        if not token and not is_loopback(host):
            raise InvalidValueError(
                f"Serving on {host!r} would show the cameras to the network, so it needs a token. "
                "Set LOOKONCE_TOKEN to a long random text, such as the output of `openssl rand -hex 16`."
            )
        if token and len(token) < MIN_TOKEN_LENGTH:
            raise InvalidValueError(f"The token has {len(token)} characters; expected at least {MIN_TOKEN_LENGTH}.")
        self.token = token
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._vacancies = threading.Semaphore(MAX_CONNECTIONS)
        self._drawing = threading.Lock()
        self._previews: dict[int, tuple[float, bytes]] = {}
        self._thread = threading.Thread(target=self.serve_forever, args=(0.1,), name="lookonce page", daemon=True)
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise LookonceError(
                f"Cannot serve on {host}, port {port}: {error.strerror}. Choose another port or address."
            ) from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"

    def start(self, streams: Streams) -> None:
        self.streams = streams
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
        self._drawing.acquire(timeout=5)  # OpenCV aborts a process that exits while a thread is inside it

    def preview(self, number: int) -> bytes | None:
        """A source's latest frame with its boxes, as JPEG. It is drawn once, however many ask."""
        sources = list(self.streams.stats.values())
        with self._drawing:
            if number >= len(sources) or not sources[number].up or (latest := sources[number].latest) is None:
                return None
            if self._previews.get(number, (None,))[0] != latest.finished_s:
                self._previews[number] = latest.finished_s, _jpeg(latest)
            return self._previews[number][1]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._vacancies.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._vacancies.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A viewer that goes away in mid-answer is no news."""


def _jpeg(result: Result) -> bytes:
    picture: Any = draw_boxes(result.frame, result.detections)
    if (scale := _PREVIEW_SIDE / max(picture.shape)) < 1:
        picture = cv2.resize(picture, None, fx=scale, fy=scale)
    return cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        url, streams = urlsplit(self.path), self.server.streams
        if url.path in _FILES and (url.path != "/" or self._allowed(url.query)):  # its script and style hold nothing
            name, kind = _FILES[url.path]
            self._answer(HTTPStatus.OK, kind, (_PAGE / name).read_bytes())
        elif not self._allowed(url.query):
            if self.server.token:
                self._answer(HTTPStatus.UNAUTHORIZED, _TEXT, "Add ?token=TOKEN, or send Authorization: Bearer TOKEN.\n")
            else:
                self._answer(HTTPStatus.FORBIDDEN, _TEXT, "With no token, the page is served to localhost only.\n")
        elif url.path in ("/healthz", "/status"):
            report = health(streams)
            failing = url.path == "/healthz" and not report["ok"]
            self._answer(HTTPStatus(503 if failing else 200), "application/json", json.dumps(report))
        elif url.path == "/metrics":
            self._answer(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", prometheus_text(streams))
        elif (frame := re.fullmatch(r"/frame/([0-9]{1,4})\.jpg", url.path)) and (
            jpeg := self.server.preview(int(frame[1]))
        ):
            self._answer(HTTPStatus.OK, "image/jpeg", jpeg)
        else:
            self._answer(HTTPStatus.NOT_FOUND, _TEXT, "Not found.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: one may hold the token."""

    def _allowed(self, query: str) -> bool:
        if not self.server.token:
            # A web site can point its own name at 127.0.0.1, but the browser still sends that name.
            return is_loopback(urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or "")
        given = [self.headers.get("Authorization", "").removeprefix("Bearer ")]
        given += parse_qs(query.replace("+", "%2B")).get("token", [])  # a pasted base64 token keeps its plus signs
        return any(hmac.compare_digest(text.encode(), self.server.token.encode()) for text in given)

    def _answer(self, status: HTTPStatus, kind: str, body: bytes | str) -> None:
        content = body.encode(errors="replace") if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
