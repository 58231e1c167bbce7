"""`lookonce pretrain`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from lookonce_cli import training
from lookonce_cli.console import progress_bar
from lookonce_cli.options import OverwriteOption, parse_size

_MODELS = "Whose trunk: yolov1 (the default), yolov1-fast, yolov1-darknet or yolov1-tiny."


def command(
    folder: Annotated[Path, typer.Argument(metavar="IMAGE_FOLDER", help="Holds a folder of pictures for each class.")],
    out: training.OutOption,
    model: Annotated[str | None, Option(metavar="NAME", help=_MODELS)] = None,
    size: Annotated[str | None, Option(metavar="N|HxW", help="The input, in multiples of 32. [default: 224]")] = None,
    epochs: training.EpochsOption = None,
    minutes: training.MinutesOption = None,
    val_split: Annotated[str | None, Option(metavar="val|none", help="none learns from every picture.")] = None,
    seed: training.SeedOption = 0,
    resume: training.ResumeOption = False,
    overwrite: OverwriteOption = False,
    batch: training.BatchOption = None,
    lr: training.LrOption = None,
    flip: training.FlipOption = True,
    batch_norm: training.BatchNormOption = None,
    device: training.DeviceOption = None,
    amp: training.AmpOption = None,
) -> None:
    """Train a YOLOv1 trunk as a classifier, for `train --init`."""
    started = time.monotonic()  # before torch's import, which --minutes must cover
    from lookonce_train import pretrain

    with progress_bar() as progress:
        result = pretrain(
            folder,
            out,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            started=started,
            model=model,
            size=None if size is None else parse_size(size),
            epochs=epochs,
            minutes=minutes,
            val_split=val_split,
            seed=seed,
            batch=batch,
            lr=lr,
            flip=flip,
            batch_norm=batch_norm,
            device=device,
            amp=amp,
        )
    training.show_result(result, ["lookonce", "train", "DATA", "--init", str(out), "--out", "RUN"])
