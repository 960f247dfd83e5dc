"""The Python client of embag, a gRPC service for embedding lookups.

    with embag.Client("127.0.0.1:50051") as client:
        [pooled] = client.lookup([embag.Feature("item", [[1, 2, 3], [4, 5]])]).embeddings

`embag.serve` starts a server for a notebook or a test. `embag.torch` has remote replacements for
PyTorch's layers, and `embag.export` writes model files; import those two when you need them.
"""

from embag._access import Tls
from embag._clients import AsyncClient, Client
from embag._errors import (
    AbortedError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from embag._feature import Feature, Sequence
from embag._results import (
    FeatureInfo,
    LoadFailure,
    LookupResult,
    ModelInfo,
    ReduceRowsResult,
    ShardInfo,
    TableInfo,
    TensorResult,
    UpdateResult,
    VersionInfo,
)
from embag._score import ScoreResult, TopKResult
from embag._serve import Server, ServerStartError, serve
from embag._streams import AsyncLookupStream, LookupStream
from embag._update import RowUpdate
from embag._wire import Metric, OnMissing, Pooling, Reduction

__all__ = [
    "AbortedError",
    "AsyncClient",
    "AsyncLookupStream",
    "Client",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Feature",
    "FeatureInfo",
    "InvalidArgumentError",
    "LoadFailure",
    "LookupResult",
    "LookupStream",
    "Metric",
    "ModelInfo",
    "NotFoundError",
    "OnMissing",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Pooling",
    "ReduceRowsResult",
    "Reduction",
    "ResourceExhaustedError",
    "RowUpdate",
    "ScoreResult",
    "Sequence",
    "Server",
    "ServerStartError",
    "ShardInfo",
    "TableInfo",
    "TensorResult",
    "Tls",
    "TopKResult",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UpdateResult",
    "VersionInfo",
    "serve",
]
