"""Where the emulator keeps what it compiles and remembers. Any of it may be deleted."""

import hashlib
import os
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2]


def folder(name):
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("EMULATOR_CACHE") or user_cache / "lookonce-emulator") / name
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def digest(*parts):
    """32 hex digits that stand for these byte strings."""
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest()[:32]


def store(path, content):
    """Write a file that another process sees whole or not at all."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
