"""One export, from end to end: read, pick, declare, convert, write."""

import math
import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from embag.export import (
    conventions,
    destination,
    features,
    model2vec,
    near_misses,
    selection,
    sources,
    torchrec,
    writer,
)
from embag.export.delta import applied
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.key_arrays import KeyArrays
from embag.export.keys import check_distinct, keys_in, without_repeats
from embag.export.options import Names, Options, check_choice
from embag.export.permissions import note_if_private
from embag.export.preview import preview
from embag.export.quantize import Loss, cast, quantize
from embag.export.report import Report, TableReport
from embag.export.scales import Scales
from embag.export.sources.arrays import tensor_of
from embag.export.table import SETTINGS, UNKNOWN_POOLING, Source, Table


def write_export(
    given: object, output: Path, options: Options, *, show_progress: bool, accept_changes: bool
) -> Report:
    destination.check(output, _path_of(given), accept_changes=accept_changes)
    source, tables, losses = _read(given, output, options, destination.existing_folder(output))
    tables = applied.without_erased(tables, output, source.notes)
    destination.write(
        output, tables, source.files, show_progress=show_progress, accept_changes=accept_changes
    )
    _note_undeclared_pooling(tables, source.notes)
    note_if_private(output, source.notes)
    destination.note_if_not_current(output, source.notes)
    return _report(output, source, tables, losses, None)


def preview_export(given: object, output: Path, options: Options) -> Report:
    """A dry run: reads all keys but only the first vectors, and writes nothing."""
    source, tables, _ = _read(given, output, options, Path(tempfile.gettempdir()))
    return _report(output, source, tables, {}, preview(source, tables))


def _path_of(given: object) -> Path | None:
    return Path(given) if isinstance(given, str | os.PathLike) else None


def _read(
    given: object, output: Path, options: Options, scratch_folder: Path
) -> tuple[Source, dict[str, Table], dict[str, Loss]]:
    if path := _path_of(given):
        applied.check_is_whole(path)
    source = applied.read(given, options, scratch_folder)
    lone_name = sources.stem(path) if path else destination.model_name(output)
    tables, losses = prepare(source, options, lone_name)
    return source, features.declare(tables, options.get("features")), losses


def prepare(
    source: Source, options: Options, lone_name: str, served: Collection[str] = ()
) -> tuple[dict[str, Table], dict[str, Loss]]:
    """Returns the tables to write, and each one's quantisation error, measured as it is read.

    `lone_name` names a table that has no name of its own. `served` is the tables of a delta's base:
    a tensor with such a name keeps it, and is selected by default.
    """
    conventions.attach(source)
    near_misses.check(source)
    model2vec.expand(source)
    extras, scales = torchrec.Extras(source), Scales(source)
    key_arrays = KeyArrays(source, options)

    short = selection.short_names(source, lone_name, served)
    original = {new: old for old, new in short.items()}
    chosen = selection.pick(source, short, options.get("tables", []), served)
    names = Names({name: [original[name]] for name in chosen})
    final = selection.final_names(chosen, names, options.get("rename", {}))
    names = Names({final[name]: [name, original[name]] for name in chosen})

    given_options: Mapping[str, object] = options
    declared = {setting: names.assign(setting, given_options.get(setting)) for setting in SETTINGS}
    layouts: dict[str, str] = names.assign("fbgemm", options.get("fbgemm"))
    dtypes: dict[str, str] = names.assign("dtype", options.get("dtype"))
    bits: dict[str, int] = names.assign("quantize", options.get("quantize"))
    keys: dict[str, object] = names.assign("keys", options.get("keys"))
    if "keys_file" in options and len(final) > 1:
        raise ExportError(f"--keys-file is for one table; choose --table from {some_of(final)}")

    tables: dict[str, Table] = {}
    losses: dict[str, Loss] = {}
    for short_name, name in final.items():
        key = original[short_name]
        with about(f"table {quote(name)}"):
            layout = layouts.get(name) or source.metadata.get(f"{key}.fbgemm")
            settings = {s: str(values[name]) for s, values in declared.items() if name in values}
            table = source.tables[key]
            if not source.files and "padding_id" not in settings:
                has_keys = name in keys or "keys_file" in options
                _check_padding(table, has_keys=has_keys, is_mapped="id_mapping" in settings)
            if not served and _is_from_checkpoint(source, key) and table.lacks_pooling:
                settings.setdefault("pooling", UNKNOWN_POOLING)
            table = replace(table, settings=table.settings | settings)
            table = extras.apply(key, scales.apply(key, table), layout)
            if name in keys:
                table = replace(table, keys=keys_in(tensor_of(keys[name])), keys_from="the caller")
            elif "keys_file" in options:
                table = _with_keys_file(table, options, source.notes)
            else:
                table = key_arrays.apply(key, table)
            source.origins[name] = _origin(key, table)
            table = _checked(_with_distinct_keys(name, table, options, source.notes))
            if table.keys and options.get("key_text") is False:
                table = replace(table, keys=replace(table.keys, text=None))
            if name not in bits:
                table = cast(table, dtypes[name]) if name in dtypes else table
            elif not table.packing or table.packing.bits != bits[name]:
                table = quantize(table, bits[name], losses.setdefault(name, Loss()))
            tables[name] = table
    if (keys_file := Path(options.get("keys_file", ""))).is_file():
        source.files.append(keys_file)
    return tables, losses


def _with_keys_file(table: Table, options: Options, notes: list[str]) -> Table:
    from embag.export.sources.keys_file import read_keys_file

    path = options["keys_file"]
    keys = read_keys_file(path, table.shape[0] if table.shape else 0, options, notes)
    return replace(table, keys=keys, keys_from=f"the file {quote(path)}")


def _with_distinct_keys(name: str, table: Table, options: Options, notes: list[str]) -> Table:
    if (keep := options.get("on_duplicate")) is not None:
        check_choice("on_duplicate", keep)
    if not table.keys:
        return table
    if table.shape[:1] != table.keys.ids.shape:
        raise ExportError(f"it has the shape {list(table.shape)}, but {len(table.keys.ids)} keys")
    if keep is None:
        check_distinct(table.keys)
        return table
    result = without_repeats(table, table.keys, keep)
    if count := table.shape[0] - result.shape[0]:
        notes.append(f"{quote(name)} keeps the {keep} row of each key, and leaves out {count}")
    return result


def _origin(name: str, table: Table) -> str:
    values = table.values_from or (f"the tensor {quote(name)}" if name else "the array")
    keys = f"keys from {table.keys_from or 'the source'}" if table.keys else "rows numbered from 0"
    return f"vectors from {values}; {keys}"


def _check_padding(layer: Table, *, has_keys: bool, is_mapped: bool) -> None:
    """Refuses a layer's padding_idx, which is a row number, where ids are not row numbers."""
    row = layer.settings.get("padding_id")
    if row is not None and (has_keys or (is_mapped and layer.is_pooled)):
        raise ExportError(
            f"its padding_idx is the row {row}, but with {'keys' if has_keys else 'an id_mapping'} "
            "an id is not a row's number; give padding_id, the one id that callers pad with"
        )


def _is_from_checkpoint(source: Source, name: str) -> bool:
    """Whether the tensor is a layer's weight. A checkpoint does not record a layer's pooling."""
    values = source.tables[name].values
    is_parameter = values.is_from_torch or name.rpartition(".")[2] == "weight"
    return is_parameter and bool(values.shape) and conventions.FORMAT_ENTRY not in source.metadata


def _checked(table: Table) -> Table:
    """Refuses what the server would refuse to load."""
    shape = table.shape
    if "id_mapping" in table.settings and (table.keys or not shape or not shape[0]):
        raise ExportError("--id-mapping needs a table that has rows and no keys")
    if "hash_mask" in table.settings and not table.uses_farmhash:
        raise ExportError("--hash-mask needs --id-mapping farmhash")
    if table.default is None:
        return table
    if table.default.shape != (width := math.prod(shape[1:]),):
        raise ExportError(f"its default row has {table.default.size} values, but must have {width}")
    dtype = np.float64 if table.default.dtype.itemsize == 8 else np.float32
    return replace(table, default=table.default.astype(dtype))


def _note_undeclared_pooling(tables: Mapping[str, Table], notes: list[str]) -> None:
    lacking = [name for name, table in tables.items() if table.lacks_pooling]
    for is_marked, outcome in [
        (True, "a call with more than one id in a bag must name one"),
        (False, "bags are SUMMED unless a call says otherwise"),
    ]:
        if names := [name for name in lacking if ("pooling" in tables[name].settings) == is_marked]:
            notes.append(
                f"no pooling is declared for {some_of(names)}, so {outcome}; "
                "declare how each was trained with --pooling [TABLE=]MODE"
            )


def _report(
    output: Path,
    source: Source,
    tables: Mapping[str, Table],
    losses: Mapping[str, Loss],
    rows: list[str] | None,
) -> Report:
    reports = {name: _table_report(table, losses.get(name)) for name, table in tables.items()}
    return Report(output, reports, source.notes, source.origins, rows, features.entries_of(tables))


def _table_report(table: Table, loss: Loss | None) -> TableReport:
    key_type = {"key_type": table.keys.type} if table.keys and table.keys.type else {}
    return TableReport(
        shape=table.shape,
        stored_as=table.stored_as,
        size_bytes=sum(tensor.nbytes for tensor in writer.tensors_of(table).values()),
        settings=key_type | table.settings,
        lacks_pooling=table.lacks_pooling,
        max_error=loss.largest if loss else None,
        relative_error=loss.relative if loss else None,
    )
