"""How long jobs report their progress, without knowing who shows it."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called as `progress(stage, done, total)`. A new `stage` text starts a new bar."""


def silent(stage: str, done: float, total: float) -> None:
    """The default `Progress`: shows nothing."""
