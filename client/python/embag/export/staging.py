"""Makes a file or folder appear atomically: it is written under a hidden name, then renamed."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from embag.export.errors import ExportError, quote
from embag.export.permissions import Permissions

_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP)


@contextlib.contextmanager
def writing(output: Path) -> Iterator[None]:
    """Reports an OSError as a failure to write `output`, rather than to read the source."""
    try:
        yield
    except OSError as error:
        raise ExportError(f"cannot write {quote(output)}: {error.strerror}") from error


@contextlib.contextmanager
def hidden_beside(output: Path) -> Iterator[Path]:
    """Yields an unused name that a server ignores, and removes whatever is left under it."""
    staged = output.with_name(f".embag-export-{secrets.token_hex(8)}")
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        with contextlib.suppress(OSError):
            staged.unlink()
    sync_folder(output.parent)


@contextlib.contextmanager
def synced_file(path: Path, output: Path, permissions: Permissions) -> Iterator[BinaryIO]:
    """Yields a new file, which is on disk once the block ends. Messages call it `output`."""
    with writing(output):
        file = os.fdopen(permissions.create(path), "wb")
    try:
        yield file
        with writing(output):
            file.flush()
            os.fsync(file.fileno())
            file.close()
    finally:
        with contextlib.suppress(OSError):  # On a full disk, closing fails as the write did.
            file.close()


def sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def place_unless_taken(staged: Path, output: Path) -> bool:
    """Gives a staged file the name `output` unless it exists. A plain rename would overwrite."""
    with writing(output):
        try:
            os.link(staged, output)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            return _rename_unless_taken(staged, output)
    return True


def _rename_unless_taken(staged: Path, output: Path) -> bool:
    """Without hard links, a lock keeps two writers from both finding the name free."""
    lock = output.with_name(f".{output.name}.lock")
    try:
        lock.mkdir()
    except FileExistsError:
        raise ExportError(
            f"another writer is placing {quote(output)}; try again, or if that one was killed, "
            f"remove {quote(lock)}"
        ) from None
    try:
        if os.path.lexists(output):
            return False
        staged.rename(output)
        return True
    finally:
        lock.rmdir()
