"""Makes all the lookups of one `forward` read the same version.

PyTorch does not tell a layer which model call it is part of, so the layer walks up the call stack.
It stores the version in the outermost `forward`'s frame, so the record disappears when that call
returns or raises.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, TypeVar

import torch

from embag._clients import Client
from embag._errors import AbortedError, NotFoundError, UnavailableError
from embag._results import LookupResult

_Model = TypeVar("_Model", bound=torch.nn.Module)

_CALL = "_call_impl"  # Module's method that runs the hooks and `forward`.
_FRAME_KEY = "embag.forward"  # No variable can have this name.
_MAX_REPEATS = 3


@dataclass
class _Forward:
    repeater: torch.nn.Module | None  # The outermost module, if its hook will repeat the call.
    versions: dict[tuple[str, str], int] = field(default_factory=dict)  # By address and model.
    lost: AbortedError | None = None  # Set once the lookups have read two versions.


def repeat_after_swap(model: _Model) -> _Model:
    """Makes `model(...)` start again if the server unloads its version in the middle of the call.

    Without this, such a call raises AbortedError. `replace_embeddings` already does it. Returns
    `model`.
    """
    if _repeat not in model._forward_hooks.values():
        model.register_forward_hook(_repeat, prepend=True, with_kwargs=True)
    return model


def in_one_version(client: Client, lookup: Callable[[int | None], LookupResult]) -> LookupResult:
    """Calls `lookup` with the version that this `forward` has read so far, if any."""
    forward = None if client.version else _current_forward()
    if forward is None:
        return lookup(None)
    model = client.address, client.model
    version = forward.versions.get(model)
    try:
        result = lookup(version)
    except (NotFoundError, UnavailableError):  # The server may have unloaded the version.
        if version is None:
            raise
        result = lookup(None)
    forward.versions[model] = result.version
    if version not in (None, result.version):
        hint = (
            "" if forward.repeater is not None else "use embag.torch.repeat_after_swap(model), or "
        )
        forward.lost = AbortedError(
            f"this forward began with version {version}, but the server now has {result.version}; "
            f"call the model again, or {hint}start the server with --keep-versions=2"
        )
        if forward.repeater is None:
            raise forward.lost
    return result


def _repeat(model: torch.nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
    forward = _current_forward()
    if forward is None or forward.repeater is not model:
        return output
    for _ in range(_MAX_REPEATS):
        if forward.lost:
            forward.lost = None
            output = model.forward(*args, **kwargs)
    forward.repeater = None  # Lookups in the model's later hooks cannot be repeated.
    if forward.lost:
        raise forward.lost
    return output


def _current_forward() -> _Forward | None:
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in (_CALL, "forward"):
            frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        variables = frame.f_locals
        if isinstance(module := variables.get("self"), torch.nn.Module):
            if _FRAME_KEY not in variables:
                module = getattr(module, "_orig_mod", module)  # Within torch.compile's.
                repeats = (
                    frame.f_code.co_name == _CALL and _repeat in module._forward_hooks.values()
                )
                variables[_FRAME_KEY] = _Forward(module if repeats else None)
            forward: _Forward = variables[_FRAME_KEY]
            return forward
    return None
