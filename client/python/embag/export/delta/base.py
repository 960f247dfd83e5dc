"""The model that a delta changes, read as a server reads it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from embag.export import conventions, destination, features, sources
from embag.export.delta.files import deltas_in, revision_of
from embag.export.errors import ExportError, about, explained, quote, some_of
from embag.export.options import Options
from embag.export.table import SETTINGS, UNKNOWN_POOLING, Array, Table, Tensor, Texts, bytes_of

NO_IDS: Array = np.empty(0, np.int64)


@dataclass(frozen=True)
class Change:
    """What one delta does to one table. It erases first, and then sets rows."""

    erase: Array
    ids: Array
    rows: Tensor | None  # None without ids.
    text: Texts | None = None  # As in Keys.


class Base:
    """A model's own files, and the names of its deltas."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        _check_is_model(path)
        self.deltas = deltas_in(path)
        self.revision = revision_of(self.deltas)
        source = sources.read(path, options or {})
        if "" in source.tables:
            source.tables[path.stem] = source.tables.pop("")
        # Whoever wrote the file, its integer keys may be the hashes of text.
        source.metadata.setdefault(conventions.FORMAT_ENTRY, conventions.FORMAT_VERSION)
        declared = {name: source.metadata.get(f"{name}.xxh3") for name in source.tables}
        self._checksums = {name: f"{int(text, 16):016x}" for name, text in declared.items() if text}
        conventions.attach(source)
        self.files, self.metadata = source.files, source.metadata
        self.tables = {name: t for name, t in source.tables.items() if not t.values.obstacle}

    @staticmethod
    def of_delta(path: Path) -> "Base":
        with about("the base"), explained(path):
            return Base(path)

    def table(self, name: str) -> Table:
        if name not in self.tables:
            raise ExportError(
                f"the base has no such table, and a delta cannot add one; it has "
                f"{some_of(self.tables)}; use --rename or --table to match those"
            )
        return self.tables[name]

    def checksum(self, name: str) -> str:
        """The table's checksum in the model's files. If they declare none, it is computed."""
        if name not in self._checksums:
            self._checksums[name] = _checksum(self.table(name).values)
        return self._checksums[name]

    @cached_property
    def fingerprint(self) -> str:
        """Must match server/engine/load/fingerprint.cc."""
        lines = [*map(self._describe, sorted(self.tables))]
        lines += [
            f"feature {_sized(name)} {_sized(entry['table'])}{features.settings_text(entry)}\n"
            for name, entry in features.entries_of(self.tables).items()
        ]
        return xxhash.xxh3_64_hexdigest("".join(lines).encode())

    def _describe(self, name: str) -> str:
        table = self.tables[name]
        dtype, encoding = (
            ("float32", table.stored_as) if table.packing else (table.stored_as, "plain")
        )
        entries: dict[str, str | None] = dict(table.settings)
        if table.keys:
            entries |= {"key_type": table.keys.type, "keys": _checksum(Tensor.of(table.keys.ids))}
        if table.default is not None:
            row = table.default.astype(np.float64 if dtype == "float64" else np.float32)
            entries["default"] = _checksum(Tensor.of(row))
        if "hash_mask" in table.settings:
            entries["hash_mask"] = _sized(table.settings["hash_mask"])
        order = ["pooling", "padding_id", "on_missing", "key_type", "id_mapping", "hash_mask"]
        order += ["keys", "default"]
        line = f"{_sized(name)} {dtype} {list(table.shape)} {encoding} "
        line += self.checksum(name) + "".join(f" {e}={entries[e]}" for e in order if entries.get(e))
        return line + "\n"


def _sized(text: str) -> str:
    """Prefixes the text with its length in bytes."""
    return f"{len(text.encode())}:{text}"


def _checksum(tensor: Tensor) -> str:
    digest = xxhash.xxh3_64()
    for block in tensor.blocks():
        digest.update(bytes_of(block))
    return digest.hexdigest()


def is_model(path: Path) -> bool:
    files = list(path.iterdir()) if path.is_dir() else [path]
    return any(
        file.suffix.lower() in conventions.MODEL_SUFFIXES or file.name == conventions.INDEX
        for file in files
        if not file.name.startswith(".") or file == path
    )


def _check_is_model(path: Path) -> None:
    if is_model(path):
        return
    if path.is_dir() and (versions := destination.versions_in(path)):
        raise ExportError(
            f"a delta belongs to one version, such as {quote(versions[max(versions)])}"
        )
    raise ExportError("it is not a model; give --base a .safetensors or .npy file, or their folder")


def inherit(table: Table, old: Table) -> Table:
    """Fills in the settings and the default row that a delta's rows omit, from the base's table."""
    default = old.default if table.default is None else table.default
    return replace(table, settings=old.settings | table.settings, default=default)


def check_declares_the_same(table: Table, old: Table) -> None:
    for setting in SETTINGS:
        before, after = (t.settings.get(setting, "undeclared") for t in (old, table))
        if before != after and {before, after} != {UNKNOWN_POOLING, "undeclared"}:
            raise cannot_change(f"its {setting}", before, after)
    defaults = [None if t.default is None else t.default.astype(np.float64) for t in (old, table)]
    if len({None if row is None else row.tobytes() for row in defaults}) > 1:
        raise ExportError("a delta cannot change its default row; export a new version")


def cannot_change(what: str, before: object, after: object) -> ExportError:
    return ExportError(
        f"a delta cannot change {what} from {before} to {after}; "
        "give the options that the base was exported with, or export a new version"
    )
