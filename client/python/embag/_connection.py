"""A client's gRPC channels, and the wrappers that make blocking and async methods of `_calls`."""

import copy
import dataclasses
import functools
import pickle
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, cast

import grpc

from embag import _access, _fork
from embag._access import Metadata
from embag._calls import Call, Result
from embag._errors import FailedPreconditionError, from_status
from embag._lookup import LOOKUP
from embag._merging import Merger
from embag._settings import Settings
from embag._wire import Method

_Arguments = ParamSpec("_Arguments")
_Prepare: TypeAlias = Callable[Concatenate[Settings, _Arguments], Call[Result]]


class Channel:
    """An open gRPC channel, with its token. `module` is grpc or grpc.aio."""

    def __init__(self, settings: Settings, module: Any) -> None:
        _fork.process.check_can_connect()
        settings._check_token_stays_secret()
        self._bearer = _access.Bearer(settings.token, settings.token_file)
        self._stubs: dict[Method, Any] = {}
        address, tls, options = settings.address, settings.tls, settings._grpc_options()
        if tls:
            credentials = _access.credentials(_access.Tls() if tls is True else tls)
            self._channel = module.secure_channel(address, credentials, options)
        else:
            self._channel = module.insecure_channel(address, options)
        _fork.process.note_channel()

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    def prepare(self, method: Method) -> tuple[Any, Any]:
        """Returns the method's stub, and the metadata to call it with."""
        if method not in self._stubs:
            make = self._channel.stream_stream if method.streams else self._channel.unary_unary
            self._stubs[method] = make(method.path)
        return self._stubs[method], self._bearer.metadata()

    def close(self) -> Any:
        """Under asyncio, returns an awaitable."""
        channel, self._channel, self._stubs = self._channel, None, {}
        return channel.close()


class Connection(Settings):
    """Opens a channel at the first call in each process, and under asyncio in each event loop."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()  # Guards the two below, and the channels' stubs.
        self._channels: dict[Any, Any] = {}  # Client and AsyncClient store different values.
        self._closed = False
        self._merger = Merger()
        _fork.process.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, pickled or not, has the same settings and connects by itself."""
        if self.token is not None:
            raise pickle.PicklingError(
                "a pickle of this client, or of a layer that uses it, would hold its token; "
                "make the client with token_file in place of token"
            )
        return self._arguments()

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self.__post_init__()

    def __copy__(self) -> "Connection":
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> "Connection":
        """Unlike a pickle, a copy stays in this process, so it keeps the token."""
        other = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(self._arguments(), memo))
        return other

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def _settings(self) -> Settings:
        return self

    def _send(self, call: Call[Any]) -> Any:
        """Returns the reply's bytes, or under asyncio an awaitable of them."""
        timeout = self._grpc_timeout(call.timeout)
        return self._start(call.method, call.encode(), timeout, call.metadata)

    def _send_lookup(self, request: bytes, timeout: float | None) -> Any:
        return self._start(LOOKUP, request, timeout)

    def _start(
        self, method: Method, request: Any, timeout: float | None, own: Metadata | None = None
    ) -> Any:
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the client is closed; make a new one")
            stub, metadata = self._find_or_open().prepare(method)
        if own is not None:
            metadata += _access.check_metadata(own)
        return stub(request, timeout=timeout, metadata=metadata, wait_for_ready=self.wait_for_ready)

    def _find_or_open(self) -> Channel:
        """Returns the channel for this caller. The lock must be held."""
        raise NotImplementedError

    def _stop_calls(self) -> dict[Any, Any]:
        """Refuses further calls, and returns the channels for the caller to close."""
        with self._lock:
            channels, self._channels, self._closed = self._channels, {}, True
            return channels

    def _before_fork(self) -> None:
        pass

    def _disown(self) -> object:
        channels, self._channels, self._lock = self._channels, {}, threading.Lock()
        self._merger = Merger()  # The old one's waiting threads exist only in the parent.
        return channels


class _Caller(Protocol):
    """A client or a stream."""

    @property
    def _settings(self) -> Settings: ...

    def _run(self, call: Call[Any]) -> Any:
        """Returns the result, or under asyncio an awaitable of it."""


def blocking(
    prepare: _Prepare[_Arguments, Result],
) -> Callable[Concatenate[_Caller, _Arguments], Result]:
    @functools.wraps(prepare)
    def method(self: _Caller, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Result:
        call = prepare(self._settings, *args, **kwargs)
        try:
            return cast(Result, self._run(call))
        except grpc.RpcError as error:
            raise from_status(error.code(), error.details()) from None

    return method


def awaitable(
    prepare: _Prepare[_Arguments, Result],
) -> Callable[Concatenate[_Caller, _Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(prepare)
    async def method(
        self: _Caller, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Result:
        call = prepare(self._settings, *args, **kwargs)
        try:
            return cast(Result, await self._run(call))
        except grpc.RpcError as error:
            raise from_status(error.code(), error.details()) from None

    return method
