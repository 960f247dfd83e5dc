"""The names and numbers of a folder's delta files, as a server finds them."""

import os
import re
from collections.abc import Container, Mapping
from itertools import count, takewhile
from pathlib import Path

from embag.export.conventions import DELTAS
from embag.export.errors import ExportError, quote

_NAME = re.compile(r"([0-9]+)\.safetensors", re.IGNORECASE)


def delta_path(folder: Path, number: int) -> Path:
    return folder / DELTAS / f"{number}.safetensors"


def deltas_in(folder: Path) -> dict[int, str]:
    """Maps each delta's number to its path. Other writers may pad the number with zeros."""
    if not os.path.lexists(deltas := folder / DELTAS) or deltas.is_file():
        return {}
    paths: dict[int, str] = {}
    for entry in list(os.scandir(deltas)):
        if not (match := _NAME.fullmatch(entry.name)):
            continue
        if not (number := int(match[1])):
            raise ExportError(f"{quote(entry.path)}: delta files count from 1")
        if (first := paths.setdefault(number, entry.path)) != entry.path:
            raise ExportError(
                f"{quote(first)} and {quote(entry.path)} have the same number; remove one"
            )
    return paths


def revision_of(numbers: Container[int]) -> int:
    """The number of the last delta before any gap, which is where a server stops."""
    return sum(1 for _ in takewhile(numbers.__contains__, count(1)))


def check_no_gap(folder: Path, paths: Mapping[int, str], hint: str) -> None:
    if (revision := revision_of(paths)) < len(paths):
        raise ExportError(
            f"{quote(delta_path(folder, revision + 1))} is missing, and no delta is applied past a "
            f"gap; {hint}"
        )
