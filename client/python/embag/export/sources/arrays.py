"""Arrays and tensors in memory, alone or in nested mappings."""

import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from embag.export.errors import ExportError, quote
from embag.export.keys import is_key_name
from embag.export.table import Tensor

_PARTS = (".keys", ".default", ".erase")
_MAX_RANK = 32  # numpy's, before its version 2.


def tensor_of(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if _is_torch_tensor(value):
        from embag.export.sources.pytorch import from_torch

        return from_torch(value)
    if isinstance(value, list | tuple) and any(isinstance(item, str | bytes) for item in value):
        # numpy's own text types would drop trailing zero bytes, and turn numbers into text.
        return Tensor.of(np.array(value, object))
    try:
        array = np.asarray(value)
    except ValueError:
        return Tensor.unreadable((len(value), 0), "a ragged list")
    is_int_list = isinstance(value, list | tuple) and all(isinstance(item, int) for item in value)
    if is_int_list and array.dtype.kind == "f":
        # numpy rounds a mix of signed and unsigned 64-bit keys to floats.
        array = np.array([item % 2**64 for item in value], np.uint64)
    if array.dtype == object and not array.ndim:
        raise ExportError(
            f"a {type(value).__name__} is not a module, a mapping, an array or a path"
        )
    return Tensor.of(array)


def flatten(state: object, *, is_trusted: bool = True) -> dict[str, Tensor]:
    """Returns the arrays of a nested mapping, by dotted names. Skips values such as an epoch.

    Lists of numbers count as arrays only if `is_trusted`. In a pickle, a few bytes can nest a list
    inside another until it would fill any memory.
    """
    tensors: dict[str, Tensor] = {}
    # A pickle can hold a container many times over, or inside itself.
    seen: set[int] = set()

    def leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
        name = ".".join(path)
        is_named = is_key_name(name.rpartition(".")[2])
        is_listed_part = isinstance(value, list | tuple) and name.endswith(_PARTS)
        is_array = (
            isinstance(value, Tensor) or _is_torch_tensor(value) or hasattr(value, "__array__")
        )
        if (
            is_array
            or is_listed_part
            or ((is_named or id(value) not in seen) and _is_list_of_keys(value, is_named=is_named))
            or (is_trusted and _rank_of_lists(value))
        ):
            if isinstance(value, list | tuple):
                seen.add(id(value))
            yield name, tensor_of(value)
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            if _rank_of_lists(value) > 1:
                obstacle = "plain lists; save them as a tensor"
                yield name, Tensor.unreadable((len(value), len(value[0])), obstacle)
                return
            if _is_vocabulary(value) or (_rank_of_lists(value) and len(value) > 2):
                obstacle = "a plain list or dict; save it as a tensor, or as a list of keys"
                yield name, Tensor.unreadable((len(value),), obstacle)
                return
            for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from leaves(child, (*path, str(key)))
        elif (isinstance(value, float) and name.endswith("scale")) or (
            isinstance(value, int) and name.endswith("zero_point")
        ):
            yield name, Tensor.unreadable((), "a plain number")  # So that its codes are refused.

    for name, tensor in leaves(state, ()):
        if tensors.setdefault(name, tensor) is not tensor:
            raise ExportError(f"two tensors have the name {quote(name)}")
    return tensors


def _is_list_of_keys(value: object, *, is_named: bool) -> bool:
    kinds = set(map(type, value)) if isinstance(value, list | tuple) else set()
    return kinds in ({str}, {bytes}) or (kinds == {int} and is_named)


def _is_vocabulary(value: object) -> bool:
    """Whether the value is a mapping from keys to row numbers."""
    rows = list(value.values()) if isinstance(value, Mapping) else []
    return (
        len(rows) > 2
        and set(map(type, rows)) == {int}
        and 0 <= min(rows) <= max(rows) <= len(set(rows))
    )


def _rank_of_lists(value: object) -> int:
    """How deep the lists are nested, if they hold numbers and nothing else; otherwise 0."""
    level: list[Any] = [value]
    for rank in range(_MAX_RANK):
        kinds = set(map(type, level))
        if kinds and all(issubclass(kind, numbers.Real) for kind in kinds):
            return rank
        if not kinds or not all(issubclass(kind, list | tuple) for kind in kinds):
            break
        level = [item for row in {id(row): row for row in level}.values() for item in row]
    return 0


def _is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
