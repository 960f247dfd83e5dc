"""Objects in S3 and Google Cloud Storage, with as much of `Path` as the readers use.

It never looks up a bucket's region, and contacts a metadata service only if configured to.
"""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl

from pyarrow import fs

from embag.export.errors import ExportError

_METADATA_DISABLED = "AWS_EC2_METADATA_DISABLED"
_RETRY_SECONDS = 30  # By default, pyarrow retries Google's storage for 15 minutes.


@dataclass(frozen=True)
class CloudPath:
    system: Any
    info: Any

    @staticmethod
    def of(url: str) -> "CloudPath":
        scheme, _, rest = url.partition("://")
        path, _, query = rest.partition("?")
        if "@" in path.partition("/")[0]:
            raise ExportError("give the credentials in the environment, not in the URL")
        system = (_s3 if scheme.startswith("s3") else _gcs)(dict(parse_qsl(query)))
        return CloudPath(system, system.get_file_info(path.rstrip("/")))

    @property
    def name(self) -> str:
        return str(self.info.base_name)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return bool(self.info.is_file)

    def is_dir(self) -> bool:
        return bool(self.info.type == fs.FileType.Directory)

    def iterdir(self) -> list["CloudPath"]:
        found = self.system.get_file_info(fs.FileSelector(self.info.path))
        return [CloudPath(self.system, info) for info in found]

    def open(self, _mode: str) -> Any:
        return self.system.open_input_file(self.info.path)

    def copy_to(self, folder: Path) -> None:
        for child in self.iterdir():
            if child.name in ("", ".", ".."):  # An object may have any name.
                continue
            if child.is_dir():
                (folder / child.name).mkdir()
                child.copy_to(folder / child.name)
            else:
                target = str((folder / child.name).absolute())
                fs.copy_files(child.info.path, target, source_filesystem=self.system)


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _s3(query: dict[str, str]) -> Any:
    endpoint = query.get("endpoint_override") or _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = query.get("region") or _setting("AWS_REGION", "AWS_DEFAULT_REGION")
    if not (endpoint or region):
        raise ExportError(
            "set AWS_REGION to the bucket's region, or AWS_ENDPOINT_URL to its server"
        )
    # The SDK reads this as it is set up. The caller's other clients must not see it.
    is_set = _METADATA_DISABLED in os.environ
    os.environ.setdefault(_METADATA_DISABLED, "true")
    try:
        return fs.S3FileSystem(
            region=region or "us-east-1", endpoint_override=endpoint, scheme=query.get("scheme")
        )
    finally:
        if not is_set:
            del os.environ[_METADATA_DISABLED]


def _gcs(query: dict[str, str]) -> Any:
    patience = timedelta(seconds=_RETRY_SECONDS)
    if endpoint := query.get("endpoint_override") or _setting("STORAGE_EMULATOR_HOST"):
        scheme, _, host = endpoint.rpartition("://")
        return fs.GcsFileSystem(
            anonymous=True,
            scheme=scheme or query.get("scheme", "http"),
            endpoint_override=host,
            retry_time_limit=patience,
        )
    if not _setting("GOOGLE_APPLICATION_CREDENTIALS", "GCE_METADATA_ROOT"):
        raise ExportError(
            "set GOOGLE_APPLICATION_CREDENTIALS to a file of credentials, or on Google Cloud, "
            "GCE_METADATA_ROOT to the metadata server's host"
        )
    return fs.GcsFileSystem(retry_time_limit=patience)
