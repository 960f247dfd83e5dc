"""Chooses the column of keys. If more than one could be it, the export is refused."""

import re
from collections.abc import Collection

import pyarrow as pa

from embag.export.errors import ExportError, quote, some_of
from embag.export.keys import is_key_name
from embag.export.sources.tabular.columns import SHOWN, Column
from embag.export.sources.tabular.key_column import is_text
from embag.export.sources.tabular.part import UNNAMED_INDEX

_INDEX_NAMES = (UNNAMED_INDEX, "Unnamed: 0", "index")  # What pandas leaves of its row numbers.


def choose_key(columns: list[Column], given: str | None, partitions: Collection[str]) -> str | None:
    """`columns` are those beside the vectors. None numbers the rows."""
    if given == "":
        return None
    if given is not None:
        if given not in (names := [column.name for column in columns]):
            raise ExportError(
                f"--key-column is {quote(given)}, but the columns of possible keys are "
                f"{some_of(names, SHOWN)}"
            )
        return given
    # A trailing separator leaves a column without values.
    columns = [c for c in columns if c.values.type != pa.null() or is_key_name(c.name)]
    candidates = [column for column in columns if _could_be_key(column)]
    stored = [column for column in candidates if column.name not in partitions]
    if stored:
        candidates = [c for c in candidates if c.name not in partitions or _is_id_name(c, stored)]
    informative = [column for column in candidates if not _is_uninformative(column)]
    candidates = informative or [c for c in candidates if not c.is_constant] or candidates
    named = [column for column in candidates if is_key_name(column.name) and not _is_record(column)]
    if len(named) == 1 and named[0].is_distinct and not re.match("(?i)names?$", named[0].name):
        candidates = [c for c in candidates if c is named[0] or not _is_unlikely_key(c)]
    if len(candidates) > 1:
        raise ExportError(
            f"choose --key-column from {some_of([c.name for c in candidates], SHOWN)}, "
            "or number the rows with --key-column ''"
        )
    if columns and not candidates:
        raise ExportError(
            f"none of {some_of([c.name for c in columns])} holds integer or text keys; "
            "cast the keys' column, or number the rows with --key-column ''"
        )
    return candidates[0].name if candidates else None


def _is_uninformative(column: Column) -> bool:
    """Whether the column is constant, or only numbers the rows."""
    is_empty = column.is_constant or (column.name in _INDEX_NAMES and column.counts_from(0))
    return is_empty and not is_key_name(column.name)


def _is_unlikely_key(column: Column) -> bool:
    """Whether the column looks like a score, a category or a row number."""
    is_row_number = column.name == UNNAMED_INDEX and (column.is_implied or column.counts_from(1))
    is_row_number |= column.is_implied and column.counts_from(0)
    return is_row_number or column.is_float or _is_record(column) or not column.is_distinct


def _is_record(column: Column) -> bool:
    return bool(pa.types.is_struct(column.values.type))


def _is_id_name(partition: Column, stored: list[Column]) -> bool:
    return is_key_name(partition.name) and not any(is_key_name(c.name) for c in stored)


def _could_be_key(column: Column) -> bool:
    if column.is_integer or is_text(column.values.type):
        return True
    if _is_record(column):  # As MongoDB's {"_id": {"$oid": ...}}.
        return any(map(is_key_name, [column.name, *column.values.type.names]))
    if pa.types.is_nested(column.values.type):
        return False
    return is_key_name(column.name) or (column.is_whole and column.is_distinct)
