"""The wire contract in Python, made from the descriptors that the build writes."""

import os
from pathlib import Path
from types import SimpleNamespace

import grpc
import ml_dtypes
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("EMBAG_BUILD_DIR", ROOT / "build")).resolve()

_pool = descriptor_pool.DescriptorPool()
_files = descriptor_pb2.FileDescriptorSet.FromString(
    (BUILD_DIR / "generated/embag.protoset").read_bytes()
).file
for _file in _files:
    _pool.Add(_file)

# Every message class by its short name: pb.LookupRequest, pb.HealthCheckRequest...
pb = SimpleNamespace(
    **{
        name: message_factory.GetMessageClass(message)
        for file in _files
        for name, message in _pool.FindFileByName(file.name).message_types_by_name.items()
    }
)

# In the order of their numbers on the wire, from 1.
_INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(dtype) for dtype in ["f4", "f2", ml_dtypes.bfloat16, "f8", *_INTEGERS, "?"]]


def wire_dtype(dtype):
    return DTYPES.index(np.dtype(dtype)) + 1


def to_tensor(array):
    """The fields of a Tensor."""
    return {"dtype": wire_dtype(array.dtype), "shape": array.shape, "data": array.tobytes()}


def to_array(tensor):
    return np.frombuffer(tensor.data, DTYPES[tensor.dtype - 1]).reshape(tuple(tensor.shape))


def bearer(token):
    """A call's metadata."""
    return [("authorization", f"Bearer {token}")]


def connect(address, *options):
    usual = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(address, [*usual, *options])


def stub(channel, service):
    """The methods of the service with this full name, as attributes."""

    def bind(method):
        described = descriptor_pb2.ServiceDescriptorProto()
        method.containing_service.CopyToProto(described)
        found = described.method[method.index]
        sides = (found.client_streaming, found.server_streaming)
        kind = getattr(channel, "_".join("stream" if streams else "unary" for streams in sides))
        return kind(
            f"/{service}/{method.name}",
            request_serializer=lambda request: request.SerializeToString(),
            response_deserializer=getattr(pb, method.output_type.name).FromString,
        )

    return SimpleNamespace(**{m.name: bind(m) for m in _pool.FindServiceByName(service).methods})
