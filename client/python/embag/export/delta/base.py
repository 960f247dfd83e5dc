"""The model that a delta changes, read as a server reads it, and the deltas that it already has."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from embag.export import conventions, destination, sources
from embag.export.errors import ExportError, about, explained, quote, some_of
from embag.export.keys import keys_in
from embag.export.sources.safetensors import read_safetensors
from embag.export.table import SETTINGS, Array, Table, Tensor

# In place of a row's number.
ERASED = -2
OTHER_TYPE = -3  # Another writer has left it to the server to round or quantise.

NO_IDS: Array = np.empty(0, np.int64)


@dataclass(frozen=True)
class Change:
    """What one delta does to one table: it erases, and then sets."""

    erase: Array
    ids: Array
    rows: Tensor | None  # None without ids.


@dataclass(frozen=True)
class History:
    """What all the deltas have done to one table."""

    ids: Array  # Sorted, each once.
    places: Array  # For each id its last row, counted through `rows`, or one of the marks above.
    rows: list[Tensor]

    def keys_of(self, table: Table) -> Array:
        """The keys that a keyed table holds now."""
        assert table.keys
        untouched = table.keys.ids[~np.isin(table.keys.ids, self.ids)]
        return np.concatenate([untouched, self.ids[self.places != ERASED]])


def delta_path(folder: Path, number: int) -> Path:
    return folder / conventions.DELTAS / f"{number}.safetensors"


def deltas_in(folder: Path) -> dict[int, Path]:
    """By their numbers, which another writer may have padded with zeros."""
    paths = (folder / conventions.DELTAS).glob("*.safetensors")
    return {int(path.stem): path for path in paths if re.fullmatch(r"[0-9]+", path.stem)}


def revision_of(numbers: Container[int]) -> int:
    """A server applies no delta past a gap."""
    return sum(1 for _ in takewhile(numbers.__contains__, count(1)))


class Base:
    def __init__(self, path: Path) -> None:
        self._deltas: list[dict[str, Table]] | None = None
        self._files = deltas_in(path)
        self.revision = revision_of(self._files)
        with about("the base"), explained(path):
            _check_is_model(path)
            source = sources.read(path, {})
            if "" in source.tables:
                source.tables[path.stem] = source.tables.pop("")
            # Whoever wrote the file, its integer keys may be the hashes of text.
            source.metadata.setdefault(conventions.FORMAT_ENTRY, conventions.FORMAT_VERSION)
            self.checksums = {n: source.metadata.get(f"{n}.xxh3") for n in source.tables}
            conventions.attach(source)
        self.tables = {name: t for name, t in source.tables.items() if not t.values.obstacle}

    def table(self, name: str) -> Table:
        if name not in self.tables:
            raise ExportError(
                f"the base has no such table, and a delta cannot add one; it has "
                f"{some_of(self.tables)}, to which --rename and --table can fit the source"
            )
        return self.tables[name]

    def history(self, name: str) -> History:
        if self._deltas is None:
            self._deltas = [self._read_delta(n) for n in range(1, self.revision + 1)]
        stored = self.tables[name].values
        ids, places, rows, first = [NO_IDS], [NO_IDS], [], 0
        for delta in self._deltas:
            if erase := delta.get(name + conventions.ERASE):
                ids.append(keys_in(erase.values).ids)
                places.append(np.full(len(ids[-1]), ERASED))
            if (table := delta.get(name)) and table.keys:
                ids.append(table.keys.ids)
                if (table.values.dtype, table.values.shape[1:]) == (stored.dtype, stored.shape[1:]):
                    places.append(np.arange(first, first := first + len(ids[-1])))
                    rows.append(table.values)
                else:
                    places.append(np.full(len(ids[-1]), OTHER_TYPE))
        distinct, last = np.unique(np.concatenate(ids)[::-1], return_index=True)
        return History(distinct, np.concatenate(places)[::-1][last], rows)

    def _read_delta(self, number: int) -> dict[str, Table]:
        with explained(path := self._files[number]):
            source = read_safetensors(path)
            conventions.attach(source)
            for name, table in source.tables.items():
                if table.keys and table.keys.ids.shape != table.values.shape[:1]:
                    raise ExportError(f"table {quote(name)} has more or fewer keys than rows")
        return source.tables


def _check_is_model(path: Path) -> None:
    files = list(path.iterdir()) if path.is_dir() else [path]
    if any(
        f.suffix.lower() in (".safetensors", ".npy") or f.name == conventions.INDEX for f in files
    ):
        return
    if path.is_dir() and (versions := destination.versions_in(path)):
        raise ExportError(
            f"a delta belongs to one version, such as {quote(versions[max(versions)])}"
        )
    raise ExportError("it is no model; give --base a .safetensors or .npy file, or their folder")


def inherit(table: Table, old: Table) -> Table:
    """For rows alone: what they do not declare is as the base has it."""
    default = old.default if table.default is None else table.default
    return replace(table, settings=old.settings | table.settings, default=default)


def check_declares_the_same(table: Table, old: Table) -> None:
    for setting in SETTINGS:
        before, after = (t.settings.get(setting, "undeclared") for t in (old, table))
        if before != after:
            raise inexpressible(f"its {setting}", before, after)
    defaults = [None if t.default is None else t.default.astype(np.float64) for t in (old, table)]
    if len({None if row is None else row.tobytes() for row in defaults}) > 1:
        raise ExportError("a delta cannot change its default row; export a new version")


def inexpressible(what: str, before: object, after: object) -> ExportError:
    return ExportError(
        f"a delta cannot change {what} from {before} to {after}; "
        "give the options that the base was exported with, or export a new version"
    )
