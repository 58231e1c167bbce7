"""`lookonce eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.errors import InvalidValueError
from lookonce_cli.console import print_json, print_table, progress_bar
from lookonce_cli.options import BundleArgument, DeviceOption, JsonOption, PrecisionOption

_CLASS_COLUMNS = ("map50", "map50_95", "voc_ap_11_points", "voc_ap_all_points", "precision", "recall")


def command(
    bundle: BundleArgument,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A dataset's folder, YAML or JSON.")],
    split: Annotated[str | None, typer.Option(help="The split to score, or all. Default: val, else test.")] = None,
    score: Annotated[float, typer.Option(help="Keep boxes that score above this.")] = 0.001,
    iou: Annotated[float, typer.Option(help="NMS's IoU threshold.")] = 0.65,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="DATASET=MODEL", help="Pair two class names; `NAME=` leaves one out. Repeatable."
        ),
    ] = None,
    by_order: Annotated[bool, typer.Option("--by-order", help="Pair classes by position, not by name.")] = False,
    predictions: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the boxes as COCO JSON.")] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write precision-recall, F1 and confusion plots.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier predictions and plots.")] = False,
    json: JsonOption = False,
) -> None:
    """Score a bundle on a labelled dataset, through the path that is deployed."""
    from lookonce_cli.workflows.eval import score_bundle

    with progress_bar() as progress:
        result = score_bundle(
            bundle,
            data,
            split=split,
            device=device,
            precision=precision,
            class_map=dict(map(_parse_pair, pairs or ())),
            by_order=by_order,
            predictions=predictions,
            plots=plots,
            overwrite=overwrite,
            progress=progress,
            score=score,
            iou=iou,
        )
    (print_json if json else _show)(result)


def _parse_pair(text: str) -> tuple[str, str | None]:
    ours, equals, theirs = text.partition("=")
    if not equals:
        raise InvalidValueError(f"--map is {text!r}; expected DATASET_NAME=MODEL_NAME, or DATASET_NAME= to omit it.")
    return ours.strip(), theirs.strip() or None


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def _show(result: dict[str, Any]) -> None:
    best = result["best_f1"] or {}
    overall = [result[key] for key in ("map50", "map50_95", "voc_map_11_points", "voc_map_all_points")]
    rows = [(name, row["boxes"], [row[key] for key in _CLASS_COLUMNS]) for name, row in result["per_class"].items()]
    rows.append(("all", result["boxes"], [*overall, best.get("precision"), best.get("recall")]))
    print(f"{result['images']:,} pictures of {result['split']}, on {result['device']} in {result['precision']}\n")
    print_table(
        ("class", "boxes", "mAP50", "mAP50-95", "VOC 11-point", "VOC all-point", "precision", "recall"),
        [(name, f"{boxes:,}", *map(_percent, figures)) for name, boxes, figures in rows],
    )
    sizes = ", ".join(f"{size} {_percent(value)}" for size, value in result["map50_95_by_size"].items())
    print(f"\nmAP75 {_percent(result['map75'])}. mAP50-95 by size: {sizes}.")
    if best:
        print(f"The best F1 is {_percent(best['f1'])}, with --score {best['score']}; precision and recall are at that.")
    else:
        print("No labelled object was found.")
