"""A column's values as keys."""

import re
import unicodedata
import uuid
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embag.export.errors import ExportError, quote
from embag.export.keys import MISCUT_KEY, int_keys, text_keys, whole_numbers, word_keys
from embag.export.sources.tabular.cells import MISSING
from embag.export.sources.tabular.vectors import first_null, is_numeric, plain, plain_type
from embag.export.table import Array, Keys

_INTEGER = r"^(0|-?[1-9][0-9]{0,19})$"  # "007" is text, since 7 would be another key.
_FLOAT = r"^-?(0|[1-9][0-9]*)(\.[0-9]*([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?$"


def is_text(kind: Any) -> bool:
    """Arrow has seven types of text and bytes. A UUID is one of them underneath."""
    return (
        str(plain_type(kind))
        .removeprefix("large_")
        .startswith(("string", "binary", "fixed_size_b"))
    )


def keys_of(name: str, chunks: list[Any], key_type: str | None) -> Keys:
    """Reads keys from a typed column."""
    _check_no_null(name, chunks)
    if len({is_text(chunk.type) for chunk in chunks}) > 1:
        raise ExportError(f"the column {quote(name)} holds text in some parts, numbers in others")
    if is_text(chunks[0].type):
        return word_keys(key_type or "text", lambda: _words(chunks), "row {}".format)
    if not is_numeric(plain_type(chunks[0].type)):
        raise ExportError(
            f"the column {quote(name)} holds {chunks[0].type}; cast it to integers or text"
        )
    first, pieces = 0, []
    for chunk in chunks:
        pieces.append(_integers(plain(chunk), first))
        first += len(chunk)
    if key_type == "text":
        return text_keys(lambda: (b"%d" % key for piece in pieces for key in piece.tolist()))
    return int_keys(np.concatenate([piece.astype(np.int64, copy=False) for piece in pieces]))


def keys_of_cells(name: str, chunks: list[Any], key_type: str | None, notes: list[str]) -> Keys:
    """Reads keys from untyped text cells. They are integers if every cell is one."""
    _check_no_null(name, chunks)
    try:
        cells = pa.chunked_array(chunks).cast(pa.large_string())
    except pa.ArrowInvalid as error:
        raise ExportError(
            f"the column {quote(name)} is not UTF-8, so callers' keys would not match; "
            "convert the file, as with iconv -f cp1252 -t utf-8"
        ) from error
    if key_type == "text":
        return keys_of(name, cells.chunks, key_type)
    trimmed = pc.ascii_trim(cells, " ")

    def all_match(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(trimmed, pattern)).as_py())

    if all_match(_INTEGER):
        if pc.max(pc.binary_length(trimmed)).as_py() < 19:
            return keys_of(name, trimmed.cast(pa.int64()).chunks, None)
        if all(-(2**63) <= int(word) < 2**64 for word in _words(trimmed.chunks)):
            key_type = "int"
    elif all_match(_FLOAT) and pc.any(pc.match_substring_regex(trimmed, "[.eE]")).as_py():
        for row, word in enumerate(_words(trimmed.chunks)):
            if int(Decimal(word.decode()).as_tuple().exponent) > 0 and b"." in word:
                raise ExportError(
                    f"row {row} has the key {quote(word)}, whose last digits are lost; "
                    "save the keys as integers or text"
                )
        return keys_of(name, trimmed.cast(pa.float64()).chunks, None)
    elif len(cells) > 1 and all_match(MISCUT_KEY):
        raise ExportError(
            f"every key has quotes or a separator, as {quote(cells[0].as_py())} does; remove "
            "them, or if they belong to the keys, pass --key-type text"
        )
    elif not key_type:
        _explain_text(trimmed, notes)
    if not key_type and not trimmed.equals(cells):
        # Among a tokenizer's words, " cat" is not "cat", and " " is a word.
        is_blank = pc.min(pc.binary_length(trimmed)).as_py() == 0
        if is_blank or len(trimmed.unique()) < len(cells.unique()):
            return keys_of(name, cells.chunks, None)
        notes.append("the spaces around keys are removed; --key-type text keeps them")
    return keys_of(name, trimmed.chunks, key_type)


def _explain_text(cells: Any, notes: list[str]) -> None:
    """Warns of text keys that callers may fail to match. One non-integer makes all keys text."""
    if not pc.all(pc.string_is_ascii(cells)).as_py() and any(
        not unicodedata.is_normalized("NFC", word.decode()) for word in _words(cells.chunks)
    ):
        notes.append("some keys have accents as separate characters, and match only if sent so")
    is_integer = pc.match_substring_regex(cells, _INTEGER)
    if 2 * pc.sum(is_integer).as_py() > len(cells):
        row = is_integer.index(False).as_py()
        odd = f"row {row} has the key {quote(key := cells[row].as_py())} among integers"
        if re.match(MISSING, key) or (key.isdigit() and not key.isascii()):
            raise ExportError(f"{odd}; fix it, or pass --key-type text")
        notes.append(f"all keys are text, since {odd}")


def _check_no_null(name: str, chunks: list[Any]) -> None:
    first = 0
    for chunk in chunks:
        if chunk.null_count:
            row = first + first_null(chunk)
            raise ExportError(f"row {row} has a null in the column {quote(name)}")
        first += len(chunk)


def _words(chunks: list[Any]) -> Iterator[bytes]:
    for chunk in chunks:
        words = plain(chunk).cast(pa.large_binary()).to_pylist()
        if getattr(chunk.type, "extension_name", "") == "arrow.uuid":
            words = [str(uuid.UUID(bytes=word)).encode() for word in words]
        yield from words


def _integers(array: Any, first: int) -> Array:
    if not pa.types.is_decimal(array.type):
        values: Array = array.to_numpy()
        return whole_numbers(values, first) if values.dtype.kind == "f" else values
    try:
        values = array.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        keys = array.to_pylist()
        for row, key in enumerate(keys, first):
            if key != int(key) or (not 0 <= key < 2**64 and not -(2**63) <= key < 0):
                raise ExportError(
                    f"row {row} has the key {key}, which is not a 64-bit integer"
                ) from None
        values = np.array([int(key) % 2**64 for key in keys], np.uint64)
    return values
