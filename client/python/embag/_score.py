"""Encodes the queries and id lists of a Score call, and decodes its results."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from embag import _arrays, _wire
from embag._arrays import Array, Ids
from embag._errors import Error, InvalidArgumentError
from embag._feature import encode_ids
from embag._wire import Message

_HASH_OF_EMPTY_KEY = 0x2D06800538D394C2


@dataclass(frozen=True, eq=False)
class ScoreResult:
    scores: list[Array]  # For each query: its candidates' scores, or -inf for one that is left out.
    version: int
    revision: int


@dataclass(frozen=True, eq=False)
class TopKResult:
    """Each list has an entry for each query, which holds its results, best first."""

    ids: list[Array]  # A text key comes as its hash.
    scores: list[Array]
    # None unless the table stores its keys' text. A key is str if it is UTF-8, otherwise bytes, and
    # None if the table has only its hash.
    keys: list[list[str | bytes | None]] | None
    positions: list[Array] | None  # Indexes into the query's candidates, if any were given.
    version: int
    revision: int


def encode_vectors(vectors: ArrayLike, name: str, tensor: Message) -> None:
    array = _arrays.to_rows(vectors, name)
    if array.ndim not in (1, 2):
        raise InvalidArgumentError(
            f"{name} has the shape {array.shape}, but must be [width] or [queries, width]"
        )
    tensor.dtype = _wire.DATA_TYPE.number("float32")
    tensor.shape.extend(array.shape if array.ndim == 2 else (1, *array.shape))
    tensor.data = _arrays.as_weights(array, name).tobytes()


def encode_lists(given: Ids, name: str, are_hashed: bool, rows: Message) -> bytes:
    """Fills `rows`. Returns each query's list length, or b"" if all queries share one list."""
    ids, lengths = _arrays.to_bags(given, name, _arrays.as_ids)
    rows.SetInParent()  # An empty list differs from an absent one, which means every row.
    encode_ids(ids, rows)
    rows.ids_are_hashed_keys = _arrays.flag(are_hashed, "ids_are_hashed_keys")
    return b"" if lengths is None else lengths.astype("<u4").tobytes()


def decode_scores(reply: Message) -> ScoreResult:
    return ScoreResult(_split(reply.scores, "<f4", _spans(reply)), reply.version, reply.revision)


def decode_top_k(reply: Message, has_candidates: bool) -> TopKResult:
    spans = _spans(reply)
    ids = _split(reply.ids, "<i8", spans)
    keys = None
    if reply.keys:
        texts = list(map(_decode_key, reply.keys, np.frombuffer(reply.ids, "<i8").tolist()))
        keys = [texts[span] for span in spans]
    positions = None
    if has_candidates:
        positions = [each.astype(np.int64) for each in _split(reply.positions, "<u4", spans)]
    scores = _split(reply.scores, "<f4", spans)
    return TopKResult(ids, scores, keys, positions, reply.version, reply.revision)


def _spans(reply: Message) -> list[slice]:
    ends = itertools.accumulate(np.frombuffer(reply.lengths, "<u4").tolist(), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _split(data: bytes, dtype: str, spans: list[slice]) -> list[Array]:
    values = np.frombuffer(data, dtype).copy()
    if len(values) != (count := spans[-1].stop if spans else 0):
        raise Error(f"the reply has {len(values)} values for {count} results")
    return [values[span] for span in spans]


def _decode_key(text: bytes, key: int) -> str | bytes | None:
    try:
        return text.decode() if text or key == _HASH_OF_EMPTY_KEY else None
    except UnicodeDecodeError:
        return text
