"""`yolox-nano` by name, from a server on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from lookonce import Bundle, LookonceError
from lookonce_cli.workflows.models import resolve_bundle
from lookonce_cli.workflows.yolox_nano import RELEASE_URL
from tests.export.yolo_graphs import family_model


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Serves `release.content`, and claims `release.missing` more bytes than that."""
    state = SimpleNamespace(content=b"", missing=0, requests=[], cache=tmp_path / "lookonce")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(200 if state.content else 404)
            self.send_header("Content-Length", str(len(state.content) + state.missing))
            self.end_headers()
            self.wfile.write(state.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("LOOKONCE_MODELS_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield state
        server.shutdown()


def test_run_downloads_once_and_finds_people(release, shared, cli):
    release.content = (shared / "models/yolox_nano.onnx").read_bytes()
    labels = json.loads(next((shared / "data/coco").rglob("*val2017.json")).read_bytes())
    person = max((box for box in labels["annotations"] if box["category_id"] == 1), key=lambda box: box["area"])
    photo = next((shared / "data/coco").rglob(f"{person['image_id']:012}.jpg"))

    line = json.loads(cli("run", "yolox-nano", photo, "--jsonl", "-", "--device", "cpu").stdout)
    assert "person" in [box["class_name"] for box in line["detections"]]
    names = (shared / "models/coco_classes.txt").read_text().splitlines()
    assert Bundle.open(resolve_bundle("yolox-nano")).spec.class_names == tuple(names)
    assert release.requests == ["/yolox_nano.onnx"]
    assert [path.name for path in release.cache.iterdir()] == ["yolox-nano"]


def another_model():
    model = family_model("yolov8")
    model.doc_string = " " * 3_500_000
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "missing", "cause"),
    [
        (bytes, 0, "Not Found"),
        (lambda: b"<html>Sign in to the guest network</html>", 0, "size"),
        (lambda: bytes(1000), 3_000_000, "stopped at 1,000"),
        (lambda: bytes(3_500_000), 0, "not a whole YOLOX graph"),
        (another_model, 0, "not a whole YOLOX graph"),
    ],
)
def test_a_bad_download_caches_nothing(release, content, missing, cause):
    release.content, release.missing = content(), missing
    with pytest.raises(LookonceError, match=cause):
        resolve_bundle("yolox-nano")
    assert not list(release.cache.iterdir())


def test_offline_it_says_where_to_get_the_file_and_then_uses_it(release, shared, monkeypatch):
    with socket.socket() as silent:  # bound but not listening, so it refuses
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LOOKONCE_MODELS_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(LookonceError) as raised:
            resolve_bundle("yolox-nano")
        by_hand = release.cache / "yolox_nano.onnx"
        assert f"{RELEASE_URL}/yolox_nano.onnx" in str(raised.value)
        assert str(by_hand) in str(raised.value)
        by_hand.write_bytes((shared / "models/yolox_nano.onnx").read_bytes())
        assert Bundle.open(resolve_bundle("yolox-nano")).origin["family"] == "yolox"


def test_a_folder_of_that_name_wins(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "yolox-nano").mkdir()
    assert resolve_bundle("yolox-nano").resolve() == tmp_path / "yolox-nano"
    assert not release.requests
