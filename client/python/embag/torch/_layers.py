"""Stand-ins for torch.nn.EmbeddingBag and torch.nn.Embedding."""

import warnings
from typing import Any, cast

import torch

from embag import _arrays, _wire
from embag._arrays import from_torch
from embag._clients import Client
from embag._errors import InvalidArgumentError
from embag._feature import Feature
from embag._wire import OnMissing, Pooling
from embag.torch._remote import (
    RemoteModule,
    check_width,
    describe_tables,
    pooling_of,
    width_of,
)


class _Layer(RemoteModule):
    def __init__(
        self, client: Client, table: str, on_missing: OnMissing | None, dtype: torch.dtype | None
    ) -> None:
        super().__init__(client, dtype)
        [self.table] = describe_tables(client, [table])
        self.embedding_dim = width_of(self.table)
        self.num_embeddings = self.table.shape[0]
        self.on_missing = on_missing
        self._ids_are_rows = not self.table.keyed and self.table.id_mapping is None

    def _padding_that_keeps_every_row(self) -> int | None:
        """An id that is no row takes the place of a declared one that is."""
        declared = self.table.padding_id
        is_row = self._ids_are_rows and declared is not None and 0 <= declared < self.num_embeddings
        return -(2**63) if is_row else declared

    def _check_stands_in_for(self, module: torch.nn.Embedding | torch.nn.EmbeddingBag) -> None:
        check_width(self.table, module.embedding_dim)
        if module.max_norm is not None:
            warnings.warn(
                f"the server applies no max_norm, so table {self.table.name!r} must have been "
                "exported from the live module, not from a checkpoint",
                stacklevel=3,
            )

    def extra_repr(self) -> str:
        return f"{self.table.name!r} at {self.client.address}, shape={self.table.shape}"


class EmbeddingBag(_Layer):
    """Pools bags of ids as torch.nn.EmbeddingBag does.

    `mode`, `padding_idx` and `on_missing` default to what the table declares. `mode` may be any of
    the server's poolings. A negative `padding_idx` counts from the last row, unless the table has
    keys or hashes its ids.
    """

    def __init__(
        self,
        client: Client,
        table: str,
        *,
        mode: Pooling | None = None,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        on_missing: OnMissing | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(client, table, on_missing, dtype)
        if _wire.POOLING.number(mode) == _wire.POOLING.number("none"):
            raise InvalidArgumentError("mode is 'none'; for a row per id use embag.torch.Embedding")
        self.mode = pooling_of(self.table, mode, "give the layer the mode it was trained with")
        self.include_last_offset = include_last_offset
        if padding_idx is not None and self._ids_are_rows:
            rows = self.num_embeddings
            padding_idx = _arrays.integer(padding_idx, "padding_idx", -rows, rows - 1) % rows
        self.padding_idx = self.table.padding_id if padding_idx is None else padding_idx

    @classmethod
    def like(cls, module: torch.nn.EmbeddingBag, client: Client, table: str) -> "EmbeddingBag":
        """Takes its settings from the layer that it replaces."""
        layer = cls(
            client,
            table,
            mode=cast(Pooling, module.mode),
            padding_idx=module.padding_idx,
            include_last_offset=module.include_last_offset,
            dtype=module.weight.dtype,
        )
        if module.padding_idx is None:
            layer.padding_idx = layer._padding_that_keeps_every_row()
        layer._check_stands_in_for(module)
        return layer

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Takes 1-D ids with offsets, 2-D ids, or a jagged nested tensor. Gives [bags, width]."""
        weights, include_last_offset = per_sample_weights, self.include_last_offset
        if (input.dim(), offsets is None) not in ((1, False), (2, True)):
            raise InvalidArgumentError(
                f"input is {input.dim()}-D, {'without' if offsets is None else 'with'} offsets, "
                "but must be 1-D with them or 2-D without"
            )
        if weights is not None and self.mode == "mean":
            raise InvalidArgumentError(
                "as in PyTorch, mode 'mean' takes no per_sample_weights; 'mean_by_count' does"
            )
        if input.is_nested:
            input, offsets, include_last_offset = *_unnest(input), True
            weights = None if weights is None else _unnest(weights)[0]
        feature = Feature(
            self.table.name,
            from_torch(input),
            offsets=None if offsets is None else from_torch(offsets),
            include_last_offset=include_last_offset,
            weights=None if weights is None else from_torch(weights),
            pooling=self.mode,
            padding_id=self.padding_idx,
            on_missing=self.on_missing,
        )
        return self._lookup([feature], input.device)[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class Embedding(_Layer):
    """Gives a row for each id, as torch.nn.Embedding does: [*input.shape, width]."""

    def __init__(
        self,
        client: Client,
        table: str,
        *,
        on_missing: OnMissing | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(client, table, on_missing, dtype)
        # At inference PyTorch reads the padding row like any other, and it need not hold zeros.
        self._padding_id = self._padding_that_keeps_every_row()

    @classmethod
    def like(cls, module: torch.nn.Embedding, client: Client, table: str) -> "Embedding":
        """Takes its settings from the layer that it replaces."""
        layer = cls(client, table, dtype=module.weight.dtype)
        layer._check_stands_in_for(module)
        return layer

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        feature = Feature(
            self.table.name,
            from_torch(input).reshape(-1),
            pooling="none",
            padding_id=self._padding_id,
            on_missing=self.on_missing,
        )
        return self._lookup([feature], input.device)[0].reshape(*input.shape, self.embedding_dim)


def _unnest(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a nested tensor's values and offsets."""
    if jagged.layout != torch.jagged or not jagged.is_contiguous():
        raise InvalidArgumentError("a nested tensor must be contiguous, with layout=torch.jagged")
    return jagged.values(), jagged.offsets()
