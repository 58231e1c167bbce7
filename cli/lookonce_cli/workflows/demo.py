"""The whole path, from pictures to an annotated video, on data that it draws itself."""

from __future__ import annotations

import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lookonce import atomic
from lookonce.bundle import Bundle
from lookonce.hardware import choose_device, tensorrt_flavour
from lookonce.progress import Progress, silent
from lookonce.spec import Precision
from lookonce_cli.workflows.demo_shapes import draw_dataset, draw_video
from lookonce_cli.workflows.eval import score_bundle
from lookonce_cli.workflows.run import Outputs, run
from lookonce_export.build import build
from lookonce_export.export import export
from lookonce_export.int8 import calibrate
from lookonce_export.plan import BuildError

log = logging.getLogger(__name__)

SUMMARY = "demo.json"
VIDEO = "annotated.mp4"
TRAINING = {"minutes": 0.75, "size": 192}


@dataclass(frozen=True)
class DemoResult:
    """One precision's accuracy on the test split, and its rate on the video, decoding included."""

    precision: Precision
    device: str
    map50: float
    map50_95: float
    fps: float
    engine_built: bool


def demo(
    out: str | os.PathLike[str] = "demo", *, overwrite: bool = False, progress: Progress = silent, **training: Any
) -> list[DemoResult]:
    """Draw a dataset and a video, then train, export, calibrate, build, score and run, into the folder `out`.

    It needs the `train` extra, and no GPU. `training` replaces settings of `lookonce_train.train`.
    """
    with atomic.new_folder(Path(out), marker=SUMMARY, overwrite=overwrite) as folder:
        from lookonce_train import train

        log.info("1/6 Drawing labelled pictures and a video.")
        data, video = draw_dataset(folder / "shapes"), draw_video(folder / "shapes.mp4")
        log.info("2/6 Training.")
        train(data, folder / "run", progress=progress, **{**TRAINING, **training})
        log.info("3/6 Exporting FP32 and FP16 graphs.")
        path = export(folder / "run", folder / "bundle", progress=progress).path
        log.info("4/6 Calibrating INT8.")
        calibrate(path, data, progress=progress, pictures=32)
        bundle = Bundle.open(path)

        builds = tensorrt_flavour() is not None
        log.info("5/6 Building TensorRT engines." if builds else "5/6 TensorRT is not installed: no engines are built.")
        built = [precision for precision in bundle.precisions if builds and _builds(bundle, precision, progress)]

        log.info("6/6 Scoring and running each precision.")
        device, results = choose_device("auto"), []
        for precision in bundle.precisions if device == "cpu" else built:
            scores = score_bundle(path, data, split="test", device=device, precision=precision, progress=progress)
            fps = run(path, video, device=device, precision=precision).fps
            results.append(DemoResult(precision, device, scores["map50"], scores["map50_95"], fps, precision in built))
        run(path, video, Outputs(save=folder / VIDEO), device=device)
        (folder / SUMMARY).write_text(json.dumps([asdict(result) for result in results], indent=2))
    return results


def _builds(bundle: Bundle, precision: Precision, progress: Progress) -> bool:
    try:
        return bool(build(bundle, precision, progress=progress))
    except BuildError as error:
        log.warning("%s", error)
        return False
