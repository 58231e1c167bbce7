"""`lookonce calibrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lookonce_cli.console import print_json, print_table, progress_bar
from lookonce_cli.options import BundleArgument, JsonOption


def command(
    bundle: BundleArgument,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Datasets, folders of pictures and videos.")],
    max_drop: Annotated[float, typer.Option(metavar="POINTS", help="The most mAP50-95 that INT8 may lose.")] = 1.0,
    method: Annotated[str, typer.Option(help="Activation scales: auto, mse, entropy, percentile or minmax.")] = "auto",
    pictures: Annotated[int, typer.Option(metavar="N", help="The most pictures that set scales.")] = 64,
    held_out: Annotated[int, typer.Option(metavar="N", help="The most pictures to judge on.")] = 200,
    seed: Annotated[int, typer.Option(metavar="N", help="Which pictures are drawn.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace INT8 that came with the model.")] = False,
    json: JsonOption = False,
) -> None:
    """Add the graph with the most INT8 that stays inside an accuracy budget. Exits 1 if there is none."""
    from lookonce_export.int8 import calibrate

    with progress_bar() as progress:
        report = calibrate(
            bundle,
            data,
            max_drop,
            progress,
            method=method,
            pictures=pictures,
            held_out=held_out,
            seed=seed,
            overwrite=overwrite,
        )
    if json:
        print_json(report.to_json())
    else:
        print_table(("INT8 calibration", ""), report.facts())
    print(report.verdict, file=sys.stderr)
    if report.page:
        print(f"The evidence is in {report.page}", file=sys.stderr)
    if report.within_budget is False:
        raise typer.Exit(1)
