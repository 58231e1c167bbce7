"""Build, then score: what `lookonce eval` does."""

import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lookonce import atomic
from lookonce.bundle import Bundle
from lookonce.errors import LookonceError
from lookonce.progress import Progress, silent
from lookonce_cli.workflows.detector import open_detector
from lookonce_cli.workflows.models import resolve_bundle
from lookonce_data import EVAL_SETTINGS, Dataset, evaluate, open_dataset
from lookonce_data.report import Report, coco_predictions

REPORT = "eval.json"


def score_bundle(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    class_map: Mapping[str, str | None] | None = None,
    by_order: bool = False,
    predictions: Path | None = None,
    plots: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> dict[str, Any]:
    """Score a bundle on a dataset, and return `Report.to_json()` with the device, precision and settings used.

    Args:
        class_map: Dataset name → model name, or None to leave a class out.
        by_order: Pair the dataset's classes with the model's by position instead of by name.
        predictions: A file to write the detections to, as COCO JSON.
        plots: A folder to write the plots to, with the result as eval.json.
        settings: `Detector`'s, where they are not `EVAL_SETTINGS`.
    """
    opened = Bundle.open(resolve_bundle(bundle, progress))
    if predictions is not None:
        require_free_file(predictions, overwrite)
        if plots is not None and plots.resolve().is_relative_to(predictions.resolve()):
            raise LookonceError(f"--predictions is the file {predictions}, so --plots cannot be a folder there.")
    if plots is not None:
        atomic.require_vacant(plots, marker=REPORT, overwrite=overwrite)
        if find_spec("matplotlib") is None:
            raise LookonceError("Plots need matplotlib, which is not installed. Run `pip install matplotlib`.")
    dataset = open_dataset(data, progress)
    class_map = pair_classes(dataset, opened, class_map, by_order)

    settings = {**EVAL_SETTINGS, **settings}
    with open_detector(opened, device, precision, progress, **settings) as detector:
        report = Report.of(evaluate(detector, dataset, split, progress, class_map=class_map))
        result = {"device": detector.device, "precision": detector.precision, "settings": settings, **report.to_json()}

    if plots is not None:
        from lookonce_data.plots import save_plots

        with atomic.new_folder(plots, marker=REPORT, overwrite=overwrite) as draft:
            save_plots(report, draft)
            atomic.write_file(draft / REPORT, json.dumps(result, indent=2).encode())
    if predictions is not None:
        predictions.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_file(predictions, coco_predictions(report.evaluation))
    return result


def require_free_file(path: Path, overwrite: bool) -> None:
    """Refuse to replace a file unasked."""
    if path.exists() and not path.is_file():
        raise LookonceError(f"{path} is not a file; expected the name of a file to write.")
    if path.exists() and not overwrite:
        raise LookonceError(f"{path} already exists. Choose another name, or pass --overwrite to replace it.")
    atomic.require_creatable(path)


def pair_classes(
    dataset: Dataset, bundle: Bundle, class_map: Mapping[str, str | None] | None, by_order: bool
) -> Mapping[str, str | None] | None:
    """`evaluate`'s `class_map`. With `by_order`, it pairs the classes that `class_map` does not name."""
    if not by_order:
        return class_map
    ours, theirs = dataset.class_names, bundle.spec.class_names
    if len(ours) != len(theirs):
        raise LookonceError(
            f"The dataset has {len(ours)} classes and the model {len(theirs)}, so they cannot be paired by order. "
            "Pair them with `--map DATASET_NAME=MODEL_NAME`."
        )
    return {**dict(zip(ours, theirs, strict=True)), **(class_map or {})}
