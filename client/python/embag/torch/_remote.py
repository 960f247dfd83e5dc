"""The layers' base class: it looks tensors up, and checks that a new version still fits."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from embag._clients import Client
from embag._errors import FailedPreconditionError, UnimplementedError
from embag._feature import Feature
from embag._results import LookupResult, TableInfo
from embag.torch._tables import describe_model
from embag.torch._version import in_one_version

_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)


class RemoteModule(torch.nn.Module):
    _output_like: torch.Tensor

    def __init__(self, client: Client, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.client = client
        # A buffer, so that the output's type follows .half() and .to(dtype) as a weight's would.
        self.register_buffer("_output_like", torch.empty(0, dtype=dtype), persistent=False)
        self._relied_on: dict[tuple[str, str], object] = {}  # By table and field of TableInfo.
        self._checked_versions: set[int] = set()

    def _rely_on(self, table: TableInfo, *fields: str) -> None:
        """Makes the layer refuse a later version in which these fields of the table differ."""
        self._relied_on |= {(table.name, field): getattr(table, field) for field in fields}

    def _take_over(self, module: torch.nn.Module, device: torch.device) -> None:
        """Copies the module's mode and device, and shares its hooks so that their handles work."""
        vars(self).update({name: getattr(module, name) for name in _HOOKS})
        self.train(module.training)
        if device.type != "meta":
            self.to(device)

    def _lookup(
        self,
        features: Sequence[Feature],
        width: int,
        device: torch.device,
        *,
        concat: bool = False,
    ) -> list[torch.Tensor]:
        """`width` is that of all the features together."""
        return self._tensors(self._call(features, width, concat=concat), features, device)

    def _call(
        self, features: Sequence[Feature], width: int, *, concat: bool = False
    ) -> LookupResult:
        _check_not_tracing()
        dtype = str(self._output_like.dtype).removeprefix("torch.")
        result = in_one_version(
            self.client,
            lambda version: self.client.lookup(
                features, output_dtype=dtype, concat=concat, version=version
            ),
        )
        if (served := sum(array.shape[-1] for array in result.embeddings)) != width:
            raise _outdated(result.version, f"the width is {served}", width)
        if self._relied_on and result.version not in self._checked_versions:
            self._check_version(result.version)
        return result

    def _tensors(
        self, result: LookupResult, features: Sequence[Feature], device: torch.device
    ) -> list[torch.Tensor]:
        arrays, dtype = result.embeddings, self._output_like.dtype
        if dtype == torch.bfloat16:  # PyTorch does not know numpy's, so it crosses as bits.
            arrays = [array.view(np.int16) for array in arrays]
        outputs = [torch.from_numpy(array).view(dtype).to(device) for array in arrays]
        for feature in features:
            if isinstance(feature.weights, torch.Tensor) and feature.weights.requires_grad:
                return [_NoGradient.apply(output, feature.weights) for output in outputs]
        return outputs

    def _check_version(self, version: int) -> None:
        if self.client.version:  # A pinned version cannot change.
            return
        model = describe_model(self.client)
        if model.version != version:  # In a rollout, another replica may answer. Ask again later.
            return
        for (table, field), expected in self._relied_on.items():
            if (value := getattr(model.tables[table], field)) != expected:
                raise _outdated(version, f"table {table!r} has the {field} {value!r}", expected)
        self._checked_versions.add(version)


class _NoGradient(torch.autograd.Function):
    """Raises in backward. Otherwise learned per-sample weights would silently stop training."""

    @staticmethod
    def forward(_: Any, output: torch.Tensor, __: torch.Tensor) -> torch.Tensor:
        return output.clone()

    @staticmethod
    def backward(*_: Any) -> None:
        raise UnimplementedError(
            "a remote layer passes no gradient to its per-sample weights; detach them, or look "
            "the rows up with embag.torch.Embedding and pool them yourself"
        )


def _outdated(version: int, found: str, expected: object) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"in version {version} {found}, but the layer was made for {expected!r}; make the layer "
        "again, or pin its client to a version"
    )


def _check_not_tracing() -> None:
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    # Each of these exists only in some releases of PyTorch.
    if getattr(torch.jit, "is_tracing", bool)() or getattr(fx, "get_proxy_mode", bool)():
        raise UnimplementedError(
            "a remote layer cannot be traced, since the trace would hold one reply as a constant; "
            "trace the part of the model that follows it"
        )
