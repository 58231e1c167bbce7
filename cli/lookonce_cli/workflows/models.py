"""A model that a newcomer can ask for by name. It is downloaded once, and cached as a bundle."""

from __future__ import annotations

import os
from pathlib import Path

from lookonce.bundle import MANIFEST
from lookonce.progress import Progress, silent

YOLOX_NANO = "yolox-nano"


def resolve_bundle(name_or_path: str | os.PathLike[str], progress: Progress = silent) -> Path:
    """The folder of a bundle, given its path or the name `yolox-nano`. A path that exists wins over the name.

    The cache is `$XDG_CACHE_HOME/lookonce`, by default under `~/.cache`. `$LOOKONCE_MODELS_URL` names a mirror of
    the publisher's release.

    Raises:
        LookonceError: If the download fails or is not that model. Nothing is cached then.
    """
    if os.fspath(name_or_path) != YOLOX_NANO or Path(name_or_path).exists():
        return Path(name_or_path)
    bundle = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lookonce", YOLOX_NANO)
    if not (bundle / MANIFEST).is_file():
        from lookonce_cli.workflows.yolox_nano import fetch

        fetch(bundle, progress)
    return bundle
