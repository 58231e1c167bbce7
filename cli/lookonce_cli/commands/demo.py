"""`lookonce demo`."""

from pathlib import Path
from typing import Annotated

import typer

from lookonce_cli.console import print_table, progress_bar
from lookonce_cli.options import OverwriteOption


def command(
    out: Annotated[Path, typer.Option(help="The folder for everything that it makes.")] = Path("demo"),
    overwrite: OverwriteOption = False,
) -> None:
    """Train, export, calibrate, build and run, on drawn shapes."""
    from lookonce_cli.workflows.demo import VIDEO, demo

    with progress_bar() as progress:
        results = demo(out, overwrite=overwrite, progress=progress)
    rows = [
        (
            r.precision,
            r.device,
            f"{r.map50:.3f}",
            f"{r.map50_95:.3f}",
            f"{r.fps:.0f}",
            "built" if r.engine_built else "-",
        )
        for r in results
    ]
    print_table(("precision", "device", "mAP50", "mAP50-95", "fps", "engine"), rows)
    if results[0].device == "cpu":
        print("On a CPU, FP16 and INT8 show their accuracy only. Their speed comes with a GPU.")
    print(f"Annotated video: {out / VIDEO}")
