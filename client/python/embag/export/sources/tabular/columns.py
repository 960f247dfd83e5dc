"""A table's columns as their first rows show them, whatever the format."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from embag.export.errors import ExportError, quote
from embag.export.sources.tabular.vectors import is_numeric, is_string, listed_type, plain

EVIDENT_ROWS = 20  # This many integers in one column, among floats, are not a coincidence.
SHOWN = 20  # The most columns that a message lists.


@dataclass(frozen=True)
class Column:
    name: str
    values: Any
    """Those of the first rows that are not null."""
    is_implied: bool = False
    """It is a partition's name, or pandas' range index."""

    @property
    def is_float(self) -> bool:
        return is_numeric(self.values.type) and not self.is_integer

    @property
    def is_integer(self) -> bool:
        kind = self.values.type
        return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale))

    @property
    def is_whole(self) -> bool:
        numbers = self._numbers() if is_numeric(self.values.type) else np.empty(0)
        return bool(len(numbers) and (numbers == np.rint(numbers)).all())

    @property
    def is_distinct(self) -> bool:
        return len(set(map(repr, self.values.to_pylist()))) == len(self.values)

    @property
    def is_constant(self) -> bool:
        return len(self.values) > 1 and len(set(map(repr, self.values.to_pylist()))) == 1

    @property
    def repeats_zero(self) -> bool:
        return bool(np.count_nonzero(self._numbers() == 0) > 1)

    def counts_from(self, start: int) -> bool:
        return self.is_integer and np.array_equal(
            self._numbers(), start + np.arange(len(self.values))
        )

    @property
    def texts(self) -> list[str]:
        return self.values[:EVIDENT_ROWS].to_pylist() if is_string(self.values.type) else []

    def _numbers(self) -> Any:
        numbers = np.array(self.values.to_pylist(), np.float64)
        return numbers[~np.isnan(numbers)]


def columns_of(sample: Any) -> list[Column]:
    if repeated := [name for name, count in Counter(sample.schema.names).items() if count > 1]:
        raise ExportError(f"two columns have the name {quote(repeated[0])}")
    columns = []
    for name, array in zip(sample.schema.names, sample.columns, strict=True):
        if listed_type(array.type) is None:
            array = plain(array)
            array = array.cast(pa.large_string()) if is_string(array.type) else array
            array = array.drop_null() if array.null_count else array
        columns.append(Column(name, array))
    return columns
