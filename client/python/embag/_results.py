"""What calls return. Every array is aligned and in C order, and is a copy by default."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes
import numpy as np

from embag import _wire
from embag._arrays import Array
from embag._errors import Error
from embag._feature import Sequence
from embag._wire import Message, OnMissing, Pooling


@dataclass(frozen=True, eq=False)
class LookupResult:
    embeddings: list[Array]  # [batch, width] for each feature, or one array under `concat`.
    missing: list[int]  # For each feature, how many of its ids the table lacks.
    version: int  # The version that every feature read.
    revision: int  # How many updates have been applied to that version.
    # With `list_missing`: for each feature, the positions of the missing ids in its flat ids.
    missing_positions: list[Array] | None = None
    # Empty unless some feature has a sequence. Otherwise, for each feature: how many ids of each
    # bag were kept, or None if the feature has no sequence.
    lengths: list[Array | None] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class TensorResult:
    output: Array
    version: int


@dataclass(frozen=True, eq=False)
class ReduceRowsResult:
    outputs: list[Array]  # One for each reduction.
    version: int


@dataclass(frozen=True)
class UpdateResult:
    version: int
    revision: int  # One more than before the call.


@dataclass(frozen=True)
class TableInfo:
    """A setting is None where the model's file declares none."""

    name: str
    shape: tuple[int, ...]  # A quantised table shows its columns, not its bytes.
    dtype: np.dtype[Any]  # float32 for a quantised table.
    encoding: Literal["plain", "rowwise_uint8", "rowwise_uint4", "rowwise_uint2"]
    resident_bytes: int
    device: str
    pooling: Pooling | None
    padding_id: int | None
    on_missing: OnMissing | None
    has_default_row: bool
    keyed: bool
    key_type: Literal["int", "text"] | None
    id_mapping: Literal["mod", "mod_unsigned", "farmhash"] | None
    pooling_unknown: bool = False  # If true, a feature with bags of several ids must name one.
    hash_mask: str | None = None  # With "farmhash": the only key that maps to row 0.


@dataclass(frozen=True)
class FeatureInfo:
    """One of a model's named features. A setting is None if the table's setting applies."""

    name: str
    table: str
    pooling: Pooling | None = None
    padding_id: int | None = None
    on_missing: OnMissing | None = None
    normalize: bool = False
    sequence: Sequence | None = None


@dataclass(frozen=True)
class VersionInfo:
    version: int
    revision: int
    fingerprint: str


@dataclass(frozen=True)
class LoadFailure:
    """A version or delta file that failed to load. The server keeps retrying it."""

    version: int
    delta: int | None  # The number of the delta file that failed, or None if the version did.
    message: str


@dataclass(frozen=True)
class ShardInfo:
    index: int  # From 0.
    count: int


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: int  # The current version, which the other fields describe.
    loaded_versions: tuple[int, ...]
    revision: int
    fingerprint: str
    tables: Mapping[str, TableInfo]
    versions: tuple[VersionInfo, ...] = ()  # One for each of `loaded_versions`.
    failures: tuple[LoadFailure, ...] = ()
    shard: ShardInfo | None = None
    features: Mapping[str, FeatureInfo] = field(default_factory=dict)


def decode_tensor(tensor: Message) -> Array:
    dtype, shape, data = decode_dtype(tensor.dtype), tuple(tensor.shape), tensor.data
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise Error(f"the reply has {len(data)} bytes for {dtype} of the shape {shape}")
    return np.ndarray(shape, dtype, data).copy()


def decode_model(model: Message) -> ModelInfo:
    return ModelInfo(
        name=model.name,
        version=model.version,
        loaded_versions=tuple(model.loaded_versions),
        revision=model.revision,
        fingerprint=model.fingerprint,
        tables={table.name: _decode_table(table) for table in model.tables},
        versions=tuple(VersionInfo(v.version, v.revision, v.fingerprint) for v in model.versions),
        failures=tuple(LoadFailure(f.version, f.delta or None, f.message) for f in model.failures),
        shard=ShardInfo(model.shard.index, model.shard.count) if model.HasField("shard") else None,
        features={feature.name: _decode_feature(feature) for feature in model.features},
    )


def _decode_feature(feature: Message) -> FeatureInfo:
    given = feature.sequence
    sequence = Sequence(given.length, keep_last=given.keep_last, pad_front=given.pad_front)
    return FeatureInfo(
        name=feature.name,
        table=feature.table,
        pooling=_wire.POOLING.name(feature.pooling),
        padding_id=feature.padding_id if feature.HasField("padding_id") else None,
        on_missing=_wire.ON_MISSING.name(feature.on_missing),
        normalize=feature.normalize,
        sequence=sequence if feature.HasField("sequence") else None,
    )


def _decode_table(table: Message) -> TableInfo:
    return TableInfo(
        name=table.name,
        shape=tuple(table.shape),
        dtype=decode_dtype(table.dtype),
        encoding=_wire.ENCODING.name(table.encoding),
        resident_bytes=table.resident_bytes,
        device=table.device,
        pooling=_wire.POOLING.name(table.pooling),
        padding_id=table.padding_id if table.HasField("padding_id") else None,
        on_missing=_wire.ON_MISSING.name(table.on_missing),
        has_default_row=table.has_default_row,
        keyed=table.keyed,
        key_type=_wire.KEY_TYPE.name(table.key_type),
        id_mapping="farmhash" if table.farmhash else _wire.ID_MAPPING.name(table.id_mapping),
        pooling_unknown=table.pooling_unknown,
        hash_mask=table.hash_mask if table.HasField("hash_mask") else None,
    )


@functools.cache
def decode_dtype(number: int) -> np.dtype[Any]:
    name = _wire.DATA_TYPE.name(number)
    if name is None:
        raise Error("the reply has a tensor without a type")
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    return dtype
