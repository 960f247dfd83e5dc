"""The forms that a column of vectors takes, and how each becomes a matrix."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embag.export.errors import ExportError, quote
from embag.export.sources.tabular.cells import BRACKETS, WRAPPERS, is_number
from embag.export.table import Array, Shape

Describe = Callable[[int], str]
"""From a row's number in its batch to its description."""

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_SPARK = {"type", "size", "indices", "values"}


def plain_type(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def plain(array: Any) -> Any:
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if not isinstance(array, pa.DictionaryArray):
        return array
    values = array.dictionary  # pyarrow cannot take from views, which Polars writes.
    return (values.cast(pa.large_string()) if is_string(values.type) else values).take(
        array.indices
    )


def is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def is_string(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def listed_type(kind: Any, depth: int = 0) -> Any:
    """The type of the numbers in a column of lists, tensors or records of them; or else None."""
    kind = plain_type(kind)
    if isinstance(kind, _LISTS):
        return listed_type(kind.value_type, depth + 1)
    if pa.types.is_struct(kind):
        inner = _inner_field(kind)
        return None if inner is None else listed_type(kind.field(inner).type, depth)
    return kind if depth and is_numeric(kind) else None


def _inner_field(kind: Any) -> str | None:
    """In BigQuery's wrappers, Spark's VectorUDT, or Arrow's tensors of variable shape."""
    names = {field.name for field in kind}
    if len(names) == 1:
        return str(names.pop())
    if {"type", "values"} <= names <= _SPARK:
        return "values"
    return "data" if names == {"data", "shape"} else None


def numpy_type(kind: Any) -> np.dtype[Any]:
    if pa.types.is_decimal(kind) or not is_numeric(kind):
        return np.dtype(np.float64)
    family = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{family}{kind.bit_width // 8}")


def matrix_of(batch: Any, names: list[str], shape: Shape | None, describe: Describe) -> Array:
    """`shape` is that of the table's first row, once it is known."""
    batch = batch.select(names)
    if len(names) > 1:
        # to_tensor is fast, but takes no nulls, decimals or text.
        with contextlib.suppress(pa.ArrowTypeError, pa.ArrowNotImplementedError):
            return np.asarray(batch.to_tensor(row_major=False))
    columns = batch.columns
    for name, column in zip(names, columns, strict=True):
        if column.null_count:
            row = describe(first_null(column))
            raise ExportError(f"{row} has a null in the column {quote(name)}")
    if len(names) > 1:
        return np.array([_numbers(plain(column), describe) for column in columns]).T
    matrix = _unnested(columns[0], shape, describe)
    # Drop axes of size 1, such as a leftover batch axis.
    own = tuple(size for size in matrix.shape[1:] if size != 1) or (1,)
    if shape and own != shape:
        raise ExportError(f"{describe(0)} has {_size(own)} values, but row 0 has {_size(shape)}")
    return matrix.reshape(len(batch), *own)


def first_null(array: Any) -> int:
    return int(array.is_null().index(True).as_py())


def _size(shape: Shape) -> str:
    return " by ".join(map(str, shape))


def _unnested(array: Any, shape: Shape | None, describe: Describe) -> Array:
    rows, kind, axes = len(array), array.type, list[int]()

    def row_of(at: int) -> str:
        return describe(at // (len(array) // rows))

    if is_string(plain_type(kind)):
        array = _split(plain(array).cast(pa.large_string()))
    while True:
        if (array := plain(array)).null_count:
            raise ExportError(f"{row_of(first_null(array))} has a null among its values")
        if pa.types.is_struct(array.type):
            inner = _inner_field(array.type)
            if inner == "values" and pc.any(pc.equal(array.field("type"), 0)).as_py():
                array = _densified(array, row_of)
            else:
                array = array.flatten()[array.type.get_field_index(inner)]
        elif isinstance(array.type, _LISTS):
            lengths = pc.list_value_length(array).to_numpy()
            if not lengths[0]:
                raise ExportError(f"{describe(0)} has no values")
            if (lengths != lengths[0]).any():
                width = shape[-1] if shape and shape[-1] in lengths else lengths[0]
                at = int((lengths != width).argmax())
                raise ExportError(f"{row_of(at)} has {lengths[at]} values, but row 0 has {width}")
            array = array.flatten()
            axes.append(int(lengths[0]))
        else:
            break
    values = _numbers(array, row_of)
    if isinstance(kind, pa.FixedShapeTensorType):
        order = [0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))]
        return values.reshape(rows, *kind.shape).transpose(order)
    return values.reshape(rows, *axes)


def _split(cells: Any) -> Any:
    """Lists of the numbers' texts."""
    if re.search(r"\w\(", cells[0].as_py()):
        cells = pc.replace_substring_regex(cells, WRAPPERS, "")
    cells = pc.ascii_trim(cells, BRACKETS + ",")
    separator = next((mark for mark in ",;|" if mark in cells[0].as_py()), None)
    return pc.split_pattern(cells, separator) if separator else pc.ascii_split_whitespace(cells)


def _numbers(array: Any, describe: Describe) -> Array:
    if pa.types.is_decimal(array.type):  # By way of text, the cast rounds correctly.
        array = array.cast(pa.string())
    if is_string(array.type):
        texts = pc.ascii_trim_whitespace(array.cast(pa.large_string()))
        try:
            array = texts.cast(pa.float64())
        except pa.ArrowInvalid as error:
            at, text = next((at, t) for at, t in enumerate(texts.to_pylist()) if not is_number(t))
            cause = "; numpy abbreviated the array, so save it in full" if "..." in text else ""
            raise ExportError(
                f"{describe(at)} has {quote(text)} where a number should be{cause}"
            ) from error
    values: Array = array.to_numpy()
    return values


def _densified(vectors: Any, describe: Describe) -> Any:
    """Spark stores a vector as sparse wherever that is smaller."""
    rows = []
    for at, vector in enumerate(vectors.to_pylist()):
        row = np.array(vector["values"], np.float64)
        if vector["type"] == 0:
            indices, size = np.array(vector["indices"], np.int64), int(vector["size"])
            if len(indices) != len(row) or ((indices < 0) | (indices >= size)).any():
                raise ExportError(f"{describe(at)} has indices that do not fit its sparse vector")
            row, values = np.zeros(size), row
            row[indices] = values
        rows.append(row)
    return pa.array(rows, pa.large_list(pa.float64()))
