"""`--serve`: its answers, who gets them, and the page in a real browser."""

import base64
import json
import os
import select
import shutil
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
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


@contextmanager
def browser(profile):
    """A function that sends a DevTools command to a tab. Chromium's `--virtual-time-budget` hangs now and then."""
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}", "--remote-debugging-pipe"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        session, unread = {}, b""

        def send(method, **params):
            nonlocal unread
            process.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **session}).encode() + b"\0")
            while True:
                while b"\0" not in unread:
                    assert select.select([process.stdout], [], [], PATIENCE_S)[0], f"no answer to {method}"
                    unread += process.stdout.read(2**16) or pytest.fail("Chromium has ended")
                message, unread = unread.split(b"\0", 1)
                if "id" in (answer := json.loads(message)):  # the others are events
                    return answer.get("result", answer)

        try:
            tab = send("Target.createTarget", url="about:blank")
            session |= send("Target.attachToTarget", targetId=tab["targetId"], flatten=True)
            yield send
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


def test_the_page_in_chromium(detector, tmp_path):
    with serving(detector, "gone=/dev/v4l/by-id/absent", token=TOKEN) as page, browser(tmp_path) as send:

        def value_of(expression):
            return send("Runtime.evaluate", expression=expression).get("result", {}).get("value", "")

        def has_every_figure():
            html = value_of("document.documentElement.outerHTML")
            return all(text in html for text in ("1 of 2 up", " fps · ", " ms · ", "cannot be opened")) and html

        def shows_boxes():
            png = np.frombuffer(base64.b64decode(send("Page.captureScreenshot")["data"]), np.uint8)
            blue, green, red = cv2.split(cv2.imdecode(png, cv2.IMREAD_COLOR))
            return ((green > 200) & (blue < 150) & (red < 170)).sum() > 500  # in the first class's colour

        send("Page.navigate", url=f"{page.url}?token={TOKEN}")
        assert '<strong>&lt;img src=x id="made"&gt;\\</strong>' in wait_for(has_every_figure)
        wait_for(lambda: value_of("document.querySelector('main img').naturalWidth") == 128)
        wait_for(shows_boxes)
