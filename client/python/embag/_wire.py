"""The protobuf messages, made at import from the descriptors in embag.protoset.

Generated modules would tie the package to a range of protobuf releases, and would claim the names
embag.v1.* in the process-wide pool, where a program's own generated code may want them.
"""

import functools
from importlib import resources
from typing import Any, Literal, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from embag._errors import Error, InvalidArgumentError

Pooling: TypeAlias = Literal["sum", "mean", "mean_by_count", "sqrtn", "max", "min", "prod", "none"]
OnMissing: TypeAlias = Literal["error", "skip", "default_row"]
Metric: TypeAlias = Literal["dot", "cosine"]
Reduction: TypeAlias = Literal["sum", "mean", "max", "min", "prod", "l1", "l2", "sum_square"]

Message: TypeAlias = Any  # The classes exist only at run time.

_Field = descriptor_pb2.FieldDescriptorProto
_FIXED_WIDTH = (_Field.TYPE_SFIXED64, _Field.TYPE_FIXED32, _Field.TYPE_FLOAT)


def _declare_arrays_as_bytes(file: descriptor_pb2.FileDescriptorProto) -> None:
    """On the wire, a packed fixed-width array is like `bytes`, which protobuf sets faster."""
    for message in file.message_type:
        for field in message.field:
            if field.label == _Field.LABEL_REPEATED and field.type in _FIXED_WIDTH:
                field.label = _Field.LABEL_OPTIONAL
                field.type = _Field.TYPE_BYTES


def _load() -> tuple[Any, dict[str, type[Message]]]:
    pool: Any = descriptor_pool.DescriptorPool()
    descriptors = (resources.files("embag") / "embag.protoset").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    for file in files:
        _declare_arrays_as_bytes(file)
        pool.Add(file)
    return pool, message_factory.GetMessageClassesForFiles([file.name for file in files], pool)


# Every class is kept, since protobuf 4 crashes on a field whose class has been collected.
_POOL, _CLASSES = _load()


class Method:
    """A method: its path and the classes of its messages."""

    def __init__(self, name: str, service: str = "embag.v1.EmbeddingService") -> None:
        method = _POOL.FindServiceByName(service).methods_by_name[name]
        self.path = f"/{service}/{name}"
        self.streams = name.endswith("Stream")  # Both ways. protobuf 4's descriptors do not say.
        self.request = _CLASSES[method.input_type.full_name]
        self._reply = _CLASSES[method.output_type.full_name]

    def parse(self, reply: bytes) -> Message:
        try:
            return self._reply.FromString(reply)
        except DecodeError:
            raise Error(f"the reply is not a valid {self._reply.DESCRIPTOR.name}") from None


def serialize(message: str, **fields: object) -> bytes:
    """Encodes some fields of a message. Protobuf lets such pieces be concatenated."""
    data: bytes = _CLASSES[f"embag.v1.{message}"](**fields).SerializeToString()
    return data


def tag(message: str, name: str) -> bytes:
    """Returns the wire tag of a uint32 field or of a length-delimited field."""
    field = _CLASSES[f"embag.v1.{message}"].DESCRIPTOR.fields_by_name[name]
    return varint(field.number << 3 | (0 if field.type == _Field.TYPE_UINT32 else 2))


@functools.lru_cache(maxsize=4096)
def varint(number: int) -> bytes:
    data = []
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


class Enum:
    """Translates between an enum's numbers and short names: POOLING_MEAN is "mean".

    None stands for the unspecified value, 0.
    """

    def __init__(self, name: str) -> None:
        unspecified, *values = _POOL.FindEnumTypeByName(f"embag.v1.{name}").values
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self._label = prefix.rstrip("_").lower()
        self._numbers: dict[str, int] = {
            value.name.removeprefix(prefix).lower(): value.number for value in values
        }
        self._names = {number: name for name, number in self._numbers.items()}

    def number(self, name: str | None) -> int:
        if name is None:
            return 0
        if not isinstance(name, str) or name not in self._numbers:
            raise InvalidArgumentError(
                f"{self._label} is {name!r}, but must be one of {', '.join(self._numbers)}"
            )
        return self._numbers[name]

    def name(self, number: int) -> Any:
        if number != 0 and number not in self._names:
            raise Error(
                f"the reply's {self._label} is {number}, which this client lacks; upgrade embag"
            )
        return self._names.get(number)


DATA_TYPE = Enum("DataType")
ENCODING = Enum("Encoding")
ID_MAPPING = Enum("IdMapping")
KEY_TYPE = Enum("KeyType")
METRIC = Enum("Metric")
ON_MISSING = Enum("OnMissing")
POOLING = Enum("Pooling")
REDUCTION = Enum("Reduction")
