"""What an export wrote."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embag.export.errors import quote, some_of


@dataclass(frozen=True)
class TableReport:
    shape: tuple[int, ...]
    stored_as: str
    """A numpy type, or an encoding such as "rowwise_uint4"."""
    size_bytes: int
    """With the keys and the default row."""
    settings: dict[str, str]
    """The file's metadata for this table, such as {"pooling": "mean"}."""
    lacks_pooling: bool
    """True if the table may have been trained with a pooling, but declares none."""
    max_error: float | None
    """The largest change to a value, if this export quantised the table."""
    relative_error: float | None
    """The norm of the change over the norm of the table."""

    def __str__(self) -> str:
        parts = [f"{list(self.shape)} {self.stored_as}", _size(self.size_bytes)]
        parts += [
            f"{setting} {quote(value) if setting == 'hash_mask' else value}"
            for setting, value in self.settings.items()
            if setting != "pooling" or not self.lacks_pooling
        ]
        if self.max_error is not None:
            parts.append(
                f"quantising error {self.relative_error:.2%} RMS and {self.max_error:.3g} at most"
            )
        if self.lacks_pooling:
            parts.append("NO POOLING DECLARED")
        return ", ".join(parts)


@dataclass(frozen=True)
class Report:
    output: Path
    tables: dict[str, TableReport]
    notes: list[str]
    origins: dict[str, str]
    """For each table, where its keys and vectors came from."""
    preview: list[str] | None
    """After a dry run, which writes nothing: the source's columns and each table's first rows."""
    features: dict[str, dict[str, Any]]
    """The named features, as the file holds them."""

    def __str__(self) -> str:
        lines = [f"{quote(name)}: {table}" for name, table in self.tables.items()]
        lines += [f"named features: {some_of(self.features, 20)}"] if self.features else []
        total = sum(table.size_bytes for table in self.tables.values())
        if self.preview is None:
            return _summary(lines, self, _wrote(self.output, total))
        return _summary([*lines, *self.preview], self, f"would write {_size(total)}; wrote nothing")


@dataclass(frozen=True)
class RowCounts:
    set: int
    erased: int


@dataclass(frozen=True)
class DeltaReport:
    output: Path
    number: int
    """Also a server's revision once it has applied this delta."""
    tables: dict[str, RowCounts]
    """Only the tables that the delta changes."""
    size_bytes: int
    notes: list[str]
    origins: dict[str, str]

    def __str__(self) -> str:
        lines = [
            f"{quote(name)}: {n.set} set, {n.erased} erased" for name, n in self.tables.items()
        ]
        return _summary(lines or ["no row changes"], self, _wrote(self.output, self.size_bytes))


def _summary(tables: list[str], report: Report | DeltaReport, outcome: str) -> str:
    origins = [f"read {quote(name)}: {origin}" for name, origin in report.origins.items()]
    return "\n".join([*tables, *origins, *(f"note: {note}" for note in report.notes), outcome])


def _wrote(output: Path, size_bytes: int) -> str:
    return f"wrote {quote(output)}, {_size(size_bytes)}"


def _size(count: int) -> str:
    for unit, scale in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
