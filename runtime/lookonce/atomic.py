"""Writes that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lookonce.errors import LookonceError


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def write_file(path: Path, content: bytes | Iterator[bytes]) -> None:
    """Replace `path` with `content`, whole or in pieces. A crash or a power cut leaves the old file or the new one."""
    draft = _beside(path)
    try:
        with draft.open("wb") as file:
            file.writelines(content if isinstance(content, Iterator) else [content])
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_creatable(path: Path) -> None:
    """Refuse now, and not after the work, a path whose folder cannot be made or written to."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        cause = "is read-only" if folder.is_dir() else "is not a folder"
        raise LookonceError(f"{path} cannot be written: {folder} {cause}. Choose another place.")


def require_vacant(path: Path, *, marker: str, overwrite: bool) -> None:
    """Refuse `path` unless it is absent, empty, or ours (it holds the file `marker`) and `overwrite` is set."""
    if not path.exists():
        require_creatable(path)
        return
    if path.is_dir() and not any(path.iterdir()):
        return
    if not (path / marker).is_file():
        raise LookonceError(
            f"{path} already exists and has no {marker}, so it is not ours to replace. Choose another name."
        )
    if not overwrite:
        raise LookonceError(f"{path} already exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def new_folder(path: Path, *, marker: str, overwrite: bool = False) -> Iterator[Path]:
    """Yield a draft folder that becomes `path` when the block ends without an error."""
    require_vacant(path, marker=marker, overwrite=overwrite)
    target = path.resolve()
    draft, old = _beside(target), _beside(target)
    draft.mkdir(parents=True)
    try:
        yield draft
        require_vacant(path, marker=marker, overwrite=overwrite)
        if target.exists():
            target.rename(old)
        draft.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
