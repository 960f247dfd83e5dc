"""Turns TLS files, tokens and metadata into gRPC's arguments. No error here shows a secret."""

import codecs
import contextlib
import os
import re
import ssl
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import grpc

from embag._errors import InvalidArgumentError

File: TypeAlias = str | os.PathLike[str]
Metadata: TypeAlias = Mapping[str, str | bytes] | Iterable[tuple[str, str | bytes]]
_Metadata: TypeAlias = tuple[tuple[str, str], ...]

_REREAD_SECONDS = 5.0
_MAX_TOKEN_FILE_BYTES = 2**20
_MAX_TOKEN_BYTES = 4096  # gRPC's servers take 8 KiB of metadata in all.


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. The files are PEM, and are read at the client's first call.

    Attributes:
        ca_file: The certificate authorities to trust, instead of the system's.
        cert_file, key_file: The client's own certificate chain and private key, for mutual TLS.
        server_name: The name that the server's certificate must hold, if not the address's host.
    """

    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        for name in ["ca_file", "cert_file", "key_file"]:
            path = getattr(self, name)
            if path is not None and (not os.fspath(path) or "-----BEGIN" in str(path)):
                raise InvalidArgumentError(f"{name} must be the path of a PEM file")
        if (self.cert_file is None) != (self.key_file is None):
            raise InvalidArgumentError("mutual TLS needs both cert_file and key_file")


def credentials(tls: Tls) -> grpc.ChannelCredentials:
    authorities = _read_pem(tls.ca_file, "ca_file") if tls.ca_file else _system_ca_bundle()
    key, chain = _read_pem(tls.key_file, "key_file"), _read_pem(tls.cert_file, "cert_file")
    _check_files(tls, authorities or b"")
    return grpc.ssl_channel_credentials(authorities, key, chain)


class Bearer:
    """A client's token, if any. A token file is reread every few seconds, so it can be rotated."""

    def __init__(self, token: str | None, token_file: File | None) -> None:
        self._file = token_file
        self._metadata = _metadata_of(token, token_file)
        self._read_at = time.monotonic()

    def metadata(self) -> _Metadata:
        if self._file is not None and time.monotonic() - self._read_at >= _REREAD_SECONDS:
            self._read_at = time.monotonic()
            with contextlib.suppress(InvalidArgumentError):  # The file may be half written.
                self._metadata = _metadata_of(None, self._file)
        return self._metadata


def check_metadata(metadata: Metadata) -> tuple[tuple[str, str | bytes], ...]:
    """Checks a call's metadata. gRPC checks it too, but its error would show the value."""
    try:
        pairs = metadata.items() if isinstance(metadata, Mapping) else metadata
        checked = tuple((str.lower(key), value) for key, value in pairs)
    except (TypeError, ValueError):
        raise InvalidArgumentError("metadata must be a dict or pairs, with str keys") from None
    for key, value in checked:
        if not re.fullmatch(r"(?!grpc-)[a-z0-9_.-]+", key):
            raise InvalidArgumentError(
                "a metadata key must be letters, digits and '-_.', and not start with 'grpc-'"
            )
        if key == "authorization":
            raise InvalidArgumentError("give the token as the client's `token`, not in metadata")
        if key.endswith("-bin"):
            if not isinstance(value, bytes):
                raise InvalidArgumentError(f"metadata {key!r} must be bytes")
        elif not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value):
            raise InvalidArgumentError(f"metadata {key!r} must be a str of printable ASCII")
    return checked


def _metadata_of(token: str | None, token_file: File | None) -> _Metadata:
    if token_file is not None:
        token = _first_token_in(token_file)
    if token is None:
        return ()
    token = token.rstrip("\r\n") if isinstance(token, str) else ""
    # gRPC would refuse most of these too, but with the token in its message.
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", token) or len(token) > _MAX_TOKEN_BYTES:
        raise InvalidArgumentError(
            f"token must be a str with one line of 1 to {_MAX_TOKEN_BYTES} printable ASCII "
            "characters, and no space at its ends"
        )
    return (("authorization", f"Bearer {token}"),)


def _first_token_in(path: File) -> str:
    """Reads the file as the server does, so that both can be given the same one."""
    # The path is not shown, since it may be a token that was given as the wrong argument.
    text = _read(path, "token_file", _MAX_TOKEN_FILE_BYTES).removeprefix(codecs.BOM_UTF8)
    lines = map(bytes.strip, text.splitlines())
    token = next((line for line in lines if line and not line.startswith(b"#")), b"")
    if not re.fullmatch(rb"[!-~]+", token) or len(token) > _MAX_TOKEN_BYTES:
        raise InvalidArgumentError(
            f"token_file must hold a line of 1 to {_MAX_TOKEN_BYTES} visible ASCII characters "
            "without spaces"
        )
    return token.decode()


def _system_ca_bundle() -> bytes | None:
    """By default gRPC trusts only its built-in list, which lacks a company's own authorities."""
    if named := os.environ.get("SSL_CERT_FILE"):  # ssl would ignore a missing file.
        return _read_pem(named, "SSL_CERT_FILE")
    return _read_pem(ssl.get_default_verify_paths().cafile, "the system's authorities in")


def _read_pem(path: File | None, name: str) -> bytes | None:
    """A bundle that was joined from several files may hold a byte-order mark for each."""
    return _read(path, f"{name} {str(path)!r}").replace(codecs.BOM_UTF8, b"") if path else None


def _read(path: File, what: str, most_bytes: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise InvalidArgumentError(f"{what} cannot be read: {error.strerror}") from None


def _check_files(tls: Tls, authorities: bytes) -> None:
    """Names a bad TLS file, which gRPC would report only as an unreachable server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.ca_file:
        try:
            context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InvalidArgumentError(
                f"ca_file {str(tls.ca_file)!r} must hold certificates in PEM"
            ) from None
    if tls.cert_file:
        try:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"cert_file {str(tls.cert_file)!r} and key_file {str(tls.key_file)!r} must hold "
                "a certificate and its own key, in PEM and without a password"
            ) from None
