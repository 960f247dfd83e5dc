"""Text keys as a model file holds them."""

import struct

import numpy as np
from xxhash import xxh3_64_intdigest


def hashes(words):
    """Each word is str or bytes."""
    encoded = [word.encode() if isinstance(word, str) else word for word in words]
    return np.array(list(map(xxh3_64_intdigest, encoded)), np.uint64).view(np.int64)


def listed(words):
    return np.frombuffer(b"".join(struct.pack("<I", len(w)) + w for w in words), np.uint8)


def words_in(tensor):
    data, at = tensor.tobytes(), 0
    while at < len(data):
        [length] = struct.unpack_from("<I", data, at)
        at += 4 + length
        yield data[at - length : at]
