"""The exporter's options, and how their names and globs select tables."""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from embag.export.errors import ExportError, quote, some_of

T = TypeVar("T")
PerTable: TypeAlias = T | Mapping[str, T]
"""One value for every table, or values by name or glob, of which the last that matches wins."""

CHOICES: dict[str, Sequence[object]] = {
    "dtype": ["float16", "bfloat16", "float32", "float64"],
    "quantize": [8, 4, 2],
    "pooling": ["sum", "mean", "mean_by_count", "max", "min", "sqrtn", "prod", "unknown"],
    "on_missing": ["error", "skip", "default_row"],
    "id_mapping": ["mod", "mod_unsigned", "farmhash"],
    "key_type": ["int", "text"],
    "on_duplicate": ["first", "last"],
}


class Options(TypedDict, total=False):
    """The keyword arguments of `export`. A per-table value of None undoes an earlier match."""

    tables: str | Sequence[str]
    """Names or globs of the tables to write. By default, the matrices."""
    rename: Mapping[str, str]
    dtype: PerTable[str | None]
    quantize: PerTable[int | None]
    """Bits per value."""
    pooling: PerTable[str | None]
    padding_id: PerTable[int | None]
    on_missing: PerTable[str | None]
    id_mapping: PerTable[str | None]
    hash_mask: PerTable[str | None]
    """With the id_mapping "farmhash": the only key that maps to row 0."""
    features: Mapping[str, Mapping[str, object] | None] | str | os.PathLike[str]
    """Named features to add to the source's, or a JSON file of them. None removes a feature."""
    keys: Mapping[str, ArrayLike]
    """For each table that this names, one integer or text key per row."""
    fbgemm: PerTable[str | None]
    """How FBGEMM packed a table of bytes, as TYPE:WIDTH, such as "int4:128"."""
    key_column: str
    """The column or array that holds the keys, or "" to number the rows."""
    vector_column: str
    """The column of vectors, or one for each dimension, as "x,y,z", "dim_*" or "2-65"."""
    keys_file: str | os.PathLike[str]
    """A file with a key for each row of the one table. `key_column` then names a column of it."""
    key_text: bool
    """False writes only the hashes of text keys, so a search cannot answer in text."""
    on_duplicate: str
    """Which row of a repeated key is kept: "first" or "last". By default it is an error."""
    header: bool
    """Delimited text: whether the first row names the columns."""
    key_type: str
    """With "int", text keys are read as integer ids; with "text", integers are read as text."""
    width: int
    """Word vectors as text: the values per line, for words that end in a number."""


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _is_int64(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return False
    return -(2**63) <= int(value) < 2**63


def check_choice(option: str, value: object) -> None:
    if option == "padding_id" and not _is_int64(value):
        raise ExportError(f"{flag(option)} is {value!r}, but must be a signed 64-bit integer")
    if option in CHOICES and value not in CHOICES[option]:
        choices = ", ".join(map(str, CHOICES[option]))
        raise ExportError(f"{flag(option)} is {value!r}, but must be one of {choices}")


class Names:
    """Finds tables by any of the names that a user may know them by."""

    def __init__(self, aliases: Mapping[str, Collection[str]]) -> None:
        self._tables = list(aliases)
        self._sorted = sorted({(a, name) for name in aliases for a in (name, *aliases[name])})

    def matching(self, option: str, pattern: str) -> list[str]:
        """Returns the tables with this exact name, or else those that match it as a glob."""
        # Each of thousands of tables may have its own pattern, so skip to the pattern's prefix.
        prefix = re.split(r"[*?[]", pattern, maxsplit=1)[0]
        exact = takewhile(lambda pair: pair[0] == pattern, self._from(pattern))
        near = takewhile(lambda pair: pair[0].startswith(prefix), self._from(prefix))
        found = [name for _, name in exact]
        found = found or [name for alias, name in near if fnmatchcase(alias, pattern)]
        if not found:
            raise ExportError(
                f"{flag(option)} names {quote(pattern)}, "
                f"but the tables are {some_of(self._tables, 20)}"
            )
        return found

    def _from(self, first: str) -> Iterator[tuple[str, str]]:
        """Yields (alias, table) in sorted order, starting at the alias `first`."""
        start = bisect_left(self._sorted, (first,))
        return (self._sorted[i] for i in range(start, len(self._sorted)))

    def assign(self, option: str, given: PerTable[T | None]) -> dict[str, T]:
        """The value of `option` for each table that has one."""
        if given is None:
            return {}
        values: dict[str, T | None] = {}
        for pattern, value in given.items() if isinstance(given, Mapping) else [("*", given)]:
            if value is not None:
                check_choice(option, value)
            values |= dict.fromkeys(self.matching(option, pattern), value)
        return {name: value for name, value in values.items() if value is not None}
