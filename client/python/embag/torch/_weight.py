"""The `weight` attribute of a remote layer."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from embag._errors import UnimplementedError


class RemoteWeight(torch.Tensor):
    """A read-only tensor with a shape, a type and a device. Each use of its values fetches them."""

    _fetch: Callable[[], torch.Tensor]

    @staticmethod
    def make(
        shape: tuple[int, int], like: torch.Tensor, fetch: Callable[[], torch.Tensor]
    ) -> "RemoteWeight":
        weight: RemoteWeight = torch.Tensor._make_wrapper_subclass(
            RemoteWeight, shape, dtype=like.dtype, device=like.device
        )
        weight._fetch = fetch
        return weight

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.detach.default:  # Also .data, which must stay read-only.
            return cls.make(args[0].shape, args[0], args[0]._fetch)
        for i, parameter in enumerate(func._schema.arguments):
            value = args[i] if i < len(args) else kwargs.get(parameter.name)
            if isinstance(value, cls) and parameter.alias_info and parameter.alias_info.is_write:
                _refuse_write()
        return func(*_fetched(args), **{name: _fetched(value) for name, value in kwargs.items()})

    def __setitem__(self, *_: object) -> None:
        _refuse_write()

    def numpy(self, *, force: bool = False) -> Any:
        return self._fetch().numpy(force=force)

    def tolist(self) -> Any:
        return self._fetch().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"RemoteWeight(shape={tuple(self.shape)}, dtype={self.dtype})"


def _fetched(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_fetched, value))
    return value._fetch() if isinstance(value, RemoteWeight) else value


def _refuse_write() -> NoReturn:
    raise UnimplementedError("a remote layer's weight is read-only; use Client.update_rows")
