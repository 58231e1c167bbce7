"""`lookonce run` as a process: its output, its exit codes, and every way that it ends."""

import json
import os
import pty
import resource
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import cv2
import pytest
from typer.testing import CliRunner

from lookonce import Detector
from lookonce.video import count_frames, read_video
from lookonce_cli.main import make_app
from lookonce_cli.workflows import run as workflow
from tests.bundles import colour_frame
from tests.cameras import PATIENCE_S, AbsentCamera, MjpegCamera, wait_for, write_clip
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def picture(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), colour_frame(1))
    return tmp_path / "a.png"


@contextmanager
def running(*args, **options):
    command = [sys.executable, "-m", "lookonce_cli", "run", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def lines_of(text):
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def test_a_video_to_json_lines_and_an_annotated_video(cli, bundle, clip, detector, tmp_path):
    result = cli("run", bundle, clip, "--device", "cpu", "--jsonl", "-", "--save", tmp_path / "out.mp4")
    lines = lines_of(result.stdout)
    assert [(line["source"], line["frame"], line["time"]) for line in lines] == [
        (str(clip), n, n / 25) for n in range(12)
    ]
    found = detector(next(read_video(clip)))
    assert lines[0]["detections"][0] == {
        "xyxy": pytest.approx(found.xyxy[0], abs=1e-3),
        "confidence": pytest.approx(found.confidence[0], abs=1e-6),
        "class_id": 0,
        "class_name": "red",
    }
    assert count_frames(tmp_path / "out.mp4") == 12
    assert "Using cpu, fp32" in result.stderr


def test_the_detectors_options_and_what_a_picture_imports(cli, bundle, picture):
    options = ["--classes", "red,2", "--class-score", "red=0.5", "--agnostic", "--iou", "0.1", "--max-detections", "4"]
    result = cli(
        "run", bundle, picture, "--device", "cpu", *options, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    settings = {"classes": [0, 2], "class_scores": {0: 0.5}, "agnostic": True, "iou": 0.1, "max_detections": 4}
    with Detector(bundle, "cpu", **settings) as same:
        expected = same(colour_frame(1)).confidence
    assert len(expected) > 0
    assert [box["confidence"] for box in json.loads(result.stdout)["detections"]] == pytest.approx(expected, abs=1e-6)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "cv2" in imported
    assert not imported & {"av", "gi", "rich", "onnx", "http.server", "yaml", "torch"}


def test_an_unreadable_file_is_named_and_fails_the_run_at_the_end(cli, bundle, picture):
    picture.with_name("0.jpg").write_text("no")
    result = cli("run", bundle, picture.parent, code=2)
    assert [line["source"] for line in lines_of(result.stdout)] == [str(picture)]
    assert "0.jpg is not a picture" in result.stderr


def test_mistakes_show_no_password(cli, bundle, clip):
    url = "rtsp://admin:hunter2@camera.invalid/s"
    for args in (url, clip), (bundle, url.removeprefix("rtsp://")), (bundle, clip, "--save", url):
        message = cli("run", *args, code=2).stderr
        assert "camera.invalid" in message
        assert "hunter2" not in message


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "closed pipe"], ids=str)
def test_every_ending_leaves_playable_video_and_whole_lines(bundle, tmp_path, ending):
    with MjpegCamera() as camera, running(bundle, camera.url, "--jsonl", "-", "--save", tmp_path / "o.mp4") as process:
        lines = [process.stdout.readline() for _ in range(5)]
        wait_for((tmp_path / "o.mp4").exists)
        while ending == signal.SIGKILL and (tmp_path / "o.mp4").read_bytes().count(b"moof") < 2:
            lines.append(next(process.stdout))
        if ending == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(ending)
            lines.append(process.stdout.read())
        assert process.wait(PATIENCE_S) == (-9 if ending == signal.SIGKILL else 0)
        assert "Traceback" not in process.stderr.read()
    assert len(lines_of("".join(lines))) >= 5
    # On a busy machine, the half second before a kill may hold a single frame.
    assert len(list(read_video(tmp_path / "o.mp4"))) >= (1 if ending == signal.SIGKILL else 4)


@pytest.mark.parametrize(("option", "name"), [("--jsonl", "o.jsonl"), ("--save", "o.mp4")])
def test_a_full_disk_is_a_clear_error(cli, bundle, clip, tmp_path, option, name):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    # Under the limit, Python would leave cut-off .pyc files, which break every later import.
    limits = {"preexec_fn": little_room, "env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}}
    result = cli("run", bundle, clip, "--replay", "--fps", 200, option, tmp_path / name, code=2, **limits)
    assert f"{tmp_path / name} cannot be written" in result.stderr
    if option == "--jsonl":
        assert lines_of((tmp_path / name).read_text())


def test_a_service_starts_with_its_camera_absent_and_pings_the_watchdog(bundle, tmp_path):
    terminal, stderr = pty.openpty()
    with AbsentCamera() as absent, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE_S)
        (tmp_path / "cameras.yaml").write_text(f"door: rtsp://admin:hunter2@{absent.address}/s")
        environment = {**os.environ, "NOTIFY_SOCKET": str(tmp_path / "notify")}
        with running(bundle, tmp_path / "cameras.yaml", "--serve", 0, env=environment, stderr=stderr) as process:
            assert systemd.recv(4096) == b"READY=1"
            wait_for(lambda: systemd.recv(4096) == b"WATCHDOG=1\nSTATUS=door: Connection refused")
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
    shown = os.read(terminal, 65536).decode()
    os.close(terminal)
    os.close(stderr)
    assert "Serving on http://127.0.0.1:" in shown
    assert "\r\x1b[K\x1b[?7ldoor: Connection refused" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("args", "port"), [(["a", "--serve"], 8080), (["--serve", "a"], 8080), (["--serve", "81", "a"], 81), (["a"], None)]
)
def test_serves_port_may_be_left_out(monkeypatch, args, port):
    calls = []
    monkeypatch.setattr(workflow, "run", lambda *given, **_: calls.append(given) or workflow.RunReport((), 1, (), None))
    assert CliRunner().invoke(make_app(("run",)), ["run", "bundle", *args]).exit_code == 0
    assert [(sources, outputs.port) for _, sources, outputs in calls] == [(["a"], port)]


def test_systemd_accepts_the_unit(tmp_path):
    analyze = shutil.which("systemd-analyze") or pytest.skip("needs systemd-analyze")
    unit = (ROOT / "deploy/lookonce.service").read_text().replace("/opt/lookonce/.venv/bin/lookonce", sys.executable)
    (tmp_path / "lookonce.service").write_text(unit)
    result = subprocess.run([analyze, "verify", tmp_path / "lookonce.service"], capture_output=True, text=True)
    assert result.returncode == 0
    assert "lookonce.service" not in result.stderr
