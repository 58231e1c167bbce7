"""`lookonce bench`."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.errors import InvalidValueError
from lookonce_cli.console import print_json, print_table, progress_bar
from lookonce_cli.options import ByOrderOption, DeviceOption, JsonOption, MapOption, OverwriteOption, parse_class_map

log = logging.getLogger(__name__)


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def command(
    bundle: Annotated[str, typer.Argument(metavar="BUNDLE", help="A folder made by `lookonce export`, or yolox-nano.")],
    source: Annotated[str | None, _option("A video, pictures or a camera; a made-up clip by default.", "PATH")] = None,
    frame_size: Annotated[str | None, _option("As for run; the made-up clip is 1280x720.", "WIDTHxHEIGHT")] = None,
    fps: Annotated[float | None, _option("As for run; with --streams, each camera's rate.", "N")] = None,
    seconds: Annotated[float, _option("How long to time each result; 5.", "N")] = 5.0,
    streams: Annotated[
        str | None, _option("Play copies of the clip as cameras; max finds how many fit.", "N,N|max")
    ] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str | None, _option("auto, fp32, fp16 or int8; all in the bundle by default.", "P,P")] = None,
    batch: Annotated[str | None, _option("On CUDA, the batch sizes to compare.", "N,N")] = None,
    score: Annotated[float | None, _option("The score threshold; the bundle's own by default.", "S")] = None,
    iou: Annotated[float | None, _option("NMS's threshold; the bundle's own by default.", "T")] = None,
    data: Annotated[Path | None, _option("Also score each precision on this dataset.", "DATASET")] = None,
    split: Annotated[str | None, _option("The split to score, as for eval.", "S")] = None,
    pairs: MapOption = None,
    by_order: ByOrderOption = False,
    against: Annotated[Path | None, _option("Show the change from an earlier result.", "OLD.json")] = None,
    max_regression: Annotated[float | None, _option("Exit 1 if fps or p50 is this much worse.", "PERCENT")] = None,
    out: Annotated[Path | None, _option("Write the result as JSON, Markdown and a chart.", "FOLDER")] = None,
    overwrite: OverwriteOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the result as Markdown.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure fps, latency, stages and power, in the loop that run uses."""
    from lookonce_benchmarks.tables import to_markdown
    from lookonce_cli.workflows.bench import Workload, bench

    if markdown and as_json:
        raise InvalidValueError("--markdown and --json both print the result; choose one, or write both with --out.")
    workload = Workload(
        source,
        {"frame_size": frame_size, "fps": fps},
        seconds,
        precisions=[] if precision is None else [name.strip() for name in precision.split(",")],
        batches=_counts("--batch", batch),
        streams="max" if streams == "max" else _counts("--streams", streams),
    )
    with progress_bar() as progress:
        report = bench(
            bundle,
            workload,
            device=device,
            data=data,
            split=split,
            class_map=parse_class_map(pairs),
            by_order=by_order,
            against=against,
            max_regression=max_regression,
            out=out,
            overwrite=overwrite,
            progress=progress,
            score=score,
            iou=iou,
        )
    if as_json:
        print_json(report)
    elif markdown:
        print(to_markdown(report), end="")
    else:
        _show(report)
    if report.get("regressed"):
        log.warning("Not every result is shown to be within %g%% of %s.", max_regression, against)
        raise typer.Exit(1)


def _counts(option: str, text: str | None) -> list[int]:
    parts = [] if text is None else text.split(",")
    if not all(part.strip().isdecimal() and len(part) < 10 for part in parts):
        raise InvalidValueError(f"{option} is {text!r}; expected a whole number, or several as in 1,2,4.")
    return list(map(int, parts))


def _show(report: dict[str, Any]) -> None:
    from lookonce_benchmarks.tables import conclusions, describe, tables

    print(*describe(report), sep="\n")
    for table in tables(report):
        shown = table.fitted(shutil.get_terminal_size().columns) if sys.stdout.isatty() else table
        print(f"\n{shown.title}")
        print_table(shown.header, shown.rows)
    for line in conclusions(report):
        print(f"\n{line}")
