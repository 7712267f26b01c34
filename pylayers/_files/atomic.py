"""Replaces a file all at once or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to. Once that has succeeded and reached the disk, it takes the place of `path`."""
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: expected the name of a file to write, got a folder or a device")
    try:
        folder = tempfile.mkdtemp(prefix=".pylayers-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        draft = Path(folder, target.name)
        draft.touch()  # shows the permissions that a new file gets
        earlier = (target if target.exists() else draft).stat()
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        _copy_access(earlier, draft)
        draft.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _copy_access(earlier: os.stat_result, draft: Path) -> None:
    """Keep the permissions, group and owner, each as far as this process and the file system allow."""
    with suppress(OSError):
        draft.chmod(stat.S_IMODE(earlier.st_mode))
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, -1, earlier.st_gid)
        with suppress(OSError):  # only root may give a file away
            os.chown(draft, earlier.st_uid, -1)
