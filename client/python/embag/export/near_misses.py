"""Refuses a name such as "item.poolng" or "items.keys", which would be silently ignored."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

from embag._table_names import forms_of
from embag.export.errors import ExportError, quote, some_of
from embag.export.options import CHOICES
from embag.export.table import ENTRIES, SETTINGS, Source, Table, Tensor

_LIKENESS = 0.8  # That of "key" to "keys" is 0.86, and that of "depth" to "width" 0.6.
# What other libraries call two of the settings.
_SYNONYMS = {"pooling": r"pool.*|mode|combiner", "padding_id": r"padding|pad.*(id|idx|index)"}
# A table's name, and then one word or two.
_SPLITS = [re.compile(rf"(.+)[._/: -]({words})") for words in [r"[^\W_]+[_-][^\W_]+", r"[^\W_]+"]]


def check(source: Source) -> None:
    """Call this after `conventions.attach`, which takes the correct names out of the source."""
    tables = source.tables
    by_form = {form.lower(): name for name in tables for form in forms_of(name)}

    def table_like(owner: str) -> str | None:
        if owner in tables:
            return owner
        form = _closest(owner.removesuffix(".weight"), by_form)
        # cat_1 and cat_2 are two tables, and no typo.
        return by_form.get(form) if re.findall(r"\d", form) == re.findall(r"\d", owner) else None

    for key, value in source.metadata.items():
        owner, _, last = key.rpartition(".")
        if not value or (owner in tables and last in ENTRIES):
            continue
        for start, end in _splits(key):
            entry = _entry_like(end, value)
            table = (
                table_like(start) if entry and (start in tables or _fits(entry, value)) else None
            )
            if table and (entry != "width" or tables[table].packing):
                raise _near_miss("metadata", key, f"{table}.{entry}")
        # A value such as "mean" shows that the entry is meant for embag. It is harmless only if
        # every table has that setting: it is then left over from a removed table.
        is_ours = owner and last in SETTINGS and value in CHOICES.get(last, [])
        if is_ours and any(last not in table.settings for table in tables.values()):
            raise ExportError(
                f"metadata {quote(key)} names no table; the tables are {some_of(tables)}"
            )

    for name, stray in tables.items():
        for start, end in _splits(name) if len(stray.shape) == 1 else []:
            part = _closest(end, ["keys", "default", "default_row"]).removesuffix("_row")
            table = table_like(start) if part else None
            if table and table != name and _could_be(part, stray.values, tables[table]):
                raise _near_miss("tensor", name, f"{table}.{part}")


def _splits(name: str) -> list[tuple[str, str]]:
    return [(match[1], match[2]) for split in _SPLITS if (match := split.fullmatch(name))]


def _near_miss(kind: str, name: str, meant: str) -> ExportError:
    return ExportError(
        f"{kind} {quote(name)} would be ignored, but probably means {quote(meant)}; "
        "rename or remove it"
    )


def _closest(word: str, known: Collection[str]) -> str:
    if word.lower() in known:
        return word.lower()
    return next(iter(get_close_matches(word.lower(), known, 1, _LIKENESS)), "")


def _entry_like(given: str, value: str) -> str:
    for entry, synonyms in _SYNONYMS.items():
        if re.fullmatch(synonyms, given.lower()) and _fits(entry, value):
            return entry
    return _closest(given, ENTRIES)


def _fits(entry: str, value: str) -> bool:
    if entry in CHOICES:
        return value.lower() in CHOICES[entry]
    patterns: Mapping[str, str] = {"encoding": r"rowwise_\w+", "xxh3": r"[0-9a-f]{16}"}
    return bool(re.fullmatch(patterns.get(entry, r"-?[0-9]+"), value.lower()))


def _could_be(part: str, tensor: Tensor, table: Table) -> bool:
    is_whole_or_text = tensor.dtype.kind in "iuOSU"
    if part == "keys":
        return not table.keys and is_whole_or_text and tensor.shape == table.shape[:1]
    return table.default is None and not is_whole_or_text and tensor.shape == table.shape[1:]
