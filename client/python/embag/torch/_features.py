"""A layer for a model's named features."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from embag import _arrays
from embag._clients import Client
from embag._errors import InvalidArgumentError
from embag._feature import Feature
from embag.torch._collection import jagged_on_cpu
from embag.torch._layers import unnest
from embag.torch._remote import RemoteModule
from embag.torch._tables import describe_model, describe_tables, not_found, width_of


class FeatureOutput(NamedTuple):
    embeddings: dict[str, torch.Tensor]
    lengths: dict[str, torch.Tensor]  # For the features with a sequence: the ids kept of each bag.


class Features(RemoteModule):
    """Looks up the model's named features, or those in `names`, in one call.

    With `is_weighted` it takes the weights of TorchRec's jagged tensors, as a collection does.
    """

    def __init__(
        self,
        client: Client,
        names: Iterable[str] | None = None,
        *,
        is_weighted: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(client, dtype)
        self.is_weighted = is_weighted
        model = describe_model(client)
        names = model.features if names is None else [names] if isinstance(names, str) else names
        try:
            self.features = {name: model.features[name] for name in names}
        except KeyError as error:
            owner = f"model {model.name!r}"
            raise not_found(owner, "feature", error.args[0], model.features) from None
        if not self.features:
            raise InvalidArgumentError(
                f"the layer would read no feature of model {model.name!r}; the exporter's "
                "`features` option declares them"
            )
        tables = describe_tables(client, [feature.table for feature in self.features.values()])
        self._width = sum(map(width_of, tables))

    def forward(self, inputs: Any) -> FeatureOutput:
        """Takes a KeyedJaggedTensor, or a mapping from each name to that feature's bags.

        The bags are a 2-D tensor, a jagged nested tensor, a JaggedTensor, or lists of ids or text
        keys. Flat ids mean one id for each sample. The feature "f@table" also reads the input "f".
        """
        if isinstance(inputs, Mapping):
            tensors = (bags for bags in inputs.values() if isinstance(bags, torch.Tensor))
            device = next(tensors, self._output_like).device
        else:
            device = inputs.values().device
            if inputs.inverse_indices_or_none() is not None:
                raise InvalidArgumentError(
                    "the input has a batch size for each feature; use EmbeddingBagCollection"
                )
            inputs = jagged_on_cpu(inputs)
        features = [self._feature(name, inputs) for name in self.features]
        result = self._call(features, self._width)
        lengths = {
            name: torch.from_numpy(kept).to(device, torch.int64)
            for name, kept in zip(self.features, result.lengths, strict=False)
            if kept is not None
        }
        embeddings = self._tensors(result, features, device)
        return FeatureOutput(dict(zip(self.features, embeddings, strict=True)), lengths)

    def _feature(self, name: str, inputs: Mapping[str, Any]) -> Feature:
        bags = inputs.get(name, inputs.get(name.rpartition("@")[0]))
        if bags is None:
            raise InvalidArgumentError(
                f"the layer needs the feature {name!r}, but the input has {[*inputs]}"
            )
        if hasattr(bags, "weights_or_none"):
            weights = bags.weights_or_none() if self.is_weighted else None
            if self.is_weighted and weights is None:
                raise InvalidArgumentError(f"the layer is weighted, but {name!r} has no weights")
            return Feature(name=name, ids=bags.values(), lengths=bags.lengths(), weights=weights)
        if getattr(bags, "is_nested", False):
            values, offsets = unnest(bags)
            return Feature(name=name, ids=values, offsets=offsets, include_last_offset=True)
        ids, lengths = _arrays.to_bags(bags, f"feature {name!r}", _arrays.as_ids)
        return Feature(name=name, ids=ids, lengths=lengths, bag_size=1 if lengths is None else None)

    def extra_repr(self) -> str:
        return f"{[*self.features]} at {self.client.address}"
