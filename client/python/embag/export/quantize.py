"""Casts, and row-wise quantisation with the same bytes as PyTorch's prepack operators."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from embag.export.errors import ExportError
from embag.export.keys import describe_row
from embag.export.table import Array, Packing, Table


@dataclass
class Loss:
    """The quantisation error of the rows read so far."""

    largest: float = 0.0
    squared_change: float = 0.0
    squared_values: float = 0.0

    def add(self, before: Array, after: Array) -> None:
        before = before.astype(np.float64).ravel()
        change = np.abs(after.ravel() - before)
        self.largest = max(self.largest, float(change.max(initial=0)))
        # Not np.dot, whose BLAS threads cost more than they save on a block.
        self.squared_change += float(np.einsum("i,i", change, change))
        self.squared_values += float(np.einsum("i,i", before, before))

    @property
    def relative(self) -> float:
        return math.sqrt(self.squared_change / self.squared_values) if self.squared_values else 0.0


def cast(table: Table, dtype: DTypeLike) -> Table:
    """Rounds to nearest, and refuses a value that would become infinite."""

    def convert(block: Array, first: int) -> Array:
        if table.packing:
            block = unpack(block, table.packing)
        with np.errstate(all="ignore"):
            result = block.astype(dtype, copy=False)
            if np.isinf(result).any() and (lost := np.isinf(result) & ~np.isinf(block)).any():
                index = tuple(np.argwhere(lost)[0])
                row = describe_row(table.keys, first + int(index[0]) if index else 0)
                raise ExportError(
                    f"{row} holds {float(block[index]):g}, which is too large for {result.dtype}; "
                    "choose a wider --dtype"
                )
        return result

    return replace(table, values=table.values.map(dtype, table.shape, convert), packing=None)


def quantize(table: Table, bits: int, loss: Loss) -> Table:
    if len(table.shape) != 2 or not table.shape[1]:
        raise ExportError(f"only a matrix can be quantised, but the shape is {list(table.shape)}")
    packing = Packing(bits, table.shape[1])

    def convert(block: Array, first: int) -> Array:
        with np.errstate(all="ignore"):
            if table.packing:
                block = unpack(block, table.packing)
            packed = _pack(block.astype(np.float32, copy=False), packing)
            restored = unpack(packed, packing)
            if not np.isfinite(restored).all():
                row = int(np.isfinite(restored).all(axis=1).argmin())
                reason = _why_unquantizable(block[row].astype(np.float64), packing)
                raise ExportError(f"{describe_row(table.keys, first + row)} {reason}")
        loss.add(block, restored)
        return packed

    values = table.values.map(np.uint8, (table.shape[0], packing.row_bytes), convert)
    return replace(table, values=values, packing=packing)


def unpack(rows: Array, packing: Packing) -> Array:
    """Decodes packed rows to float32."""
    codes = rows[:, : packing.code_bytes]
    if packing.bits < 8:
        parts = [(codes >> shift) & (2**packing.bits - 1) for shift in range(0, 8, packing.bits)]
        codes = np.stack(parts, axis=-1).reshape(len(rows), codes.shape[1] * len(parts))
    tail = np.ascontiguousarray(rows[:, packing.code_bytes :]).view(packing.scale_type)
    # The product is exact in float64, which stands in for the server's fused multiply-add.
    values: Array = codes[:, : packing.width] * tail[:, :1].astype(np.float64)
    values += tail[:, 1:]
    return values.astype(np.float32)


def _pack(rows: Array, packing: Packing) -> Array:
    """Every step is in float32 and in PyTorch's order, since each rounding shows in the bytes."""
    top = np.float32(2**packing.bits - 1)
    bias = rows.min(axis=1, keepdims=True).astype(packing.scale_type)
    extent = rows.max(axis=1, keepdims=True) - bias.astype(np.float32)
    scale = (extent / top).astype(packing.scale_type)
    if packing.bits == 8:
        inverse = top / (extent + np.float32(1e-8))
    else:
        scale[scale == 0] = 1
        inverse = np.float32(1) / scale.astype(np.float32)
    codes = np.rint((rows - bias.astype(np.float32)) * inverse).clip(0, top).astype(np.uint8)

    packed = np.zeros((len(rows), packing.row_bytes), np.uint8)
    per_byte = 8 // packing.bits
    for place in range(per_byte):
        part = codes[:, place::per_byte]
        packed[:, : part.shape[1]] |= part << (place * packing.bits)
    packed[:, packing.code_bytes :] = np.hstack([scale, bias]).view(np.uint8)
    return packed


def _why_unquantizable(row: Array, packing: Packing) -> str:
    if not np.isfinite(row).all():
        return f"holds {row[~np.isfinite(row)][0]}, which cannot be quantised"
    return (
        f"spans {row.min():g} to {row.max():g}, too much for the {packing.scale_type} scale and "
        f"bias of {packing.bits}-bit rows; use more bits"
    )
