"""Finds keys that are saved in a separate array, as in np.savez(path, ids=..., vectors=...)."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from embag.export.conventions import FORMAT_ENTRY
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.keys import is_key_name, keys_in, whole_numbers
from embag.export.options import Options
from embag.export.table import Source, Table, Tensor


class KeyArrays:
    """Matches key arrays to matrices. Removes them from the source, unless --table is given."""

    def __init__(self, source: Source, options: Options) -> None:
        self._given = None if "keys_file" in options else options.get("key_column")
        self._arrays = {n: t.values for n, t in source.tables.items() if len(t.shape) == 1}
        # In a checkpoint, other integers are counts and buffers.
        self._is_numpy = any(file.suffix in (".npy", ".npz") for file in source.files)
        for name, table in source.tables.items():
            if table.shape[1:] == (1,) and self._is_numpy and is_key_name(name):
                column = table.values
                self._arrays[name] = column.map(column.dtype, table.shape[:1], lambda b, _: b[:, 0])
        self._candidates: dict[str, list[str]] = {}
        if self._given == "" or "keys_file" in options or source.columns:
            return
        if self._given is not None and self._given not in self._arrays:
            raise ExportError(
                f"--key-column is {quote(self._given)}, but the source has no columns, and its "
                f"arrays of one axis are {some_of(self._arrays)}"
            )
        if FORMAT_ENTRY in source.metadata and self._given is None:
            return
        beside = defaultdict(list)
        for name, array in self._arrays.items():
            beside[name.rpartition(".")[0], array.shape[0]].append(name)
        for name, table in source.tables.items():
            if len(table.shape) != 2 or name in self._arrays or table.keys or table.values.obstacle:
                continue
            layer, _, last = name.rpartition(".")
            if self._given:
                found = [self._given] * (self._arrays[self._given].shape == table.shape[:1])
            elif last == "weight" and (layer or not self._is_numpy):
                continue  # A layer takes row numbers, whatever is saved beside it.
            else:
                near = beside.get((layer, table.shape[0]), [])
                if not near and self._is_numpy and len(source.tables) == len(self._arrays) + 1:
                    # A padding row or a transposed matrix leaves keys that do not fit.
                    counts = {table.shape[1], *range(table.shape[0] - 2, table.shape[0] + 3)}
                    near = [a for n in counts for a in beside.get((layer, n), []) if is_key_name(a)]
                found = [array for array in near if self._could_be_keys(array)]
            if found:
                own = [array for array in found if _first_word(array) == _first_word(name)]
                self._candidates[name] = own or found
        owners = {_first_word(name) for name in self._candidates}
        for name, found in [] if self._given else self._candidates.items():
            # item_ids are not the keys of user_vectors, if there are item_vectors.
            found[:] = [
                a for a in found if (w := _first_word(a)) == _first_word(name) or w not in owners
            ]
        if self._given and not self._candidates:
            raise ExportError(f"no matrix has a row for each value of {quote(self._given)}")
        for found in [] if options.get("tables") else self._candidates.values():
            for name in found:
                source.tables.pop(name, None)

    def _could_be_keys(self, name: str) -> bool:
        array = self._arrays[name]
        is_named = is_key_name(name.rpartition(".")[2])
        if self._is_numpy and array.dtype.kind == "f" and not is_named:
            ids = array.read()
            return 1 < len(ids) == len(np.unique(ids)) and bool((ids == np.rint(ids)).all())
        if array.obstacle or array.dtype.kind not in "iuOSU":
            return is_named or array.obstacle.startswith("pickled")
        if not (is_named or self._is_numpy or array.dtype.kind in "OSU"):
            return False
        ids = array.read()
        # Keys that count from 0 say no more than the rows' numbers.
        is_count = array.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))
        return not is_count and (is_named or len(set(ids.tolist())) == len(ids))

    def apply(self, name: str, table: Table) -> Table:
        if table.keys or not (found := self._candidates.get(name)):
            return table
        array = self._arrays[found[0]]
        is_plain = is_key_name(found[0].rpartition(".")[2]) or array.dtype.kind in "OSU"
        if not self._given and (len(found) > 1 or not is_plain):
            raise ExportError(
                f"its keys may be in {some_of(found)}; name the array with --key-column, "
                "or number the rows with --key-column ''"
            )
        with about(f"its keys, in {quote(found[0])} (--key-column '' numbers the rows instead)"):
            if array.shape[0] != table.shape[0]:
                raise ExportError(
                    f"there are {array.shape[0]} keys, but the table has {table.shape[0]} rows"
                )
            if array.dtype.kind == "f":
                array = Tensor.of(whole_numbers(array.read()))
            return replace(table, keys=keys_in(array), keys_from=f"the array {quote(found[0])}")


def _first_word(name: str) -> str:
    return re.split(r"[_.-]", name)[0].lower()
