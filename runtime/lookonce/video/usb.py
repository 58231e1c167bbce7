"""USB cameras, through OpenCV's Video4Linux capture, which both its wheel and JetPack's build have."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Generator
from typing import Any

import cv2

from lookonce.frames import Frame
from lookonce.video.capture import CameraError, Capture, with_yuv
from lookonce.video.source import Source

_YUYV, _MJPEG = (cv2.VideoWriter.fourcc(*code) for code in ("YUYV", "MJPG"))


def device_path(source: Source) -> str:
    return f"/dev/video{int(source.location)}" if source.location.isdecimal() else source.location


def wants_mjpeg(source: Source) -> bool:
    width, height = source.frame_size or (0, 0)
    return source.usb_format == "mjpeg" or (source.usb_format == "auto" and width * height > 640 * 480)


def read_usb(source: Source, stop: threading.Event) -> Generator[Capture, None, None]:
    """Frames until the camera fails. YUYV is passed on as it comes, for the preprocess kernel to convert."""
    camera = _open(source)
    try:
        # In this order, since each format has its own sizes, and each size its own rates.
        camera.set(cv2.CAP_PROP_FOURCC, _MJPEG if wants_mjpeg(source) else _YUYV)
        if source.frame_size:
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, source.frame_size[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, source.frame_size[1])
        if source.fps:
            camera.set(cv2.CAP_PROP_FPS, source.fps)
        raw = sys.platform == "linux" and camera.get(cv2.CAP_PROP_FOURCC) == _YUYV
        raw = raw and camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        size = int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(camera.get(cv2.CAP_PROP_FRAME_WIDTH))

        def retrieve() -> Frame:
            decoded, pixels = camera.retrieve()
            if not decoded:
                raise CameraError("a frame could not be decoded")
            return with_yuv(Frame(pixels.reshape(*size, 2), "yuyv"), source.yuv) if raw else Frame(pixels)

        while not stop.is_set():
            if not camera.grab():
                raise CameraError("the camera stopped sending")
            yield Capture(retrieve, time.monotonic())
    finally:
        camera.release()


def _open(source: Source) -> Any:
    if sys.platform != "linux" and source.location.isdecimal():
        camera = cv2.VideoCapture(int(source.location))
    else:
        path = device_path(source)
        try:
            os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))  # OpenCV would not say why, and would log each try
        except OSError as error:
            advice = "; add this user to the group `video`" if isinstance(error, PermissionError) else ""
            raise CameraError(f"{path} cannot be opened: {error.strerror}{advice}") from None
        camera = cv2.VideoCapture(path, cv2.CAP_V4L2)
    if not camera.isOpened():
        raise CameraError("it is not a camera, or another program is using it", wait_s=2)
    return camera
