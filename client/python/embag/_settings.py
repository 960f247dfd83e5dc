"""The arguments of both clients, and the gRPC options derived from them."""

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from embag import _arrays
from embag._access import File, Tls
from embag._address import count_servers, is_local
from embag._errors import DeadlineExceededError, InvalidArgumentError

_MAX_RETRIES = 4  # gRPC makes five attempts at most, whatever it is told.
_PROXY_OPTIONS = ("grpc.http_proxy", "grpc.enable_http_proxy")
_ENDLESS_SECONDS = 1e9  # gRPC reads a deadline that overflows its clock as past.


@dataclass(eq=False)
class Settings:
    """A client's arguments.

    Attributes:
        address: HOST:PORT (calls go to each address of the name in turn), ipv4:A:PORT,B:PORT
            or unix:PATH.
        model, version: Defaults for calls. "" is the server's only model, and 0 its
            current version.
        timeout: Seconds for a call that sets none, retries included. May be `math.inf`.
        retries: How often to repeat a read that ends in UNAVAILABLE, from 0 to 4.
        wait_for_ready: While no server can be reached, wait for one until the timeout.
        merge_lookups: While a small lookup is in flight, queue others with the same settings, and
            send them as one call when it ends. Each still gets its own result or error.
        tls: True trusts the system's authorities; a `Tls` gives the details.
        token, token_file: The bearer token, or a file that holds it, read every few seconds.
            A client with `token` cannot be pickled.
        allow_plaintext_token: Allow sending the token to another machine without TLS.
        channel_options: gRPC's channel arguments, which override the client's own.
    """

    address: str = "127.0.0.1:50051"
    _: KW_ONLY
    model: str = ""
    version: int = 0
    timeout: float = 10.0
    retries: int = 3
    wait_for_ready: bool = False
    merge_lookups: bool = False
    tls: bool | Tls = False
    token: str | None = field(default=None, repr=False)
    token_file: File | None = field(default=None, repr=False)
    allow_plaintext_token: bool = False
    channel_options: Mapping[str, int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.retries = _arrays.integer(self.retries, "retries", 0, _MAX_RETRIES)
        self.merge_lookups = _arrays.flag(self.merge_lookups, "merge_lookups")
        if self.tls is not None and not isinstance(self.tls, bool | Tls):
            raise InvalidArgumentError(
                f"tls is a {type(self.tls).__name__}, but must be True, False or an embag.Tls"
            )
        if self.token is not None and self.token_file is not None:
            raise InvalidArgumentError("both token and token_file are given; use only one")

    @functools.cached_property
    def _server_count(self) -> int:
        return count_servers(self.address)

    def _stays_on_this_machine(self) -> bool:
        asks_for_proxy = any(map(self.channel_options.get, _PROXY_OPTIONS))
        return is_local(self.address) and not asks_for_proxy

    def _check_token_stays_secret(self) -> None:
        has_token = self.token is not None or self.token_file is not None
        allowed = self.tls or self.allow_plaintext_token is True or self._stays_on_this_machine()
        if has_token and not allowed:
            raise InvalidArgumentError(
                f"the token would cross the network in plaintext to {self.address!r}; set tls, or "
                "allow_plaintext_token=True if the network itself is encrypted or trusted"
            )

    def _grpc_timeout(self, timeout: float | None) -> float | None:
        seconds = self.timeout if timeout is None else timeout
        if not hasattr(seconds, "__float__") or math.isnan(seconds):
            raise InvalidArgumentError(
                f"timeout is {seconds!r}, but must be a number of seconds, or math.inf for none"
            )
        if seconds <= 0:  # gRPC would send the call, and a quick reply might beat its timer.
            raise DeadlineExceededError(f"timeout is {seconds}, so the call was not sent")
        # Added to the clock, a numpy.float32 would round the deadline by up to a minute.
        return None if seconds > _ENDLESS_SECONDS else float(seconds)

    def _grpc_options(self) -> list[tuple[str, int | str]]:
        options: dict[str, int | str] = {
            # The server limits message sizes, and has flags for that.
            "grpc.max_receive_message_length": -1,
            "grpc.max_send_message_length": -1,
            "grpc.service_config": json.dumps(self._service_config()),
            "grpc.service_config_disable_resolution": 1,
            # By default a request over 256 KiB is never retried.
            "grpc.per_rpc_retry_buffer_size": 2**31 - 1,
            # By default gRPC backs off for up to two minutes, which far outlasts a restart.
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 2000,
            # Otherwise clients of one address share a connection, and its back-off.
            "grpc.use_local_subchannel_pool": 1,
        }
        if self._stays_on_this_machine():
            options["grpc.enable_http_proxy"] = 0  # A proxy would connect to its own loopback.
        if isinstance(self.tls, Tls) and self.tls.server_name:
            options["grpc.ssl_target_name_override"] = self.tls.server_name
        elif self.tls and self.address.startswith(("unix:", "unix-abstract:")):
            options["grpc.ssl_target_name_override"] = "localhost"  # And not the socket's path.
        return list({**options, **self.channel_options}.items())

    def _service_config(self) -> dict[str, object]:
        config: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}
        if self.retries:
            policy = {
                "maxAttempts": self.retries + 1,
                "initialBackoff": "0.02s",
                "backoffMultiplier": 3,
                "maxBackoff": "1s",
                "retryableStatusCodes": ["UNAVAILABLE"],
            }
            # Not UpdateRows: one whose reply was lost may have been applied, and a repeat could
            # undo another writer's later change. A stream repeats its own lookups.
            reads = {"service": "embag.v1.EmbeddingService"}
            stream = reads | {"method": "LookupStream"}
            config["methodConfig"] = [{"name": [reads], "retryPolicy": policy}, {"name": [stream]}]
        return config
