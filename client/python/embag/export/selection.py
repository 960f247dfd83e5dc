"""Which of a source's tensors are written, and under which names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from embag._table_names import forms_of, unshared
from embag.export.conventions import FORMAT_ENTRY
from embag.export.errors import ExportError, quote, some_of
from embag.export.options import Names
from embag.export.table import DTYPES, Source, Tensor

_MAX_RANK = 8
_LONE = ("", "weight", "_packed_params._packed_weight")
_OPTIMIZER_STATE = re.compile(r"(^|\.)(optim(izers?)?(_\w+)?|state\.\d+)\.")


def short_names(source: Source, lone_name: str, served: Collection[str]) -> dict[str, str]:
    """Returns each table's default name: its shortest name that no other table shares.

    A name in `served` is preferred.
    """
    if FORMAT_ENTRY in source.metadata:
        return {name: name for name in source.tables}
    forms = {name: [lone_name, name] if name in _LONE else forms_of(name) for name in source.tables}
    return {
        name: name if name in served else min(own, key=lambda f: f not in served, default=name)
        for name, own in unshared(forms).items()
    }


def pick(
    source: Source, short: Mapping[str, str], patterns: str | Sequence[str], served: Collection[str]
) -> list[str]:
    """Returns the short names of the tables to write, and adds a note on those skipped."""
    original = {new: old for old, new in short.items()}
    tensors = {short[name]: table.values for name, table in source.tables.items()}
    if not tensors:
        raise ExportError("it holds no tensors")
    if isinstance(patterns, str):
        patterns = [patterns]
    if patterns:
        names = Names({name: [old] for name, old in original.items()})
        found = {name for pattern in patterns for name in names.matching("table", pattern)}
        chosen = [name for name in tensors if name in found]
    else:
        likely = set(_likely_tables(source))
        chosen = [name for name in tensors if original[name] in likely or name in served]
        if others := sorted(tensors.keys() - chosen):
            source.notes.append(
                f"left out {some_of(others)}; to export one of these, name it with --table"
            )

    obstacles = {name: obstacle for name in chosen if (obstacle := _obstacle(tensors[name]))}
    for name, obstacle in obstacles.items():
        if len(obstacles) == len(chosen) or name in patterns or original[name] in patterns:
            raise ExportError(f"table {quote(name)} is {obstacle}")
        source.notes.append(f"left out {quote(name)}, which is {obstacle}")
    return [name for name in chosen if name not in obstacles]


def _likely_tables(source: Source) -> Collection[str]:
    matrices = [
        name
        for name, table in source.tables.items()
        if (len(table.shape) == 2 or table.keys or table.settings)
        and not _OPTIMIZER_STATE.search(name)
    ]
    return matrices if matrices and FORMAT_ENTRY not in source.metadata else source.tables


def _obstacle(tensor: Tensor) -> str:
    if tensor.obstacle:
        return tensor.obstacle
    if tensor.dtype not in DTYPES.values():
        kind = "records" if tensor.dtype.names else "text" if tensor.dtype.kind in "SU" else None
        return f"of {kind or tensor.dtype}, a type that the server does not support"
    if len(tensor.shape) > _MAX_RANK:
        return f"of {len(tensor.shape)} axes, where the server takes {_MAX_RANK}"
    return ""


def final_names(chosen: list[str], names: Names, rename: Mapping[str, str]) -> dict[str, str]:
    renamed: dict[str, str] = names.assign("rename", rename)
    final = {name: renamed.get(name, name) for name in chosen}
    uses = Counter(final.values())
    for name, count in uses.items():
        owner, _, suffix = name.rpartition(".")
        if not name or not name.isprintable() or name == "__metadata__":
            problem = "cannot be a table's name"
        elif count > 1:
            problem = f"would be the name of {count} tables"
        elif suffix in ("keys", "default") and owner in uses:
            problem = f"would be read as a part of the table {quote(owner)}"
        else:
            continue
        raise ExportError(f"{quote(name)} {problem}; choose another with --rename")
    return final
