"""Checks a delta's ids and rows against a table, and converts them to the table's format."""

from dataclasses import replace

import numpy as np

from embag.export.errors import ExportError
from embag.export.keys import describe_row
from embag.export.quantize import Loss, cast, quantize
from embag.export.table import Array, Keys, Table, Tensor


def places_of(keys: Keys, old: Table) -> Array:
    """Returns the keys for a keyed table, or the row numbers for a dense table."""
    if not old.shape:
        raise ExportError("it is a scalar, which has no rows")
    if old.keys:
        return keys.ids
    ids, rows = keys.ids, old.shape[0]
    # A delta names a farmhash table's rows by number.
    if rows and (mapping := old.settings.get("id_mapping")) and not old.uses_farmhash:
        places: Array = ids % rows if mapping == "mod" else ids.view(np.uint64) % np.uint64(rows)
        return places.astype(np.int64)
    if (outside := (ids < 0) | (ids >= rows)).any():
        raise ExportError(
            f"{describe_row(keys, int(outside.argmax()))} is not among its {rows} rows, "
            "and only a keyed table can grow"
        )
    return ids


def rows_of(table: Table, old: Table) -> Tensor:
    stored, given = old.values, table.values
    if given.obstacle:
        raise ExportError(f"its rows are {given.obstacle}")
    if len(old.shape) == 1 and table.shape[1:] == (1,):  # A lookup shows a vector as a column.
        given = given.map(given.dtype, given.shape[:1], lambda block, _: block[:, 0])
        table = replace(table, values=given)
    is_stored_form = (given.dtype, given.shape[1:]) == (stored.dtype, stored.shape[1:])
    if is_stored_form and not table.packing:
        return given
    if table.shape[1:] != old.shape[1:]:
        raise ExportError(
            f"its rows have the shape {list(old.shape[1:])}, but the given ones "
            f"{list(table.shape[1:])}"
        )
    if old.packing:
        is_packed_alike = table.packing == old.packing
        return given if is_packed_alike else quantize(table, old.packing.bits, Loss()).values
    if stored.dtype.kind not in "biu":
        return cast(table, stored.dtype).values
    if table.packing or given.dtype.kind not in "biu":
        raise ExportError(f"it holds {stored.dtype}, so its rows cannot be given as floats")

    def narrow(block: Array, first: int) -> Array:
        result = block.astype(stored.dtype)
        if (lost := (result != block) | ((result < 0) != (block < 0))).any():
            index = tuple(np.argwhere(lost)[0])
            row = describe_row(table.keys, first + int(index[0]))
            raise ExportError(f"{row} holds {block[index]}, which {stored.dtype} cannot")
        return result

    return given.map(stored.dtype, given.shape, narrow)
