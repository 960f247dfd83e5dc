"""PyTorch's tensors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from embag.export.table import DTYPES, FLOAT8, Array, Tensor

# By the names that torch gives them too.
NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    f"torch.{dtype}": dtype for dtype in [*DTYPES.values(), *FLOAT8.values()]
}


class SubByteTensor(torch.Tensor):
    """Stands in for TorchRec's wrappers around packed rows, so that weights_only loads them."""

    @classmethod
    def __torch_dispatch__(cls, *_: object, **__: object) -> object:
        return NotImplemented


def from_torch(tensor: torch.Tensor) -> Tensor:
    """A tensor on a device comes over a block at a time."""
    kinds = {kind.__name__ for kind in type(tensor).__mro__}
    if kinds & {"UIntXTensor", SubByteTensor.__name__}:
        return from_torch(vars(tensor)["elem"])
    shape = tuple(tensor.size())
    if kinds & {"ShardedTensor", "DTensor"}:
        obstacle = "sharded; save it with torch.distributed.checkpoint, and export that folder"
    elif tensor.is_meta:
        obstacle = "on the meta device, and has no values"
    elif tensor.layout != torch.strided:
        obstacle = "sparse; export its to_dense()"
    elif tensor.is_quantized:
        return Tensor(DTYPES["F32"], shape, lambda: _dequantized(tensor), is_from_torch=True)
    elif str(tensor.dtype) not in NUMPY_TYPES:
        obstacle = f"of {tensor.dtype}, a type that the server does not support"
    else:
        dtype = NUMPY_TYPES[str(tensor.dtype)]
        values = Tensor.sliced(dtype, shape, lambda rows: to_numpy(tensor.detach()[rows]))
        return replace(values, is_from_torch=True)
    return Tensor.unreadable(shape, obstacle)


def to_numpy(tensor: torch.Tensor) -> Array:
    dtype = NUMPY_TYPES.get(str(tensor.dtype))
    if dtype is not None and (tensor.dtype == torch.bfloat16 or dtype in FLOAT8.values()):
        bits = torch.int16 if dtype.itemsize == 2 else torch.int8
        return tensor.detach().view(bits).numpy(force=True).view(dtype)
    return tensor.numpy(force=True)


def _dequantized(tensor: torch.Tensor) -> Iterator[Array]:
    """PyTorch cannot slice a tensor that has a scale for each row, so it is decoded whole."""
    return Tensor.of(to_numpy(tensor.dequantize())).blocks()
