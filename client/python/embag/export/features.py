"""Named features (docs/reference/files.md). Each is stored on its table, so renames apply."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from embag.export.errors import ExportError, about, quote, some_of
from embag.export.options import CHOICES
from embag.export.table import FEATURES_ENTRY, UNKNOWN_POOLING, Table

_CHOICES = {
    "pooling": [*(mode for mode in CHOICES["pooling"] if mode != UNKNOWN_POOLING), "none"],
    "on_missing": CHOICES["on_missing"],
}
_RANGES = {"padding_id": (-(2**63), 2**63 - 1), "length": (1, 2**32 - 1)}
# In the order of the server's fingerprint.
_SETTINGS = ["pooling", "padding_id", "on_missing", "normalize", "sequence"]
_SEQUENCE_SETTINGS = ["length", "keep_last", "pad_front"]


def declare(tables: Mapping[str, Table], given: object) -> dict[str, Table]:
    """Adds or replaces the features in `given`, a mapping or a JSON file. None removes one."""
    if isinstance(given, str | os.PathLike):
        with about(f"--features {quote(given)}"):
            return _with(tables, _parse(Path(given).read_bytes()))
    with about("--features"):
        return _with(tables, {} if given is None else given)


def attach(tables: Mapping[str, Table], metadata: Mapping[str, str]) -> dict[str, Table]:
    """Adds the features that a model file declares."""
    with about(f"metadata {quote(FEATURES_ENTRY)}"):
        return _with(tables, _parse(metadata.get(FEATURES_ENTRY, "{}")))


def entries_of(tables: Mapping[str, Table]) -> dict[str, dict[str, Any]]:
    """Returns the features in the form that a model file stores, sorted by name."""
    entries = {
        feature: {"table": name, **settings}
        for name, table in tables.items()
        for feature, settings in table.features.items()
    }
    return dict(sorted(entries.items()))


def settings_text(entry: Mapping[str, Any]) -> str:
    """Must match common/api/feature_text.h."""
    text = ""
    for key, value in entry.items():
        if key == "sequence":
            text += settings_text(value).replace("length", key)
        elif key != "table":
            text += f" {key}" if value is True else f" {key}={value}"
    return text


def _parse(text: str | bytes) -> object:
    def distinct(pairs: list[tuple[str, object]]) -> dict[str, object]:
        result: dict[str, object] = {}
        for key, value in pairs:
            if key in result:
                raise ExportError(f"{quote(key)} occurs twice in one object")
            result[key] = value
        return result

    try:
        return json.loads(text, object_pairs_hook=distinct)
    except ValueError as error:
        raise ExportError(f"it is not JSON: {error}") from None


def _with(tables: Mapping[str, Table], entries: object) -> dict[str, Table]:
    if not isinstance(entries, Mapping) or not all(isinstance(key, str) and key for key in entries):
        raise ExportError('it must map names to features, as in {"clicked": {"table": "item"}}')
    features = {
        name: {feature: kept for feature, kept in table.features.items() if feature not in entries}
        for name, table in tables.items()
    }
    for feature, entry in entries.items():
        if entry is None:
            continue
        with about(f"feature {quote(feature)}"):
            name = entry.get("table") if isinstance(entry, Mapping) else None
            if not isinstance(name, str):
                raise ExportError('it must name its table, as in {"table": "item"}')
            if name not in tables:
                raise ExportError(
                    f"there is no table {quote(name)}; there are {some_of(tables, 20)}"
                )
            if len(shape := tables[name].shape) not in (1, 2):
                raise ExportError(
                    f"its table is {list(shape)}, but must be [rows, width] or [rows]"
                )
            features[name][feature] = _checked({**entry, "table": None}, ["table", *_SETTINGS])
    return {name: replace(table, features=features[name]) for name, table in tables.items()}


def _checked(settings: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    """Returns the settings in the order of `known`, without those that are unset."""
    for key in map(str, settings):
        if key not in known:
            likely = get_close_matches(key, known, 1)
            hint = f"did you mean {quote(likely[0])}?" if likely else f"use {', '.join(known)}"
            raise ExportError(f"{quote(key)} is not a setting; {hint}")
    values = {key: _value(key, settings[key]) for key in known if settings.get(key) is not None}
    return {key: value for key, value in values.items() if value is not False}


def _value(key: str, value: object) -> object:
    if key == "sequence":
        checked = _checked(value, _SEQUENCE_SETTINGS) if isinstance(value, Mapping) else {}
        if "length" in checked:
            return checked
        expected = 'have a length, as in {"length": 50}'
    elif key in _CHOICES:
        if value in _CHOICES[key]:
            return value
        expected = f"be one of {', '.join(map(str, _CHOICES[key]))}"
    elif key in _RANGES:
        least, most = _RANGES[key]
        if (type(value) is int or isinstance(value, np.integer)) and least <= int(value) <= most:
            return int(value)
        expected = f"be an integer from {least} to {most}"
    elif isinstance(value, bool):
        return value
    else:
        expected = "be true or false"
    raise ExportError(f"its {key} is {repr(value)[:200]}, but must {expected}")
