"""Build, then run: a `Detector` for commands that may take the time to build its engine."""

import logging
import os
from typing import Any

from lookonce.bundle import Bundle
from lookonce.detector import Detector
from lookonce.errors import EngineMissingError
from lookonce.hardware import choose_device
from lookonce.progress import Progress, silent

log = logging.getLogger(__name__)


def open_detector(
    bundle: str | os.PathLike[str] | Bundle,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = silent,
    **settings: Any,
) -> Detector:
    """A `Detector`, whose engine is built first if it is missing or stale. `settings` are `Detector`'s."""
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    device = choose_device(device)
    built: set[tuple[str, int]] = set()
    while True:  # a Detector may need two engines: one for single frames and one for batches
        try:
            detector = Detector(bundle, device, precision, **settings)
        except EngineMissingError as missing:
            if (missing.precision, missing.batch) in built:
                raise
            from lookonce_export.build import build

            log.info("Building an engine for this GPU. It is kept for next time; on a Jetson this takes minutes.")
            build(bundle, missing.precision, missing.batch, device=device, progress=progress)
            built.add((missing.precision, missing.batch))
        else:
            log.info("Using %s, %s.", detector.device, detector.precision)
            return detector
