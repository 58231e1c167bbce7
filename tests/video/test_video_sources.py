"""Sources as users give them, and their passwords."""

from pathlib import Path

import pytest

from lookonce import LookonceError
from lookonce.video import Source, parse_sources, pipelines
from lookonce.video.inputs import list_inputs
from lookonce.video.passwords import escape_password, redact, scrub
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("location", "kind", "live"),
    [
        ("0", "usb", True),
        ("/dev/video2", "usb", True),
        ("/dev/v4l/by-id/usb-cam", "usb", True),
        ("/dev/door-camera", "usb", True),
        ("/dev/shm/a.jpg", "files", False),
        ("csi://1", "csi", True),
        ("RTSP://camera.invalid/a", "rtsp", True),
        ("http://camera.invalid/a.mjpg", "http", True),
        ("gst:videotestsrc is-live=true", "pipeline", True),
        ("gst:videotestsrc num-buffers=3", "pipeline", False),
        ("a ! b.mp4", "files", False),
        ("20270102", "files", False),
    ],
)
def test_kinds(location, kind, live):
    assert (Source(location).kind, Source(location).live) == (kind, live)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("rtsp://admin:hunter2@cam/s", "rtsp://cam/s"),
        ("rtsp://admin:hun@t/e#r?2 x@cam:554/s", "rtsp://cam:554/s"),
        ("rtsp://admin:key=hunter2@cam/s", "rtsp://"),
        ("rtsp:/admin:hunter2@cam/s", "cam/s"),
        ("/etc/lists/admin:hunter2@cam/s", "/etc/lists/cam/s"),
        ("admin:hunter2@cam/s", "cam/s"),
        ("http://cam/v.cgi?user=a&pwd=hunter2&n=1", "http://cam/v.cgi?user=a&pwd=***&n=1"),
        ("http://cam/v.cgi?usr=a&psw=hunter2", "http://cam/v.cgi?usr=a&psw=***"),
        ("http://cam/v.cgi?u=a&p=hunter2&gop=1", "http://cam/v.cgi?u=a&p=***&gop=1"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=***"),
        ("rtsp://cam/s?channel=1", "rtsp://cam/s?channel=1"),
        ("photos/me@2x.png", "photos/me@2x.png"),
    ],
)
def test_redaction(text, shown):
    assert redact(text) == shown


def test_a_password_that_holds_an_at_sign_leaks_no_part():
    assert "ter2" not in redact("http://cam/v?password=hun@ter2")


def test_messages_are_scrubbed_of_each_form_of_a_password():
    assert scrub("no rtsp://a:p%40ss@h or p@ss", "rtsp://a:p@ss@h") == "no rtsp://a:***@h or ***"
    assert scrub('bad value "hunter2"', "gst:rtspsrc user-pw=hunter2 ! x") == 'bad value "***"'
    assert "hunter2" not in repr(Source("gst:rtspsrc user-pw=hunter2")) + repr(Source("rtsp://a:hunter2@h"))


def test_passwords_are_escaped_once():
    assert escape_password("rtsp://a:p@s/s#%@h/s") == "rtsp://a:p%40s%2Fs%23%25@h/s"
    for url in "rtsp://a:p%40ss@h/s", "rtsp://h:554/a@b", "rtsp://[::1]:554/s":
        assert escape_password(url) == url


def test_names_and_labels_that_would_clash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lr=0.1.jpg").touch()
    sources = parse_sources(["door=0", "rtsp://a:x@h/s?a=1", "rtsp://b:y@h/s?a=1", "lr=0.1.jpg"], rotate=90)
    assert [source.label for source in sources] == ["door", "rtsp://h/s?a=1", "rtsp://h/s?a=1#2", "lr=0.1.jpg"]
    assert {source.rotate for source in sources} == {90}
    with pytest.raises(LookonceError, match="Two sources are named 'a'"):
        parse_sources(["a=0", "a=1"])


def test_a_yaml_list_as_windows_saves_it(tmp_path):
    text = "1: 0\nyard:\n  location: csi://0\n  frame-size: 1280x720\n  crop: [0, 8, 64, 64]\n  white_balance: off\n"
    text += "  fps: 29.97\nclip: {location: a.mp4, replay: true}\n"
    (tmp_path / "cams.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert parse_sources(tmp_path / "cams.yaml", fps=5) == [
        Source("0", "1", fps=5),
        Source("csi://0", "yard", (1280, 720), 29.97, crop=(0, 8, 64, 64), white_balance="off"),
        Source(str(tmp_path / "a.mp4"), "clip", fps=5, replay=True),
    ]


def test_a_text_list_and_the_shipped_one(tmp_path):
    (tmp_path / "cams.txt").write_text("# ours\n\ndoor = rtsp://a:b#c@h/s \n0\n")
    assert parse_sources(tmp_path / "cams.txt") == [Source("rtsp://a:b#c@h/s", "door"), Source("0")]
    assert [source.kind for source in parse_sources(ROOT / "deploy/cameras.yaml")] == ["rtsp", "csi"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [rtsp://u:hunter2@h\nb: 0", "not valid YAML at line 2"),
        ("a: rtsp://u:hunter2@h\na: 1", "same key twice"),
        ("a:\n  url: rtsp://u:hunter2@h", "'url' is not an option"),
        ("a: rtps://u:hunter2@h", "rtps://h is not a kind"),
        ("a: {location: 0, rotate: 45}", "source 1: rotate is 45"),
        ("a: {location: 0, frame_size: 720p}", "expected WIDTHxHEIGHT"),
        ("a: {location: 0, fps: fast}", "fps is 'fast'"),
        ("a:\n  location: csi://0\n  white_balance:", "white_balance is ''"),
        ("a: {location: 'csi://0', white_balance: no}", "white_balance is False"),
        ("a:\n  location: csi://0\n  sensor_mode:", "sensor_mode is ''"),
        ("a: &loop [*loop]", "something else at line 1"),
        ("", "lists no sources"),
    ],
)
def test_a_bad_list_is_explained_without_its_passwords(tmp_path, text, message):
    (tmp_path / "cams.yaml").write_text(text)
    with pytest.raises(LookonceError, match=message) as raised:
        parse_sources(tmp_path / "cams.yaml")
    assert "hunter2" not in str(raised.value)


def test_folders_and_globs_are_listed_in_natural_order(tmp_path):
    folder = tmp_path / "set [1]"
    for name in "10.jpg", "2.JPG", "._2.jpg", "notes.md", "sub/a.mp4", ".cache/b.jpg":
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "sub/loop").symlink_to(folder)

    def names(location):
        return [each.path.name for each in list_inputs([Source(location)])]

    assert names(folder) == ["2.JPG", "10.jpg", "a.mp4"]
    assert names(tmp_path / "*/1*.jpg") == ["10.jpg"]
    with pytest.raises(LookonceError, match="does not exist"):
        names(tmp_path / "*.png")
    with pytest.raises(LookonceError, match="put gst: before it"):
        names("videotestsrc ! appsink")


def elements(pipeline):
    return [step.strip() for step in pipeline.text.split("!")]


def test_the_csi_pipeline():
    source = Source("csi://1", None, (1280, 720), 60, sensor_mode=4, exposure_ms=2.5, gain=4, white_balance="daylight")
    pipeline = pipelines.for_source(source, hardware=True)
    assert elements(pipeline)[:4] == [
        "nvarguscamerasrc name=lookonce_source",
        "video/x-raw(memory:NVMM),format=NV12,width=1280,height=720,framerate=60/1",
        "nvvidconv",
        "video/x-raw,format=BGRx",
    ]
    assert "drop=true max-buffers=1 sync=false" in elements(pipeline)[-1]
    assert pipeline.properties == {
        "sensor-id": "1",
        "sensor-mode": "4",
        "exposuretimerange": "2500000 2500000",
        "gainrange": "4 4",
        "ispdigitalgainrange": "1 1",
        "wbmode": "5",
    }


def test_jetson_pipelines_decode_in_hardware_and_convert_no_colour_on_the_cpu(monkeypatch):
    rtsp = pipelines.for_source(Source("rtsp://h/s", yuv="bt709"), hardware=True)
    usb = pipelines.for_source(Source("0", frame_size=(1920, 1080)), hardware=True)
    assert elements(rtsp)[3:6] == ["nvv4l2decoder name=lookonce_decoder", "nvvidconv", "video/x-raw,format=NV12"]
    assert elements(usb)[2:6] == ["jpegparse", "nvv4l2decoder mjpeg=1", "nvvidconv", "video/x-raw,format=BGRx"]
    assert usb.properties == {"device": "/dev/video0"}
    monkeypatch.setattr(pipelines, "_is_thor", lambda: True)
    assert "jpegdec" in elements(pipelines.for_source(Source("0", usb_format="mjpeg"), hardware=True))


def test_source_text_is_never_part_of_a_pipeline():
    for location in "rtsp://h/s ! fakesink", "http://h/s ! fakesink", "/dev/v4l/x ! fakesink":
        pipeline = pipelines.for_source(Source(location, "a ! fakesink"), hardware=True)
        assert "fakesink" not in pipeline.text
        assert location in pipeline.properties.values()
    with pytest.raises(LookonceError, match="not a CSI camera"):
        Source("csi://0 ! fakesink")
