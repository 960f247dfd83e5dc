"""The combined effect of a model's delta files.

The files are read one at a time, newest first, and only each id's last change is kept. So memory,
scratch space and open files do not grow with the number of deltas.
"""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from embag.export import conventions, key_text
from embag.export.delta import stored
from embag.export.delta.base import NO_IDS, Base
from embag.export.delta.scratch import Scratch
from embag.export.errors import ExportError, about, explained, quote
from embag.export.keys import keys_in
from embag.export.sources.safetensors import read_safetensors
from embag.export.table import Array, KeyText, Source, Table, Tensor, byte_rows

# In place of a row's position.
ABSENT = -1
ERASED = -2


@dataclass(frozen=True)
class History:
    """The last change to each id of one table."""

    ids: Array  # Keys or row numbers; sorted, each once.
    offsets: Array  # For each id, where its last row starts in `data`, or ERASED.
    data: Array
    text: list[KeyText]  # Of the keys that the deltas set.

    def find(self, ids: Array) -> Array:
        """For each id its offset, ERASED or ABSENT."""
        return find(ids, self.ids, self.offsets)

    def rows(self, offsets: Array, row_bytes: int) -> Array:
        """Returns the rows at these offsets, as the bytes that the table stores."""
        if not len(offsets):
            return np.empty((0, row_bytes), np.uint8)
        rows: Array = sliding_window_view(self.data, row_bytes)[offsets]
        return rows

    def keys_of(self, table: Table) -> Array:
        """The keys that a keyed table holds now: those of its file, and then the new ones."""
        assert table.keys
        ids = table.keys.ids
        inserted = self.ids[(self.offsets != ERASED) & ~np.isin(self.ids, ids)]
        return np.concatenate([ids[self.find(ids) != ERASED], inserted])


def find(ids: Array, known: Array, values: Array) -> Array:
    """For each id its value, or ABSENT. `known` is sorted."""
    if not len(known):
        return np.full(len(ids), ABSENT)
    nearest = np.searchsorted(known, ids).clip(max=len(known) - 1)
    return np.where(known[nearest] == ids, values[nearest], ABSENT)


def read_histories(base: Base, folder: Path | None) -> dict[str, History]:
    """Returns each table's History. Rows go to a scratch file in `folder`; None skips them."""
    changed: dict[str, _Changed] = defaultdict(_Changed)
    texts: dict[str, _Texts] = defaultdict(_Texts)
    with Scratch(folder) if folder else nullcontext() as scratch:
        for number in range(base.revision, 0, -1):
            with explained(path := Path(base.deltas[number])):
                _add_earlier_delta(read_safetensors(path), base, changed, texts, scratch)
        data = scratch.mapped() if scratch else NO_IDS
    return {
        name: History(*changed[name].merged(), data, texts[name].blocks) for name in base.tables
    }


class _Changed:
    """Ids and their offsets, in sorted runs. Each run is at most half as long as the one before."""

    def __init__(self) -> None:
        self._runs: list[tuple[Array, Array]] = []

    def unseen(self, ids: Array) -> Array:
        """Returns the positions of the ids not added yet. For a repeated id, the last position."""
        distinct, from_end = np.unique(ids[::-1], return_index=True)
        is_new = np.ones(len(distinct), bool)
        for run in self._runs:
            is_new &= find(distinct, *run) == ABSENT
        return np.sort(len(ids) - 1 - from_end[is_new])

    def add(self, ids: Array, offsets: Array) -> None:
        if not len(ids):
            return
        parts, size = [(ids, offsets)], len(ids)
        while self._runs and len(self._runs[-1][0]) < 2 * size:
            parts.append(self._runs.pop())
            size += len(parts[-1][0])
        self._runs.append(_merge(parts))

    def merged(self) -> tuple[Array, Array]:
        return _merge(self._runs) if self._runs else (NO_IDS, NO_IDS)


class _Texts:
    """Holds each key's text once, however many deltas have it."""

    def __init__(self) -> None:
        self.blocks: list[KeyText] = []
        self._seen = _Changed()

    def add(self, tensor: Tensor) -> None:
        for block in key_text.unpack(tensor):
            is_new = np.zeros(len(block.ids), bool)
            is_new[self._seen.unseen(block.ids)] = True
            if is_new.any():
                self.blocks.append(new := block.only(is_new))
                self._seen.add(new.ids, np.zeros_like(new.ids))


def _merge(runs: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    ids, offsets = map(np.concatenate, zip(*runs, strict=True))
    order = np.argsort(ids, kind="stable")
    return ids[order], offsets[order]


def _add_earlier_delta(
    delta: Source,
    base: Base,
    changed: dict[str, _Changed],
    texts: dict[str, _Texts],
    scratch: Scratch | None,
) -> None:
    conventions.verify(delta)
    fingerprint = delta.metadata.get(conventions.FINGERPRINT_ENTRY)
    if fingerprint is not None and fingerprint.lower() != base.fingerprint:
        raise ExportError(
            f"it was made for the fingerprint {quote(fingerprint)}, but the model has "
            f"{base.fingerprint}; remove it and those after it"
        )
    tensors = {name: table.values for name, table in delta.tables.items()}
    for name in [name for name in sorted(tensors) if f"{name}.keys" in tensors]:
        with about(f"table {quote(name)}"):
            old = _table_for(delta, name, base)
            given = Table(tensors.pop(name), keys_in(tensors.pop(f"{name}.keys")))
            _set_rows(given, old, changed[name], scratch)
            if (text := tensors.pop(name + key_text.SUFFIX, None)) and scratch:
                texts[name].add(text)
    # A delta erases before it sets, so its erasures are the earlier change.
    for listed, tensor in tensors.items():
        with about(f"tensor {quote(listed)}"):
            if (name := listed.removesuffix(conventions.ERASE)) == listed:
                raise ExportError("it is neither rows NAME with their NAME.keys, nor a NAME.erase")
            ids = stored.places_of(keys_in(tensor), _table_for(delta, name, base))
            ids = ids[changed[name].unseen(ids)]
            changed[name].add(ids, np.full(len(ids), ERASED))


def _table_for(delta: Source, name: str, base: Base) -> Table:
    old = base.table(name)
    checksum = delta.metadata.get(f"{name}.base_xxh3")
    if checksum is not None and checksum.lower() != base.checksum(name):
        raise ExportError("it was made for other contents; remove it and those after it")
    encoding = old.packing.encoding if old.packing else "plain"
    if (given := delta.metadata.get(f"{name}.encoding", encoding)) != encoding:
        raise ExportError(f"its rows are encoded as {quote(given)}, but the table as {encoding}")
    return old


def _set_rows(given: Table, old: Table, changed: _Changed, scratch: Scratch | None) -> None:
    assert given.keys
    if given.keys.ids.shape != given.shape[:1]:
        raise ExportError(f"it has the shape {list(given.shape)}, but {len(given.keys.ids)} keys")
    ids = stored.places_of(given.keys, old)
    rows = stored.rows_of(given, old)
    is_last = np.zeros(len(ids), bool)
    is_last[changed.unseen(ids)] = True
    start = scratch.size if scratch else 0
    changed.add(ids[is_last], start + np.arange(np.count_nonzero(is_last)) * rows.row_bytes)
    if scratch:
        first = 0
        for block in byte_rows(rows):
            scratch.append(block[is_last[first : first + len(block)]])
            first += len(block)
