"""The interface through which every format presents one file of a table of data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

KEYS_PER_BATCH = 1 << 16
SAMPLE_ROWS = 256
UNNAMED_INDEX = "__index_level_0__"  # As pandas stores an index that has no name.


@dataclass(frozen=True)
class Request:
    key: str | None
    vectors: list[str]
    batch_rows: int
    """A hint, ignored by formats that have their own blocks. 1 asks only for the first row."""


@dataclass(frozen=True)
class Part:
    schema: Any
    read: Callable[[Request], Iterator[Any]]
    """Yields record batches with at least the columns asked for."""
    sample: Callable[[], Any]
    """A record batch of the first rows, with all columns. None if there are no rows."""
    rows: int | None = None
    """None if the file does not record it."""
    is_text: bool = False
    """True for JSON and CSV, where numbers have no declared type."""
    is_delimited: bool = False
    """True for CSV, where nothing has a type: keys come as bytes, and `schema` is a guess."""
    has_names: bool = True
    implied: dict[str, range | str] = field(default_factory=dict)
    """Columns that are not stored: pandas' range index, and the value of each partition."""
