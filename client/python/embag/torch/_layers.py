"""Remote versions of torch.nn.EmbeddingBag and torch.nn.Embedding."""

from typing import Any, cast

import numpy as np
import torch

from embag import _arrays, _wire
from embag._clients import Client
from embag._errors import FailedPreconditionError, InvalidArgumentError
from embag._feature import Feature
from embag._wire import OnMissing, Pooling
from embag.torch._remote import RemoteModule
from embag.torch._tables import (
    NO_ROW,
    check_described,
    check_width,
    declared_pooling,
    describe_tables,
    is_described,
    padding_that_keeps_every_row,
    width_of,
)
from embag.torch._weight import RemoteWeight


class _Layer(RemoteModule):
    # PyTorch's settings, which models read. `like` copies them.
    padding_idx: int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def __init__(
        self, client: Client, table: str, on_missing: OnMissing | None, dtype: torch.dtype | None
    ) -> None:
        super().__init__(client, dtype)
        [self.table] = describe_tables(client, [table])
        self.embedding_dim = width_of(self.table)
        self.num_embeddings = self.table.shape[0]
        self._knows_row_count = is_described(self.table)
        self.on_missing = on_missing
        self._no_padding = padding_that_keeps_every_row(self.table)

    @property
    def weight(self) -> torch.Tensor:
        """A lazy tensor. Its shape, type and device are free; using its values fetches them."""
        shape = (self.num_embeddings, self.embedding_dim)
        return RemoteWeight.make(shape, self._output_like, self._fetch_table)

    def _fetch_table(self) -> torch.Tensor:
        if self.table.keyed or self.table.id_mapping == "farmhash":
            raise FailedPreconditionError(
                f"table {self.table.name!r} has keys, so its layer's weight has no values by row; "
                "call the layer with the keys"
            )
        if not self._knows_row_count:
            check_described(self.table, "row count", "make the layer with `like`")
        ids = np.arange(self.num_embeddings)
        feature = Feature(
            self.table.name, ids, pooling="none", padding_id=NO_ROW, on_missing="error"
        )
        return self._lookup([feature], self.embedding_dim, self._output_like.device)[0]

    def _rows(self, ids: torch.Tensor, on_missing: OnMissing | None) -> torch.Tensor:
        """At inference PyTorch reads the padding row like any other, and it need not be zeros."""
        feature = Feature(
            self.table.name,
            ids.reshape(-1),
            pooling="none",
            padding_id=self._no_padding,
            on_missing=on_missing,
        )
        [rows] = self._lookup([feature], self.embedding_dim, ids.device)
        if self.max_norm is not None and len(rows):
            every_row = torch.arange(len(rows), device=rows.device)
            torch.embedding_renorm_(rows, every_row, self.max_norm, self.norm_type)
        return rows.reshape(*ids.shape, self.embedding_dim)

    def _copy_from(self, module: torch.nn.Embedding | torch.nn.EmbeddingBag) -> None:
        check_width(self.table, module.embedding_dim)
        self._take_over(module, module.weight.device)
        if not self._knows_row_count:
            self.num_embeddings, self._knows_row_count = module.num_embeddings, True
        # Copy any attribute that a subclass or the model has set on the layer.
        own = {*vars(self), "forward"} - {"padding_idx"}
        for name, value in vars(module).items():
            if name not in own and not name.startswith("_"):
                vars(self)[name] = value

    def extra_repr(self) -> str:
        return f"{self.table.name!r} at {self.client.address}, shape={self.table.shape}"


class EmbeddingBag(_Layer):
    """Pools bags of ids as torch.nn.EmbeddingBag does.

    `mode`, `padding_idx` and `on_missing` default to what the table declares. `mode` may be any of
    the server's poolings. A negative `padding_idx` counts from the last row, unless the table has
    keys or hashes its ids. If it hashes them, each id that maps to row `padding_idx` is padding.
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
        if mode is None:
            mode = declared_pooling(self.table, "give the layer the mode it was trained with")
            self._rely_on(self.table, "pooling")
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._takes_declared_padding = padding_idx is None
        self._pads_a_hashed_row = False
        if padding_idx is None:
            self.padding_idx = self.table.padding_id
        else:
            self._set_padding(_arrays.integer(padding_idx, "padding_idx", -(2**63), 2**64 - 1))

    def _set_padding(self, padding_idx: int) -> None:
        table, rows = self.table, self.num_embeddings
        self._rely_on(table, "id_mapping")
        if table.id_mapping == "farmhash":
            raise InvalidArgumentError(
                f"table {table.name!r} hashes its ids on the server, so a layer cannot tell which "
                "map to row padding_idx; omit padding_idx, and export the table with a padding_id"
            )
        if table.id_mapping:
            self._pads_a_hashed_row = 0 <= padding_idx < rows
        counts_from_the_end = padding_idx < 0 and not table.keyed and not table.id_mapping
        if self._pads_a_hashed_row or counts_from_the_end:
            check_described(table, "row count", "keep the layer local")
            self._rely_on(table, "shape")
        if not table.keyed and not table.id_mapping:
            padding_idx = _arrays.integer(padding_idx, "padding_idx", -rows, rows - 1) % rows
        self.padding_idx = padding_idx

    @classmethod
    def like(cls, module: torch.nn.EmbeddingBag, client: Client, table: str) -> "EmbeddingBag":
        """Takes its settings and hooks from the layer that it replaces."""
        layer = cls(
            client,
            table,
            mode=cast(Pooling, module.mode),
            padding_idx=module.padding_idx,
            include_last_offset=module.include_last_offset,
            dtype=module.weight.dtype,
        )
        layer._takes_declared_padding = False
        layer._copy_from(module)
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
            input, offsets, include_last_offset = *unnest(input), True
            if weights is not None:
                weights, weights_offsets = unnest(weights)
                if not torch.equal(weights_offsets, offsets):
                    raise InvalidArgumentError("the bags of per_sample_weights differ from input's")
        ids = self._mark_padding(input) if self._pads_a_hashed_row else input
        feature = Feature(
            self.table.name,
            ids,
            offsets=offsets,
            include_last_offset=include_last_offset,
            weights=weights,
            pooling=self.mode,
            padding_id=self._padding_id(),
            on_missing=self.on_missing,
        )
        if self.max_norm is not None:
            return self._pool_here(feature, input.device)
        return self._lookup([feature], self.embedding_dim, input.device)[0]

    def _padding_id(self) -> int | None:
        if self._takes_declared_padding and self.padding_idx == self.table.padding_id:
            return None  # Leave it to the server, since a new version may declare another.
        return self._no_padding if self.padding_idx is None else self.padding_idx

    def _mark_padding(self, input: torch.Tensor) -> Any:
        """Replaces each id that maps to the padding row with `padding_idx`.

        The server compares ids with the padding before it takes the modulo. A model compares after.
        """
        ids = _arrays.to_bags(input, "ids", _arrays.as_ids).values.reshape(input.shape)
        hashes = ids.view("<u8") if self.table.id_mapping == "mod_unsigned" else ids
        is_padding = hashes % hashes.dtype.type(self.num_embeddings) == self.padding_idx
        return np.where(is_padding, cast(int, self.padding_idx), ids)

    def _pool_here(self, feature: Feature, device: torch.device) -> torch.Tensor:
        """max_norm shrinks each row before it is pooled, which the server cannot do."""
        ids, positions = torch.unique(torch.as_tensor(feature.ids).to(device), return_inverse=True)
        padding = self.table.padding_id if feature.padding_id is None else feature.padding_id
        is_padding = (ids == (NO_ROW if padding is None else padding)).nonzero()
        # A skipped id would come as zeros, which only a sum leaves out.
        on_missing = self.on_missing or self.table.on_missing
        if self.mode != "sum" and on_missing != "default_row":
            on_missing = "error"
        return torch.nn.functional.embedding_bag(
            positions,
            self._rows(ids, on_missing),
            cast(torch.Tensor | None, feature.offsets),
            mode=self.mode,
            per_sample_weights=cast(torch.Tensor | None, feature.weights),
            include_last_offset=bool(feature.include_last_offset),
            padding_idx=int(is_padding) if len(is_padding) else None,
        )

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

    @classmethod
    def like(cls, module: torch.nn.Embedding, client: Client, table: str) -> "Embedding":
        """Takes its settings and hooks from the layer that it replaces."""
        layer = cls(client, table, dtype=module.weight.dtype)
        layer._copy_from(module)
        return layer

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_nested:
            return self._rows(input, self.on_missing)
        ids, offsets = unnest(input)
        return torch.nested.nested_tensor_from_jagged(self._rows(ids, self.on_missing), offsets)


def unnest(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a nested tensor's values and offsets."""
    if jagged.layout != torch.jagged or not jagged.is_contiguous():
        raise InvalidArgumentError("a nested tensor must be contiguous, with layout=torch.jagged")
    return jagged.values(), jagged.offsets()
