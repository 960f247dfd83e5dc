"""Reads a source's keys, default rows and metadata, as docs/reference/files.md names them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import xxhash

from embag.export import features, key_text
from embag.export.errors import ExportError, about, quote
from embag.export.keys import keys_in
from embag.export.options import check_choice
from embag.export.table import (
    ENTRIES,
    SETTINGS,
    Array,
    KeyText,
    Packing,
    Source,
    Table,
    Tensor,
    bytes_of,
)

FORMAT_ENTRY = "embag.format"
FORMAT_VERSION = "1"
NEWEST_FORMAT = "2"  # Declared only where release 0.1.0 would misread the file.
FINGERPRINT_ENTRY = "embag.fingerprint"
INDEX = "model.safetensors.index.json"
DELTAS = "deltas"
ERASE = ".erase"
MODEL_SUFFIXES = (".safetensors", ".npy")  # The files that a server loads.


def verify(source: Source) -> None:
    """Checks the format version, and makes each tensor verify its checksum when it is read."""
    version = source.metadata.get(FORMAT_ENTRY, FORMAT_VERSION)
    if version not in (FORMAT_VERSION, NEWEST_FORMAT):
        raise ExportError(f"it has format version {quote(version)}; upgrade embag to read it")
    for name, table in source.tables.items():
        if checksum := source.metadata.get(f"{name}.xxh3"):
            source.metadata[f"{name}.xxh3"] = ""
            source.tables[name] = replace(table, values=_verified(table.values, checksum))


def attach(source: Source) -> None:
    """Moves NAME.keys, NAME.default and the metadata onto each table NAME."""
    verify(source)
    tables = source.tables
    for name in sorted(tables):  # NAME sorts before NAME.keys.
        if name in tables:
            with about(f"table {quote(name)}"):
                tables[name] = _with_conventions(source, name)
    tables |= features.attach(tables, source.metadata)


def _with_conventions(source: Source, name: str) -> Table:
    table = source.tables[name]
    entries = {
        entry: source.metadata[f"{name}.{entry}"]
        for entry in ENTRIES
        if f"{name}.{entry}" in source.metadata
    }
    for entry, value in entries.items():
        check_choice(entry, int(value) if entry == "padding_id" else value)
    if "padding_id" in entries:
        entries["padding_id"] = str(int(entries["padding_id"]))
    if "width" in entries and "encoding" not in entries:
        raise ExportError(f"it declares a width, but {quote(name + '.encoding')} is not set")
    if companion := source.tables.pop(f"{name}.keys", None):
        keys = keys_in(companion.values)
        if keys.type == "int" and (source.metadata or "key_type" in entries):
            # In a model file, integers may be the hashes of text.
            keys = replace(keys, type=entries.get("key_type"))
        if text := source.tables.pop(name + key_text.SUFFIX, None):
            keys = replace(keys, text=cache(partial(_read_key_text, name, text.values)))
        table = replace(table, keys=keys, keys_from=f"the tensor {quote(name + '.keys')}")
    elif "key_type" in entries:
        raise ExportError(f"it declares a key_type, but there is no tensor {quote(name + '.keys')}")
    if companion := source.tables.pop(f"{name}.default", None):
        if len(companion.values.shape) != 1 or companion.values.obstacle:
            raise ExportError("its default row must be a vector of numbers")
        table = replace(table, default=companion.values.read())
    if "encoding" in entries:
        table = replace(table, packing=_packing(table.values, entries))
    return replace(
        table, settings=table.settings | {s: entries[s] for s in SETTINGS if s in entries}
    )


def _read_key_text(name: str, tensor: Tensor) -> list[KeyText]:
    with about(f"table {quote(name)}"):
        return list(key_text.unpack(tensor))


def _packing(values: Tensor, entries: dict[str, str]) -> Packing:
    encoding = entries["encoding"]
    for empty in [Packing(bits, 0) for bits in [8, 4, 2]]:
        if empty.encoding == encoding and len(values.shape) == 2:
            full_width = (values.shape[1] - empty.row_bytes) * 8 // empty.bits
            packing = replace(empty, width=int(entries.get("width", full_width)))
            fits = packing.width > 0 and packing.row_bytes == values.shape[1]
            if fits and values.dtype == np.uint8:
                return packing
    raise ExportError(
        f"{values.dtype} {list(values.shape)} does not fit the encoding {quote(encoding)}"
    )


def _verified(tensor: Tensor, checksum: str) -> Tensor:
    """Without this check, a damaged table would be exported with a new, valid checksum."""

    def blocks() -> Iterator[Array]:
        digest = xxhash.xxh3_64()
        for block in tensor.blocks():
            digest.update(bytes_of(block))
            yield block
        if digest.intdigest() != int(checksum, 16):
            raise ExportError(f"it is damaged: its checksum is not the declared {quote(checksum)}")

    return replace(tensor, blocks=blocks)
