"""`lookonce eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce_cli.console import print_json, print_table, progress_bar
from lookonce_cli.options import (
    BundleArgument,
    ByOrderOption,
    DeviceOption,
    JsonOption,
    MapOption,
    PrecisionOption,
    parse_class_map,
)

_CLASS_COLUMNS = ("map50", "map50_95", "voc_ap_11_points", "voc_ap_all_points", "precision", "recall")


def command(
    bundle: BundleArgument,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A dataset's folder, YAML or JSON.")],
    split: Annotated[str | None, typer.Option(help="The split to score, or all. Default: val, else test.")] = None,
    score: Annotated[float, typer.Option(help="Keep boxes that score above this.")] = 0.001,
    iou: Annotated[float, typer.Option(help="NMS's IoU threshold.")] = 0.65,
    max_detections: Annotated[int, typer.Option(metavar="N", help="The most boxes a picture.")] = 300,
    multi_label: Annotated[bool, typer.Option(help="Try every class of a box, not only its best.")] = True,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    pairs: MapOption = None,
    by_order: ByOrderOption = False,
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
            class_map=parse_class_map(pairs),
            by_order=by_order,
            predictions=predictions,
            plots=plots,
            overwrite=overwrite,
            progress=progress,
            score=score,
            iou=iou,
            max_detections=max_detections,
            multi_label=multi_label,
        )
    (print_json if json else _show)(result)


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
