"""Integer and text keys, as the 64-bit values that a model file holds."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from embag.export import key_text
from embag.export.errors import ExportError, quote
from embag.export.options import check_choice
from embag.export.table import Array, Keys, Table, Tensor

# Reads the keys from the start on each call, so that an error message can look one up.
Words = Callable[[], Iterator[bytes]]

_KEY_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|key|uu?id|guid)s?|(word|token|term|name)s?|vocab(ulary)?|(user|item)id)"
    r"|.*[a-z](Id|ID|Key)s?"
)
# If every key of a text file matches this, its quotes or its separator were misread.
MISCUT_KEY = r"^(b?'.*'|\([^)]+|.+[:=]|.+[:=\x01]-?\d+\.\d+([eE][-+]?\d+)?)$"


def is_key_name(name: str) -> bool:
    """Whether a column or array has a typical name for keys: id, item_id, movieId, word."""
    return bool(_KEY_NAME.fullmatch(name))


def whole_numbers(floats: Array, first_row: int = 0) -> Array:
    """Converts keys that were saved as floats. Refuses any that may have been rounded."""
    limit = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    if (unfit := (floats != np.rint(floats)) | ~(np.abs(floats) < limit)).any():
        row = int(unfit.argmax())
        is_large = abs(floats[row]) >= limit
        problem = f"too large to be exact in {floats.dtype}" if is_large else "not a whole number"
        raise ExportError(
            f"row {first_row + row} has the key {floats[row]}, which is {problem}; "
            "save the keys as integers or text"
        )
    return floats.astype(np.int64)


def _row(row: int) -> str:
    return f"row {row}"


def int_keys(ids: Array, place: Callable[[int], str] = _row) -> Keys:
    """An unsigned key keeps its bits."""
    return Keys(ids.astype(np.int64, copy=False), "int", lambda row: (place(row), int(ids[row])))


def text_keys(words: Words, place: Callable[[int], str] = _row) -> Keys:
    blocks = list(key_text.pack(words()))
    ids = np.concatenate([np.empty(0, np.int64), *(block.ids for block in blocks)])
    return Keys(
        ids, "text", lambda row: (place(row), next(islice(words(), row, None))), lambda: blocks
    )


def word_keys(key_type: str, words: Words, place: Callable[[int], str]) -> Keys:
    """The words as text, or as integers in decimal."""
    check_choice("key_type", key_type)
    if key_type == "text":
        return text_keys(words, place)

    def parse(row: int, word: bytes) -> int:
        digits = word.removeprefix(b"-")
        if not (digits.isdigit() and len(digits) <= 20 and -(2**63) <= int(word) < 2**64):
            raise ExportError(f"{place(row)}: the key {quote(word)} is not a 64-bit integer")
        return int(word) % 2**64

    ids = np.fromiter((parse(row, word) for row, word in enumerate(words())), np.uint64)
    return int_keys(ids.view(np.int64), place)


def keys_in(tensor: Tensor) -> Keys:
    if tensor.obstacle:
        raise ExportError(f"the keys' tensor is {tensor.obstacle}")
    if len(tensor.shape) != 1:
        raise ExportError(f"the keys have the shape {list(tensor.shape)}, but must have one axis")
    if tensor.dtype.kind in "iu":
        return int_keys(tensor.read())

    def words() -> Iterator[bytes]:
        keys = (key for block in tensor.blocks() for key in block.tolist())
        for row, key in enumerate(keys):
            if not isinstance(key, str | bytes):
                raise ExportError(
                    f"the key of row {row} is of type {type(key).__name__}, "
                    "but keys must be all 64-bit integers or all text"
                )
            yield key.encode(errors="surrogateescape") if isinstance(key, str) else key

    return text_keys(words)


def describe_row(keys: Keys | None, row: int) -> str:
    if keys is None:
        return _row(row)
    place, key = keys.origin(row)
    return f"{place} (key {quote(key) if isinstance(key, bytes) else key})"


def check_distinct(keys: Keys) -> None:
    ordered = np.sort(keys.ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        earliest = keys.ids[np.isin(keys.ids, repeated).argmax()]
        first, second = map(int, np.flatnonzero(keys.ids == earliest)[:2])
        same = keys.origin(first)[1] == keys.origin(second)[1]
        raise ExportError(
            f"{describe_row(keys, first)} and {describe_row(keys, second)} "
            + (
                "have the same key; remove one, or pass --on-duplicate first or last"
                if same
                else "have keys whose hashes collide; remove one"
            )
        )


def without_repeats(table: Table, keys: Keys, keep: str) -> Table:
    """Keeps the "first" or the "last" row of each key, in its place."""
    step = 1 if keep == "first" else -1
    kept = np.zeros(len(keys.ids), bool)
    kept[::step][np.unique(keys.ids[::step], return_index=True)[1]] = True
    rows = np.flatnonzero(kept)
    left = replace(keys, ids=keys.ids[kept], origin=lambda row: keys.origin(int(rows[row])))
    return replace(table, values=table.values.only(kept), keys=left)
