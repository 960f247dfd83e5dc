"""Where a model goes: a file, or a version's folder such as shop/7."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from embag.export import staging, writer
from embag.export.conventions import INDEX
from embag.export.errors import ExportError, quote
from embag.export.permissions import Permissions
from embag.export.table import Table

_VERSION_FILE = "model.safetensors"


def is_version(path: Path) -> bool:
    return bool(re.fullmatch(r"0*[1-9][0-9]{0,18}", path.name))


def versions_in(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.glob("*") if is_version(path)}


def numbered_folder(folder: Path) -> Path | None:
    """Returns `folder`, or its link target, if that is a version's folder."""
    return next(filter(is_version, [Path(os.path.abspath(folder)), folder.resolve()]), None)


def current_version(folder: Path) -> int | None:
    """Reads the file `current` in a model's folder."""
    file = folder / "current"
    text = file.read_text("utf-8-sig", "replace").strip() if file.is_file() else ""
    return int(text) if re.fullmatch("[0-9]{1,40}", text) else None


def note_if_not_current(output: Path, notes: list[str]) -> None:
    if not is_version(output):
        return
    current, highest = current_version(output.parent), max(versions_in(output.parent))
    if current not in (None, int(output.name)):
        notes.append(f"version {current} stays current until you run embag promote")
    elif current is None and highest > int(output.name):
        notes.append(f"version {highest} is higher, so servers keep serving that one")


def check_takes_deltas(folder: Path) -> None:
    """Refuses an old version: its writer has probably missed a rollout, and nobody reads it."""
    if version := numbered_folder(folder):
        highest, current = max(versions_in(version.parent)), current_version(version.parent)
        if int(version.name) not in (highest, current):
            raise ExportError(
                f"the output is version {int(version.name)}, but the highest is {highest}"
                + (f" and the current one {current}" if current else "")
                + "; if callers still read it, add --any-version"
            )


def model_name(output: Path) -> str:
    """What a server will call the model."""
    return output.absolute().parent.name if is_version(output) else output.stem


def existing_folder(output: Path) -> Path:
    """The output's folder, or its parent if this first version has not created it yet."""
    return output.parent if output.parent.is_dir() else output.absolute().parent.parent


def check(output: Path, source: Path | None, *, accept_changes: bool) -> None:
    if accept_changes and not is_version(output):
        raise ExportError("--accept-changes needs an output that is a version's folder, as shop/7")
    if is_version(output):
        versions = versions_in(output.parent)
        same = versions.get(int(output.name))  # It may be padded with zeros.
        if same and (same != output or not same.is_dir() or any(same.iterdir())):
            raise ExportError(
                f"the version {quote(same)} exists, and is never replaced; "
                f"the next is {max(versions) + 1}"
            )
    elif output.suffix.lower() != ".safetensors" or output.is_dir():
        raise ExportError(
            f"the output {quote(output)} must be a file named *.safetensors, "
            "or a version's folder such as shop/7"
        )
    # A first version makes the model's folder too.
    parent = output.absolute().parent.parent if is_version(output) else output.parent
    if not parent.is_dir():
        raise ExportError(f"the output's folder {quote(parent)} does not exist")
    if source and source.exists():
        folder = source.parent if source.suffix == ".json" else source
        inputs = list(folder.iterdir()) if folder.is_dir() else [source]
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ExportError(f"the output {quote(output)} would replace the source; name another")


def write(
    output: Path,
    tables: Mapping[str, Table],
    sources: list[Path],
    *,
    show_progress: bool,
    accept_changes: bool,
) -> None:
    contents = writer.Contents.of_model(tables)
    permissions = Permissions.replacing(output, sources)
    with staging.hidden_beside(output) as staged:
        if is_version(output):
            _write_version(staged, output, contents, permissions, show_progress=show_progress)
            if accept_changes:
                with staging.writing(output):
                    (staged / "accepted").touch()
                staging.sync_folder(staged)
        else:
            writer.write(staged, output, contents, permissions, show_progress=show_progress)
        with staging.writing(output):
            staged.replace(output)  # Fails on a folder that has been filled meanwhile.


def _write_version(
    staged: Path,
    output: Path,
    contents: writer.Contents,
    permissions: Permissions,
    *,
    show_progress: bool,
) -> None:
    """With the index and the checksums, a server can tell when a copy of the folder is whole."""
    with staging.writing(output):
        output.parent.mkdir(exist_ok=True)
        os.close(permissions.create(staged, is_folder=True))
    writer.write(staged / _VERSION_FILE, output, contents, permissions, show_progress=show_progress)
    index = {
        "metadata": {"total_size": contents.nbytes},
        "weight_map": dict.fromkeys(contents.tensors, _VERSION_FILE),
    }
    with staging.synced_file(staged / INDEX, output, permissions) as file, staging.writing(output):
        file.write(json.dumps(index, indent=2).encode() + b"\n")
    staging.sync_folder(staged)
