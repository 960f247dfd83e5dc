"""Computes the delta from the served model to a new one, by comparing their rows' bytes.

The new model is read once. Changed rows, and old rows that are needed out of order, are kept in a
scratch file.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from embag.export.delta.base import NO_IDS, Base, Change, cannot_change, check_declares_the_same
from embag.export.delta.history import ABSENT, History, find, read_histories
from embag.export.delta.scratch import Scratch
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.table import Array, Table, Tensor, byte_rows, bytes_of


def changes(tables: Mapping[str, Table], base: Base, folder: Path) -> dict[str, Change]:
    """Returns each table's change. Scratch files go in `folder`."""
    for name, table in tables.items():
        with about(f"table {quote(name)}"):
            _check_is_alike(table, base.table(name))
        if (keys := base.tables[name].keys) and keys.text:
            keys.text()  # Reading verifies the checksum. Comparing does that for the rows.
    if lacked := [name for name in base.tables if name not in tables]:
        raise ExportError(
            f"the base also has {some_of(lacked)}, and a delta cannot remove a table; "
            "pick it with --table, or export a new version"
        )
    found: dict[str, tuple[Array, Array, slice]] = {}
    histories = read_histories(base, folder)
    with Scratch(folder) as changed:
        for name, table in tables.items():
            old = base.tables[name]
            if not table.keys and not (table.shape and table.values.nbytes):
                continue  # It has no rows, or nothing in them.
            with about(f"table {quote(name)}"):
                history, start, ids = histories[name], changed.size, [NO_IDS]
                for block_ids, block in _changed_rows(table, old, history, folder):
                    ids.append(block_ids)
                    changed.append(block)
            gone = np.setdiff1d(history.keys_of(old), table.keys.ids) if table.keys else NO_IDS
            found[name] = gone, np.concatenate(ids), slice(start, changed.size)
        data = changed.mapped()
    result = {}
    for name, (gone, changed_ids, extent) in found.items():
        stored = tables[name].values
        rows = data[extent].view(stored.dtype).reshape(len(changed_ids), *stored.shape[1:])
        text = keys.text if (keys := tables[name].keys) else None
        result[name] = Change(gone, changed_ids, Tensor.of(rows) if len(rows) else None, text)
    return result


def _check_is_alike(table: Table, old: Table) -> None:
    if bool(table.keys) != bool(old.keys):
        raise cannot_change("it", *("keyed" if t.keys else "dense" for t in (old, table)))
    if table.keys and old.keys and {table.keys.type, old.keys.type} == {"int", "text"}:
        raise cannot_change("its keys", old.keys.type, table.keys.type)
    fixed = slice(1 if table.keys else 0, None)
    if table.shape[fixed] != old.shape[fixed]:
        raise cannot_change("its shape", list(old.shape), list(table.shape))
    if table.stored_as != old.stored_as:
        raise cannot_change("its type", old.stored_as, table.stored_as)
    check_declares_the_same(table, old)
    if not table.shape and len({bytes(bytes_of(*t.values.blocks())) for t in (old, table)}) > 1:
        raise ExportError("a delta cannot change a scalar, which has no rows; export a new version")


def _changed_rows(
    table: Table, old: Table, history: History, folder: Path
) -> Iterator[tuple[Array, Array]]:
    """Yields ids with their rows, as bytes."""
    places = NO_IDS  # For each new row of a keyed table, the old one.
    if table.keys and old.keys:
        order = np.argsort(old.keys.ids)
        places = find(table.keys.ids, old.keys.ids[order], order)
    is_in_order = (np.diff(places[places != ABSENT]) > 0).all()
    loaded = _InOrder(old.values) if is_in_order else _on_disk(old.values, folder)

    end = 0
    for block in byte_rows(table.values):
        start, end = end, end + len(block)
        ids = table.keys.ids[start:end] if table.keys else np.arange(start, end, dtype=np.int64)
        in_base = places[start:end] if table.keys else ids
        in_deltas = history.find(ids)
        is_same = np.zeros(len(block), bool)
        as_loaded, updated = (in_deltas == ABSENT) & (in_base != ABSENT), in_deltas >= 0
        is_same[as_loaded] = (loaded[in_base[as_loaded]] == block[as_loaded]).all(axis=1)
        latest = history.rows(in_deltas[updated], block.shape[1])
        is_same[updated] = (latest == block[updated]).all(axis=1)
        yield ids[~is_same], block[~is_same]
    if isinstance(loaded, _InOrder):
        loaded.finish()


def _on_disk(tensor: Tensor, folder: Path) -> Array:
    """Copies the tensor to a scratch file, so that its rows can be read in any order."""
    with Scratch(folder) as scratch:
        for block in byte_rows(tensor):
            scratch.append(block)
        return scratch.mapped().reshape(tensor.shape[0], tensor.row_bytes)


class _InOrder:
    """Streams a tensor's rows as bytes. Row numbers must be asked for in increasing order."""

    def __init__(self, tensor: Tensor) -> None:
        self._blocks = byte_rows(tensor)
        self._block: Array = np.empty((0, tensor.row_bytes), np.uint8)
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
        """Reads to the end, since the checksum is verified after the last block."""
        deque(self._blocks, maxlen=0)
