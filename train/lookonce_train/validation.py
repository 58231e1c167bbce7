"""A detector's mAP during training, through the runtime's own preprocessing, decode and NMS."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch

from lookonce import atomic
from lookonce.detections import Detections
from lookonce.frames import Pixels
from lookonce.postprocess import postprocess
from lookonce.preprocess import place, preprocess
from lookonce.selection import Selection
from lookonce.spec import InputSpec
from lookonce.video.draw import draw_boxes
from lookonce_data import EVAL_SETTINGS, Sample, score_detections
from lookonce_train.batches import read_or_warn
from lookonce_train.models.network import Network

_BATCH = 8
_SHEET_COLUMNS, _SHEET_ROWS, _SHEET_SIDE_PX = 4, 2, 480


@torch.inference_mode()
def detect(network: Network, pictures: Sequence[Pixels], selection: Selection) -> list[Detections]:
    """What a `Detector` on the exported `network` finds. It computes in float32, as that does."""
    spec = network.spec
    inputs = np.empty((len(pictures), *spec.input_shape), np.float32)
    places = [preprocess(spec.input, picture, out)[1] for picture, out in zip(pictures, inputs, strict=True)]
    images = torch.from_numpy(inputs).to(next(network.parameters()).device, memory_format=torch.channels_last)
    outputs = network(images).cpu().numpy()
    return [postprocess(spec, output, at, selection) for output, at in zip(outputs, places, strict=True)]


def validate(network: Network, samples: Iterable[Sample]) -> dict[str, float]:
    """What `lookonce eval` gives for the exported `network`."""
    selection = Selection.of(network.spec, **EVAL_SETTINGS)
    scored: list[Sample] = []
    found: list[Detections] = []
    remaining = iter(samples)
    with ThreadPoolExecutor(_BATCH) as pool:
        while part := list(islice(remaining, _BATCH)):
            if read := _readable(part, pool):
                scored += read.keys()
                found += detect(network, list(read.values()), selection)
    scores = score_detections(scored, found, network.spec.class_names)
    return {"map50": scores.map50, "map50_95": scores.map50_95}


def draw_sheet(network: Network, samples: Sequence[Sample], path: Path) -> None:
    """Write a JPEG of a few pictures, with the labels in thin white and the network's boxes in colour."""
    count = _SHEET_COLUMNS * _SHEET_ROWS
    with ThreadPoolExecutor(_BATCH) as pool:
        read = _readable(samples[:: max(1, len(samples) // count)][:count], pool)
    if not read:
        return
    side = _SHEET_SIDE_PX
    sheet = np.zeros((-(-len(read) // _SHEET_COLUMNS) * side, _SHEET_COLUMNS * side, 3), np.uint8)
    detections = detect(network, list(read.values()), Selection.of(network.spec))
    for index, ((sample, picture), found) in enumerate(zip(read.items(), detections, strict=True)):
        at = place(InputSpec(side, side), sample.height, sample.width)
        tile = cast(Pixels, cv2.resize(picture, (at.width, at.height), interpolation=cv2.INTER_AREA))
        for left, top, right, bottom in (sample.xyxy / at.gain).round().astype(int).tolist():
            cv2.rectangle(tile, (left, top), (right, bottom), (255, 255, 255))
        top, left = index // _SHEET_COLUMNS * side + at.top, index % _SHEET_COLUMNS * side + at.left
        sheet[top : top + at.height, left : left + at.width] = draw_boxes(
            tile, replace(found, xyxy=found.xyxy / at.gain)
        )
    atomic.write_file(path, cv2.imencode(".jpg", sheet)[1].tobytes())


def _readable(samples: Sequence[Sample], pool: ThreadPoolExecutor) -> dict[Sample, Pixels]:
    pictures = pool.map(read_or_warn, [sample.path for sample in samples])
    return {sample: picture for sample, picture in zip(samples, pictures, strict=True) if picture is not None}
