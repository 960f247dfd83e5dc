"""Certificates for tests, made with the openssl command."""

import ipaddress
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    """The PEM files of a certificate and of its private key."""

    cert: Path
    key: Path

    @property
    def server_flags(self):
        return [f"--tls-cert-file={self.cert}", f"--tls-key-file={self.key}"]


class Authority(Identity):
    def issue(self, name, hosts=("localhost", "127.0.0.1"), days=2):
        """Signs a certificate, good for a server and for a client, into the same folder."""
        return Identity(
            *_make(
                self.cert.parent,
                name,
                days,
                *("-CA", self.cert, "-CAkey", self.key),
                *("-addext", "basicConstraints=critical,CA:FALSE"),
                *("-addext", "subjectAltName=" + ",".join(map(_alternative_name, hosts))),
            )
        )


def make_authority(folder):
    """Makes a new authority in `folder`. Give each authority a folder of its own."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return Authority(*_make(folder, "authority", 30))


def _alternative_name(host):
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


def _make(folder, name, days, *options):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-nodes", "-days", str(days), "-subj", f"/CN={name}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-keyout", key, "-out", cert, *options),
        ],
        check=True,
        capture_output=True,
    )
    return cert, key
