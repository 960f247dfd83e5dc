"""Decodes integer and FP8 weights that another library has quantised, using their scales."""

import re
from dataclasses import replace

import numpy as np

from embag.export.errors import ExportError, quote, some_of
from embag.export.table import FLOAT8, Array, Source, Table, Tensor

# Suffixes of a weight's name. The _OTHER_ ones mean different things in different libraries, so a
# weight that has one is refused.
_SCALE = ["_scale", ".weight_scale"]
_ZERO_POINT = ["_zero_point", ".weight_zero_point"]
_OTHER_SCALES = ["_scales", "_scale_inv", ".scale", ".absmax", "_scaler", "_scale_2"]
_OTHER_PARTS = ["_offset", "_zero", "_zeros", "_min", "_bias", "_g_idx", "_shape"]
# A _LAYERS_ name replaces the last part of a weight's name if that is in _WEIGHTS, or follows it.
_WEIGHTS = ["weight", "qweight", "weight_packed", "_data"]
_LAYERS_SCALES = [
    "weight_scale",
    "weight_scales",
    "scale",
    "scales",
    "SCB",
    "_scale",
    "scale_weight",
]
_ANY_SCALE = re.compile(r"(?!input|output|act|logit).*(scale|a(bs)?max).*", re.IGNORECASE)
_LAYERS_ZERO_POINTS = ["zero_point", "zero_points", "zeros", "qzeros", "zp", "offset"]


class Scales:
    """Takes the scales and zero points out of the source, so that they do not become tables."""

    def __init__(self, source: Source) -> None:
        self._notes = source.notes
        self._parts: dict[str, dict[str, Tensor]] = {}
        loose: dict[str, list[str]] = {}  # By their layer, and by "START*" of their names.
        for name, table in source.tables.items():
            layer, _, last = name.rpartition(".")
            if _ANY_SCALE.fullmatch(last) and table.values.dtype.kind not in "biu":
                loose.setdefault(layer, []).append(name)
                for mark in re.finditer(r"[._]", name):
                    loose.setdefault(name[: mark.start()] + "*", []).append(name)
        for name, table in source.tables.items():
            is_codes = table.values.dtype.kind in "iu" and not table.packing
            is_codes |= table.values.dtype in FLOAT8.values()
            if is_codes and (parts := _parts_of(name, source.tables, loose)):
                self._parts[name] = parts
        for parts in self._parts.values():
            for part in parts:
                source.tables.pop(part, None)
        for name, table in source.tables.items():
            if table.values.dtype in FLOAT8.values():
                source.tables[name] = self._from_float8(name, table)

    def _from_float8(self, name: str, table: Table) -> Table:
        """An FP8 tensor that cannot be decoded is skipped, since it is often a linear layer's."""
        codes, origin = table.values, f"the {table.values.dtype} tensor {quote(name)}"
        try:
            values = self.apply(name, table).values
        except ExportError as error:
            values = Tensor.unreadable(codes.shape, str(error).removeprefix("it is "))
        if values is codes:
            values = codes.map(np.float32, codes.shape, lambda block, _: block.astype(np.float32))
        self._parts.pop(name, None)
        values = replace(values, is_from_torch=codes.is_from_torch)
        return replace(table, values=values, values_from=origin)

    def apply(self, name: str, table: Table) -> Table:
        """Decodes the table to float32, if it has a scale."""
        if not (parts := self._parts.get(name)):
            return table
        codes = table.values
        scale, zero_point = (
            next((parts[name + end] for end in ends if name + end in parts), None)
            for ends in (_SCALE, _ZERO_POINT)
        )
        if (
            not scale
            or scale.dtype.kind in "biu"  # FP8 may have exponents for scales.
            or len(parts) != 1 + bool(zero_point)
            or not all(_fits(part, codes) for part in parts.values())
            or (zero_point and zero_point.dtype.kind not in "iu")
            # Unsigned codes without a zero point may be centred on 0, 127 or 128.
            or codes.dtype
            not in ([np.int8, np.uint8] if zero_point else [np.int8, *FLOAT8.values()])
            or table.keys
        ):
            raise ExportError(
                f"it is {codes.dtype} {list(codes.shape)} beside {some_of(parts)}, so it holds "
                "quantised codes, in a layout that is not certain; decode it with the library "
                "that wrote it, and export the floats"
            )
        factors = _spread(scale, codes)
        zeros = _spread(zero_point or Tensor.of(np.zeros(1)), codes)

        def decode(block: Array, first: int) -> Array:
            rows = slice(first, first + len(block))
            values: Array = (block.astype(np.float32) - zeros[rows]) * factors[rows]
            return values

        self._notes.append(f"decoded {quote(name)} with {some_of(parts)}")
        return replace(table, values=codes.map(np.float32, codes.shape, decode))


def _parts_of(
    name: str, tables: dict[str, Table], loose: dict[str, list[str]]
) -> dict[str, Tensor]:
    """Returns the tensors that help decode the weight `name`, or {} if none is a scale."""
    layer, dot, last = name.rpartition(".")
    names = [name + end for end in _SCALE + _OTHER_SCALES]
    owner = layer + dot if last in _WEIGHTS else f"{name}."
    names += [owner + end for end in _LAYERS_SCALES]
    no_scales = "b" if tables[name].values.dtype in FLOAT8.values() else "biu"
    scales = [n for n in names if n in tables and tables[n].values.dtype.kind not in no_scales]
    if not scales and tables[name].values.dtype.itemsize == 1 and len(tables[name].shape) == 2:
        # Accept any scale-like name nearby, unless it belongs to another tensor.
        near = loose.get(layer, []) + loose.get(owner[:-1] + "*", [])
        scales = [n for n in near if (base := n.rpartition("_")[0]) == name or base not in tables]
    others = [name + end for end in _ZERO_POINT + _OTHER_PARTS]
    others += [start + end for start in (owner, layer + dot) for end in _LAYERS_ZERO_POINTS]
    others = [other for other in others if other in tables]
    return {part: tables[part].values for part in scales + others} if scales else {}


def _fits(part: Tensor, codes: Tensor) -> bool:
    """Whether the part has one value, one for each row, or one for each column."""
    if part.obstacle or len(codes.shape) != 2:
        return False
    rows, width = codes.shape
    shapes = [(), (1,), (1, 1), (rows, 1), (1, width)]
    return part.shape in shapes or (part.shape == (rows,) and rows != width)


def _spread(part: Tensor, codes: Tensor) -> Array:
    values = part.read() if part.shape else next(part.blocks())
    matrix = values if values.ndim == 2 else values.reshape(-1, 1)
    return np.broadcast_to(matrix.astype(np.float32), codes.shape)
