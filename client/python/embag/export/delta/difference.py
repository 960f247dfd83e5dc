"""A delta that turns what is served into a new model, found by comparing their rows' bytes.

The new model is read once. Rows that must wait, or be read out of order, go to a scratch file.
"""

import contextlib
import math
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from embag.export import staging
from embag.export.delta.base import (
    NO_IDS,
    Base,
    Change,
    History,
    check_declares_the_same,
    inexpressible,
)
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.table import Array, Table, Tensor, bytes_of

_ABSENT = -1


def changes(tables: Mapping[str, Table], base: Base, folder: Path) -> dict[str, Change]:
    """`folder` takes the scratch files, since the system's own may be in memory."""
    for name, table in tables.items():
        with about(f"table {quote(name)}"):
            _check_is_alike(table, base.table(name))
    if lacked := [name for name in base.tables if name not in tables]:
        raise ExportError(
            f"the base also has {some_of(lacked)}, and a delta cannot remove a table; "
            "pick it with --table, or export a new version"
        )
    found: dict[str, tuple[Array, Array, slice]] = {}
    with _Scratch(folder) as changed:
        for name, table in tables.items():
            old = base.tables[name]
            if not table.keys and not (table.shape and table.values.nbytes):
                continue  # It has no rows, or nothing in them.
            with about(f"table {quote(name)}"), _Scratch(folder) as scratch:
                history, start, ids = base.history(name), changed.size, [NO_IDS]
                for block_ids, block in _changed_rows(table, old, history, scratch):
                    ids.append(block_ids)
                    changed.append(block)
            gone = np.setdiff1d(history.keys_of(old), table.keys.ids) if table.keys else NO_IDS
            found[name] = gone, np.concatenate(ids), slice(start, changed.size)
        data = changed.mapped()
    result = {}
    for name, (gone, changed_ids, extent) in found.items():
        stored = tables[name].values
        rows = data[extent].view(stored.dtype).reshape(len(changed_ids), *stored.shape[1:])
        result[name] = Change(gone, changed_ids, Tensor.of(rows) if len(rows) else None)
    return result


def _check_is_alike(table: Table, old: Table) -> None:
    if bool(table.keys) != bool(old.keys):
        raise inexpressible("it", *("keyed" if t.keys else "dense" for t in (old, table)))
    if table.keys and old.keys and {table.keys.type, old.keys.type} == {"int", "text"}:
        raise inexpressible("its keys", old.keys.type, table.keys.type)
    fixed = slice(1 if table.keys else 0, None)
    if table.shape[fixed] != old.shape[fixed]:
        raise inexpressible("its shape", list(old.shape), list(table.shape))
    if table.stored_as != old.stored_as:
        raise inexpressible("its type", old.stored_as, table.stored_as)
    check_declares_the_same(table, old)
    if not table.shape and len({bytes(bytes_of(*t.values.blocks())) for t in (old, table)}) > 1:
        raise ExportError("a delta cannot change a scalar, which has no rows; export a new version")


def _changed_rows(
    table: Table, old: Table, history: History, scratch: "_Scratch"
) -> Iterator[tuple[Array, Array]]:
    """Yields ids with their rows, as bytes."""
    places, is_in_order = NO_IDS, True  # For each new row of a keyed table, the old one.
    if table.keys and old.keys:
        order = np.argsort(old.keys.ids)
        places = _find(table.keys.ids, old.keys.ids[order], order)
        is_in_order = bool((np.diff(places[places != _ABSENT]) > 0).all())
    waiting = history.rows + ([] if is_in_order else [old.values])
    for tensor in waiting:
        for block in _byte_rows(tensor):
            scratch.append(block)
    kept = scratch.mapped().reshape(sum(t.shape[0] for t in waiting), _row_bytes(old.values))
    loaded = _InOrder(old.values) if is_in_order else kept[len(kept) - old.shape[0] :]

    end = 0
    for block in _byte_rows(table.values):
        start, end = end, end + len(block)
        ids = table.keys.ids[start:end] if table.keys else np.arange(start, end, dtype=np.int64)
        in_base = places[start:end] if table.keys else ids
        in_deltas = _find(ids, history.ids, history.places)
        is_same = np.zeros(len(block), bool)
        as_loaded, updated = (in_deltas == _ABSENT) & (in_base != _ABSENT), in_deltas >= 0
        is_same[as_loaded] = (loaded[in_base[as_loaded]] == block[as_loaded]).all(axis=1)
        is_same[updated] = (kept[in_deltas[updated]] == block[updated]).all(axis=1)
        yield ids[~is_same], block[~is_same]
    if isinstance(loaded, _InOrder):
        loaded.finish()


def _find(ids: Array, known: Array, values: Array) -> Array:
    """For each id its value, or _ABSENT. `known` is sorted."""
    if not len(known):
        return np.full(len(ids), _ABSENT)
    nearest = np.searchsorted(known, ids).clip(max=len(known) - 1)
    return np.where(known[nearest] == ids, values[nearest], _ABSENT)


def _row_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * tensor.dtype.itemsize


def _byte_rows(tensor: Tensor) -> Iterator[Array]:
    if not (size := _row_bytes(tensor)):  # It has no blocks, but its keys count.
        yield np.empty((tensor.shape[0], 0), np.uint8)
    for block in tensor.blocks():
        yield np.frombuffer(bytes_of(block), np.uint8).reshape(len(block), size)


class _InOrder:
    """Gives a tensor's rows, as bytes, by numbers that only ever rise."""

    def __init__(self, tensor: Tensor) -> None:
        self._blocks = _byte_rows(tensor)
        self._block: Array = np.empty((0, _row_bytes(tensor)), np.uint8)
        self._start = 0

    def __getitem__(self, rows: Array) -> Array:
        parts = []
        while True:
            here = int(np.searchsorted(rows, self._start + len(self._block)))
            parts.append(self._block[rows[:here] - self._start])
            if not len(rows := rows[here:]):
                return np.concatenate(parts)
            self._start += len(self._block)
            self._block = next(self._blocks)

    def finish(self) -> None:
        """A checksum is verified after the last block."""
        deque(self._blocks, maxlen=0)


class _Scratch(contextlib.AbstractContextManager["_Scratch"]):
    """A file without a name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.size = 0
        with staging.writing(folder):
            self._file = tempfile.TemporaryFile(dir=folder, prefix=".")  # noqa: SIM115

    def append(self, rows: Array) -> None:
        with staging.writing(self._folder):
            self.size += self._file.write(bytes_of(rows))

    def mapped(self) -> Array:
        """Its bytes, which outlive the file's closing."""
        with staging.writing(self._folder):
            self._file.flush()
        if not self.size:
            return np.empty(0, np.uint8)
        return np.asarray(np.memmap(self._file, np.uint8, "r"))

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing fails as the write did.
            self._file.close()
