"""Adds a file to a model's folder erased/, as `embag erase` does."""

import contextlib
import shutil
import stat
from pathlib import Path

import numpy as np
import xxhash

from embag.export import conventions, destination, erased, sources, staging, writer
from embag.export.delta import rows
from embag.export.delta.base import NO_IDS, is_model
from embag.export.errors import ExportError, about, explained, quote, some_of
from embag.export.permissions import Permissions
from embag.export.table import Keys, Table, Tensor, bytes_of


def write(folder: Path, name: str, keys: object) -> Path:
    versions = destination.versions_in(folder)
    if not folder.is_dir() or not (versions or is_model(folder)):
        raise ExportError("it is not a model's folder")
    if not versions and (version := destination.numbered_folder(folder)):
        raise ExportError(f"it is one version; give the model's folder, {quote(version.parent)}")
    with about(f"table {quote(name)}"):
        table, like = _find([versions[number] for number in sorted(versions)] or [folder], name)
        ids = np.unique(rows.checked_ids(rows.read_erasure(keys, table), table))
    if not len(ids):
        raise ExportError("there are no keys to erase")

    listed = name + conventions.ERASE
    digest = xxhash.xxh3_64_hexdigest(bytes(bytes_of(ids)) + listed.encode())
    output = folder / erased.FOLDER / f"{digest}.safetensors"
    # A server that cannot read an erasure does not load the model, so ignore the umask.
    with staging.writing(output), contextlib.suppress(FileExistsError):
        output.parent.mkdir()
        shutil.copymode(folder, output.parent)
    with staging.hidden_beside(output) as staged:
        contents = writer.Contents({listed: Tensor.of(ids)}, {})
        writer.write(staged, output, contents, Permissions([], like=like), show_progress=False)
        with staging.writing(output):
            if like.stat().st_mode & stat.S_IROTH or like.stat().st_gid == staged.stat().st_gid:
                shutil.copymode(like, staged)
            staged.replace(output)
    staging.sync_folder(folder)
    return output


def _find(versions: list[Path], name: str) -> tuple[Table, Path]:
    """Returns the table from the version that accepts the most ids, and that version's file.

    The table's keys are not read.
    """
    found: list[tuple[Table, Path]] = []
    others: set[str] = set()
    for version in versions:
        try:
            with explained(version):
                source = sources.read(version, {})
        except ExportError:  # One broken version must not block erasing from the others.
            continue
        if "" in source.tables:
            source.tables[source.files[-1].stem] = source.tables.pop("")
        others |= source.tables.keys()
        if name not in source.tables or name.removesuffix(".keys") in source.tables.keys() - {name}:
            continue
        if f"{name}.id_mapping" in source.metadata:
            raise ExportError(
                f"it has an id_mapping in {quote(version)}, so a row belongs to many ids, and "
                "erasing one would zero it for all of them"
            )
        keys = Keys(NO_IDS, source.metadata.get(f"{name}.key_type"), lambda _: ("", 0))
        table = Table(source.tables[name].values, keys if f"{name}.keys" in source.tables else None)
        found.append((table, source.files[-1]))
    if not found:
        raise ExportError(f"no version has it; they have {some_of(sorted(others))}")
    keyed = [each for each in found if each[0].keys]
    if len({table.keys.type == "text" for table, _ in keyed if table.keys}) > 1:
        raise ExportError(
            "only some versions have text keys; use embag erase, which erases both kinds"
        )
    return keyed[-1] if keyed else max(found, key=lambda each: each[0].shape[:1])
