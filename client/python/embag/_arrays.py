"""Turns what callers hold into the wire's arrays, refusing whatever would change a value.

Loops over ids run inside numpy or the interpreter's C code, unless a list mixes kinds or is about
to be refused. `name` is what a message calls the argument.
"""

import array
import contextlib
import functools
import operator
import reprlib
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embag._errors import InvalidArgumentError, ResourceExhaustedError

# Integers or text keys: flat, as a 2-D array, or as a sequence of bags.
Ids: TypeAlias = ArrayLike | Sequence[Any]
Array: TypeAlias = NDArray[Any]
# Python's objects stay in a list, since numpy would read [-1, 2**63] as floats and drop the zero
# bytes that end a key.
Flat: TypeAlias = Array | list[Any]

_MAX_ELEMENTS = 2**28  # Of 8 bytes each. A protobuf message ends at 2 GiB.
_MAX_BYTES = 8 * _MAX_ELEMENTS
_TEXT = (str, bytes)


class Bags(NamedTuple):
    values: Array  # Flat.
    lengths: Array | None  # None if the caller's values were flat too.


def to_bags(values: Any, name: str, convert: Callable[[Flat, str], Array]) -> Bags:
    """Reads a flat sequence, a 2-D array or a sequence of bags."""
    values = _list_or_array(values, name)
    if isinstance(values, np.ndarray):
        if values.ndim > 2:
            raise InvalidArgumentError(
                f"{name} has the shape {values.shape}, but must be flat or [batch, bag size]"
            )
        lengths = np.full(len(values), values.shape[1]) if values.ndim == 2 else None
        return Bags(convert(values.reshape(-1), name), lengths)
    if not values or not _is_bag(values[0]):
        return Bags(convert(values, name), None)
    if set(map(type, values)) <= {list, tuple}:
        flat = convert(functools.reduce(operator.iadd, values, []), name)
    else:
        bags = [to_flat(bag, f"{name}[{i}]", convert) for i, bag in enumerate(values)]
        filled = [bag for bag in bags if len(bag)] or bags[:1]
        if len({bag.dtype for bag in filled}) > 1:
            raise InvalidArgumentError(f"{name} holds both text keys and integers; give one kind")
        flat = np.concatenate(filled)
    return Bags(flat, np.fromiter(map(len, values), np.int64, len(values)))


def to_flat(values: Any, name: str, convert: Callable[[Flat, str], Array]) -> Array:
    values = _list_or_array(values, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InvalidArgumentError(f"{name} has the shape {values.shape}, but must be flat")
    return convert(values, name)


def to_indices(values: Any, name: str) -> Array:
    """Reads signed integers of any rank."""
    shaped = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    _check_size(shaped.size, name)
    return as_int64(shaped.reshape(-1), name).reshape(shaped.shape)


def to_numbers(values: Any, name: str) -> Array:
    """Reads an array of any rank in the type that it has, little-endian."""
    if np.ma.is_masked(values):
        raise InvalidArgumentError(f"{name} is a masked array; fill it")
    try:
        result = np.asarray(values)
    except ValueError:
        raise InvalidArgumentError(f"{name} holds lists of different lengths") from None
    is_real = result.dtype.kind in "biuf" and result.itemsize <= 8
    if not is_real and result.dtype.name != "bfloat16":
        raise InvalidArgumentError(f"{name} has the type {result.dtype}, which no table takes")
    if result.nbytes >= _MAX_BYTES:
        raise ResourceExhaustedError(
            f"{name} has {result.nbytes} bytes, but a message holds under {_MAX_BYTES}; "
            "split the call"
        )
    return result.astype(result.dtype.newbyteorder("<"), copy=False) if is_real else result


def from_torch(value: Any) -> Any:
    """Makes an array of a tensor, on any device and with or without a gradient. Passes the rest."""
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def as_int64(values: Flat, name: str) -> Array:
    return _as_integers(values, name, highest=2**63 - 1)


def as_ids(values: Flat, name: str) -> Array:
    """Returns int64, which keeps an unsigned hash's bits, or for text keys an array of bytes."""
    if len(values) == 0 or not isinstance(values[0], _TEXT):
        return _as_integers(values, name, highest=2**64 - 1)
    keys = values if isinstance(values, list) else values.tolist()
    return np.array(_encode_keys(keys, name), dtype=object)


def as_weights(values: Flat, name: str) -> Array:
    if isinstance(values, np.ndarray) and values.dtype != object:
        if not np.can_cast(values.dtype, np.float32, "same_kind"):
            raise InvalidArgumentError(f"{name} has the type {values.dtype}, but must be real")
        return values.astype("<f4", copy=False)
    try:
        return np.frombuffer(array.array("f", values), np.float32).astype("<f4", copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"{name} must hold real numbers: {error}") from None


def integer(value: Any, name: str, lowest: int, highest: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(value)}, but must be an integer"
        ) from None
    if not lowest <= number <= highest:
        shown = number if number.bit_length() <= 128 else f"{number.bit_length()} bits long"
        raise InvalidArgumentError(f"{name} is {shown}, but must be from {lowest} to {highest}")
    return number


def signed_bits(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _is_bag(value: Any) -> bool:
    is_scalar = isinstance(value, _TEXT) or getattr(value, "ndim", None) == 0
    return hasattr(value, "__len__") and not is_scalar


def _list_or_array(values: Any, name: str) -> Flat:
    if isinstance(values, Sequence) and not isinstance(values, (*_TEXT, array.array, memoryview)):
        _check_size(len(values), name)
        return values if isinstance(values, list) else list(values)
    if np.ma.is_masked(values):  # np.asarray would uncover what is masked.
        raise InvalidArgumentError(f"{name} is a masked array; fill it, and set padding_id")
    result = np.asarray(values)
    if result.ndim == 0:
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(values)}, but must be a list or an array"
        )
    _check_size(max(result.size, len(result)), name)
    return list(result) if result.dtype == object and result.ndim == 1 else result


def _check_size(elements: int, name: str) -> None:
    if elements >= _MAX_ELEMENTS:
        raise ResourceExhaustedError(
            f"{name} has {elements} entries, but a message holds under {_MAX_ELEMENTS}; "
            "split the call"
        )


def _as_integers(values: Flat, name: str, highest: int) -> Array:
    if isinstance(values, list) or values.dtype == object:
        values = _read_python_integers(values, name, highest)
    if values.size and values.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{name} has the type {values.dtype}, but must hold integers")
    if values.size and values.dtype.kind == "u":
        position = int(values.argmax())
        integer(values[position], f"{name}[{position}]", -(2**63), highest)
    return values.astype("<i8", copy=False)


def _read_python_integers(values: Flat, name: str, highest: int) -> Array:
    for code, dtype in [("q", "<i8"), ("Q", "<u8")]:
        with contextlib.suppress(struct.error, TypeError):
            # Unlike numpy, struct refuses a float. It is also the fastest way to read a list.
            packed = struct.Struct(f"<{len(values)}{code}").pack(*values)
            return np.frombuffer(packed, dtype)
    # Either one is bad, or negative numbers stand beside unsigned hashes.
    numbers = [integer(value, f"{name}[{i}]", -(2**63), highest) for i, value in enumerate(values)]
    return np.array(list(map(signed_bits, numbers)), np.int64)


def _encode_keys(keys: list[Any], name: str) -> list[bytes]:
    with contextlib.suppress(TypeError, UnicodeEncodeError):
        return list(map(str.encode, keys))
    if set(map(type, keys)) == {bytes}:
        return keys
    return [_encode_key(key, f"{name}[{i}]") for i, key in enumerate(keys)]


def _encode_key(key: Any, name: str) -> bytes:
    if not isinstance(key, _TEXT):
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(key)}, but must be str or bytes, as the first key is"
        )
    try:
        return key.encode() if isinstance(key, str) else bytes(key)
    except UnicodeEncodeError:
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(key)}, which has no UTF-8 form; give it as bytes"
        ) from None
