"""What the tests of embag.torch share: inputs, local layers, and stand-ins for TorchRec's types."""

import enum
from types import SimpleNamespace

import torch
from torch import nn

from tests.python.client.shop import ITEM

IDS = torch.tensor([1, 99, 3, 3, 99, 7])
OFFSETS = torch.tensor([0, 0, 3, 4, 5])
WEIGHTS = torch.tensor([0.5, 2, -1, 3, 1, 0.25])
PoolingType = enum.Enum("PoolingType", ["SUM", "MEAN", "NONE"])


def assert_close(actual, expected):
    """torch.testing.assert_close takes seconds to import what it needs."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert torch.allclose(actual, expected, atol=1e-6)


def local_bag(table=ITEM, **settings):
    return nn.EmbeddingBag.from_pretrained(torch.tensor(table), **settings)


def config(name, width, features, pooling="SUM"):
    return SimpleNamespace(
        name=name, embedding_dim=width, feature_names=features, pooling=PoolingType[pooling]
    )


class Jagged:
    """The core of TorchRec's JaggedTensor."""

    def __init__(self, values, lengths, weights=None):
        self.values, self.lengths = lambda: values, lambda: lengths
        self.weights_or_none = lambda: weights


def keyed_jagged(weighted=True, inverse_indices=None, **features):
    """The core of a KeyedJaggedTensor. Each id's weight is a tenth of the id."""

    def jagged(bags):
        ids = torch.tensor([id for bag in bags for id in bag], dtype=torch.int64)
        return Jagged(ids, torch.tensor([*map(len, bags)]), ids / 10 if weighted else None)

    return SimpleNamespace(
        values=lambda: torch.empty(0),
        to_dict=lambda: {name: jagged(bags) for name, bags in features.items()},
        inverse_indices_or_none=lambda: inverse_indices,
    )
