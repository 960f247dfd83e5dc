"""A delta from the rows to set and the ids to erase."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from embag.export import conventions, sources
from embag.export.delta.base import NO_IDS, Base, Change, check_declares_the_same, inherit
from embag.export.errors import ExportError, about, explained, quote
from embag.export.keys import describe_row, keys_in, word_keys
from embag.export.quantize import Loss, cast, quantize
from embag.export.sources.arrays import tensor_of
from embag.export.sources.text import lines_of
from embag.export.table import Array, Keys, Source, Table, Tensor


def take_erasures(source: Source, base: Base) -> list[tuple[str, Keys]]:
    """Takes each NAME.erase out of a source, which may be laid out as a delta file is."""
    erasures = []
    for name in base.tables:
        listed = name + conventions.ERASE
        if listed in source.tables and listed not in base.tables:
            with about(f"tensor {quote(listed)}"):
                keys = keys_in(source.tables.pop(listed).values)
            # As with NAME.keys: in a model's file, integers may be the hashes of text.
            erasures.append((name, replace(keys, type=None) if source.metadata else keys))
    return erasures


def read_erasure(given: object, old: Table) -> Keys:
    """`given` is the ids or keys, or the path of a .npy file of them or of text with one a line."""
    if isinstance(given, str | bytes):
        raise ExportError("erase takes a list of keys or a pathlib.Path, not one string")
    if not isinstance(given, os.PathLike):
        return keys_in(tensor_of(list(given) if isinstance(given, set | frozenset) else given))
    path = Path(given)
    with explained(path):
        if path.suffix.lower() == ".npy":
            return keys_in(sources.read(path, {}).tables[""].values)
        if path.exists() and not path.is_file():  # It is read again, for a message.
            raise ExportError("it is not a regular file")

        def words() -> Iterator[bytes]:
            for number, line in lines_of(path):
                if b"\0" in line:
                    raise ExportError(f"line {number} is not text; give a key a line, or .npy")
                yield line.strip()

        def place(row: int) -> str:
            with closing(lines_of(path)) as lines:
                return f"line {next(islice(lines, row, None))[0]}"

        return word_keys((old.keys and old.keys.type) or "int", words, place)


def changes(
    tables: Mapping[str, Table], erasures: list[tuple[str, Keys]], base: Base, notes: list[str]
) -> dict[str, Change]:
    erased: dict[str, Array] = {}
    for name, keys in erasures:
        with about(f"table {quote(name)}, to erase"):
            old = base.table(name)
            erased[name] = np.union1d(erased.get(name, NO_IDS), _checked_ids(keys, old))
        if old.keys and (absent := ~np.isin(keys.ids, base.history(name).keys_of(old))).any():
            notes.append(
                f"{quote(name)} lacks {absent.sum()} of the {len(absent)} keys to erase, "
                f"first {describe_row(keys, int(absent.argmax()))}"
            )
    result = {name: Change(ids, NO_IDS, None) for name, ids in erased.items()}
    for name, table in tables.items():
        with about(f"table {quote(name)}"):
            old = base.table(name)
            if not table.keys:
                raise ExportError(
                    f"its rows have no ids; give them in {quote(name + '.keys')} or a Parquet "
                    "column, or if this is the whole table, ask for the --difference"
                )
            check_declares_the_same(inherit(table, old), old)
            if len(ids := _checked_ids(table.keys, old)):
                result[name] = Change(erased.get(name, NO_IDS), ids, _as_stored(table, old))
    return result


def _checked_ids(keys: Keys, old: Table) -> Array:
    if not old.shape:
        raise ExportError("it is a scalar, which has no rows")
    takes = old.keys.type if old.keys else "int"
    if len(keys.ids) and takes and keys.type not in (None, takes):
        kinds = {"int": "integers", "text": "text"}
        raise ExportError(f"its keys must be {kinds[takes]}, but {describe_row(keys, 0)} is not")
    if not old.keys and (outside := (keys.ids < 0) | (keys.ids >= old.shape[0])).any():
        raise ExportError(
            f"{describe_row(keys, int(outside.argmax()))} is not among its {old.shape[0]} rows, "
            "and only a keyed table can grow"
        )
    return keys.ids


def _as_stored(table: Table, old: Table) -> Tensor:
    stored, given = old.values, table.values
    is_stored_form = (given.dtype, given.shape[1:]) == (stored.dtype, stored.shape[1:])
    if is_stored_form and not table.packing:
        return given
    if table.shape[1:] != old.shape[1:]:
        raise ExportError(
            f"its rows have the shape {list(old.shape[1:])}, but the given ones "
            f"{list(table.shape[1:])}"
        )
    if old.packing:
        is_packed_alike = table.packing == old.packing
        return given if is_packed_alike else quantize(table, old.packing.bits, Loss()).values
    if stored.dtype.kind not in "biu":
        return cast(table, stored.dtype).values
    if table.packing or given.dtype.kind not in "biu":
        raise ExportError(f"it holds {stored.dtype}, so its rows cannot be given as floats")

    def narrow(block: Array, first: int) -> Array:
        result = block.astype(stored.dtype)
        if (lost := (result != block) | ((result < 0) != (block < 0))).any():
            index = tuple(np.argwhere(lost)[0])
            row = describe_row(table.keys, first + int(index[0]))
            raise ExportError(f"{row} holds {block[index]}, which {stored.dtype} cannot")
        return result

    return given.map(stored.dtype, given.shape, narrow)
