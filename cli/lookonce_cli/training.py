"""What `train` and `pretrain` share: options, and the table that they end with."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from lookonce_cli.console import print_table

if TYPE_CHECKING:
    from lookonce_train import TrainResult

log = logging.getLogger(__name__)

OutOption = Annotated[Path, Option("--out", metavar="RUN", help="The folder for checkpoints and logs.")]
EpochsOption = Annotated[int | None, Option("--epochs", metavar="N", help="Passes over the training pictures.")]
MinutesOption = Annotated[
    float | None, Option("--minutes", metavar="M", help="Fit the whole schedule into this wall time instead.")
]
SeedOption = Annotated[int, Option("--seed", metavar="N", help="Repeats a CPU run of given --epochs.")]
ResumeOption = Annotated[bool, Option("--resume", help="Go on with the run at --out from its last checkpoint.")]
BatchOption = Annotated[int | None, Option("--batch", metavar="N", help="Pictures a step, in each process.")]
LrOption = Annotated[float | None, Option("--lr", metavar="RATE", help="The peak learning rate.")]
FlipOption = Annotated[
    bool, Option("--flip/--no-flip", help="Mirror pictures. Turn it off where left and right matter.")
]
BatchNormOption = Annotated[
    bool | None, Option("--batch-norm/--no-batch-norm", help="Batch norm in YOLOv1's convolutions.")
]
# These two have no default here, so that a resumed run can tell whether to keep its own.
DeviceOption = Annotated[str | None, Option("--device", metavar="auto|cpu|cuda[:N]", help="Where to train.")]
AmpOption = Annotated[
    bool | None, Option("--amp/--no-amp", help="Mixed precision, where the hardware has it. [default: amp]")
]


def show_result(result: "TrainResult", next_command: Sequence[str]) -> None:
    if not result.leads:
        return
    header = ["checkpoint", "epochs", "seconds", *result.accuracy]
    figures = [f"{value:.3f}" for value in result.accuracy.values()]
    print_table(header, [[result.checkpoint, f"{result.epochs:.1f}", f"{result.seconds:.0f}", *figures]])
    log.info("Next: %s", shlex.join(next_command))
