"""Keeps an output at least as private as its sources, and as the file that it replaces."""

import contextlib
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_ACL = "system.posix_acl_access"


@dataclass(frozen=True)
class _Limit:
    """The widest access that one source allows. Group bits apply to its group and its ACL."""

    mode: int
    owner: int
    group: int
    acl: bytes | None

    @staticmethod
    def of(path: Path) -> "_Limit":
        """A class of users that cannot read the file, or enter the folder, gets no access."""
        status = path.stat()
        needed = 0o1 if stat.S_ISDIR(status.st_mode) else 0o4
        shut_out = sum(0o7 << shift for shift in (3, 0) if not status.st_mode >> shift & needed)
        acl = _acl_of(path) if shut_out else None
        return _Limit(0o777 & ~shut_out, status.st_uid, status.st_gid, acl)


class Permissions:
    """What a new file or folder may allow."""

    def __init__(self, sources: Iterable[Path], like: Path | None = None) -> None:
        """`like` is the file being replaced or changed. Its owner is kept, if that is safe."""
        paths = [like, *sources] if like else sources
        self._limits = [
            limit for limit in dict.fromkeys(map(_Limit.of, paths)) if limit.mode < 0o777
        ]
        owner = like.stat().st_uid if like else -1
        self._owner = owner if all(limit.owner == owner for limit in self._limits) else -1
        self._most = 0o777

    @staticmethod
    def replacing(output: Path, sources: Iterable[Path]) -> "Permissions":
        """If `output` exists, the new file gets no permission bit that the old one lacks."""
        if not output.exists():
            return Permissions(sources)
        permissions = Permissions(sources, like=output)
        permissions._most = output.stat().st_mode & 0o777
        return permissions

    def create(self, path: Path, *, is_folder: bool = False) -> int:
        """Makes a file or a folder, and returns its descriptor."""
        descriptor = _create(path, self._most, is_folder)
        if not self._limits:
            return descriptor
        # That file only measured the umask. Someone may have opened it, so make a private one.
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
        os.close(descriptor)
        path.rmdir() if is_folder else path.unlink()
        descriptor = _create(path, 0o700 & self._most, is_folder)
        with contextlib.suppress(OSError):  # If a step is not permitted, the file stays private.
            self._share(path, descriptor, mode)
        return descriptor

    def _share(self, path: Path, descriptor: int, mode: int) -> None:
        first = self._limits[0]
        with contextlib.suppress(OSError):
            os.fchown(descriptor, -1, first.group)
        group = os.fstat(descriptor).st_gid
        for limit in self._limits:
            mode &= limit.mode | ~0o777
            if (limit.group, _entries(limit.acl)) != (group, _entries(_acl_of(path))):
                # The group or the ACL differs, so the same bits would admit other users.
                mode &= ~0o077
        os.fchmod(descriptor, mode)
        os.fchown(descriptor, self._owner, -1)


def note_if_private(output: Path, notes: list[str]) -> None:
    if not (mode := stat.S_IMODE(output.stat().st_mode)) & stat.S_IROTH:
        notes.append(
            f"its mode is {mode:o}, so a server that runs as another user may need a chmod"
        )


def _create(path: Path, most: int, is_folder: bool) -> int:
    if not is_folder:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 & most)
    path.mkdir(most)
    return os.open(path, os.O_RDONLY)


def _acl_of(path: Path) -> bytes | None:
    try:
        return os.getxattr(path, _ACL)
    except (OSError, AttributeError):  # It has none, or this is not Linux.
        return None


def _entries(acl: bytes | None) -> set[bytes]:
    """Returns the users and groups that the ACL lets read, subject to the group bits."""
    entries = [acl[at : at + 8] for at in range(4, len(acl), 8)] if acl else []
    # An entry is a tag, permissions and an id. The tags 2, 4 and 8 are those under the group bits.
    return {entry[:2] + entry[4:] for entry in entries if entry[0] in (2, 4, 8) and entry[2] & 0o4}
