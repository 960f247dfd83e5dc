"""The Feature that callers build, and its encoding as protobuf bytes."""

import functools
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from embag import _arrays, _wire
from embag._arrays import Array, Bags, Ids
from embag._containers import MAX_ELEMENTS
from embag._errors import InvalidArgumentError
from embag._wire import Message, OnMissing, Pooling, varint

_MAX_LENGTH = 2**32 - 1
_PLAIN_TYPES = frozenset([str, int, bool, type(None)])  # Their values never change.
_INT64 = np.dtype("<i8")
_IDS, _LENGTHS, _BAG_SIZE, _WEIGHTS = (
    _wire.tag("Feature", name) for name in ["ids", "lengths", "bag_size", "weights"]
)


@dataclass(frozen=True)
class Sequence:
    """Truncates each bag to `length` ids, after dropping its padding ids.

    With the pooling "none", the result is then [batch, length, width], padded with zeros.
    """

    length: int
    _: KW_ONLY
    keep_last: bool = False  # Of a longer bag, keep the last ids and not the first.
    pad_front: bool = False  # Put the zeros before a shorter bag's rows and not after them.


@dataclass(frozen=True, eq=False)
class Feature:
    """A batch of bags of ids for one table. Its fields are checked when it is used in a call.

    Give a table, as in Feature("item", ids), or one of the model's named features, as in
    Feature(name="history", ids=ids).

    Attributes:
        ids: Integers of any type, or text keys as str or bytes. Either a sequence of bags, or a
            2-D array with a bag in each row, or flat with one of `lengths`, `offsets` and
            `bag_size`. The pooling "none" needs no bags.
        lengths: The number of ids in each bag.
        offsets: Where each bag starts, from 0.
        include_last_offset: Required with `offsets`: whether a last one marks the end of the ids.
        weights: One for each id, flat or shaped as `ids`.
        pooling, padding_id, on_missing, sequence: If None, the named feature's setting applies, or
            else the table's.
        normalize: Scale each result row to unit length.
        shared: With `concat`: one bag, pooled once and repeated in every row.
        ids_are_hashed_keys: `ids` are text keys already hashed, with XXH3-64 and seed 0.
    """

    table: str | None = None
    ids: Ids | None = None
    _: KW_ONLY
    name: str | None = None
    lengths: ArrayLike | None = None
    offsets: ArrayLike | None = None
    include_last_offset: bool | None = None
    bag_size: int | None = None
    weights: ArrayLike | None = None
    pooling: Pooling | None = None
    padding_id: int | None = None
    on_missing: OnMissing | None = None
    normalize: bool = False
    shared: bool = False
    ids_are_hashed_keys: bool = False
    sequence: Sequence | None = None


_FIELDS = frozenset(field.name for field in fields(Feature))
_set_all_fields = Feature.__init__


@functools.wraps(_set_all_fields)
def _set_given_fields(self: Feature, table: Any = None, ids: Any = None, **given: Any) -> None:
    """Sets only the given fields, and leaves the defaults to the class attributes.

    The dataclass's own __init__ sets every field, which takes longer than encoding the feature.
    """
    if type(self) is not Feature or (given and not _FIELDS.issuperset(given)):
        # A subclass may have attributes of its own, and an unknown field gets the usual TypeError.
        return _set_all_fields(self, table, ids, **given)
    given["table"], given["ids"] = table, ids
    object.__setattr__(self, "__dict__", given)


Feature.__init__ = _set_given_fields  # type: ignore[method-assign]


class Layout:
    """A checked, encoded feature without its ids, which take `id_bytes` bytes. Immutable.

    Attributes:
        settings: The serialised fields that do not describe the bags.
        are_keys: Whether the ids are text keys, each encoded as a field, and not one array.
        bag_size: 0 if the bags are given by `lengths`, or not at all.
        header: The bytes between the feature's field tag and its ids.
        merge_key: Equal for features that can be merged. None if this one cannot be merged.
    """

    def __init__(
        self,
        settings: bytes,
        id_count: int,
        id_bytes: int,
        bags: int,
        bag_size: int,
        lengths: bytes = b"",
        weights: bytes = b"",
        *,
        are_keys: bool = False,
        can_merge: bool = False,
    ) -> None:
        self.settings, self.id_count, self.are_keys = settings, id_count, are_keys
        self.bags, self.bag_size, self.lengths, self.weights = bags, bag_size, lengths, weights
        self.merge_key = (settings, are_keys, not bags, not weights) if can_merge else None
        head = settings
        if bag_size:
            head += _BAG_SIZE + varint(bag_size)
        if lengths:
            head += _LENGTHS + varint(len(lengths)) + lengths
        if weights:
            head += _WEIGHTS + varint(len(weights)) + weights
        if id_count and not are_keys:
            head += _IDS + varint(id_bytes)
        self.header = varint(len(head) + id_bytes) + head


EncodedFeature: TypeAlias = tuple[Layout, bytes]  # With its ids.


def encode_feature(feature: Feature) -> EncodedFeature:
    ids = feature.ids
    if (
        type(feature) is Feature
        and type(ids) is np.ndarray
        and ids.ndim == 2
        and ids.dtype is _INT64
    ):
        others = feature.__dict__.copy()
        del others["ids"]
        try:
            return _layout_of_matrix(ids.shape, **others), ids.tobytes()
        except (TypeError, ValueError):  # A memoryview's hash raises the second.
            pass
    return _encode_any(feature)


@functools.lru_cache(maxsize=4096, typed=True)
def _layout_of_matrix(shape: tuple[int, ...], **others: Any) -> Layout:
    """The cached fast path for the usual feature: an int64 array with a bag in each row.

    Raises TypeError if the feature needs the general path. The cache raises the same for an
    unhashable field, such as a list.
    """
    feature, count = Feature(**others), shape[0] * shape[1]
    arrays = feature.lengths, feature.offsets, feature.bag_size, feature.weights
    is_plain = _PLAIN_TYPES.issuperset(map(type, others.values())) and set(arrays) == {None}
    if not is_plain or not 0 < count < MAX_ELEMENTS:
        raise TypeError
    return Layout(
        _encode_settings(feature),
        count,
        8 * count,
        shape[0],
        shape[1],
        can_merge=not feature.shared,
    )


def _encode_any(feature: Feature) -> EncodedFeature:
    settings = _encode_settings(feature)
    given = _arrays.to_bags(feature.ids, "ids", _arrays.as_ids)
    values, lengths, count = given.values, _lengths(feature, given), len(given.values)
    if feature.bag_size is not None:
        bag_size = _arrays.integer(feature.bag_size, "bag_size", 1, _MAX_LENGTH)
        bags, bags_fit = count // bag_size, count > 0 and count % bag_size == 0
    elif lengths is None:
        bag_size, bags, bags_fit = 0, 0, True
    else:
        # An empty batch gets a bag size, since a sequence must not take it for no bags at all.
        bag_size, bags = int(not len(lengths) and not count), len(lengths)
        bags_fit = bags > 0 and (feature.lengths is None or int(lengths.sum()) == count)
    are_keys = values.dtype == object
    data = _wire.serialize("Feature", keys=values.tolist()) if are_keys else values.tobytes()
    layout = Layout(
        settings,
        count,
        len(data),
        bags,
        bag_size,
        b"" if lengths is None else lengths.astype("<u4").tobytes(),
        b"" if feature.weights is None else _weights(feature, Bags(values, lengths)).tobytes(),
        are_keys=are_keys,
        # Merged with other bags, bags that do not match their ids could pass the server's check.
        can_merge=bags_fit and not feature.shared,
    )
    return layout, data


def frame_features(features: list[EncodedFeature], tag: bytes) -> list[bytes]:
    """Returns the byte strings that, joined, make a repeated field of these features."""
    pieces: list[bytes] = []
    for layout, ids in features:
        pieces += tag, layout.header, ids
    return pieces


def _encode_settings(feature: Feature) -> bytes:
    if feature.name is None:
        if not isinstance(feature.table, str):
            raise InvalidArgumentError("the table must be a name, as in Feature(table, ids)")
    elif feature.table is not None or not isinstance(feature.name, str) or not feature.name:
        raise InvalidArgumentError(
            "a named feature has a name and no table, as in Feature(name=name, ids=ids)"
        )
    padding_id = feature.padding_id
    if padding_id is not None:
        padding_id = _arrays.integer(padding_id, "padding_id", -(2**63), 2**64 - 1)
        padding_id = _arrays.signed_bits(padding_id)
    return _wire.serialize(
        "Feature",
        table=feature.table,
        name=feature.name,
        padding_id=padding_id,
        sequence=None if feature.sequence is None else _sequence_fields(feature.sequence),
        pooling=_wire.POOLING.number(feature.pooling),
        on_missing=_wire.ON_MISSING.number(feature.on_missing),
        normalize=_arrays.flag(feature.normalize, "normalize"),
        shared=_arrays.flag(feature.shared, "shared"),
        ids_are_hashed_keys=_arrays.flag(feature.ids_are_hashed_keys, "ids_are_hashed_keys"),
    )


def _sequence_fields(sequence: Sequence) -> dict[str, int]:
    if not isinstance(sequence, Sequence):
        raise InvalidArgumentError("sequence must be an embag.Sequence, as in Sequence(50)")
    return {
        "length": _arrays.integer(sequence.length, "sequence.length", 1, _MAX_LENGTH),
        "keep_last": _arrays.flag(sequence.keep_last, "keep_last"),
        "pad_front": _arrays.flag(sequence.pad_front, "pad_front"),
    }


def encode_ids(ids: Array, message: Message) -> None:
    """Fills a message's `ids` or its `keys` from what `as_ids` returned."""
    if ids.dtype == object:
        message.keys.extend(ids.tolist())
    else:
        message.ids = ids.tobytes()


def _lengths(feature: Feature, ids: Bags) -> Array | None:
    ways = {
        "nested or 2-D ids": ids.lengths,
        "lengths": feature.lengths,
        "offsets": feature.offsets,
        "bag_size": feature.bag_size,
    }
    given = [way for way, value in ways.items() if value is not None]
    if len(given) > 1:
        raise InvalidArgumentError(f"both {given[0]} and {given[1]} give the bags; use only one")
    if feature.offsets is not None:
        offsets = _arrays.to_flat(feature.offsets, "offsets", _arrays.as_int64)
        return _lengths_of_offsets(offsets, len(ids.values), feature.include_last_offset)
    if feature.lengths is None:
        return ids.lengths
    lengths = _arrays.to_flat(feature.lengths, "lengths", _arrays.as_int64)
    if len(lengths):
        position = int(lengths.view("<u8").argmax())  # As unsigned, a negative one is the largest.
        _arrays.integer(int(lengths[position]), f"lengths[{position}]", 0, _MAX_LENGTH)
    return lengths


def _lengths_of_offsets(offsets: Array, ids: int, include_last_offset: bool | None) -> Array:
    if include_last_offset is None:
        # [0, 2] over two ids is one bag under one convention, and two under the other.
        raise InvalidArgumentError(
            "offsets need include_last_offset: True if the last one marks the end of the ids, "
            "False if it starts the last bag"
        )
    include_last_offset = _arrays.flag(include_last_offset, "include_last_offset")
    if len(offsets) == 0:
        if ids or include_last_offset:
            raise InvalidArgumentError(f"offsets is empty, but must start with 0 ({ids} ids)")
        return offsets
    if offsets[0] != 0:
        raise InvalidArgumentError(f"offsets[0] is {offsets[0]}, but must be 0")
    decreases = offsets[1:] < offsets[:-1]
    if np.count_nonzero(decreases):
        i = int(decreases.argmax()) + 1
        raise InvalidArgumentError(
            f"offsets[{i}] is {offsets[i]}, after {offsets[i - 1]}; offsets must not decrease"
        )
    if offsets[-1] > ids:
        raise InvalidArgumentError(f"the last offset is {offsets[-1]}, but there are {ids} ids")
    if not include_last_offset:
        offsets = np.concatenate((offsets, [ids]))
    elif offsets[-1] < ids:
        raise InvalidArgumentError(
            f"the offsets stop at {offsets[-1]}, short of the {ids} ids; if the last one starts "
            "a bag, set include_last_offset=False"
        )
    return offsets[1:] - offsets[:-1]


def _weights(feature: Feature, ids: Bags) -> Array:
    weights = _arrays.to_bags(feature.weights, "weights", _arrays.as_weights)
    # The server checks this too, but cannot tell an empty array from none.
    if len(weights.values) != len(ids.values):
        raise InvalidArgumentError(
            f"there are {len(weights.values)} weights for {len(ids.values)} ids"
        )
    if weights.lengths is not None:
        if ids.lengths is not None:
            alike = np.array_equal(weights.lengths, ids.lengths)
        else:
            alike = feature.bag_size is None or bool((weights.lengths == feature.bag_size).all())
        if not alike:
            raise InvalidArgumentError("the bags of weights differ in length from those of ids")
    return weights.values
