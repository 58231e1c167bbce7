"""An RTSP camera on loopback, as a process: GStreamer's own server and encoders. It prints its port when it listens.

The top half of each frame is a bar code of the time at which it was made; the bottom half is red.
"""

import argparse
import os
import sys
import threading
import time

import gi

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

ENCODERS = {
    "h264": "x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max={gop} ! rtph264pay",
    "h265": "x265enc tune=zerolatency speed-preset=ultrafast key-int-max={gop} option-string=pools=none ! rtph265pay",
}


def picture(width, height):
    """I420."""
    stamp_ms = round(time.monotonic() * 1000)
    row = b"".join((b"\xeb" if stamp_ms >> bit & 1 else b"\x10") * (width // 32) for bit in range(32))
    half = width * height // 2
    chroma = (bytes([128]) * (half // 4) + bytes([value]) * (half // 4) for value in (90, 240))
    return row * (height // 2) + bytes([81]) * half + b"".join(chroma)


def feed(_factory, media, options):
    due = time.monotonic()

    def push(source, _length):
        nonlocal due
        due = max(due + 1 / options.fps, time.monotonic())
        time.sleep(max(0, due - time.monotonic()))
        source.emit("push-buffer", Gst.Buffer.new_wrapped(picture(options.width, options.height)))

    media.get_element().get_by_name("frames").connect("need-data", push)


def main():
    parser = argparse.ArgumentParser()
    for name, default in {"port": 0, "width": 128, "height": 96, "fps": 30, "gop": 10, "codec": "h264"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--password")
    parser.add_argument("--audio", type=int, choices=(0, 1), default=0, help="1 puts a sound track first")
    options = parser.parse_args()

    Gst.init([])
    caps = f"video/x-raw,format=I420,width={options.width},height={options.height},framerate={options.fps}/1"
    encoder = ENCODERS[options.codec].format(gop=options.gop)
    factory = GstRtspServer.RTSPMediaFactory(shared=True, latency=0)
    sound = "audiotestsrc is-live=true ! alawenc ! rtppcmapay name=pay0" if options.audio else ""
    factory.set_launch(
        f"( {sound} appsrc name=frames is-live=true do-timestamp=true format=time caps={caps} "
        f"! {encoder} name=pay{options.audio} config-interval=-1 )"
    )
    factory.connect("media-configure", feed, options)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=str(options.port))
    server.get_mount_points().add_factory("/stream", factory)
    if options.password:
        token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
        token.set_string("media.factory.role", "viewer")
        auth.add_basic(GstRtspServer.RTSPAuth.make_basic("admin", options.password), token)
        server.set_auth(auth)
        rights = "viewer, media.factory.access=(boolean)true, media.factory.construct=(boolean)true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
    if not server.attach(None):
        sys.exit("cannot listen")
    print(server.get_bound_port(), flush=True)
    # It never outlives the process that started it.
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    GLib.MainLoop().run()


if __name__ == "__main__":
    main()
