"""One function for each call. It builds the request and says how to decode the reply.

Nothing here touches the network. Both clients wrap these functions as their methods, with the same
signatures and docstrings.
"""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from embag import _arrays, _score, _wire
from embag._access import Metadata
from embag._arrays import Ids
from embag._errors import FailedPreconditionError, InvalidArgumentError
from embag._feature import Feature, encode_feature, encode_ids, frame_features
from embag._lookup import LOOKUP, Lookup
from embag._results import (
    LookupResult,
    ModelInfo,
    ReduceRowsResult,
    TensorResult,
    UpdateResult,
    decode_model,
    decode_tensor,
)
from embag._score import ScoreResult, TopKResult
from embag._settings import Settings
from embag._update import RowUpdate, encode_update
from embag._wire import Message, Method, Metric, OnMissing, Reduction

Result = TypeVar("Result")
_Part = TypeVar("_Part", Feature, RowUpdate)
Query: TypeAlias = Feature | Sequence[Feature] | ArrayLike

_SCORE = Method("Score")
_GATHER = Method("Gather")
_GATHER_ND = Method("GatherND")
_REDUCE_ROWS = Method("ReduceRows")
_SAMPLE_KEYS = Method("SampleKeys")
_LIST_MODELS = Method("ListModels")
_UPDATE_ROWS = Method("UpdateRows", service="embag.v1.AdminService")
_CHECK_HEALTH = Method("Check", service="grpc.health.v1.Health")

_QUERY_TAG = _wire.tag("ScoreRequest", "query")
_OUTPUT_DTYPES = ("float32", "float16", "bfloat16", "float64")


@dataclass(slots=True)
class Call(Generic[Result]):
    method: Method
    encode: Callable[[], bytes]  # The request.
    decode: Callable[[bytes], Result]
    timeout: float | None  # None leaves it to the client.
    metadata: Metadata | None
    lookup: Lookup | None = None  # Set if the call is a Lookup, so that it can be merged.


def lookup(
    client: Settings,
    features: Iterable[Feature],
    *,
    output_dtype: DTypeLike = "float32",
    concat: bool = False,
    list_missing: bool = False,
    min_revision: int = 0,
    writable: bool = True,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[LookupResult]:
    """Pools each bag of each feature into one vector. All features read the same version.

    `concat` returns the features side by side in one array, [batch, sum of widths]. `list_missing`
    fills the result's `missing_positions`. `min_revision` needs a version, and raises
    UnavailableError if the server has applied fewer updates to it. `writable=False` saves a copy:
    the embeddings are then read-only views of the reply.
    """
    request = _request(LOOKUP, client, model, version)
    request.output_dtype = _encode_output_dtype(output_dtype)
    request.concat = _arrays.flag(concat, "concat")
    list_missing = _arrays.flag(list_missing, "list_missing")
    request.min_revision = _arrays.integer(min_revision, "min_revision", 0, 2**64 - 1)
    encoded = _encode_each(features, "features", Feature, encode_feature)
    writable = _arrays.flag(writable, "writable")
    whole = Lookup(request.SerializeToString(), encoded, request.concat, list_missing, writable)
    return Call(LOOKUP, whole.encode, whole.decode, timeout, metadata, whole)


def score(
    client: Settings,
    table: str,
    query: Query,
    candidates: Ids,
    *,
    vectors: ArrayLike | None = None,
    metric: Metric = "dot",
    bias_table: str | None = None,
    on_missing: OnMissing | None = None,
    ids_are_hashed_keys: bool = False,
    min_revision: int = 0,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[ScoreResult]:
    """Scores each candidate's row of `table` against each query.

    `query` is a Feature or a list of Features: they are pooled and added up, giving one query for
    each bag, and `vectors` is added to that sum. `query` may instead be an array, [width] or
    [queries, width]. `candidates` is one list of ids or keys for all queries, or a list for each.
    `bias_table` has width 1, and its value for a candidate is added to the score.
    """
    request = _request(_SCORE, client, model, version, table=table, bias_table=bias_table)
    _encode_scoring(query, vectors, metric, on_missing, min_revision, request)
    request.candidate_lengths = _score.encode_lists(
        candidates, "candidates", ids_are_hashed_keys, request.candidates
    )
    return _call(_SCORE, request, _score.decode_scores, timeout, metadata)


def top_k(
    client: Settings,
    table: str,
    query: Query,
    k: int,
    *,
    candidates: Ids | None = None,
    exclude: Ids | None = None,
    vectors: ArrayLike | None = None,
    metric: Metric = "dot",
    bias_table: str | None = None,
    on_missing: OnMissing | None = None,
    ids_are_hashed_keys: bool = False,
    min_revision: int = 0,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[TopKResult]:
    """Finds each query's `k` best rows, among the `candidates` or else in the whole table.

    `exclude` is one list of ids or keys for all queries, or a list for each. `ids_are_hashed_keys`
    applies to `candidates` and `exclude`. The other arguments are as in `score`.
    """
    request = _request(_SCORE, client, model, version, table=table, bias_table=bias_table)
    _encode_scoring(query, vectors, metric, on_missing, min_revision, request)
    request.top_k = _arrays.integer(k, "k", 1, 2**32 - 1)
    if candidates is not None:
        request.candidate_lengths = _score.encode_lists(
            candidates, "candidates", ids_are_hashed_keys, request.candidates
        )
    if exclude is not None:
        request.exclude_lengths = _score.encode_lists(
            exclude, "exclude", ids_are_hashed_keys, request.exclude
        )
    decode = partial(_score.decode_top_k, has_candidates=candidates is not None)
    return _call(_SCORE, request, decode, timeout, metadata)


def gather(
    client: Settings,
    table: str,
    indices: ArrayLike,
    *,
    axis: int = 0,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[TensorResult]:
    """Takes slices along one axis, as `numpy.take` and ONNX Gather do."""
    request = _request(_GATHER, client, model, version, table=table, axis=_int32(axis, "axis"))
    _encode_indices(indices, request)
    return _call(_GATHER, request, _decode_output, timeout, metadata)


def gather_nd(
    client: Settings,
    table: str,
    indices: ArrayLike,
    *,
    batch_dims: int = 0,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[TensorResult]:
    """Takes slices or elements by the coordinates along the last axis, as ONNX GatherND does."""
    request = _request(_GATHER_ND, client, model, version, table=table)
    request.batch_dims = _int32(batch_dims, "batch_dims")
    _encode_indices(indices, request)
    return _call(_GATHER_ND, request, _decode_output, timeout, metadata)


def reduce_rows(
    client: Settings,
    table: str,
    reductions: Reduction | Iterable[Reduction],
    *,
    axis: int = -1,
    rows: Ids | None = None,
    ids_are_hashed_keys: bool = False,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[ReduceRowsResult]:
    """Reduces a table along one axis, in one pass. `rows` first picks rows, by id or key."""
    request = _request(_REDUCE_ROWS, client, model, version, table=table, axis=_int32(axis, "axis"))
    names = [reductions] if isinstance(reductions, str) else reductions
    request.reductions.extend([_wire.REDUCTION.number(name) for name in names])
    if rows is not None:
        request.rows.SetInParent()  # An empty list differs from None, which means every row.
        encode_ids(_arrays.to_flat(rows, "rows", _arrays.as_ids), request.rows)
        request.rows.ids_are_hashed_keys = _arrays.flag(ids_are_hashed_keys, "ids_are_hashed_keys")

    def decode(reply: Message) -> ReduceRowsResult:
        return ReduceRowsResult(list(map(decode_tensor, reply.outputs)), reply.version)

    return _call(_REDUCE_ROWS, request, decode, timeout, metadata)


def sample_keys(
    client: Settings,
    table: str,
    count: int,
    *,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[TensorResult]:
    """Returns up to `count` keys of a keyed table, as int64. A text key comes as its hash."""
    request = _request(_SAMPLE_KEYS, client, model, version, table=table)
    request.count = _arrays.integer(count, "count", 0, 2**32 - 1)

    def decode(reply: Message) -> TensorResult:
        return TensorResult(decode_tensor(reply.keys), reply.version)

    return _call(_SAMPLE_KEYS, request, decode, timeout, metadata)


def list_models(
    client: Settings, *, timeout: float | None = None, metadata: Metadata | None = None
) -> Call[dict[str, ModelInfo]]:
    """Describes the server's models, by name."""

    def decode(reply: Message) -> dict[str, ModelInfo]:
        return {model.name: decode_model(model) for model in reply.models}

    return _call(_LIST_MODELS, _LIST_MODELS.request(), decode, timeout, metadata)


def is_serving(
    client: Settings,
    service: str = "",
    *,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[bool]:
    """Asks gRPC's health service. False while the server loads or drains."""
    request = _CHECK_HEALTH.request(service=service)
    return _call(
        _CHECK_HEALTH, request, lambda reply: reply.status == reply.SERVING, timeout, metadata
    )


def update_rows(
    client: Settings,
    updates: Iterable[RowUpdate],
    *,
    if_revision: int | None = None,
    model: str | None = None,
    version: int | None = None,
    timeout: float | None = None,
    metadata: Metadata | None = None,
) -> Call[UpdateResult]:
    """Sets, inserts and erases rows on one server, atomically. Needs the admin token.

    The client never retries an update. After UnavailableError or DeadlineExceededError, the update
    may or may not have been applied. Pass `if_revision` to make your own retry safe: it then raises
    AbortedError instead of applying the update twice.
    """
    if client._server_count > 1:
        raise FailedPreconditionError(
            f"{client.address!r} names {client._server_count} servers, and the update would reach "
            "only one; make a client for that one, or write a delta file for them all"
        )
    request = _request(_UPDATE_ROWS, client, model, version)
    if if_revision is not None:
        request.if_revision = _arrays.integer(if_revision, "if_revision", 0, 2**64 - 1)
    _encode_each(
        updates, "updates", RowUpdate, lambda each: encode_update(each, request.updates.add())
    )

    def decode(reply: Message) -> UpdateResult:
        return UpdateResult(reply.version, reply.revision)

    return _call(_UPDATE_ROWS, request, decode, timeout, metadata)


def _call(
    method: Method,
    request: Message,
    decode: Callable[[Message], Result],
    timeout: float | None,
    metadata: Metadata | None,
) -> Call[Result]:
    encode = request.SerializeToString
    return Call(method, encode, lambda reply: decode(method.parse(reply)), timeout, metadata)


def _encode_each(
    parts: Iterable[_Part], name: str, kind: type[_Part], encode: Callable[[_Part], Result]
) -> list[Result]:
    if isinstance(parts, kind):
        raise InvalidArgumentError(f"{name} is one {kind.__name__}, but must be a list of them")
    encoded = []
    for i, part in enumerate(parts):
        if not isinstance(part, kind):
            raise InvalidArgumentError(
                f"{name}[{i}] is {reprlib.repr(part)}, but must be an embag.{kind.__name__}"
            )
        try:
            encoded.append(encode(part))
        except InvalidArgumentError as error:
            named = getattr(part, "name", None)
            which = f", table {part.table!r}" if named is None else f", feature {named!r}"
            raise InvalidArgumentError(f"{name}[{i}]{which[:200]}: {error}") from None
    return encoded


def _encode_scoring(
    query: Query,
    vectors: ArrayLike | None,
    metric: Metric,
    on_missing: OnMissing | None,
    min_revision: int,
    request: Message,
) -> None:
    parts = [query] if isinstance(query, Feature) else query
    if isinstance(parts, list | tuple) and (not parts or isinstance(parts[0], Feature)):
        features = _encode_each(cast(list[Feature], parts), "query", Feature, encode_feature)
        request.MergeFromString(b"".join(frame_features(features, _QUERY_TAG)))
    elif vectors is None:
        _score.encode_vectors(cast(ArrayLike, query), "query", request.vectors)
    else:
        raise InvalidArgumentError("query is already an array, so vectors must be None")
    if vectors is not None:
        _score.encode_vectors(vectors, "vectors", request.vectors)
    request.metric = _wire.METRIC.number(metric)
    request.on_missing = _wire.ON_MISSING.number(on_missing)
    request.min_revision = _arrays.integer(min_revision, "min_revision", 0, 2**64 - 1)


def _request(
    method: Method, client: Settings, model: str | None, version: int | None, **fields: object
) -> Message:
    version = client.version if version is None else version
    return method.request(
        model=client.model if model is None else model,
        version=_arrays.integer(version, "version", 0, 2**64 - 1),
        **fields,
    )


def _int32(value: int, name: str) -> int:
    return _arrays.integer(value, name, -(2**31), 2**31 - 1)


def _encode_output_dtype(dtype: DTypeLike) -> int:
    if isinstance(dtype, str) and dtype in _OUTPUT_DTYPES:  # numpy is slow to name a type.
        return _wire.DATA_TYPE.number(dtype)
    try:
        name = np.dtype(dtype).name  # Importing ml_dtypes has taught numpy "bfloat16".
    except TypeError:
        name = None
    if dtype is None or name not in _OUTPUT_DTYPES:  # numpy would read None as float64.
        raise InvalidArgumentError(
            f"output_dtype is {dtype!r}, but must be one of {', '.join(_OUTPUT_DTYPES)}"
        )
    return _wire.DATA_TYPE.number(name)


def _encode_indices(indices: ArrayLike, request: Message) -> None:
    array = _arrays.to_indices(indices, "indices")
    request.indices = array.tobytes()
    request.indices_shape.SetInParent()  # A scalar has a shape, though it has no dimensions.
    request.indices_shape.dims.extend(array.shape)


def _decode_output(reply: Message) -> TensorResult:
    return TensorResult(decode_tensor(reply.output), reply.version)
