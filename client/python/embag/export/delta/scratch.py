"""A temporary file for rows that are needed later, or out of order."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

from embag.export import staging
from embag.export.table import Array, bytes_of


class Scratch(contextlib.AbstractContextManager["Scratch"]):
    """An unnamed file. It is in `folder`, because the system's /tmp may be held in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.size = 0
        with staging.writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder, prefix=".")  # noqa: SIM115

    def append(self, rows: Array) -> None:
        with staging.writing(self._folder):
            self.size += self._file.write(bytes_of(rows))

    def mapped(self) -> Array:
        """Maps the file's bytes. They stay valid after the file is closed."""
        with staging.writing(self._folder):
            self._file.flush()
        if not self.size:
            return np.empty(0, np.uint8)
        return np.asarray(np.memmap(self._file, np.uint8, "r"))

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing fails as the write did.
            self._file.close()
