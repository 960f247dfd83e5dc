"""ExportError, and helpers for its messages."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from itertools import islice

_LONGEST_QUOTE = 200
# What to install for each missing package. Not "embag[export]": no index has this project.
_EXPORT_EXTRA = ["deltalake", "pyarrow", "safetensors", "tqdm", "xxhash"]
_EXTRAS = dict.fromkeys(_EXPORT_EXTRA, " ".join(_EXPORT_EXTRA)) | {"torch": "torch"}


class ExportError(Exception):
    """Why nothing was written, in one line."""


def quote(text: str | bytes | os.PathLike[str]) -> str:
    """Quotes a user's text for a message: on one line, and shortened if it is long."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else os.fspath(text)
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[: _LONGEST_QUOTE // 2]}...{text[-_LONGEST_QUOTE // 2 :]}"
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def some_of(names: Collection[str], count: int = 5) -> str:
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(map(quote, islice(names, count))) + more or "none"


@contextlib.contextmanager
def about(subject: str | None) -> Iterator[None]:
    """Prefixes the message of any ExportError with `subject`, if there is one."""
    try:
        yield
    except ExportError as error:
        if subject is None:
            raise
        raise ExportError(f"{subject}: {error}") from error.__cause__


@contextlib.contextmanager
def explained(source: object) -> Iterator[None]:
    """Turns every failure into an ExportError, which names `source` if that is a path."""
    with about(quote(source) if isinstance(source, str | os.PathLike) else None):
        try:
            yield
        except ExportError:
            raise
        # The formats' libraries raise a dozen unrelated types for a damaged file.
        except Exception as error:
            raise ExportError(_describe(error)) from error


def _describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if package in _EXTRAS:
            return f"this needs {package}; run pip install {_EXTRAS[package]}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (f": {quote(error.filename)}" if error.filename else "")
    first_line = str(error).strip().partition("\n")[0][:400]
    return f"cannot be read: {first_line or type(error).__name__}"
