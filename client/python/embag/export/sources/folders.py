"""Which files of a folder are read: a checkpoint's, or the parts of one table of data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from embag.export.conventions import INDEX
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.sources.formats import UnsupportedFormat, check_members, identify
from embag.export.sources.streams import File

# In the order of preference. Hugging Face's folders often hold one model in several formats.
_CHECKPOINTS = [
    ("distributed", r"\.metadata"),
    ("index", re.escape(INDEX)),
    ("tensors", r"(?i)[^.].*\.(safetensors|npy)"),
    ("index", r".*\.bin\.index\.json"),
    ("tensors", r"(\w*pytorch_model|adapter_model)(-\d+-of-\d+)?\.bin"),
]
_DATA = (
    r"(?i)[^.].*\.(safetensors|npy|npz|bin|pt|pth|ckpt|parquet|parq|pq|arrow|feather"
    r"|csv|tsv|txt|jsonl)"
)
_DOCUMENTS = r"(?i)(readme|licen[cs]e).*|.*\.(md|crc|ya?ml|metadata)|(.*[-_.])?manifest(\.\w+)?"
_MAX_DEPTH = 32  # Links can make a folder hold itself.


@dataclass
class Folder:
    kind: str
    files: dict[str, File]
    """By their paths inside the folder, in the order of the rows."""
    left_out: list[str] = field(default_factory=list)

    @property
    def missing_parts(self) -> int:
        """How many files are missing, judging by names such as train-00001-of-00004."""
        matches = (re.fullmatch(r"(.*\D)?\d+-of-(\d+)\D.*", f"{name}.") for name in self.files)
        counts = Counter(match.groups() for match in matches if match)
        return sum(max(0, int(total) - count) for (_, total), count in counts.items())

    @property
    def skipped_part(self) -> str | None:
        """A gap in the numbering, such as part.1. It may be harmless: writers skip empty parts."""
        matches = [re.fullmatch(r"(\D*)(\d+)(\D*)", name) for name in self.files]
        for before, after in pairwise(match for match in matches if match):
            if before.group(1, 3) == after.group(1, 3) and int(after[2]) > int(before[2]) + 1:
                return f"{before[1]}{int(before[2]) + 1:0{len(before[2])}}{before[3]}"
        return None

    @property
    def own_names(self) -> list[str]:
        """File names such as users.csv and items.csv, which suggest different tables."""
        stems = {file.name.partition(".")[0]: file.name for file in self.files.values()}
        names = {stem: name for stem, name in stems.items() if re.fullmatch(r"\D{4,}", stem)}
        return list(names.values()) if len(names) > 1 else []


def look_into(folder: File) -> Folder:
    children = _children(folder)
    if "_delta_log" in children:
        return Folder("delta", {})
    for kind, pattern in _CHECKPOINTS:
        if found := {n: children[n] for n in sorted(children) if re.fullmatch(pattern, n)}:
            return Folder(kind, found, [n for n in children if re.fullmatch(_DATA, n)])
    return _parts(dict(_walk(children, "")))


def _children(folder: File) -> dict[str, File]:
    """Lists a folder in natural order, with part.2 before part.10."""

    def order(file: File) -> list[str | int]:
        pieces = re.split(r"([0-9]+)", file.name)
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

    files: list[File] = list(folder.iterdir())
    files.sort(key=lambda file: file.name)
    # Random hexadecimal names have no numeric order, and keep that of their text.
    if not all(re.match(r"[._]|[0-9a-f]{8}[-0-9a-f]{8}", file.name) for file in files):
        files.sort(key=order)
    return {file.name: file for file in files}


def _walk(children: dict[str, File], prefix: str) -> Iterator[tuple[str, File]]:
    """Yields the files below a folder, skipping marker files such as _SUCCESS."""
    check_members(children)
    if "_delta_log" in children:
        raise ExportError(f"{quote(prefix)} is a Delta table; export that folder")
    if "_temporary" in children and "_SUCCESS" not in children:
        raise ExportError(f"{quote(prefix + '_temporary')} shows that its job has not finished")
    for name, child in children.items():
        is_hidden = name[0] == "_" and "=" not in name and not re.fullmatch(_DATA, name)
        if name[0] == "." or is_hidden:
            continue
        if not child.is_dir():
            yield prefix + name, child
        elif prefix.count("/") < _MAX_DEPTH:
            yield from _walk(_children(child), f"{prefix}{name}/")


def _parts(files: dict[str, File]) -> Folder:
    kinds: dict[str, str] = {}
    unread: list[ExportError] = []
    for name, file in files.items():
        with about(quote(name)):
            try:
                kinds[name] = identify(file)
            except UnsupportedFormat as error:
                kinds[name] = "unread"
                unread.append(ExportError(f"{quote(name)}: {error}"))
            if kinds[name] == "empty" and file.suffix.lower() == ".parquet":
                raise ExportError("it is empty")
    kinds = {name: kind for name, kind in kinds.items() if kind != "empty"}
    kind = next((kind for kind in ["parquet", "arrow"] if kind in kinds.values()), "text")
    if kind == "text" and unread:
        raise unread[0]
    names = [name for name in kinds if kinds[name] == kind]
    if kind == "text":
        names = [name for name in names if not re.fullmatch(_DOCUMENTS, files[name].name)]
    if not names or (kind == "text" and set(kinds.values()) != {"text"}):
        raise ExportError(
            "the folder is neither a checkpoint nor the parts of a table of data; "
            f"name one of its files: {some_of(kinds)}"
        )
    # A partition is called day=1 or 2026-01-01. A folder of another name may be another table.
    tables: dict[str, None] = {}
    for name in names:
        own = [part for part in name.split("/")[:-1] if not re.fullmatch(r".+=.*|[-_\d]+", part)]
        tables["/".join(own) or "."] = None
    if len(tables) > 1:
        raise ExportError(
            f"the folders {some_of(tables)} may hold different tables; export one that holds no "
            "other, or if they are partitions, rename each to NAME=VALUE"
        )
    return Folder(kind, {name: files[name] for name in names}, list(kinds))
