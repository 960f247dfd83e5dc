"""Reads a model's folder erased/, as a server does."""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np

from embag.export import conventions, sources
from embag.export.destination import numbered_folder, versions_in
from embag.export.errors import ExportError, explained, quote
from embag.export.table import Array

FOLDER = "erased"


def erasures_for(path: Path) -> dict[str, Array]:
    """Returns, by table, the sorted ids or keys that are erased from the model at `path`."""
    folder = path.parent if path.suffix.lower() in conventions.MODEL_SUFFIXES else path
    places = [folder, *([version.parent] if (version := numbered_folder(folder)) else [])]
    if folder.name.startswith(".") and versions_in(folder.parent):  # A version is staged there.
        places.append(folder.parent)
    lists: dict[str, list[Array]] = defaultdict(list)
    for place in places:
        for file in (place / FOLDER).iterdir() if os.path.lexists(place / FOLDER) else []:
            if not file.name.startswith(".") and file.suffix.lower() in conventions.MODEL_SUFFIXES:
                with explained(file):
                    _add_file(file, lists)
    return {table: np.unique(np.concatenate(parts)) for table, parts in lists.items()}


def _add_file(file: Path, lists: dict[str, list[Array]]) -> None:
    source = sources.read(file, {})
    conventions.verify(source)
    for name, listed in source.tables.items():
        ids = listed.values
        is_id_list = len(ids.shape) == 1 and ids.dtype in ("i8", "u8")
        if not (is_id_list and name.endswith(conventions.ERASE)):
            raise ExportError(f"tensor {quote(name)} is not an int64 list named TABLE.erase")
        lists[name.removesuffix(conventions.ERASE)].append(ids.read().view(np.int64))
