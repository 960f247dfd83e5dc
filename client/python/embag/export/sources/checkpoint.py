"""The files that torch.save writes. No code in them is ever run."""

import math
import pickle
import re
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch

from embag.export.errors import ExportError
from embag.export.sources.arrays import flatten
from embag.export.sources.pickles import Record, Unpickler
from embag.export.sources.pytorch import SubByteTensor
from embag.export.table import Source, Tensor

_SUB_BYTE_TYPES = [f"torchrec.tensor_types.UInt{bits}Tensor" for bits in [4, 2]]
_BUILDERS = [f"torch._utils._rebuild_{kind}" for kind in ["tensor_v2", "tensor_v3", "qtensor"]]


def read_checkpoint(path: Path) -> Source:
    try:
        state = load(path)
    except pickle.UnpicklingError:
        state = _Rebuilder().rebuild(_load_records(path))
    return Source.of(flatten(state, is_trusted=False))


def load(file: Path | IO[bytes]) -> object:
    """Raises UnpicklingError unless the file holds only tensors and plain containers."""
    if torch.__version__ < "2.6":  # CVE-2025-32434
        raise ExportError(
            "a checkpoint can run code in spite of weights_only in "
            f"PyTorch {torch.__version__}; upgrade to 2.6 or later"
        )
    if isinstance(file, Path) and not zipfile.is_zipfile(file):
        raise pickle.UnpicklingError("weights_only does not load the format from before 1.6")
    stand_ins: list[Any] = [(SubByteTensor, name) for name in _SUB_BYTE_TYPES]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(file, "cpu", weights_only=True, mmap=isinstance(file, Path))


class _Storage(Record):
    """Wraps a real storage, so that the pickle cannot call its methods."""


class _StorageUnpickler(Unpickler):
    def load(self) -> Any:
        if load_storage := getattr(self, "persistent_load", None):  # PyTorch has set it.

            def load_only_storage(saved: Any) -> Any:
                if saved[0] != "storage":
                    return saved[1]  # Before version 1.6, a module's class came with its source.
                is_untyped = isinstance(saved[1], type)  # The others are PyTorch's own stand-ins.
                kind = torch.UntypedStorage if is_untyped else saved[1]
                return _Storage(load_storage(("storage", kind, *saved[2:])))

            self.persistent_load = load_only_storage  # type: ignore[method-assign]
        return super().load()


def _load_records(path: Path) -> object:
    """Loads a checkpoint with an inert Record in place of each object. PyTorch reads the data."""
    is_zip = zipfile.is_zipfile(path)
    if not is_zip and tarfile.is_tarfile(path):  # PyTorch would unpack it.
        raise ExportError("it is a tar archive; unpack it with tar -xf")
    inert = SimpleNamespace(
        __name__="inert",
        Unpickler=_StorageUnpickler,
        load=lambda file, **options: Unpickler(file, **options).load(),
    )
    return torch.load(path, "cpu", inert, weights_only=False, mmap=is_zip)


class _Rebuilder:
    """Turns records back into tensors and containers. Other objects are dropped."""

    def __init__(self) -> None:
        # A pickle can hold a container many times over, or inside itself.
        self._done: dict[int, Any] = {}

    def rebuild(self, value: Any) -> Any:
        if not isinstance(value, Record | dict | list | tuple):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = None
            if isinstance(value, dict):
                result: Any = {key: self.rebuild(item) for key, item in value.items()}
            elif isinstance(value, Record):
                result = self._from_record(value)
            else:
                result = [self.rebuild(item) for item in value]
            self._done[id(value)] = result
        return self._done[id(value)]

    def _from_record(self, record: Record) -> Any:
        name, arguments = type(record).__name__, record.arguments
        if name == "torch._tensor._rebuild_from_type_v2":
            if arguments[1].__name__ in ("torch.Tensor", "torch.nn.parameter.Parameter"):
                name, arguments = arguments[0].__name__, arguments[2]
        elif name.startswith("torch._utils._rebuild_parameter"):
            return self.rebuild(arguments[0])
        if name in _BUILDERS:
            return self._tensor(name.rpartition(".")[2], arguments)
        if re.fullmatch(r"numpy\..*\._(reconstruct|frombuffer)", name):
            shape = tuple(record.state[1] if record.state else arguments[2])
            return Tensor.unreadable(shape, "a pickled numpy array; save it as a tensor")
        if re.fullmatch(r"numpy\..*\.scalar", name):
            return math.nan  # Only that it is a number matters.
        if name == "collections.OrderedDict" and arguments:  # As Python 2 wrote it.
            return {key: self.rebuild(item) for key, item in arguments[0]}
        if record.items:
            return self.rebuild(record.items)
        if name.startswith("torch._utils.") or _holds_storage([arguments, record.state]):
            return Tensor.unreadable(
                (0, 0),
                f"a pickled {name}, which only its own code can load; if you trust the file, "
                "load it yourself and pass the module or its state dict to embag.export.export",
            )
        return None

    def _tensor(self, builder: str, arguments: tuple[Any, ...]) -> Any:
        """Calls one of PyTorch's builders, as weights_only would, but without hooks."""
        storage, offset, shape, strides, *rest = arguments
        if builder == "_rebuild_qtensor":
            scheme, *parameters = rest[0]
            rest = [(_constant(scheme, torch.qscheme), *map(self.rebuild, parameters)), False, {}]
        elif builder == "_rebuild_tensor_v3":
            rest = [False, {}, _constant(rest[2], torch.dtype), *rest[3:]]
        else:
            rest = [False, {}, *rest[2:]]
        return getattr(torch._utils, builder)(storage.arguments[0], offset, shape, strides, *rest)


def _constant(stand_in: type, kind: type) -> object:
    constant = vars(torch).get(stand_in.__name__.removeprefix("torch."))
    if not isinstance(constant, kind):
        raise ExportError(f"a tensor has an unknown {kind.__name__}")
    return constant


def _holds_storage(values: Iterable[Any]) -> bool:
    seen, waiting = set(), list(values)
    while waiting:
        if isinstance(value := waiting.pop(), _Storage):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Record):
                waiting += [value.arguments, value.items, value.state]
            elif isinstance(value, dict | list | tuple):
                waiting += value.values() if isinstance(value, dict) else value
    return False
