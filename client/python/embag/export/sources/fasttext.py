"""fastText's binary models. A word's vector is the mean of its own row and its n-grams' rows."""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embag.export.errors import ExportError
from embag.export.keys import word_keys
from embag.export.table import Array, Source, Table, Tensor, row_ranges

# The magic number and seven training parameters are skipped.
_PARAMETERS = struct.Struct("<4x i i 24x i i i i 12x")
_DICTIONARY = struct.Struct("<i i 12x q")
_ENTRY_TAIL_BYTES = 9  # A count and a type.
_MATRIX = struct.Struct("<? q q")
_SUPERVISED = 3
_END_OF_SENTENCE = b"</s>"
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_FLOAT32 = np.dtype("<f4")


class _NGrams(NamedTuple):
    shortest: int
    longest: int
    buckets: int

    def of(self, word: bytes) -> Iterator[int]:
        """Yields each n-gram's bucket: FNV-1a over sign-extended bytes, as in fastText's C++."""
        if word == _END_OF_SENTENCE or not self.buckets:
            return
        characters = _CHARACTER.findall(b"<" + word + b">")
        for start in range(len(characters)):
            code = 2166136261
            for length, character in enumerate(characters[start : start + self.longest], 1):
                for byte in character:
                    code = (code ^ (byte if byte < 128 else byte - 256)) * 16777619 & 0xFFFFFFFF
                is_lone_bracket = length == 1 and start in (0, len(characters) - 1)
                if length >= self.shortest and not is_lone_bracket:
                    yield code % self.buckets


def read_fasttext(path: Path, key_type: str) -> Source:
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        words, ngrams, matrix = _parse(data)
    except (struct.error, ValueError) as error:
        raise ExportError("it is a fastText model that is cut short or damaged") from error
    shape = (len(words), matrix.shape[1])

    def vector(row: int) -> Array:
        rows = [row, *(len(words) + bucket for bucket in ngrams.of(words[row]))]
        mean: Array = matrix[rows].sum(axis=0) * np.float32(1 / len(rows))
        return mean

    def blocks() -> Iterator[Array]:
        for rows in row_ranges(shape, _FLOAT32):
            yield np.array([vector(row) for row in range(rows.start, rows.stop)])

    keys = word_keys(key_type, lambda: iter(words), lambda row: f"word {row + 1}")
    values = Tensor(_FLOAT32, shape, blocks)
    table = Table(values, keys, values_from="its words and n-grams", keys_from="its words")
    source = Source({"": table})
    if ngrams.longest and ngrams.buckets:
        source.notes.append("a word outside the vocabulary is missing, not built from its n-grams")
    return source


def _parse(data: mmap.mmap) -> tuple[list[bytes], _NGrams, Array]:
    version, width, model, buckets, shortest, longest = _PARAMETERS.unpack_from(data)
    if version not in (11, 12):
        raise ExportError(f"it is a fastText model of version {version}; 11 and 12 are read")
    if version == 11 and model == _SUPERVISED:
        longest = 0
    entries, word_count, pruned = _DICTIONARY.unpack_from(data, _PARAMETERS.size)
    at, words = _PARAMETERS.size + _DICTIONARY.size, []
    for _ in range(entries):
        if (end := data.find(b"\0", at)) < 0:
            raise ValueError("the dictionary has no end")
        words.append(data[at:end])
        at = end + 1 + _ENTRY_TAIL_BYTES
    is_quantised, rows, columns = _MATRIX.unpack_from(data, at)
    if pruned >= 0 or is_quantised:
        raise ExportError(
            "it is a quantised fastText model (.ftz); export the .bin or .vec instead"
        )
    has_shape = (rows, columns) == (word_count + buckets, width)
    if not (has_shape and 0 <= word_count <= min(entries, rows)):
        raise ValueError("the matrix does not fit the dictionary")
    matrix = np.frombuffer(data, _FLOAT32, rows * columns, at + _MATRIX.size).reshape(rows, columns)
    return words[:word_count], _NGrams(shortest, longest, buckets), matrix
