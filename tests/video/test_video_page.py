"""`--serve`: its answers, who gets them, and the page in a real browser."""

import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import cv2
import numpy as np
import pytest

from lookonce import LookonceError
from lookonce.video import Source, Streams, server
from tests.cameras import PATIENCE_S, MjpegCamera, wait_for

NAME = '<img src=x id="made">\\'
TOKEN = "0123456789+abcdef"


@contextmanager
def serving(detector, *others, token=None):
    with (
        MjpegCamera(fps=20) as camera,
        Streams(detector, [Source(camera.url, NAME), *others]) as streams,
        closing(server.Server("127.0.0.1", 0, token)) as page,
    ):
        page.start(streams)
        loop = threading.Thread(target=lambda: all(streams))
        loop.start()
        try:
            wait_for(lambda: streams.stats[NAME].frames > 2)
            yield page
        finally:
            streams.stop()
            loop.join()


def get(page, path, **headers):
    with closing(HTTPConnection(*page.server_address, timeout=PATIENCE_S)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def test_health_and_metrics(detector):
    with serving(detector) as page:
        status, body = get(page, "/healthz")
        assert (status, json.loads(body)["sources"][0]["name"]) == (200, NAME)
    with serving(detector, "gone=/dev/v4l/by-id/absent") as page:
        assert get(page, "/healthz")[0] == 503
        assert get(page, "/frame/1.jpg")[0] == get(page, "/frame/2.jpg")[0] == 404
        lines = get(page, "/metrics")[1].decode().splitlines()
    assert r'lookonce_source_up{source="<img src=x id=\"made\">\\"} 1' in lines
    assert {'lookonce_source_up{source="gone"} 0', "# TYPE lookonce_frames_total counter"} <= set(lines)


def test_nothing_is_drawn_until_somebody_looks_and_a_silent_viewer_holds_up_nobody(detector, monkeypatch):
    drawn, draw = [], server.draw_boxes
    monkeypatch.setattr(server, "draw_boxes", lambda *args: drawn.append(1) or draw(*args))
    with serving(detector) as page, socket.create_connection(page.server_address):
        stats = page.streams.stats[NAME]
        frames = stats.frames
        wait_for(lambda: stats.frames > frames + 2)
        assert not drawn
        picture = cv2.imdecode(np.frombuffer(get(page, "/frame/0.jpg")[1], np.uint8), cv2.IMREAD_COLOR)
    assert (picture.shape, len(drawn)) == ((96, 128, 3), 1)


def test_who_may_look(detector):
    with pytest.raises(LookonceError, match="needs a token"):
        server.Server("0.0.0.0", 0, None)
    with pytest.raises(LookonceError, match="at least 16"):
        server.Server("127.0.0.1", 0, "short")
    with serving(detector) as page:
        assert get(page, "/frame/0.jpg", Host="elsewhere.invalid")[0] == 403
        with pytest.raises(LookonceError, match="Choose another port"):
            server.Server(*page.server_address, None)
    with serving(detector, token=TOKEN) as page:
        for path in "/", "/status", "/healthz", "/metrics", "/frame/0.jpg":
            assert get(page, path)[0] == get(page, f"{path}?token=%C3%A9")[0] == 401
            assert get(page, f"{path}?token={TOKEN}")[0] == get(page, path, Authorization=f"Bearer {TOKEN}")[0] == 200


def test_the_page_in_chromium(detector, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += ["--virtual-time-budget=1000", "--window-size=1000,500", f"--screenshot={tmp_path / 'page.png'}"]
    with serving(detector, "gone=/dev/v4l/by-id/absent", token=TOKEN) as page:
        command = [chromium, *flags, "--dump-dom", f"{page.url}?token={TOKEN}"]
        html = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE_S, check=True).stdout
    assert '<strong>&lt;img src=x id="made"&gt;\\</strong>' in html
    assert all(text in html for text in ("1 of 2 up", " fps · ", " ms · ", "cannot be opened"))
    blue, green, red = cv2.split(cv2.imread(str(tmp_path / "page.png")).astype(int))
    assert ((green > 200) & (blue < 150) & (red < 170)).sum() > 500  # the boxes, in the first class's colour
