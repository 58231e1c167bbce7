"""`lookonce build`."""

import logging
from typing import Annotated

import typer

from lookonce_cli.console import print_table, progress_bar
from lookonce_cli.options import BundleArgument, PrecisionOption

log = logging.getLogger(__name__)


def command(
    bundle: BundleArgument,
    precision: PrecisionOption = "auto",
    batch: Annotated[int, typer.Option(help="Frames that the engine takes at once.")] = 1,
    device: Annotated[str, typer.Option(help="auto, cuda or cuda:N.")] = "auto",
) -> None:
    """Build a bundle's TensorRT engines for this machine."""
    from lookonce.bundle import Bundle
    from lookonce_export.build import build

    opened = Bundle.open(bundle)
    with progress_bar() as progress:
        engines = build(opened, precision, batch, device=device, progress=progress)
    target = engines[0].target
    if target.gpu:
        log.info("Built for %s with %s.", target.gpu, target.tensorrt)
    else:
        log.info(
            "Built with %s and no GPU, which shows that the graph builds. Build again on the device.", target.tensorrt
        )
    rows = [
        (
            engine.path(opened),
            engine.precision + (" (FP32 scales)" if engine.fp32_scales else ""),
            engine.batch,
            f"{engine.path(opened).stat().st_size / 1e6:.1f}",
            f"{engine.build_seconds:.1f}",
            "not measured" if engine.latency_ms is None else f"{engine.latency_ms:.2f}",
        )
        for engine in engines
    ]
    print_table(("engine", "precision", "batch", "MB", "build s", "engine ms"), rows)
