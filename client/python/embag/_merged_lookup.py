"""Lays the bags of several lookups end to end in one request, and cuts the reply apart again.

A bag's result does not depend on what else is in the call, so each part has the bits that the
lookup would have got alone.
"""

import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from embag._arrays import Array
from embag._errors import Error
from embag._feature import EncodedFeature, Layout
from embag._lookup import Lookup
from embag._results import LookupResult

# Of ids and bags: about 8 samples of the reference workload, as in the C++ client.
_MAX_LOOKUP_BYTES = 16 << 10
_BAGS = operator.attrgetter("id_count", "bags", "bag_size", "lengths", "weights")


def measure(lookup: Lookup) -> tuple[Hashable, int] | None:
    """Gives a key, which the lookups that differ only in their bags share, and the bags' bytes.

    There is none for a lookup that is large, or has a feature that cannot be merged.
    """
    keys = tuple([layout.merge_key for layout, _ in lookup.features])
    size = 1 + sum([len(ids) + 4 * layout.bags for layout, ids in lookup.features])
    if not keys or not all(keys) or size > _MAX_LOOKUP_BYTES:
        return None
    if lookup.concat and len({layout.bags for layout, _ in lookup.features}) > 1:
        return None
    return (lookup.settings, lookup.list_missing, lookup.writable, keys), size


class _Bounds(NamedTuple):
    """Where each lookup starts within one merged feature, and where the last ends."""

    ids: list[int]
    bags: list[int]


class MergedLookup:
    """Of lookups with one key."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self._count, self._like = len(lookups), lookups[0]
        columns = zip(*(lookup.features for lookup in lookups), strict=True)
        joined = [_join(column, self._like.concat) for column in columns]
        self._bounds = [bounds for _, bounds in joined]
        # Only their positions tell whose the missing ids are.
        self._merged = self._like._replace(
            features=[f for f, _ in joined], list_missing=True, writable=False
        )

    def encode(self) -> bytes:
        return self._merged.encode()

    def split(self, reply: bytes) -> list[LookupResult]:
        """A writable result is a copy, so it keeps no other in memory."""
        merged, features = self._merged.decode(reply), self._merged.features
        tensors = 1 if self._like.concat else len(features)
        if len(merged.embeddings) != tensors or len(merged.missing) != len(features):
            raise Error("the reply does not fit the request")
        embeddings = []
        for output, (layout, _), bounds in zip(
            merged.embeddings, features, self._bounds, strict=False
        ):
            by_bag = output.shape[:1] == (layout.bags,)
            if not by_bag and output.shape[:-1] != (layout.id_count,):
                raise Error("the reply does not fit the request")
            starts = bounds.bags if by_bag else bounds.ids
            embeddings.append(_cut(output, starts, copy=self._like.writable))
        lengths = [
            [None] * self._count if each is None else _cut(each, bounds.bags)
            for each, bounds in zip(merged.lengths, self._bounds, strict=False)
        ]
        missing = [[0] * len(features) for _ in range(self._count)]
        positions = []
        for i, found in enumerate(merged.missing_positions or ()):
            if len(found) or self._like.list_missing:
                starts = self._bounds[i].ids
                parts = _cut(found, np.searchsorted(found, starts).tolist())
                for part, start, counts in zip(parts, starts, missing, strict=False):
                    part -= start
                    counts[i] = len(part)
                positions.append(parts)
        return [
            LookupResult(
                list(own),
                missing[i],
                merged.version,
                merged.revision,
                [each[i] for each in positions] if self._like.list_missing else None,
                [each[i] for each in lengths],
            )
            for i, own in enumerate(zip(*embeddings, strict=True))
        ]


def _join(parts: Sequence[EncodedFeature], concat: bool) -> tuple[EncodedFeature, _Bounds]:
    layouts, ids = zip(*parts, strict=True)
    id_counts, bags, sizes, lengths, weights = zip(*map(_BAGS, layouts), strict=True)
    bounds = _Bounds([0, *itertools.accumulate(id_counts)], [0, *itertools.accumulate(bags)])
    id_count, bag_count = bounds.ids[-1], bounds.bags[-1]
    if sizes.count(sizes[0]) == len(sizes):
        bag_size, all_lengths = sizes[0], b"".join(lengths)
    else:
        each = zip(lengths, sizes, bags, strict=True)
        bag_size = 0
        all_lengths = b"".join(own or size.to_bytes(4, "little") * n for own, size, n in each)
    # The model may declare the pooling "none", and only the number of rows in the reply shows that.
    # Where the ids are as many as the bags, one more empty bag keeps the two cases apart.
    if not concat and id_count == bag_count and id_counts != bags:
        all_lengths += bytes(4)
        bag_count += 1
    like, data = layouts[0], b"".join(ids)
    layout = Layout(
        like.settings,
        id_count,
        len(data),
        bag_count,
        bag_size,
        all_lengths,
        b"".join(weights),
        are_keys=like.are_keys,
    )
    return (layout, data), bounds


def _cut(array: Array, bounds: list[int], *, copy: bool = True) -> list[Array]:
    views = [array[start:end] for start, end in itertools.pairwise(bounds)]
    return list(map(np.ndarray.copy, views)) if copy else views
