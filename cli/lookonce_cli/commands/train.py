"""`lookonce train`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from lookonce_cli import training
from lookonce_cli.console import progress_bar
from lookonce_cli.options import OverwriteOption, parse_size

_MODELS = "nano (the default), small, medium, yolov1, yolov1-fast, yolov1-darknet, yolov1-tiny or yolov1-resnet18."


def command(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A dataset's folder, YAML or JSON.")],
    out: training.OutOption,
    model: Annotated[str | None, Option(metavar="NAME", help=_MODELS)] = None,
    size: Annotated[
        str | None,
        Option(metavar="N|HxW", help="The input, in multiples of 32. By default, 320 to 640 by the objects."),
    ] = None,
    epochs: training.EpochsOption = None,
    minutes: training.MinutesOption = None,
    train_split: Annotated[str | None, Option(metavar="S", help="The split to learn from. [default: train]")] = None,
    val_split: Annotated[str | None, Option(metavar="S|none", help="The split to validate on. [default: val]")] = None,
    seed: training.SeedOption = 0,
    init: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Start from a run, a checkpoint or darknet .weights.")
    ] = None,
    resume: training.ResumeOption = False,
    overwrite: OverwriteOption = False,
    backbone: Annotated[str | None, Option(metavar="NAME", help="A timm model, in place of the model's own.")] = None,
    pretrained: Annotated[bool, Option(help="Download the backbone's weights, or start from random ones.")] = True,
    backbone_weights: Annotated[
        Path | None, Option(metavar="FILE", help="Read the backbone's weights from a file, offline.")
    ] = None,
    freeze: Annotated[bool, Option(help="Leave a pretrained backbone's first layers as they are.")] = True,
    recipe: Annotated[str | None, Option(metavar="paper|quick", help="The optimiser and its schedule.")] = None,
    batch: training.BatchOption = None,
    lr: training.LrOption = None,
    augment: Annotated[bool, Option(help="Without it, a few pictures can be overfitted as a check.")] = True,
    flip: training.FlipOption = True,
    flip_vertical: Annotated[bool, Option("--flip-vertical", help="Also turn pictures upside down.")] = False,
    grid: Annotated[int | None, Option(metavar="S", help="YOLOv1's cells along a side. [default: 7]")] = None,
    boxes: Annotated[int | None, Option(metavar="B", help="YOLOv1's boxes in a cell.")] = None,
    head: Annotated[
        str | None, Option(metavar="NAME", help="YOLOv1's layers after the trunk: paper, fast, darknet, tiny or conv.")
    ] = None,
    batch_norm: training.BatchNormOption = None,
    device: training.DeviceOption = None,
    amp: training.AmpOption = None,
) -> None:
    """Train a detector on labelled pictures."""
    started = time.monotonic()  # before torch's import, which --minutes must cover
    from lookonce_train import train

    with progress_bar() as progress:
        result = train(
            data,
            out,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            started=started,
            model=model,
            size=None if size is None else parse_size(size),
            epochs=epochs,
            minutes=minutes,
            train_split=train_split,
            val_split=val_split,
            seed=seed,
            init=init,
            backbone=backbone,
            pretrained=pretrained,
            backbone_weights=backbone_weights,
            freeze=freeze,
            recipe=recipe,
            batch=batch,
            lr=lr,
            augment=augment,
            flip=flip,
            flip_vertical=flip_vertical,
            grid=grid,
            boxes=boxes,
            head=head,
            batch_norm=batch_norm,
            device=device,
            amp=amp,
        )
    training.show_result(result, ["lookonce", "export", str(out), "--out", "BUNDLE"])
