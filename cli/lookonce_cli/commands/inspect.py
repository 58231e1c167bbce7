"""`lookonce inspect`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.errors import LookonceError
from lookonce_cli.console import print_json, print_table, progress_bar
from lookonce_cli.options import JsonOption

_SHOWN = 30  # of problems and of shared pictures; --json has them all


def command(
    path: Annotated[Path, typer.Argument(metavar="DATA|BUNDLE", help="A dataset's folder, YAML or JSON, or a bundle.")],
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the labels of 16 pictures into this .jpg or .png.")
    ] = None,
    split: Annotated[str, typer.Option(help="The split that --sheet draws from.")] = "all",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file at --sheet.")] = False,
    json: JsonOption = False,
) -> None:
    """Show a dataset's splits, classes, box sizes and problems, or what a bundle holds."""
    if any((path / name).exists() for name in ("model.json", "probe.npz")):
        from lookonce.bundle import Bundle
        from lookonce_cli import bundle_report

        if sheet is not None:
            raise LookonceError(f"{path} is a bundle, but --sheet draws a dataset's labels. Leave --sheet out.")
        (print_json if json else bundle_report.show)(bundle_report.describe(Bundle.open(path)))
        return

    from lookonce_cli.workflows.inspect import inspect_dataset

    logging.getLogger("lookonce_data.dataset").setLevel(logging.ERROR)  # the summary says the same, in full
    with progress_bar() as progress:
        summary = inspect_dataset(path, sheet=sheet, split=split, overwrite=overwrite, progress=progress)
    (print_json if json else _show)(summary)


def _show(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    print(f"{summary['format'].upper()} dataset, {len(summary['classes']):,} classes\n")
    facts = [_facts(split) for split in splits.values()]
    print_table(("", *splits), [(name, *(column[name] for column in facts)) for name in facts[0]])
    print()
    counts = [split["class_counts"] for split in splits.values()]
    print_table(("class", *splits), [(name, *(f"{column[name]:,}" for column in counts)) for name in counts[0]])

    _show_list("Notes", summary["notes"])
    _show_list(
        "Problems, left out",
        [
            f"{one['file']}{':' + str(one['line']) if one['line'] else ''}: {one['message']}"
            for one in summary["problems"]
        ],
    )
    _show_list(
        "Pictures shared between splits",
        [f"{' and '.join(one['splits'])}: {', '.join(one['files'][:3])}" for one in summary["shared_pictures"]],
    )


def _facts(split: dict[str, Any]) -> dict[str, str]:
    counts = {
        "pictures": split["images"],
        "  with no box": split["background_images"],
        "boxes": split["boxes"],
        "  small, under 32² px": split["box_sizes"]["small"],
        "  medium": split["box_sizes"]["medium"],
        "  large, from 96² px": split["box_sizes"]["large"],
        "  difficult": split["difficult"],
        "  crowd": split["crowd"],
        "  most in a picture": split["most_boxes_in_an_image"],
    }
    sides = (f"{side:.0f}" for side in split["box_side_px"].values() if side is not None)
    return {
        **{name: f"{count:,}" for name, count in counts.items()},
        "box side, px (5/50/95%)": "/".join(sides) or "-",
        "commonest picture size": next(iter(split["commonest_image_sizes"]), "-"),
    }


def _show_list(title: str, lines: list[str]) -> None:
    print(f"\n{title}: {f'{len(lines):,}' if lines else 'none'}")
    for line in lines[:_SHOWN]:
        print("  " + "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line))
    if len(lines) > _SHOWN:
        print(f"  and {len(lines) - _SHOWN:,} more, which --json lists")
