"""The text of keys, as the tensor NAME.keys.text holds it: each one's length, then its bytes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
from xxhash import xxh3_64_intdigest

from embag.export.errors import ExportError
from embag.export.table import Array, KeyText, Tensor

SUFFIX = ".keys.text"
_LENGTH = struct.Struct("<I")
_BLOCK_KEYS = 1 << 14


def pack(words: Iterator[bytes]) -> Iterator[KeyText]:
    while block := list(islice(words, _BLOCK_KEYS)):
        ids = np.fromiter(map(xxh3_64_intdigest, block), np.uint64, len(block)).view(np.int64)
        lengths = list(map(len, block))
        data = b"".join(chain.from_iterable(zip(map(_LENGTH.pack, lengths), block, strict=True)))
        sizes = np.array(lengths, np.uint32) + _LENGTH.size
        yield KeyText(ids, sizes, np.frombuffer(data, np.uint8))


def unpack(tensor: Tensor) -> Iterator[KeyText]:
    if tensor.dtype != np.uint8 or len(tensor.shape) != 1:
        raise ExportError("the text of its keys must be a vector of uint8")

    def words() -> Iterator[bytes]:
        data = b""
        for block in tensor.blocks():
            data, at = data + block.tobytes(), 0
            while (start := at + _LENGTH.size) <= len(data):
                if (end := start + _LENGTH.unpack_from(data, at)[0]) > len(data):
                    break
                yield data[start:end]
                at = end
            data = data[at:]
        if data:
            raise ExportError("the text of its keys ends in the middle of a key")

    return pack(words())


def tensor_of(texts: Iterable[KeyText], ids: Array) -> Tensor:
    """Builds NAME.keys.text, with the text of each of `ids` once and no other key's."""
    blocks = list(texts)
    listed = np.concatenate([ids[:0], *(block.ids for block in blocks)])
    if not np.array_equal(listed, ids) or len(np.unique(ids)) < len(ids):
        kept = np.zeros(len(listed), bool)
        kept[np.unique(listed, return_index=True)[1]] = True
        kept &= np.isin(listed, ids)
        masks = np.split(kept, np.cumsum([len(block.ids) for block in blocks], dtype=np.int64))
        blocks = list(map(KeyText.only, blocks, masks))
    size = sum(len(block.data) for block in blocks)
    return Tensor(np.dtype(np.uint8), (size,), lambda: (block.data for block in blocks))
