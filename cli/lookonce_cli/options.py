"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from lookonce.errors import InvalidValueError

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder made by `lookonce export`.")]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
PrecisionOption = Annotated[str, typer.Option("--precision", help="auto, fp32, fp16 or int8.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace what lookonce wrote at --out before.")]
MapOption = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="DATASET=MODEL", help="Pair two class names; `NAME=` leaves one out. Repeatable."),
]
ByOrderOption = Annotated[bool, typer.Option("--by-order", help="Pair classes by position, not by name.")]


def parse_class_map(pairs: list[str] | None) -> dict[str, str | None]:
    """Dataset name → model name, or None to leave it out."""
    class_map = {}
    for text in pairs or ():
        ours, equals, theirs = text.partition("=")
        if not equals:
            raise InvalidValueError(
                f"--map is {text!r}; expected DATASET_NAME=MODEL_NAME, or DATASET_NAME= to omit it."
            )
        class_map[ours.strip()] = theirs.strip() or None
    return class_map


def parse_size(text: str) -> tuple[int, int]:
    """(height, width) from `N` or `HxW`."""
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() and int(side) > 0 for side in sides):
        raise InvalidValueError(f"The size is {text!r}; expected N or HxW in pixels, such as 320 or 384x640.")
    return int(sides[0]), int(sides[-1])
