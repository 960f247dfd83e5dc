"""One delta, from end to end: read the base, find the changes, take a number, write."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from embag.export import (
    conventions,
    destination,
    features,
    key_text,
    pipeline,
    sources,
    staging,
    writer,
)
from embag.export.delta import applied, difference, rows
from embag.export.delta.base import Base, Change, is_model
from embag.export.delta.files import check_no_gap, delta_path, deltas_in, revision_of
from embag.export.errors import ExportError, about, quote
from embag.export.keys import int_keys
from embag.export.options import Options
from embag.export.permissions import Permissions, note_if_private
from embag.export.report import DeltaReport, RowCounts
from embag.export.table import Source, Table, Tensor


@dataclass(frozen=True)
class Target:
    """The arguments that both kinds of delta take."""

    folder: Path
    base: str | os.PathLike[str] | None
    number: int | None
    fingerprint: str | None
    show_progress: bool
    any_version: bool

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            raise ExportError(
                f"the output {quote(self.folder)} must be the folder of a model or of a version"
            )
        if not self.any_version:
            destination.check_takes_deltas(self.folder)
        if self.number is not None and not re.fullmatch(r"[1-9][0-9]{0,17}", str(self.number)):
            raise ExportError(f"--number is {self.number!r}, but must be an integer from 1")
        if self.fingerprint is not None and not re.fullmatch(r"[0-9a-f]{16}", self.fingerprint):
            raise ExportError(
                f"--fingerprint is {quote(self.fingerprint)}, but must be the 16 hexadecimal "
                "digits that ListModels shows"
            )

    @property
    def base_path(self) -> Path:
        return self.folder if self.base is None else Path(self.base)

    @property
    def base_is_folder(self) -> bool:
        return self.base_path.samefile(self.folder)


def from_rows(
    given: object, erase: Mapping[str, object], target: Target, options: Options
) -> DeltaReport:
    number = _free_number(target)
    base = Base.of_delta(target.base_path)
    # Rows alone can be checked against a version's folder that lacks its deltas.
    version = _version(target, base, target.base_path.is_dir() or number == 1)
    is_absent = given is None or (isinstance(given, Mapping) and not given)
    source = Source({}) if is_absent else applied.read(given, options, target.folder)
    conventions.verify(source)
    erasures = rows.take_erasures(source, base)
    for name, keys in erase.items():
        with about(f"table {quote(name)}, to erase"):
            erasures.append((name, rows.read_erasure(keys, base.table(name))))
        source.files += [Path(keys)] if isinstance(keys, os.PathLike) else []
    is_delta_file = conventions.FORMAT_ENTRY in source.metadata  # It may be empty.
    has_rows = source.tables or not (is_absent or erasures or is_delta_file)
    tables = _tables(given, source, base, options) if has_rows else {}
    changes = rows.changes(tables, erasures, base)
    rows.note_absent_keys(erasures, base, source.notes)
    return _write(changes, source, base, version, number, target, may_move=target.number is None)


def from_difference(given: object, target: Target, options: Options) -> DeltaReport:
    number = _free_number(target)
    base = Base.of_delta(target.base_path)
    if target.base_is_folder and number != base.revision + 1:
        raise ExportError(
            f"the base is at revision {base.revision}, so a difference from it must be delta "
            f"{base.revision + 1}, not {number}"
        )
    version = _version(target, base, number == base.revision + 1)
    source = applied.read(given, options, target.folder)
    changes = difference.changes(_tables(given, source, base, options), base, target.folder)
    return _write(changes, source, base, version, number, target, may_move=False)


def _version(target: Target, base: Base, base_has_its_files: bool) -> Base | None:
    """Returns the model whose checksums the delta records, or None if it has only a fingerprint.

    A server refuses a delta whose checksums or fingerprint belong to another version.
    """
    if target.base_is_folder:
        return base
    # Another base may be a later export, which stands for the version with its deltas.
    if is_model(target.folder):
        return Base.of_delta(target.folder)
    if target.fingerprint:
        return None
    if base_has_its_files:
        return base
    raise ExportError(
        "a server could apply this delta to the wrong version, since the output holds no model and "
        "the base may be a later export; give --fingerprint, as `embag models` shows it"
    )


def _tables(given: object, source: Source, base: Base, options: Options) -> dict[str, Table]:
    declared = features.declare(base.tables, options.get("features"))
    if features.entries_of(declared) != features.entries_of(base.tables):
        raise ExportError("a delta cannot change the named features; export a new version")
    if len(base.tables) == 1:
        [lone_name] = base.tables
    else:
        lone_name = sources.stem(Path(given)) if isinstance(given, str | os.PathLike) else "rows"
    return pipeline.prepare(source, options, lone_name, served=base.tables)[0]


def _free_number(target: Target) -> int:
    numbers = deltas_in(target.folder)
    if target.number is not None:
        if int(target.number) in numbers:
            raise _taken(numbers[int(target.number)])
        return int(target.number)
    check_no_gap(target.folder, numbers, "restore it, or give --number")
    return len(numbers) + 1


def _taken(path: Path | str) -> ExportError:
    return ExportError(f"{quote(path)} exists, and a delta is never replaced")


def _write(
    changes: Mapping[str, Change],
    source: Source,
    base: Base,
    version: Base | None,
    number: int,
    target: Target,
    *,
    may_move: bool,
) -> DeltaReport:
    """If another writer takes the number first, `may_move` allows using the next free one."""
    changes = _without_erased(changes, target.folder, source.notes)
    counts = {name: RowCounts(len(c.ids), len(c.erase)) for name, c in changes.items()}
    counts = {name: count for name, count in counts.items() if count.set or count.erased}
    contents = _contents(changes, base, version, target)
    served = (version or base).files
    permissions = Permissions([*served, *base.files, *source.files], like=served[-1])
    output = delta_path(target.folder, number)
    with staging.writing(output):
        output.parent.mkdir(exist_ok=True)
    with staging.hidden_beside(output) as staged:
        writer.write(staged, output, contents, permissions, show_progress=target.show_progress)
        while not staging.place_unless_taken(staged, output):
            if not may_move:
                raise _taken(output)
            output = delta_path(target.folder, number := number + 1)
    staging.sync_folder(target.folder)
    if (revision := revision_of(deltas_in(target.folder))) < number:
        source.notes.append(f"a server will apply it only once it has delta {revision + 1}")
    note_if_private(output, source.notes)
    return DeltaReport(output, number, counts, contents.nbytes, source.notes, source.origins)


def _without_erased(
    changes: Mapping[str, Change], folder: Path, notes: list[str]
) -> dict[str, Change]:
    given = {name: Table(c.rows, int_keys(c.ids)) for name, c in changes.items() if c.rows}
    result = dict(changes)
    for name, table in applied.without_erased(given, folder, notes).items():
        assert table.keys
        ids = table.keys.ids
        result[name] = replace(changes[name], ids=ids, rows=table.values if len(ids) else None)
    return result


def _contents(
    changes: Mapping[str, Change], base: Base, version: Base | None, target: Target
) -> writer.Contents:
    metadata = {conventions.FINGERPRINT_ENTRY: target.fingerprint} if target.fingerprint else {}
    tensors: dict[str, Tensor] = {}
    for name, change in changes.items():
        if version and (change.rows or len(change.erase)):
            with about(f"table {quote(name)}"):
                metadata[f"{name}.base_xxh3"] = version.checksum(name)
        if change.rows:
            tensors |= {name: change.rows, f"{name}.keys": Tensor.of(change.ids)}
            if change.text and (keys := base.tables[name].keys) and keys.text:
                tensors[name + key_text.SUFFIX] = key_text.tensor_of(change.text(), change.ids)
            if packing := base.tables[name].packing:  # Rows of two encodings can be equally long.
                metadata[f"{name}.encoding"] = packing.encoding
                metadata[f"{name}.width"] = str(packing.width)
        if len(change.erase):
            if (listed := name + conventions.ERASE) in base.tables:
                raise ExportError(f"{quote(listed)} is a table, so it cannot list rows to erase")
            tensors[listed] = Tensor.of(change.erase)
    return writer.Contents(tensors, metadata)
