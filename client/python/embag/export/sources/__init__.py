"""Picks the reader for a source. Readers are imported on demand, with their libraries."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from embag.export.errors import ExportError, about, quote, some_of
from embag.export.options import Options, flag
from embag.export.sources.folders import Folder, look_into
from embag.export.sources.formats import identify
from embag.export.sources.streams import File
from embag.export.table import Source

_URL = re.compile(r"(\w{2,}):/")  # A Path keeps one of the slashes.
_TABULAR = ["parquet", "arrow", "delimited", "json", "delta"]
_KINDS_BY_OPTION = {
    "vector_column": ("tables of data", _TABULAR),
    "header": ("CSV and other text", ["delimited", "words"]),
    "key_type": ("tables of data and word vectors", [*_TABULAR, "words", "fasttext"]),
    "width": ("word vectors", ["words", "delimited"]),
}


def read(source: object, options: Options, scratch_folder: Path | None = None) -> Source:
    if isinstance(source, str | os.PathLike):
        return _read_path(locate(source), options, scratch_folder)
    _check_options("memory", options)
    # A caller who passes a module has already imported its library.
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        from embag.export.sources.module import read_module

        return read_module(source)
    if "keras" in sys.modules and isinstance(source, sys.modules["keras"].Layer):
        from embag.export.sources.keras import read_keras

        return read_keras(source)
    from embag.export.sources.arrays import flatten, tensor_of

    return Source.of(flatten(source) if isinstance(source, Mapping) else {"": tensor_of(source)})


def locate(given: str | os.PathLike[str]) -> File:
    if not (isinstance(given, str) and (url := _URL.match(given)) and "://" in given):
        return Path(given)
    if url[1] not in ("s3", "s3a", "gs", "gcs"):
        raise ExportError("only s3:// and gs:// are read; download it first")
    from embag.export.sources.cloud import CloudPath

    return CloudPath.of(given)


def stem(path: Path) -> str:
    """The table name for a file that holds one unnamed table."""
    if _URL.match(str(path)):
        path = Path(str(path).partition("?")[0])
    return Path(re.sub(r"\.(gz|bz2|zst|lz4)$", "", path.absolute().name)).stem


def _read_path(path: File, options: Options, scratch_folder: Path | None) -> Source:
    if path.is_dir():
        folder = look_into(path)
    else:
        is_index = path.name.endswith((".safetensors.index.json", ".bin.index.json"))
        folder = Folder("index" if is_index else identify(path), {"": path})
    kind, files = folder.kind, list(folder.files.values())
    if kind == "empty":
        raise ExportError("it is empty")
    if kind == "text":
        from embag.export.sources.text_kinds import kind_of_text

        kind = kind_of_text(folder.files, options)
    _check_options(kind, options)

    if kind in _TABULAR:
        from embag.export.sources.tabular.reader import read_tabular

        source = read_tabular(kind, path, folder.files, options, scratch_folder)
    elif kind == "words":
        from embag.export.sources.word2vec import read_word2vec

        source = read_word2vec(files[0], options.get("key_type", "text"), options.get("width"))
    elif isinstance(path, Path):
        source = _read_tensors(kind, path, [f for f in files if isinstance(f, Path)], options)
    else:
        raise ExportError("only tables of data and word vectors are read from a URL; download it")
    _check_parts(folder, source, options, is_tabular=kind in _TABULAR)
    source.files = [file for file in [path, *files, *source.files] if isinstance(file, Path)]
    taken = {*folder.files, *(file.name for file in source.files if file.parent == path)}
    if left_out := [name for name in folder.left_out if name not in taken]:
        source.notes.append(f"left out the folder's {some_of(left_out)}")
    return source


def _check_parts(folder: Folder, source: Source, options: Options, *, is_tabular: bool) -> None:
    """Notes missing or unrelated files in a folder. Refuses them if rows are numbered."""
    is_numbered = is_tabular and not source.tables[""].keys
    if missing := folder.missing_parts:
        lack = f"by their names, the folder lacks {missing} of its parts"
        if is_numbered:
            raise ExportError(f"{lack}, so rows would get the wrong numbers; add what is missing")
        source.notes.append(lack)
    if not is_tabular:
        return
    if not missing and (skipped := folder.skipped_part):
        source.notes.append(f"the folder's parts skip {quote(skipped)}")
    if names := folder.own_names:
        if is_numbered and "key_column" not in options and "keys_file" not in options:
            raise ExportError(
                f"the files {some_of(names)} have no keys, and may be different tables; export "
                "one of them, or to number their rows in this order, pass --key-column ''"
            )
        source.notes.append(f"read the files {some_of(names)} as parts of one table")


def _read_tensors(kind: str, path: Path, files: list[Path], options: Options) -> Source:
    if kind == "index":
        from embag.export.sources.shards import read_index

        return read_index(files[0], lambda shard: _read_file(identify(shard), shard, options))
    if kind != "tensors":
        return _read_file(kind, path, options)
    whole = Source({})
    for file in files:
        with about(quote(file.name)):
            part = _read_file(identify(file), file, options)
            for name, table in part.tables.items():
                if whole.tables.setdefault(name or file.stem, table) is not table:
                    raise ExportError(f"another file holds {quote(name or file.stem)} too")
            whole.add_metadata(part.metadata)
            whole.notes += part.notes
    return whole


def _read_file(kind: str, path: Path, options: Options) -> Source:
    match kind:
        case "npy" | "npz":
            from embag.export.sources.numpy_files import read_npy, read_npz

            return read_npy(path) if kind == "npy" else read_npz(path)
        case "safetensors":
            from embag.export.sources.safetensors import read_safetensors

            return read_safetensors(path)
        case "pytorch":
            from embag.export.sources.checkpoint import read_checkpoint

            return read_checkpoint(path)
        case "distributed":
            from embag.export.sources.distributed import read_distributed

            return read_distributed(path)
        case "fasttext":
            from embag.export.sources.fasttext import read_fasttext

            return read_fasttext(path, options.get("key_type", "text"))
        case _:
            raise ExportError("it is empty" if kind == "empty" else "it holds no tensors")


def _check_options(kind: str, options: Options) -> None:
    for option, (what, kinds) in _KINDS_BY_OPTION.items():
        is_for_keys = "keys_file" in options and option == "key_type"
        if option in options and kind not in kinds and not is_for_keys:
            raise ExportError(f"{flag(option)} is only for {what}")
