"""The RowUpdate that callers build, and its encoding."""

from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from embag import _arrays, _wire
from embag._arrays import Ids
from embag._errors import InvalidArgumentError
from embag._feature import encode_ids
from embag._wire import Message


@dataclass(frozen=True, eq=False)
class RowUpdate:
    """Changes to one table. Its fields are checked when it is used in a call.

    Attributes:
        ids: Flat: row numbers, or a keyed table's integer or text keys.
        rows: An array, a PyTorch tensor or lists, with a row for each id. A keyed table inserts the
            keys that it lacks. A table of floats rounds or quantises any floating-point type.
        erase: Use instead of `rows`. A keyed table drops the keys; a dense table zeroes the rows.
        ids_are_hashed_keys: `ids` are text keys already hashed, with XXH3-64 and seed 0.
    """

    table: str
    ids: Ids
    rows: ArrayLike | None = None
    _: KW_ONLY
    erase: bool = False
    ids_are_hashed_keys: bool = False


def encode_update(update: RowUpdate, message: Message) -> None:
    if not isinstance(update.table, str):
        raise InvalidArgumentError("the table must be a name, as in RowUpdate(table, ids, rows)")
    message.erase = _arrays.flag(update.erase, "erase")
    if (update.rows is None) != message.erase:
        raise InvalidArgumentError("give either rows or erase=True")
    ids = _arrays.to_flat(update.ids, "ids", _arrays.as_ids)
    message.table = update.table
    encode_ids(ids, message)
    message.ids_are_hashed_keys = _arrays.flag(update.ids_are_hashed_keys, "ids_are_hashed_keys")
    if update.rows is not None:
        rows = _arrays.to_rows(update.rows, "rows")
        if rows.shape[:1] != ids.shape:
            raise InvalidArgumentError(
                f"rows has the shape {rows.shape}, but must have a row for each of {len(ids)} ids"
            )
        message.rows.dtype = _wire.DATA_TYPE.number(rows.dtype.name)
        message.rows.shape.extend(rows.shape)
        message.rows.data = rows.tobytes()
