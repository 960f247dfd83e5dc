"""Reads values from numpy, PyTorch, Arrow, pandas and Polars containers, and refuses nulls.

`numpy.asarray` alone would expose masked entries, and turn a null into NaN or another value. This
module imports none of the optional libraries: a caller who passes one's container has already
imported it.
"""

import array
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from embag._errors import Error, InvalidArgumentError, ResourceExhaustedError

MAX_ELEMENTS = 2**28  # Of 8 bytes each. A protobuf message ends at 2 GiB.
TEXT = (str, bytes, bytearray)

_NULL_HINT = "leave such entries out, or fill them (ids with the padding_id)"


def unwrap(value: Any, name: str) -> Any:
    """Returns a plain numpy array without objects, a list, or a single element.

    The caller must still unwrap and check a list's elements, which may include None.
    """
    if type(value) is not np.ndarray and type(value) is not list:
        try:
            value = _from_any(value, name)
        except Error:
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(
                f"{name} is a {type(value).__name__} that cannot be read: {error}"
            ) from None
    if isinstance(value, list):
        check_size(len(value), name)
    elif isinstance(value, np.ndarray):
        check_size(value.size or len(value), name)
        if value.dtype.kind not in "iu":
            return _from_unusual_type(value, name)
    return value


def check_size(elements: int, name: str) -> None:
    if elements >= MAX_ELEMENTS:
        raise ResourceExhaustedError(
            f"{name} has {elements} entries, but a message holds under {MAX_ELEMENTS}; "
            "split the call"
        )


def _from_unusual_type(values: Any, name: str) -> Any:
    if values.dtype.kind == "O" and values.size:
        return values.tolist() if values.ndim else unwrap(values.item(), name)
    kind = values.dtype.type
    is_tiny_float = kind.__module__ == "ml_dtypes" and kind.__name__.startswith("float")
    return values.astype(np.float32) if is_tiny_float else values


def _from_any(value: Any, name: str) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(value, name, torch)
    if isinstance(value, TEXT):
        return value
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise InvalidArgumentError(f"{name} is a masked array; {_NULL_HINT}")
        return np.asarray(value)
    if isinstance(value, memoryview) and value.format in ("B", "c"):
        raise InvalidArgumentError(
            f"{name} is a memoryview of bytes; give bytes for a key, or an array for ids"
        )
    if isinstance(value, array.array | memoryview):
        return np.asarray(value)
    for kind in type(value).__mro__:
        if (library := kind.__module__.partition(".")[0]) in _READERS:
            return _READERS[library](value, name, sys.modules[library])
    if isinstance(value, Sequence):
        check_size(len(value), name)
        return list(value)
    return np.asarray(value) if any(hasattr(value, way) for way in _ARRAY_PROTOCOLS) else value


def _from_torch(tensor: Any, name: str, torch: Any) -> Any:
    if tensor.is_nested:
        return list(tensor.unbind())
    if isinstance(tensor, torch.masked.MaskedTensor):
        if not tensor.get_mask().all():
            raise InvalidArgumentError(f"{name} is a masked tensor; {_NULL_HINT}")
        tensor = tensor.get_data()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.half:
        tensor = tensor.float()  # Exact. numpy has no bfloat16 or float8 that PyTorch knows.
    return tensor.numpy(force=True)


def _from_arrow(value: Any, name: str, arrow: Any) -> Any:
    if isinstance(value, arrow.Scalar):
        return value.as_py()
    if isinstance(value, arrow.Table | arrow.RecordBatch):
        return list(zip(*(column.to_pylist() for column in value.columns), strict=True))
    if isinstance(value, arrow.ChunkedArray):
        value = value.combine_chunks()
    if not isinstance(value, arrow.Array):
        return np.asarray(value) if isinstance(value, arrow.Tensor) else value
    if isinstance(value, arrow.DictionaryArray):
        value = value.dictionary_decode()
    if value.null_count:
        raise InvalidArgumentError(f"{name} holds {value.null_count} null; {_NULL_HINT}")
    if arrow.types.is_integer(value.type) or arrow.types.is_floating(value.type):
        return value.to_numpy()
    is_list = type(value) in (arrow.ListArray, arrow.LargeListArray, arrow.FixedSizeListArray)
    if is_list and len(value) and isinstance(flat := unwrap(value.flatten(), name), np.ndarray):
        if isinstance(value, arrow.FixedSizeListArray):
            return flat.reshape(len(value), value.type.list_size, *flat.shape[1:])
        return np.split(flat, np.cumsum(value.value_lengths().to_numpy()[:-1]))
    return value.to_pylist()  # Slow, but every other type keeps its meaning and its nulls.


def _from_pandas(value: Any, name: str, pandas: Any) -> Any:
    column = getattr(value, "array", value) if hasattr(value, "dtype") else None
    if isinstance(column, pandas.arrays.ArrowExtensionArray):
        return unwrap(column.__arrow_array__(), name)
    if not hasattr(value, "__array__"):
        return value
    if nulls := np.count_nonzero(pandas.isna(value)):
        raise InvalidArgumentError(f"{name} holds {nulls} null; {_NULL_HINT}")
    return np.asarray(value)


def _from_polars(value: Any, name: str, polars: Any) -> Any:
    if isinstance(value, polars.DataFrame):
        return value.rows()
    if not isinstance(value, polars.Series):
        return value
    is_plain = value.dtype.is_numeric() and not value.null_count()
    return np.asarray(value) if is_plain else value.to_list()


_READERS = {"pyarrow": _from_arrow, "pandas": _from_pandas, "polars": _from_polars}
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
