"""Writes trained embedding tables as files that embag-server loads (docs/reference/exporter.md)."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from embag.export.errors import ExportError, explained
from embag.export.options import Options
from embag.export.report import DeltaReport, Report, RowCounts, TableReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "DeltaReport",
    "ExportError",
    "Options",
    "Report",
    "RowCounts",
    "TableReport",
    "erase",
    "export",
    "export_delta",
    "export_difference",
]


def export(
    source: object,
    output: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    accept_changes: bool = False,
    quiet: bool = False,
    **options: "Unpack[Options]",
) -> Report:
    """Writes the tables of `source` to `output`, and prints what it wrote.

    `output` is a .safetensors file, or the folder of a new version, such as "shop/7".
    `source` is a PyTorch or Keras model, an array, a mapping of names to arrays or tensors (as in a
    state dict), a path, or an s3:// or gs:// URL. `Options` lists the options. `dry_run` shows what
    would be read, and writes nothing. `quiet` prints nothing. With `accept_changes`, servers take
    the new version even if it could break callers, for example by changing a table's width.

    Raises ExportError on failure, leaving `output` unchanged.
    """
    _check_keywords("export", options)
    with explained(source):
        # Imported late, so that a missing extra is explained like any other failure.
        from embag.export.pipeline import preview_export, write_export

        if dry_run:
            report = preview_export(source, Path(output), options)
        else:
            flags = {"show_progress": _shows_progress(quiet), "accept_changes": accept_changes}
            report = write_export(source, Path(output), options, **flags)
    if not quiet:
        print(report)
    return report


def export_delta(
    source: object,
    output: str | os.PathLike[str],
    *,
    erase: Mapping[str, object] | None = None,
    base: str | os.PathLike[str] | None = None,
    number: int | None = None,
    fingerprint: str | None = None,
    any_version: bool = False,
    quiet: bool = False,
    **options: "Unpack[Options]",
) -> DeltaReport:
    """Writes the next delta file of `output`, the folder of a model or of one version.

    Args:
        source: As for `export`, with only the rows to set and with their ids or keys. May be None.
            The rows are rounded or quantised as the model stores them.
        erase: For each table, the ids or keys to erase first, or the Path of a file of them.
        base: The model to check the delta against, if it is not in `output`.
        number: The delta's number, if not the next.
        fingerprint: The version's fingerprint, from ListModels. Other versions refuse the delta.
        any_version: Also write to a version that is neither the highest nor the current one.

    Raises ExportError on failure, without writing a delta.
    """
    _check_keywords("export_delta", options)
    with explained(source):
        from embag.export.delta.pipeline import Target, from_rows

        target = Target(
            Path(output), base, number, fingerprint, _shows_progress(quiet), any_version
        )
        report = from_rows(source, erase or {}, target, options)
    if not quiet:
        print(report)
    return report


def export_difference(
    source: object,
    output: str | os.PathLike[str],
    *,
    base: str | os.PathLike[str] | None = None,
    number: int | None = None,
    fingerprint: str | None = None,
    any_version: bool = False,
    quiet: bool = False,
    **options: "Unpack[Options]",
) -> DeltaReport:
    """Writes the delta that turns `base` into what `export(source, ..., **options)` would write.

    `base` is by default the model in `output`, with the deltas that it has so far. The other
    arguments are those of `export_delta`.

    Raises ExportError on failure, or if the models differ in anything but their rows.
    """
    _check_keywords("export_difference", options)
    with explained(source):
        from embag.export.delta.pipeline import Target, from_difference

        target = Target(
            Path(output), base, number, fingerprint, _shows_progress(quiet), any_version
        )
        report = from_difference(source, target, options)
    if not quiet:
        print(report)
    return report


def erase(folder: str | os.PathLike[str], table: str, keys: object) -> Path:
    """Erases rows from every version of the model in `folder`, and returns the erasure file.

    `keys` is the ids or keys, or the Path of a file of them. See docs/how-to/erase.md.

    Raises ExportError on failure, without erasing anything.
    """
    with explained(folder):
        from embag.export.erasure import write

        return write(Path(folder), table, keys)


def _check_keywords(function: str, options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")


def _shows_progress(quiet: bool) -> bool:
    return not quiet and sys.stderr.isatty()
