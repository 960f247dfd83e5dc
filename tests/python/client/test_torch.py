"""The remote layers against PyTorch's. scripts/check-torchrec holds the collection to TorchRec."""

import re

import pytest
import torch
from torch import nn

import embag
from embag.export import export
from embag.torch import Embedding, EmbeddingBag, EmbeddingBagCollection, replace_embeddings
from tests.python.client.layers import (
    IDS,
    OFFSETS,
    WEIGHTS,
    assert_close,
    config,
    keyed_jagged,
    local_bag,
)
from tests.python.client.shop import ITEM, TAG, USER, lookups_served
from tests.support.server import Server


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 3, -1])
@pytest.mark.parametrize("include_last_offset", [False, True])
def test_embedding_bag_agrees_with_pytorch(client, mode, padding_idx, include_last_offset):
    settings = {
        "mode": mode,
        "padding_idx": padding_idx,
        "include_last_offset": include_last_offset,
    }
    local = local_bag(**settings)
    offsets = torch.cat([OFFSETS, torch.tensor([len(IDS)])]) if include_last_offset else OFFSETS
    inputs = [(IDS, offsets), (IDS.int(), offsets.int()), (IDS.view(2, 3).T,)]
    if mode == "sum":
        inputs += [(IDS, offsets, WEIGHTS), (IDS.view(2, 3), None, WEIGHTS.view(2, 3))]
    for remote in (
        EmbeddingBag(client, "item", **settings),
        EmbeddingBag.like(local, client, "item"),
    ):
        for arguments in inputs:
            assert_close(remote(*arguments), local(*arguments))


def test_embedding_bag_takes_a_jagged_tensor(client):
    offsets = torch.tensor([0, 2, 2, 6])
    ids, weights = (torch.nested.nested_tensor_from_jagged(t, offsets) for t in (IDS, WEIGHTS))
    expected = local_bag(mode="sum")(IDS, offsets[:-1], WEIGHTS)
    assert_close(EmbeddingBag(client, "item", mode="sum")(ids, None, weights), expected)


def test_embedding_bag_defaults_to_what_the_table_declares(client):
    remote, ids = EmbeddingBag(client, "tag"), torch.tensor([[0, 1, 2]])
    assert_close(remote(ids), local_bag(TAG, mode="mean", padding_idx=0)(ids))
    assert (remote.num_embeddings, remote.embedding_dim, remote.padding_idx) == (10, 3, 0)
    assert "'tag'" in repr(remote)


def test_padding_is_literal_in_a_keyed_table(client):
    remote = EmbeddingBag(client, "user", padding_idx=-1)
    assert torch.equal(remote(torch.tensor([[-1, -5]])), torch.tensor(USER[1:2]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_the_output_follows_the_modules_type(client, dtype):
    remote = EmbeddingBag(client, "item", mode="sum").to(dtype)
    weights = torch.ones(6, 1, dtype=dtype, requires_grad=True)
    expected = torch.tensor(ITEM)[IDS].to(dtype)
    assert_close(remote(IDS[:, None], None, weights), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_output_is_on_the_inputs_device(client):
    output = EmbeddingBag(client, "item", mode="sum")(IDS.cuda(), OFFSETS.cuda(), WEIGHTS.cuda())
    assert_close(output, local_bag(mode="sum")(IDS, OFFSETS, WEIGHTS).cuda())


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (6,), (1, 2, 3)])
def test_embedding_agrees_with_pytorch_also_on_the_padding_row(client, shape):
    local = nn.Embedding.from_pretrained(torch.tensor(TAG), padding_idx=0)
    ids = torch.arange(torch.Size(shape).numel()).view(shape)
    assert torch.equal(Embedding.like(local, client, "tag")(ids), local(ids))


def test_a_missing_id_is_an_index_error_unless_skipped(client):
    with pytest.raises(IndexError, match="100 rows"):
        Embedding(client, "item")(torch.tensor([100]))
    assert not Embedding(client, "item", on_missing="skip")(torch.tensor([100])).any()


def test_a_layer_reads_its_clients_model(shop_file):
    with Server(f"a={shop_file}", f"b={shop_file}") as server:
        with embag.Client(server.address, model="b") as client:
            assert torch.equal(Embedding(client, "item")(IDS), torch.tensor(ITEM)[IDS])
        for model, message in [("", "has 2 models"), ("c", "no model 'c'")]:
            with (
                embag.Client(server.address, model=model) as client,
                pytest.raises(embag.Error, match=message),
            ):
                Embedding(client, "item")


def test_replace_embeddings_goes_by_path_unless_told(client):
    shared = local_bag(mode="max")
    inner = nn.ModuleDict({"again": shared, "words": nn.Embedding(10, 3)})
    layers = {"item": shared, "inner": inner, "small": nn.Embedding(2, 2)}
    model = nn.ModuleDict(layers)
    replaced = replace_embeddings(model, client, {"inner.words": "tag", "small": None})
    assert replaced == ["item", "inner.again", "inner.words"]
    assert (model.item.mode, inner.words.table.name) == ("max", "tag")
    assert inner.again is model.item
    assert [*model.state_dict()] == ["small.weight"]


def test_replace_embeddings_finds_the_names_that_export_gives(tmp_path):
    def tables(*names):
        return nn.ModuleDict({name: nn.Embedding(3, 2) for name in names})

    model = tables("item")
    model.update({"embeddings": tables("word", "item"), "model": tables("tag")})
    paths = ["item", "embeddings.word", "embeddings.item", "model.tag"]
    expected = [model.get_submodule(path).weight for path in paths]
    export(model, tmp_path / "m.safetensors", quiet=True)
    with Server(tmp_path / "m.safetensors") as server, embag.Client(server.address) as client:
        assert replace_embeddings(model, client) == paths
        for path, rows in zip(paths, expected, strict=True):
            assert torch.equal(model.get_submodule(path)(torch.arange(3)), rows)


def test_a_keyed_table_is_not_put_behind_torchrecs_id_map(client):
    parts = {"_managed_collision_collection": nn.Identity(), "inner": nn.Embedding(4, 2)}
    model = nn.ModuleDict({"mc": nn.ModuleDict(parts)})
    with pytest.raises(embag.InvalidArgumentError, match="'mc' turns ids into slots"):
        replace_embeddings(model, client, {"mc.inner": "user"})
    model.mc.inner = nn.Embedding(10, 3)
    assert replace_embeddings(model, client, {"mc.inner": "tag"}) == ["mc.inner"]


def test_a_layer_without_padding_stays_so_though_its_table_declares_some(client):
    local, ids = local_bag(TAG, mode="mean"), torch.tensor([[0, 1, 2]])
    assert_close(EmbeddingBag.like(local, client, "tag")(ids), local(ids))


@pytest.mark.parametrize(
    ("tables", "message"), [(None, "layer 'absent': .*no table"), ({"typo": "tag"}, "'typo'")]
)
def test_replace_embeddings_changes_nothing_if_it_fails(client, tables, message):
    model = nn.ModuleDict({"item": local_bag(), "absent": local_bag()})
    with pytest.raises(embag.Error, match=message):
        replace_embeddings(model, client, tables)
    assert type(model.item) is nn.EmbeddingBag


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_collection_makes_one_call_and_lays_features_out_by_table(client, shop, is_weighted):
    configs = [config("item", 4, ["seen", "both"]), config("tag", 3, ["both"], "MEAN")]
    remote = EmbeddingBagCollection(client, configs, is_weighted=is_weighted)
    before = lookups_served(shop)
    result = remote(keyed_jagged(unused=[[1], [1]], both=[[1, 2], []], seen=[[5], [6]]))
    assert lookups_served(shop) - before == 1

    def rows(table, ids):
        return torch.stack(
            [torch.tensor(table[id]) * (id / 10 if is_weighted else 1) for id in ids]
        )

    expected = {
        "seen": rows(ITEM, [5, 6]),
        "both@item": torch.stack([rows(ITEM, [1, 2]).sum(0), torch.zeros(4)]),
        "both@tag": torch.stack([rows(TAG, [1, 2]).mean(0), torch.zeros(3)]),
    }
    assert (result.keys(), result.length_per_key()) == ([*expected], [4, 4, 3])
    for key, values in expected.items():
        assert_close(result[key], values)
    assert_close(result.values(), torch.cat([*expected.values()], 1))


def test_a_collection_spreads_deduplicated_bags_over_the_batch(client):
    remote = EmbeddingBagCollection(client, {"tag": ["tags"], "user": "who"})
    inverse = (["who", "tags"], torch.tensor([[0, 0, 0], [1, 0, 1]]))
    result = remote(keyed_jagged(who=[[7]], tags=[[1], [2]], inverse_indices=inverse))
    assert torch.equal(result["who"], torch.tensor(USER[[0, 0, 0]]))
    assert torch.equal(result["tags"], torch.tensor(TAG[[2, 1, 2]]))


def bag(client, **settings):
    return EmbeddingBag(client, "item", **{"mode": "sum"} | settings)


def tags(client, **settings):
    return EmbeddingBagCollection(client, {"tag": ["tags"]}, **settings)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: EmbeddingBag(c, "items"), "no table 'items'; the nearest names are ['item',"),
        (lambda c: Embedding(c, "cube"), "the shape (2, 3, 4)"),
        (lambda c: bag(c, mode=None), "declares no pooling"),
        (lambda c: bag(c, mode="none"), "use embag.torch.Embedding"),
        (lambda c: bag(c, mode="avg"), "pooling is 'avg'"),
        (lambda c: bag(c, padding_idx=100), "must be from -100 to 99"),
        (lambda c: bag(c)(IDS), "1-D, without offsets"),
        (lambda c: bag(c)(IDS[None], OFFSETS), "2-D, with offsets"),
        (lambda c: bag(c)(IDS.float(), OFFSETS), "must hold integers"),
        (lambda c: bag(c)(IDS, torch.tensor([0, 4, 2])), "must not decrease"),
        (lambda c: bag(c, include_last_offset=True)(IDS, OFFSETS), "stop at 5, short of the 6"),
        (lambda c: bag(c, mode="mean")(IDS, OFFSETS, WEIGHTS), "takes no per_sample_weights"),
        (lambda c: EmbeddingBag.like(local_bag(), c, "tag"), "width 3, but the layer has 4"),
        (lambda c: EmbeddingBagCollection(c, []), "names no feature"),
        (lambda c: EmbeddingBagCollection(c, {"item": ["a"]}), "declares no pooling"),
        (lambda c: EmbeddingBagCollection(c, [config("item", 5, [])]), "the layer has 5"),
        (lambda c: EmbeddingBagCollection(c, [config("item", 4, [], "NONE")]), "sum or mean"),
        (lambda c: tags(c)(keyed_jagged(other=[[1]])), "needs the feature 'tags'"),
        (lambda c: tags(c, is_weighted=True)(keyed_jagged(False, tags=[[1]])), "has no weights"),
    ],
)
def test_misuse_is_refused_by_name(client, misuse, message):
    with pytest.raises(embag.Error, match=re.escape(message)):
        misuse(client)
