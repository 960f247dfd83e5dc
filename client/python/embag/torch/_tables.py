"""Describes a layer's tables, in the version that its client reads."""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Any

from embag._clients import Client
from embag._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from embag._feature import Feature
from embag._results import ModelInfo, TableInfo
from embag._wire import Pooling

NO_ROW = -(2**63)  # Sent as padding_id, it overrides the table's padding without hiding a row.


@dataclasses.dataclass(frozen=True)
class _Undescribed(TableInfo):
    """A table of a pinned version that is not current, which ListModels does not describe.

    Probe calls find its width, and whether it has keys or maps its ids. Its declared settings are
    None, and the other fields are those of the current version.
    """


def describe_model(client: Client) -> ModelInfo:
    if not isinstance(client, Client):
        raise TypeError(f"a layer needs an embag.Client, but got {type(client).__name__}")
    models = client.list_models()
    if not client.model and len(models) != 1:
        raise InvalidArgumentError(
            f"the server has {len(models)} models; make the client with model= one of {[*models]}"
        )
    model = models.get(client.model or next(iter(models)))
    if model is None:
        raise not_found("the server", "model", client.model, models)
    return model


def describe_tables(client: Client, names: Iterable[str]) -> list[TableInfo]:
    """Describes these tables of the client's model."""
    model = describe_model(client)
    try:
        tables = [model.tables[name] for name in names]
    except KeyError as error:
        raise not_found(f"model {model.name!r}", "table", error.args[0], model.tables) from None
    if client.version in (0, model.version):
        return tables
    return [_probe(client, table) for table in tables]


def is_described(table: TableInfo) -> bool:
    return not isinstance(table, _Undescribed)


def check_described(table: TableInfo, need: str, hint: str) -> None:
    if not is_described(table):
        raise FailedPreconditionError(
            f"the layer needs the {need} of table {table.name!r}, but its client is pinned to a "
            f"version that the server does not describe; {hint}, or use the current version"
        )


def width_of(table: TableInfo) -> int:
    if len(table.shape) not in (1, 2):
        raise InvalidArgumentError(
            f"table {table.name!r} has the shape {table.shape}, but a layer needs [rows, width]"
        )
    return table.shape[1] if len(table.shape) == 2 else 1


def check_width(table: TableInfo, width: int) -> None:
    if width_of(table) != width:
        raise InvalidArgumentError(
            f"table {table.name!r} has the width {width_of(table)}, but the layer has {width}"
        )


def declared_pooling(table: TableInfo, hint: str) -> Pooling:
    check_described(table, "pooling", hint)
    if table.pooling in (None, "none"):
        # PyTorch's default is the mean and the server's is the sum: either guess could be wrong.
        raise InvalidArgumentError(f"table {table.name!r} declares no pooling; {hint}")
    return table.pooling


def padding_that_keeps_every_row(table: TableInfo) -> int | None:
    """Returns the padding_id to send for a layer that has no padding.

    If the table's padding id is not a row, such as -1, it stays in force.
    """
    declared = table.padding_id
    is_row = declared is None or 0 <= declared < table.shape[0]
    return NO_ROW if is_row and not table.keyed else None


def _probe(client: Client, current: TableInfo) -> TableInfo:
    try:
        client.sample_keys(current.name, 1)
        keyed = True
    except FailedPreconditionError:
        keyed = False
    ids = [] if keyed else [NO_ROW + 1]  # Only a table that maps its ids has a row for this one.
    result = client.lookup([Feature(current.name, ids, pooling="none", on_missing="skip")])
    maps_ids = not keyed and not result.missing[0]
    known: dict[str, Any] = {
        "shape": (*current.shape[:1], result.embeddings[0].shape[1]),
        "keyed": keyed,
        "id_mapping": (current.id_mapping or "mod") if maps_ids else None,
    }
    unknown: dict[str, Any] = dict.fromkeys(["pooling", "padding_id", "on_missing"])
    return _Undescribed(**vars(current) | known | unknown)


def not_found(owner: str, kind: str, name: str, names: Iterable[str]) -> NotFoundError:
    nearest = difflib.get_close_matches(name, names, n=5, cutoff=0)
    return NotFoundError(f"{owner} has no {kind} {name!r}; the nearest names are {nearest}")
