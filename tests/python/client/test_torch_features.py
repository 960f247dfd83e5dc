"""Layers that read many features, and the one version that a forward reads."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import embag
from embag.torch import (
    Embedding,
    EmbeddingCollection,
    Features,
    repeat_after_swap,
    replace_embeddings,
)
from tests.python.client.layers import keyed_jagged
from tests.python.client.shop import ITEM, TAG, lookups_served
from tests.support.models import FAST_POLLS, publish, wait_for_model
from tests.support.server import Server, wait_for, write_model

ROWS = torch.arange(20.0).view(10, 2)
NAMED = {
    "user": {"table": "t"},
    "liked@t": {"table": "t", "pooling": "mean", "padding_id": 0},
    "history": {"table": "t", "pooling": "none", "sequence": {"length": 2, "keep_last": True}},
}


def test_features_reads_all_named_features_in_one_call(tmp_path):
    metadata = {"embag.features": json.dumps(NAMED)}
    path = write_model(tmp_path / "m.safetensors", {"t": ROWS.numpy()}, metadata)
    history = [[1, 2, 3], [4]]
    nested = torch.nested.nested_tensor_from_jagged(
        torch.tensor([1, 2, 3, 4]), torch.tensor([0, 3, 4])
    )
    inputs = [
        {"user": torch.tensor([5, 6]), "liked": torch.tensor([[1, 3], [0, 7]]), "history": nested},
        {"user": [5, 6], "liked@t": [[1, 3], [7]], "history": history, "unused": None},
        keyed_jagged(user=[[5], [6]], liked=[[1, 3], [7]], history=history),
    ]
    with Server(path) as server, embag.Client(server.address) as client:
        layer = Features(client).half()
        for batch in inputs:
            rows, lengths = layer(batch)
            assert torch.equal(rows["user"], ROWS[5:7].half())
            assert rows["liked@t"].tolist() == ROWS[[2, 7]].tolist()
            assert rows["history"].tolist() == [ROWS[2:4].tolist(), [ROWS[4].tolist(), [0, 0]]]
            assert {name: kept.tolist() for name, kept in lengths.items()} == {"history": [2, 1]}
        wait_for(lambda: lookups_served(server) == len(inputs))
        empty = Features(client, ["history"])({"history": []})
        assert empty.embeddings["history"].shape == (0, 2, 2)
        with pytest.raises(embag.InvalidArgumentError, match="needs the feature 'history'"):
            layer({"user": [1]})
        with pytest.raises(embag.NotFoundError, match=r"nearest names are \['user'"):
            Features(client, ["usr"])


def test_an_embedding_collection_gives_each_features_rows_in_one_call(client, shop):
    remote = EmbeddingCollection(
        client, {"item": ["seen", "both"], "tag": "both"}, need_indices=True
    )
    before = lookups_served(shop)
    result = remote(keyed_jagged(both=[[0, 2], []], seen=[[5], [6]]))
    assert lookups_served(shop) - before == 1
    assert [*result] == ["seen", "both@item", "both@tag"]
    assert np.array_equal(result["seen"].values(), ITEM[5:7])
    assert np.array_equal(result["both@tag"].values(), TAG[[0, 2]])  # Its padding row included.
    assert result["both@tag"].lengths().tolist() == [2, 0]
    assert result["both@tag"].weights_or_none().tolist() == [0, 2]


class Towers(nn.Module):
    """Gives the version that each layer read. It calls `between` once, between the two."""

    def __init__(self, layer):
        super().__init__()
        self.a, self.inner = layer("a"), nn.Sequential(layer("b"))

    def forward(self, between):
        first = self.a(torch.tensor(0))
        while between:
            between.pop()()
        return [int(first), int(self.inner(torch.tensor(0)))]


@pytest.fixture
def swapping(request, tmp_path):
    """A client, and a function that returns once the server has moved to a new version."""
    versions = []

    def add_version():
        versions.append(len(versions) + 1)
        publish(tmp_path, versions[-1], dict.fromkeys("ab", np.float32([versions[-1:]])))

    def swap():
        add_version()
        wait_for_model(server, version=versions[-1], loaded_versions=versions[-request.param :])

    add_version()
    with (
        Server(FAST_POLLS, f"--keep-versions={request.param}", tmp_path) as server,
        embag.Client(server.address) as client,
    ):
        yield client, swap


@pytest.mark.parametrize("swapping", [2], indirect=True)
def test_a_forward_stays_with_its_first_version(swapping):
    client, swap = swapping
    model = Towers(lambda name: Embedding(client, name))
    assert model([swap]) == [1, 1]
    assert model.forward([swap]) == [2, 2]
    with pytest.raises(ZeroDivisionError):
        model([lambda: 1 / 0, swap])
    assert model([]) == [4, 4]


@pytest.mark.parametrize("swapping", [1], indirect=True)
def test_a_forward_whose_version_is_dropped_is_repeated_or_refused(swapping):
    client, swap = swapping
    by_hand, replaced = (
        Towers(lambda name: Embedding(client, name)),
        Towers(lambda _: nn.Embedding(1, 1)),
    )
    seen = []
    replaced.register_forward_hook(lambda _, __, output: seen.append(output))
    replace_embeddings(replaced, client, {"inner.0": "b"})
    assert replaced([swap]) == [2, 2]
    assert seen == [[2, 2]]
    with pytest.raises(embag.AbortedError, match=r"began with version 2.*repeat_after_swap"):
        by_hand([swap])
    assert repeat_after_swap(by_hand)(between=[swap]) == [4, 4]
    assert copy.deepcopy(replaced)([swap]) == [5, 5]
    with pytest.raises(embag.AbortedError):
        replaced.forward([swap])  # That runs no hooks.
