"""Remote versions of TorchRec's collections. This module does not import TorchRec."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch

from embag._clients import Client
from embag._errors import InvalidArgumentError
from embag._feature import Feature
from embag._results import TableInfo
from embag._wire import OnMissing, Pooling
from embag.torch._remote import RemoteModule
from embag.torch._tables import (
    check_width,
    declared_pooling,
    describe_tables,
    padding_that_keeps_every_row,
    width_of,
)


class KeyedTensor:
    """A minimal copy of TorchRec's KeyedTensor, returned when TorchRec is not imported."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: torch.Tensor) -> None:
        self._keys, self._length_per_key, self._values = keys, length_per_key, values

    def keys(self) -> list[str]:
        return self._keys

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def values(self) -> torch.Tensor:
        return self._values

    def to_dict(self) -> dict[str, torch.Tensor]:
        return dict(
            zip(self._keys, torch.split(self._values, self._length_per_key, 1), strict=True)
        )

    def __getitem__(self, key: str) -> torch.Tensor:
        return self.to_dict()[key]


class _Column(NamedTuple):
    """One feature looked up in one table."""

    feature: str
    table: TableInfo
    pooling: Pooling
    padding_id: int | None  # None leaves it to the table.


class Collection(RemoteModule):
    def __init__(
        self,
        client: Client,
        tables: Iterable[Any] | Mapping[str, Sequence[str]],
        on_missing: OnMissing | None,
        *,
        pools: bool,
    ) -> None:
        super().__init__(client, torch.float32)
        self._configs = [] if isinstance(tables, Mapping) else list(tables)
        if isinstance(tables, Mapping):
            self._columns = _columns_of_names(client, tables, pools)
            for column in self._columns if pools else []:
                self._rely_on(column.table, "pooling")
        else:
            self._columns = _columns_of_configs(client, self._configs, pools)
        if not self._columns:
            raise InvalidArgumentError("tables names no feature, but a collection needs one")
        self.tables = {column.table.name: column.table for column in self._columns}
        self._is_weighted = False
        self.on_missing = on_missing
        uses = Counter(column.feature for column in self._columns)
        self._keys = [
            feature if uses[feature] == 1 else f"{feature}@{table.name}"
            for feature, table, *_ in self._columns
        ]
        self._widths = [width_of(column.table) for column in self._columns]

    @property
    def device(self) -> torch.device:
        return self._output_like.device

    def _copy_from(self, module: Any) -> None:
        self._take_over(module, torch.device(module.device))
        if hasattr(module, "output_dtype"):
            self.to(module.output_dtype())

    def _feature(self, column: _Column, jagged: Mapping[str, Any]) -> Feature:
        bags = jagged.get(column.feature)
        if bags is None:
            raise InvalidArgumentError(
                f"table {column.table.name!r} needs the feature {column.feature!r}, but the input "
                f"has {[*jagged]}"
            )
        weights = bags.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None:
            raise InvalidArgumentError("the collection is weighted, but the input has no weights")
        return Feature(
            column.table.name,
            bags.values(),
            lengths=bags.lengths(),
            weights=weights,
            pooling="mean_by_count" if column.pooling == "mean" else column.pooling,
            padding_id=column.padding_id,
            on_missing=self.on_missing,
        )

    def extra_repr(self) -> str:
        return f"{self._keys} at {self.client.address}"


class EmbeddingBagCollection(Collection):
    """Pools every feature of a KeyedJaggedTensor in one call.

    `tables` is a list of TorchRec's EmbeddingBagConfig, or {table: [feature, ...]} for tables that
    declare their pooling. A weighted mean divides by the number of ids, as in FBGEMM.
    """

    def __init__(
        self,
        client: Client,
        tables: Iterable[Any] | Mapping[str, Sequence[str]],
        *,
        is_weighted: bool = False,
        on_missing: OnMissing | None = None,
    ) -> None:
        super().__init__(client, tables, on_missing, pools=True)
        self._is_weighted = is_weighted

    @classmethod
    def like(cls, module: Any, client: Client) -> "EmbeddingBagCollection":
        """Takes its tables, settings and hooks from the TorchRec collection that it replaces."""
        remote = cls(client, module.embedding_bag_configs(), is_weighted=module.is_weighted())
        # A quantised collection orders its output by pooling and type, not by its configs.
        order = [remote._keys.index(key) for key in module._embedding_names]
        remote._keys = [remote._keys[i] for i in order]
        remote._widths = [remote._widths[i] for i in order]
        remote._columns = [remote._columns[i] for i in order]
        remote._copy_from(module)
        return remote

    def embedding_bag_configs(self) -> list[Any]:
        """The configs that it was made from, if any."""
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def forward(self, features: Any) -> Any:
        """Returns a KeyedTensor whose values are [batch, sum of widths], table by table."""
        device, jagged = features.values().device, jagged_on_cpu(features)
        lookups = [self._feature(column, jagged) for column in self._columns]
        width = sum(self._widths)
        inverse_indices = features.inverse_indices_or_none()
        if inverse_indices is None:
            [values] = self._lookup(lookups, width, device, concat=True)
        else:  # Each feature sent only its distinct bags.
            bag_of_sample = dict(zip(*inverse_indices, strict=True))
            pooled = zip(self._columns, self._lookup(lookups, width, device), strict=True)
            values = torch.cat([bags[bag_of_sample[column.feature]] for column, bags in pooled], 1)
        torchrec = sys.modules.get("torchrec.sparse.jagged_tensor")
        keyed_tensor = torchrec.KeyedTensor if torchrec else KeyedTensor
        return keyed_tensor(keys=self._keys, length_per_key=self._widths, values=values)


class EmbeddingCollection(Collection):
    """Gives a row for each id of every feature of a KeyedJaggedTensor, in one call.

    `tables` is a list of TorchRec's EmbeddingConfig, or {table: [feature, ...]}. With
    `need_indices`, the weights of each result are its ids.
    """

    def __init__(
        self,
        client: Client,
        tables: Iterable[Any] | Mapping[str, Sequence[str]],
        *,
        need_indices: bool = False,
        on_missing: OnMissing | None = None,
    ) -> None:
        super().__init__(client, tables, on_missing, pools=False)
        self._need_indices = need_indices

    @classmethod
    def like(cls, module: Any, client: Client) -> "EmbeddingCollection":
        """Takes its tables, settings and hooks from the TorchRec collection that it replaces."""
        remote = cls(client, module.embedding_configs(), need_indices=module.need_indices())
        remote._copy_from(module)
        return remote

    def embedding_configs(self) -> list[Any]:
        """The configs that it was made from, if any."""
        return self._configs

    def embedding_dim(self) -> int:
        return self._widths[0]

    def embedding_names_by_table(self) -> list[list[str]]:
        names: dict[str, list[str]] = {}
        for key, column in zip(self._keys, self._columns, strict=True):
            names.setdefault(column.table.name, []).append(key)
        return [*names.values()]

    def need_indices(self) -> bool:
        return self._need_indices

    def forward(self, features: Any) -> dict[str, Any]:
        """Returns a JaggedTensor for each feature, whose values are [its ids, width]."""
        device, jagged = features.values().device, jagged_on_cpu(features)
        lookups = [self._feature(column, jagged) for column in self._columns]
        outputs = self._lookup(lookups, sum(self._widths), device)
        result = {}
        for key, column, rows in zip(self._keys, self._columns, outputs, strict=True):
            bags = jagged[column.feature]
            ids = bags.values().to(device) if self._need_indices else None
            # The input's own class, which is TorchRec's JaggedTensor.
            result[key] = type(bags)(values=rows, lengths=bags.lengths().to(device), weights=ids)
        return result


def jagged_on_cpu(features: Any) -> Mapping[str, Any]:
    """Moves a KeyedJaggedTensor to the CPU in one step, since each copy waits for the GPU."""
    on_cpu = features if features.values().is_cpu else features.to(torch.device("cpu"))
    return cast(Mapping[str, Any], on_cpu.to_dict())


def _columns_of_names(
    client: Client, features: Mapping[str, Sequence[str]], pools: bool
) -> list[_Column]:
    columns = []
    for table in describe_tables(client, features):
        hint = "export it with one, or pass EmbeddingBagConfigs"
        pooling: Pooling = declared_pooling(table, hint) if pools else "none"
        padding = None if pools else padding_that_keeps_every_row(table)
        names = features[table.name]
        for name in [names] if isinstance(names, str) else names:
            columns.append(_Column(name, table, pooling, padding))
    return columns


def _columns_of_configs(client: Client, configs: Sequence[Any], pools: bool) -> list[_Column]:
    columns = []
    tables = describe_tables(client, [config.name for config in configs])
    for config, table in zip(configs, tables, strict=True):
        check_width(table, config.embedding_dim)
        pooling: Pooling = config.pooling.name.lower() if pools else "none"
        if pools and pooling not in ("sum", "mean"):
            raise InvalidArgumentError(
                f"table {table.name!r} has the pooling {pooling!r}, but must have sum or mean"
            )
        for name in config.feature_names or [config.name]:
            columns.append(_Column(name, table, pooling, padding_that_keeps_every_row(table)))
    return columns
