"""Encodes Lookup requests and decodes their replies, mostly without protobuf.

Protobuf's objects would copy each array twice more, which costs more than gRPC itself. So this
module writes and locates the arrays, and protobuf handles only the small fields.
"""

import functools
import itertools
import math
import re
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from embag import _wire
from embag._arrays import Array
from embag._errors import Error
from embag._feature import EncodedFeature, frame_features
from embag._results import LookupResult, decode_dtype, decode_tensor
from embag._wire import Method

LOOKUP = Method("Lookup")

_Place: TypeAlias = tuple[tuple[int, ...], np.dtype[Any], int]  # A shape, a type and an offset.

_FEATURES_TAG = _wire.tag("LookupRequest", "features")
_EMBEDDINGS_TAG = _wire.tag("LookupResponse", "embeddings")
_LIST_MISSING = _wire.serialize("LookupRequest", list_missing=True)
_MAX_FRAMINGS = 256
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_SHAPE = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(2, 16))
# One of `embeddings`, up to its data, as embag-server writes it: the type may come several times.
_TENSOR_HEADER = re.compile(
    rb"\x12(%b)((?:\x08%b)+\x12(?:%b))\x1a(%b)" % (_VARINT, _VARINT, _SHAPE, _VARINT), re.DOTALL
)


class Lookup(NamedTuple):
    """A checked request."""

    settings: bytes  # Its encoded fields, except `features` and `list_missing`.
    features: list[EncodedFeature]
    concat: bool
    list_missing: bool
    writable: bool

    def encode(self) -> bytes:
        features = frame_features(self.features, _FEATURES_TAG)
        return b"".join([self.settings, _LIST_MISSING if self.list_missing else b"", *features])

    def decode(self, reply: bytes) -> LookupResult:
        places, end = _find_embeddings(reply)
        views: list[Array] = [np.ndarray(shape, dtype, reply, at) for shape, dtype, at in places]
        # One copy of the whole reply would be so large that malloc gave it fresh pages each time.
        embeddings = list(map(np.ndarray.copy, views)) if self.writable else views
        # Protobuf parses the rest, including any tensor that _TENSOR_HEADER did not match.
        rest = LOOKUP.parse(reply[end:])
        embeddings += map(decode_tensor, rest.embeddings)
        missing = list(rest.missing)
        positions = _split_positions(rest.missing_positions, missing) if self.list_missing else None
        lengths = [decode_tensor(each) if each.dtype else None for each in rest.lengths]
        return LookupResult(embeddings, missing, rest.version, rest.revision, positions, lengths)


class _Framing(NamedTuple):
    """Where the embeddings at the start of a reply are."""

    headers: tuple[bytes, ...]
    reader: struct.Struct  # Reads the headers, and skips the data.
    places: list[_Place]

    def fits(self, reply: bytes) -> bool:
        has_more = reply.startswith(_EMBEDDINGS_TAG, self.reader.size)
        return not has_more and self.reader.unpack_from(reply) == self.headers


# A cache, keyed by the reply's size. A program's replies mostly have the same shapes, and comparing
# headers is much faster than parsing them.
_framings: dict[int, _Framing] = {}


def _find_embeddings(reply: bytes) -> tuple[list[_Place], int]:
    """Returns each embedding's shape, type and offset, and the offset after the last."""
    framing = _framings.get(len(reply))
    if framing is None or not framing.fits(reply):
        if len(_framings) >= _MAX_FRAMINGS:
            _framings.clear()
        framing = _framings[len(reply)] = _parse_framing(reply)
    return framing.places, framing.reader.size


def _parse_framing(reply: bytes) -> _Framing:
    headers, places, pattern, end = [], [], "", 0
    while (found := _TENSOR_HEADER.match(reply, end)) and (tensor := _read_header(found[0])):
        shape, dtype, size = tensor
        # embag-server aligns each tensor within its reply, and Python aligns the reply.
        if (end := found.end() + size) > len(reply) or found.end() % dtype.itemsize:
            break
        headers.append(found[0])
        places.append((shape, dtype, found.end()))
        pattern += f"{len(found[0])}s{size}x"
    return _Framing(tuple(headers), struct.Struct(pattern), places)


@functools.lru_cache(maxsize=4096)
def _read_header(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int] | None:
    """Returns the tensor's shape, type and size in bytes, or None if they are inconsistent."""
    found = _TENSOR_HEADER.fullmatch(header)
    assert found is not None
    tensor_size, size = _read_varint(found[1]), _read_varint(found[3])
    [tensor] = LOOKUP.parse(_EMBEDDINGS_TAG + _wire.varint(len(found[2])) + found[2]).embeddings
    shape, dtype = tuple(tensor.shape), decode_dtype(tensor.dtype)
    fills_tensor = tensor_size == len(header) - found.start(2) + size
    fits_shape = min(shape) >= 0 and math.prod(shape) * dtype.itemsize == size
    return (shape, dtype, size) if fills_tensor and fits_shape else None


def _read_varint(data: Iterable[int]) -> int:
    return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data))


def _split_positions(data: bytes, missing: list[int]) -> list[Array]:
    if len(data) != 4 * sum(missing):
        raise Error(f"the reply does not list its {sum(missing)} missing ids")
    positions = np.frombuffer(data, "<u4").astype(np.int64)
    ends = itertools.accumulate(missing, initial=0)
    return [positions[start:end] for start, end in itertools.pairwise(ends)]
