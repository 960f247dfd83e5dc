"""Reads a gRPC address: whether it is on this machine, and how many servers it names."""

import ipaddress
import socket
from collections import Counter


def is_local(address: str) -> bool:
    """True for Unix sockets, `localhost` and loopback numbers. No name is looked up."""
    return all(map(_is_loopback, _hosts(address)))


def count_servers(address: str) -> int:
    """A name's IPv4 and IPv6 addresses count as one server, as does an unresolved name."""
    hosts = _hosts(address)
    if len(hosts) != 1 or _is_loopback(hosts[0]):
        return max(len(hosts), 1)
    try:
        found = socket.getaddrinfo(hosts[0], None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return 1
    return max(Counter(family for family, *_ in set(found)).values())


def _hosts(address: str) -> list[str]:
    scheme, _, rest = address.partition(":")
    if scheme in ("unix", "unix-abstract"):
        return []
    if scheme in ("ipv4", "ipv6"):
        return [_host(endpoint) for endpoint in rest.lstrip("/").split(",")]
    is_dns = scheme == "dns" and not rest.isdigit()  # "dns:50051" is a host of that name.
    return [_host(rest.removeprefix("///") if is_dns else address)]


def _host(endpoint: str) -> str:
    host, _, port = endpoint.rpartition(":")
    if not port.isdigit() or not host or (":" in host and not host.startswith("[")):
        host = endpoint
    return host.removeprefix("[").removesuffix("]")


def _is_loopback(host: str) -> bool:
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(number, "ipv4_mapped", None) or number).is_loopback
