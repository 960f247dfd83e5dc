"""Converts the caller's lists, arrays and tensors to wire arrays, without changing any value.

Every id, key, weight, length, index and row passes through here. A `to_` function checks the shape,
and an `as_` function checks the elements. Loops over ids run in numpy or in the interpreter's C
code, unless a list mixes types or is invalid. `name` is the argument's name in error messages.
"""

import array
import contextlib
import decimal
import functools
import numbers
import operator
import reprlib
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from embag._containers import MAX_ELEMENTS, TEXT, check_size, unwrap
from embag._errors import InvalidArgumentError, ResourceExhaustedError

# Integers or text keys: flat, as a 2-D array, or as a sequence of bags.
Ids: TypeAlias = ArrayLike | Sequence[Any]
Array: TypeAlias = NDArray[Any]
# Python's objects stay in a list, since numpy would read [-1, 2**63] as floats and drop the zero
# bytes that end a key.
Flat: TypeAlias = Array | list[Any]
_Convert: TypeAlias = Callable[[Flat, str], Array]

_MAX_BYTES = 8 * MAX_ELEMENTS
_MAX_RANK = 32  # numpy 1's.
_MASK_HINT = "; numpy.flatnonzero turns a mask into indices"
_INTEGERS = {int} | {np.dtype(code).type for code in np.typecodes["AllInteger"]}
_REALS = _INTEGERS | {float, bool, np.float16, np.float32, np.float64, np.bool_}


class Bags(NamedTuple):
    values: Array  # Flat.
    lengths: Array | None  # None if the caller's values were flat too.


def to_bags(values: Any, name: str, convert: _Convert) -> Bags:
    """Reads a flat sequence, a 2-D array or a sequence of bags."""
    values = _list_or_array(values, name)
    if isinstance(values, np.ndarray):
        if values.ndim > 2:
            raise InvalidArgumentError(
                f"{name} has the shape {values.shape}, but must be flat or [batch, bag size]"
            )
        lengths = np.full(len(values), values.shape[1]) if values.ndim == 2 else None
        return Bags(convert(values.reshape(-1), name), lengths)
    if not values or not _is_bag(values[0], f"{name}[0]"):
        return Bags(convert(values, name), None)
    if set(map(type, values)) <= {list, tuple}:
        flat = convert(functools.reduce(operator.iadd, values, []), name)
    else:
        values = [to_flat(bag, f"{name}[{i}]", convert) for i, bag in enumerate(values)]
        filled = [bag for bag in values if len(bag)] or values[:1]
        if len({bag.dtype for bag in filled}) > 1:
            raise InvalidArgumentError(f"{name} holds both text keys and integers; give one kind")
        flat = np.concatenate(filled)
    return Bags(flat, np.fromiter(map(len, values), np.int64, len(values)))


def to_flat(values: Any, name: str, convert: _Convert) -> Array:
    values = _list_or_array(values, name)
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InvalidArgumentError(f"{name} has the shape {values.shape}, but must be flat")
    return convert(values, name)


def to_indices(values: Any, name: str) -> Array:
    """Reads signed integers of any rank."""
    return _to_any_rank(values, name, as_int64)


def to_rows(values: Any, name: str) -> Array:
    """Reads numbers of any rank in the type that they have, little-endian."""
    return _to_any_rank(values, name, _as_numbers)


def as_int64(values: Flat, name: str) -> Array:
    return _as_integers(values, name, highest=2**63 - 1)


def as_ids(values: Flat, name: str) -> Array:
    """Returns int64, which keeps an unsigned hash's bits, or for text keys an array of bytes."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind not in "SUT" or not values.size:
            return _as_integers(values, name, highest=2**64 - 1)
        values = list(values.tolist())
    elif not values or not isinstance(_scalar(values[0], f"{name}[0]"), TEXT):
        return _as_integers(values, name, highest=2**64 - 1)
    return np.array(_encode_keys(values, name), dtype=object)


def as_weights(values: Flat, name: str) -> Array:
    """Booleans count as 0 and 1, as in a product with a mask."""
    if isinstance(values, list):
        try:
            values = np.frombuffer(array.array("d", _reals(values, name)))
        except OverflowError as error:
            raise InvalidArgumentError(f"{name} must hold real numbers: {error}") from None
    if not _is_real(values):
        raise InvalidArgumentError(f"{name} has the type {values.dtype}, but must be real")
    if values.itemsize <= 4:
        return values.astype("<f4", copy=False)
    try:
        with np.errstate(over="raise", under="ignore"):
            return values.astype("<f4")
    except FloatingPointError:
        raise InvalidArgumentError(f"{name} holds a number too large for float32") from None


def integer(value: Any, name: str, lowest: int, highest: int) -> int:
    if type(value) is not int:
        value = _scalar(value, name)
        if isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Integral):
            hint = _MASK_HINT if isinstance(value, bool | np.bool_) and name.endswith("]") else ""
            raise InvalidArgumentError(
                f"{name} is {reprlib.repr(value)}, but must be an integer{hint}"
            )
    number = operator.index(value)
    if not lowest <= number <= highest:
        shown = number if number.bit_length() <= 128 else f"{number.bit_length()} bits long"
        raise InvalidArgumentError(f"{name} is {shown}, but must be from {lowest} to {highest}")
    return number


def flag(value: Any, name: str) -> bool:
    """Takes True, False, 0, 1 or None. Refuses other values, such as the string "false"."""
    if value is False:
        return False
    if value is not None and not (isinstance(value, int | np.bool_) and value in (0, 1)):
        raise InvalidArgumentError(f"{name} is {reprlib.repr(value)}, but must be True or False")
    return bool(value)


def signed_bits(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _is_bag(value: Any, name: str) -> bool:
    return _has_length(value if type(value) in (int, str, list) else unwrap(value, name))


def _has_length(unwrapped: Any) -> bool:
    return isinstance(unwrapped, list) or (isinstance(unwrapped, np.ndarray) and unwrapped.ndim > 0)


def _scalar(value: Any, name: str) -> Any:
    """Unwraps one element of a list. The element may itself be a tensor, or be masked."""
    if type(value) is int:
        return value
    value = unwrap(value, name)
    return value[()] if isinstance(value, np.ndarray) else value


def _list_or_array(values: Any, name: str) -> Flat:
    is_usual = type(values) is np.ndarray and values.dtype.kind == "i" and values.ndim
    if is_usual and 0 < values.size < MAX_ELEMENTS:
        return cast(Array, values)
    result: Flat = unwrap(values, name)
    if not _has_length(result):
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(values)}, but must be a list or an array"
        )
    return result


def _to_any_rank(values: Any, name: str, convert: _Convert, outer_rank: int = 0) -> Array:
    values = unwrap(values, name)
    if isinstance(values, np.ndarray):
        return convert(values.reshape(-1), name).reshape(values.shape)
    if not isinstance(values, list):
        return convert([values], name).reshape(())
    shape = [len(values)]
    while values and _is_bag(values[0], f"{name}[0]"):
        if (rank := outer_rank + len(shape)) >= _MAX_RANK:
            raise InvalidArgumentError(f"{name} has over {_MAX_RANK} dimensions")
        if not set(map(type, values)) <= {list, tuple}:
            parts = [_to_any_rank(v, f"{name}[{i}]", convert, rank) for i, v in enumerate(values)]
            shape += _common_size({part.shape for part in parts}, name)
            return convert(np.concatenate(parts, axis=None), name).reshape(shape)
        shape.append(_common_size(set(map(len, values)), name))
        check_size(len(values) * shape[-1], name)
        values = functools.reduce(operator.iadd, values, [])
    return convert(values, name).reshape(shape)


def _common_size(sizes: set[Any], name: str) -> Any:
    if len(sizes) > 1:
        raise InvalidArgumentError(f"{name} holds lists of different lengths")
    return sizes.pop()


def _is_real(values: Array) -> bool:
    return values.dtype.kind in "biuf" or values.dtype.name == "bfloat16"


def _reals(values: list[Any], name: str) -> list[Any]:
    if set(map(type, values)) <= _REALS:
        return values
    values = [_scalar(value, f"{name}[{i}]") for i, value in enumerate(values)]
    for i, value in enumerate(values):
        if isinstance(value, np.generic):
            is_real = _is_real(np.asarray(value))
        else:
            is_real = isinstance(value, numbers.Real | decimal.Decimal)
        if not is_real:
            raise InvalidArgumentError(
                f"{name} must hold real numbers, but {name}[{i}] is {reprlib.repr(value)}"
            )
    return values


def _as_numbers(values: Flat, name: str) -> Array:
    result = np.asarray(_reals(values, name)) if isinstance(values, list) else values
    if not _is_real(result) or result.itemsize > 8:
        raise InvalidArgumentError(f"{name} has the type {result.dtype}, which no table can store")
    if result.nbytes >= _MAX_BYTES:
        raise ResourceExhaustedError(
            f"{name} has {result.nbytes} bytes, but a message holds under {_MAX_BYTES}; "
            "split the call"
        )
    return result.astype(result.dtype.newbyteorder("<")) if result.dtype.str[0] == ">" else result


def _as_integers(values: Flat, name: str, highest: int) -> Array:
    if isinstance(values, list):
        values = _read_python_integers(values, name, highest)
    if values.dtype.kind != "i":
        if not values.size:
            return np.empty(0, "<i8")
        if values.dtype.kind != "u":
            hint = _MASK_HINT if values.dtype == bool else ""
            raise InvalidArgumentError(
                f"{name} has the type {values.dtype}, but must hold integers{hint}"
            )
        position = int(values.argmax())
        integer(int(values[position]), f"{name}[{position}]", -(2**63), highest)
    return values.astype("<i8", copy=False)


def _read_python_integers(values: list[Any], name: str, highest: int) -> Array:
    # struct is the fastest way to read a list, but would take booleans and masked numbers.
    if operator.countOf(map(type, values), int) == len(values) or {*map(type, values)} <= _INTEGERS:
        for code, dtype in [("q", "<i8"), ("Q", "<u8")]:
            with contextlib.suppress(struct.error):
                return np.frombuffer(struct.Struct(f"<{len(values)}{code}").pack(*values), dtype)
    # An element is invalid or wrapped, or the list mixes negative numbers and unsigned hashes.
    checked = [integer(value, f"{name}[{i}]", -(2**63), highest) for i, value in enumerate(values)]
    return np.array(list(map(signed_bits, checked)), np.int64)


def _encode_keys(keys: list[Any], name: str) -> list[bytes]:
    with contextlib.suppress(TypeError, UnicodeEncodeError):
        return list(map(str.encode, keys))
    if set(map(type, keys)) == {bytes}:
        return keys
    return [_encode_key(key, f"{name}[{i}]") for i, key in enumerate(keys)]


def _encode_key(key: Any, name: str) -> bytes:
    key = key if isinstance(key, TEXT) else _scalar(key, name)
    if not isinstance(key, TEXT):
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(key)}, but must be str or bytes, as the first key is"
        )
    try:
        return key.encode() if isinstance(key, str) else bytes(key)
    except UnicodeEncodeError:
        raise InvalidArgumentError(
            f"{name} is {reprlib.repr(key)}, which has no UTF-8 form; give it as bytes"
        ) from None
