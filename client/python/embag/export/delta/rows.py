"""A delta from the rows to set and the ids to erase."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from embag.export import conventions, sources
from embag.export.delta import stored
from embag.export.delta.base import NO_IDS, Base, Change, check_declares_the_same, inherit
from embag.export.delta.history import read_histories
from embag.export.errors import ExportError, about, explained, quote, some_of
from embag.export.keys import describe_row, keys_in, word_keys
from embag.export.sources.arrays import tensor_of
from embag.export.sources.streams import lines_of
from embag.export.table import Array, Keys, Source, Table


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
    for name, table in source.tables.items():
        is_list = len(table.shape) == 1 and name not in base.tables
        if is_list and re.search(r"(^|[._-])eras\w*$", name, re.IGNORECASE):
            raise ExportError(
                f"tensor {quote(name)} would erase nothing; name it TABLE.erase, after one of "
                f"{some_of(base.tables)}"
            )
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
        if path.exists() and not path.is_file():  # An error message reads it a second time.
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
    tables: Mapping[str, Table], erasures: list[tuple[str, Keys]], base: Base
) -> dict[str, Change]:
    erased: dict[str, Array] = {}
    for name, keys in erasures:
        with about(f"table {quote(name)}, to erase"):
            old = base.table(name)
            if "id_mapping" in old.settings and len(keys.ids):
                raise ExportError(
                    "it has an id_mapping, so erasing an id would zero every id that shares its "
                    "row; if you intend that, set the row to zeros"
                )
            erased[name] = np.union1d(erased.get(name, NO_IDS), checked_ids(keys, old))
    result = {name: Change(ids, NO_IDS, None) for name, ids in erased.items()}
    for name, table in tables.items():
        with about(f"table {quote(name)}"):
            old = base.table(name)
            if old.uses_farmhash:
                raise ExportError(
                    "the exporter cannot hash its keys to rows; give the whole table with "
                    "--difference, or use UpdateRows"
                )
            if not table.keys:
                raise ExportError(
                    f"its rows have no ids; give them in {quote(name + '.keys')} or a "
                    "column, or if this is the whole table, ask for the --difference"
                )
            check_declares_the_same(inherit(table, old), old)
            if len(ids := checked_ids(table.keys, old)):
                rows = stored.rows_of(table, old)
                result[name] = Change(erased.get(name, NO_IDS), ids, rows, table.keys.text)
    return result


def note_absent_keys(erasures: list[tuple[str, Keys]], base: Base, notes: list[str]) -> None:
    if not (keyed := [(name, keys) for name, keys in erasures if base.tables[name].keys]):
        return
    try:
        histories = read_histories(base, None)
    except ExportError as error:  # This delta is sound, and will apply once that one is fixed.
        notes.append(f"a server stops at an earlier delta: {error}")
        return
    for name, keys in keyed:
        if (absent := ~np.isin(keys.ids, histories[name].keys_of(base.tables[name]))).any():
            notes.append(
                f"{quote(name)} lacks {absent.sum()} of the {len(absent)} keys to erase, "
                f"first {describe_row(keys, int(absent.argmax()))}"
            )


def checked_ids(keys: Keys, old: Table) -> Array:
    takes = old.keys.type if old.keys else "int"
    if len(keys.ids) and takes and keys.type not in (None, takes):
        kinds = {"int": "integers", "text": "text"}
        raise ExportError(f"its keys must be {kinds[takes]}, but {describe_row(keys, 0)} is not")
    stored.places_of(keys, old)
    return keys.ids
