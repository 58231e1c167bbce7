"""`lookonce export`."""

from pathlib import Path
from typing import Annotated

import typer

from lookonce_cli.console import print_json, progress_bar
from lookonce_cli.options import JsonOption, OverwriteOption, parse_size


def command(
    source: Annotated[
        Path, typer.Argument(metavar="RUN|FILE", help="A run's folder, a YOLO's ONNX file, or darknet's .weights.")
    ],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    family: Annotated[
        str | None, typer.Option(help="How to read a file that does not show it. Without it, the choices are listed.")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, one a line, or a dataset's YAML.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="N|HxW", help="The input's size, where the model can take several.")
    ] = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Turn a trained model into a bundle: checked FP32 and FP16 graphs, and how to read them."""
    from lookonce_cli import bundle_report
    from lookonce_export.export import export

    with progress_bar() as progress:
        bundle = export(source, out, family, classes, None if size is None else parse_size(size), overwrite, progress)
    (print_json if json else bundle_report.show)(bundle_report.describe(bundle, verify=False))
