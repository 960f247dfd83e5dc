"""What the layers share: their tables' descriptions, and lookups in tensors."""

import difflib
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from embag._clients import Client
from embag._errors import InvalidArgumentError, NotFoundError
from embag._feature import Feature
from embag._results import ModelInfo, TableInfo
from embag._wire import Pooling


class RemoteModule(torch.nn.Module):
    _output_like: torch.Tensor

    def __init__(self, client: Client, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.client = client
        # A buffer, so that the output's type follows .half() and .to(dtype) as a weight's would.
        self.register_buffer("_output_like", torch.empty(0, dtype=dtype), persistent=False)

    def _lookup(
        self, features: Sequence[Feature], device: torch.device, *, concat: bool = False
    ) -> list[torch.Tensor]:
        dtype = self._output_like.dtype
        name = str(dtype).removeprefix("torch.")
        arrays = self.client.lookup(features, output_dtype=name, concat=concat).embeddings
        if dtype == torch.bfloat16:  # PyTorch does not know numpy's, so it crosses as bits.
            arrays = [array.view(np.int16) for array in arrays]
        return [torch.from_numpy(array).view(dtype).to(device) for array in arrays]


def describe_model(client: Client) -> ModelInfo:
    if not isinstance(client, Client):
        raise TypeError(f"a layer needs an embag.Client, but got {type(client).__name__}")
    models = client.list_models()
    if not client.model and len(models) != 1:
        raise InvalidArgumentError(
            f"the server has {len(models)} models; make the client with model= one of {[*models]}"
        )
    model = models.get(client.model or next(iter(models)))
    if model is None:
        raise _not_found("the server", "model", client.model, models)
    return model


def describe_tables(client: Client, names: Iterable[str]) -> list[TableInfo]:
    """Describes these tables of the client's model."""
    model = describe_model(client)
    try:
        return [model.tables[name] for name in names]
    except KeyError as error:
        raise _not_found(f"model {model.name!r}", "table", error.args[0], model.tables) from None


def width_of(table: TableInfo) -> int:
    if len(table.shape) not in (1, 2):
        raise InvalidArgumentError(
            f"table {table.name!r} has the shape {table.shape}, but a layer needs [rows, width]"
        )
    return table.shape[1] if len(table.shape) == 2 else 1


def check_width(table: TableInfo, width: int) -> None:
    if width_of(table) != width:
        raise InvalidArgumentError(
            f"table {table.name!r} has the width {width_of(table)}, but the layer has {width}"
        )


def pooling_of(table: TableInfo, asked: Pooling | None, way_out: str) -> Pooling:
    pooling = asked or table.pooling
    if pooling is None:
        # PyTorch's default is the mean and the server's is the sum: either guess could be wrong.
        raise InvalidArgumentError(f"table {table.name!r} declares no pooling; {way_out}")
    return pooling


def _not_found(owner: str, kind: str, name: str, names: Iterable[str]) -> NotFoundError:
    nearest = difflib.get_close_matches(name, names, n=5, cutoff=0)
    return NotFoundError(f"{owner} has no {kind} {name!r}; the nearest names are {nearest}")
