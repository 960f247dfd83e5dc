"""A client's channel, and the two ways to wait for a call."""

import copy
import dataclasses
import functools
import pickle
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeAlias

import grpc

from embag import _access
from embag._calls import Call, Result
from embag._errors import FailedPreconditionError, from_status
from embag._settings import Settings
from embag._wire import Method

_Arguments = ParamSpec("_Arguments")
_Prepare: TypeAlias = Callable[Concatenate[Settings, _Arguments], Call[Result]]


class Connection(Settings):
    """Opens its channel at the first call, so in the event loop or the process that uses it."""

    _grpc: ClassVar[Any]  # The module grpc, or grpc.aio.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()  # Guards the four below.
        self._channel: Any = None
        self._bearer = _access.Bearer(None, None)
        self._stubs: dict[Method, Any] = {}
        self._closed = False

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
        """It stays in the process, so it may have the token."""
        other = object.__new__(type(self))
        other.__setstate__(copy.deepcopy(self._arguments(), memo))
        return other

    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def _settings(self) -> Settings:
        return self

    def _send(self, call: Call[Any]) -> Any:
        return self._start(
            call.method, call.request.SerializeToString(), self._grpc_timeout(call.timeout)
        )

    def _start(self, method: Method, request: Any, timeout: float | None) -> Any:
        stub = self._stub(method)
        return stub(
            request,
            timeout=timeout,
            metadata=self._bearer.metadata(),
            wait_for_ready=self.wait_for_ready,
        )

    def _stub(self, method: Method) -> Any:
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the client is closed; make a new one")
            if self._channel is None:
                self._bearer = _access.Bearer(self.token, self.token_file)
                self._channel = self._open_channel()
            if method not in self._stubs:
                make = self._channel.stream_stream if method.streams else self._channel.unary_unary
                self._stubs[method] = make(
                    method.path, response_deserializer=method.reply.FromString
                )
            return self._stubs[method]

    def _open_channel(self) -> Any:
        if not self.tls:
            return self._grpc.insecure_channel(self.address, self._grpc_options())
        credentials = _access.credentials(_access.Tls() if self.tls is True else self.tls)
        return self._grpc.secure_channel(self.address, credentials, self._grpc_options())

    def _stop_calls(self) -> Any:
        """Returns the channel that is left to close, if any."""
        with self._lock:
            channel, self._channel, self._closed = self._channel, None, True
            self._stubs.clear()
            return channel


class _Caller(Protocol):
    """A client or a stream."""

    @property
    def _settings(self) -> Settings: ...

    def _send(self, call: Call[Any]) -> Any:
        """Returns the reply, or under asyncio an awaitable of it."""


def blocking(
    prepare: _Prepare[_Arguments, Result],
) -> Callable[Concatenate[_Caller, _Arguments], Result]:
    @functools.wraps(prepare)
    def method(self: _Caller, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Result:
        call = prepare(self._settings, *args, **kwargs)
        try:
            return call.decode(self._send(call))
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
            return call.decode(await self._send(call))
        except grpc.RpcError as error:
            raise from_status(error.code(), error.details()) from None

    return method
