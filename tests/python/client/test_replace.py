"""A replaced layer computes what the local one did, stands in for it, or is refused by name."""

import copy
import logging
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import embag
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
from tests.python.client.shop import ITEM, TAG
from tests.support.server import Server, wait_for, write_model

A = np.array([[1, 2], [3, -4], [-5, -6], [7, 8]], np.float32)
BAG = torch.tensor([[0, 1]])


def local_embedding(table=ITEM, **settings):
    return nn.Embedding.from_pretrained(torch.tensor(table), **settings)


def replaced(layer, client, table="item"):
    model = nn.Sequential(layer)
    assert replace_embeddings(model, client, {"0": table}) == ["0"]
    return model[0]


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def with_own_forward():
    layer = local_embedding()
    layer.forward = lambda ids: ids
    return layer


@pytest.mark.filterwarnings("ignore")  # PyTorch deprecates some of these.
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Scaled(100, 4), r"Scaled\) has its own forward"),
        (with_own_forward, "has its own forward"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Embedding(100, 4)), "parametrizations"),
        (lambda: nn.utils.spectral_norm(nn.Embedding(100, 4)), "weight_orig"),
        (lambda: torch.ao.nn.quantized.EmbeddingBag(100, 4), "quantized.* no remote equivalent"),
    ],
)
def test_a_layer_without_a_remote_equivalent_is_refused_unless_kept(client, make, reason):
    model = nn.ModuleDict({"item": local_bag(), "odd": make()})
    with pytest.raises(embag.UnimplementedError, match=f"'odd'.*{reason}.*'odd': None"):
        replace_embeddings(model, client)
    assert type(model.item) is nn.EmbeddingBag
    assert replace_embeddings(model, client, {"odd": None}) == ["item"]


def test_a_subclass_that_computes_the_same_is_replaced_and_logged(client, caplog):
    class Items(nn.Embedding):
        def __init__(self):
            super().__init__(100, 4, padding_idx=3)
            self.offset = 2

    with caplog.at_level(logging.INFO, "embag"):
        remote = replaced(Items().eval(), client)
    assert (remote.offset, remote.padding_idx, remote.training) == (2, 3, False)
    assert torch.equal(remote(IDS), torch.tensor(ITEM)[IDS])
    assert "replaced '0' with Embedding('item'" in caplog.text


def test_any_path_of_a_shared_layer_may_name_its_table(client):
    model = nn.ModuleDict(dict.fromkeys(["item", "again"], local_bag()))
    assert replace_embeddings(model, client, {"again": None}) == []
    with pytest.raises(embag.InvalidArgumentError, match="same layer"):
        replace_embeddings(model, client, {"item": "item", "again": None})


def test_hooks_are_carried_over_and_their_handles_still_remove_them(client):
    local = local_embedding()
    handles = [
        local.register_forward_pre_hook(lambda _, a, k: ((a[0] // 2,), k), with_kwargs=True),
        local.register_forward_hook(lambda _, __, output: 3 * output),
    ]
    remote = replaced(local, client)
    assert torch.equal(remote(IDS), 3 * torch.tensor(ITEM)[IDS // 2])
    for handle in handles:
        handle.remove()
    assert torch.equal(remote(IDS), torch.tensor(ITEM)[IDS])


@pytest.mark.parametrize("norm_type", [1.0, 2.0])
def test_max_norm_applies_to_rows_that_were_exported_without_it(client, norm_type):
    limit = {"max_norm": 1.5, "norm_type": norm_type}
    cases = [
        (local_embedding(**limit), [IDS.view(2, 3)]),
        (local_embedding(**limit), [IDS[:0]]),
        (local_bag(mode="sum", **limit), [IDS, OFFSETS, WEIGHTS]),
        (local_bag(mode="mean", padding_idx=3, **limit), [IDS.int(), OFFSETS.int()]),
        (local_bag(mode="max", padding_idx=50, **limit), [IDS.view(2, 3)]),
        (local_bag(**limit), [IDS[:0], OFFSETS[:1]]),
    ]
    for local, arguments in cases:
        assert_close(replaced(local, client)(*arguments), local(*arguments))


@pytest.fixture(scope="module")
def hashed(tmp_path_factory):
    metadata = {f"{name}.id_mapping": name for name in ["mod", "mod_unsigned"]}
    metadata |= {"padded.id_mapping": "mod", "padded.padding_id": "1"}
    tables = dict.fromkeys(["mod", "mod_unsigned", "padded"], TAG)
    path = write_model(tmp_path_factory.mktemp("hashed") / "m.safetensors", tables, metadata)
    with Server(path) as server, embag.Client(server.address) as client:
        yield client


@pytest.mark.parametrize("table", ["mod", "mod_unsigned", "padded"])
def test_a_hashed_table_agrees_with_a_model_that_takes_the_modulo_first(hashed, table):
    ids = [1, 11, -9, -5, 2, 13, 2**62 + 7]
    rows = [(id % 2**64 if table == "mod_unsigned" else id) % len(TAG) for id in ids]
    for local in [
        local_bag(TAG, padding_idx=1),
        local_bag(TAG, padding_idx=1, max_norm=1.0),
        local_bag(TAG),
        local_embedding(TAG, padding_idx=1),
    ]:
        remote = replaced(local, hashed, table)
        assert_close(remote(torch.tensor([ids])), local(torch.tensor([rows])))


def test_a_collection_made_from_configs_has_no_padding_as_torchrecs_has_none(client):
    remote = EmbeddingBagCollection(client, [config("tag", 3, ["tags"])])
    assert_close(remote(keyed_jagged(tags=[[0, 1]])).values(), torch.tensor(TAG[:1] + TAG[1:2]))


def test_a_table_of_unknown_pooling_takes_the_layers_mode_and_no_guess(tmp_path):
    path = write_model(tmp_path / "m.safetensors", {"a": A, "b": A}, {"a.pooling": "unknown"})
    with Server(path) as server, embag.Client(server.address) as client:
        tables = client.list_models()["m"].tables.values()
        assert [(t.pooling, t.pooling_unknown) for t in tables] == [(None, True), (None, False)]
        assert replaced(local_bag(A), client, "a")(BAG).tolist() == [[2, -1]]
        assert Embedding(client, "a")(BAG).tolist() == [A[:2].tolist()]
        collection = EmbeddingBagCollection(client, [config("a", 2, ["f"], "MEAN")])
        assert collection(keyed_jagged(f=[[0, 1]])).values().tolist() == [[2, -1]]
        with pytest.raises(embag.InvalidArgumentError, match="the mode it was trained with"):
            EmbeddingBag(client, "a")
        with pytest.raises(embag.InvalidArgumentError, match="declares no pooling"):
            EmbeddingBagCollection(client, {"a": ["f"]})


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    """Serves versions 1 and 2. Gives its address, and layers made while 1 was current."""
    folder = tmp_path_factory.mktemp("rollout")

    def publish(version, tables, metadata):
        (staged := folder / "staged").mkdir()
        write_model(staged / "m.safetensors", tables, metadata)
        (staged / "accepted").touch()
        staged.rename(folder / "shop" / str(version))

    (folder / "shop").mkdir()
    first = {"a.pooling": "sum", "b.padding_id": "0", "c.id_mapping": "mod"}
    publish(1, {"a": A, "b": A, "c": A, "d": A}, first)
    flags = ["--keep-versions=2", "--poll-seconds=0.05"]
    with Server(*flags, folder / "shop") as server, embag.Client(server.address) as client:
        layers = {
            "declared mode": EmbeddingBag(client, "a"),
            "own mode": replaced(local_bag(A, mode="sum"), client, "a"),
            "hashed padding": replaced(local_bag(A, padding_idx=0), client, "c"),
            "width": Embedding(client, "d"),
        }
        second = {"a.pooling": "mean", "a.padding_id": "1", "c.id_mapping": "mod"}
        publish(2, {"a": A, "b": A, "c": np.vstack([A, A]), "d": np.hstack([A, A])}, second)
        wait_for(lambda: client.list_models()["shop"].version == 2)
        yield server.address, layers


def test_a_pinned_layer_takes_nothing_from_the_current_version(rollout):
    with embag.Client(rollout[0], version=1) as client:
        with pytest.raises(embag.FailedPreconditionError, match=r"pooling .* give the layer"):
            EmbeddingBag(client, "a")
        with pytest.raises(embag.FailedPreconditionError, match=r"pooling .* EmbeddingBagConfigs"):
            EmbeddingBagCollection(client, {"a": ["f"]})
        with pytest.raises(embag.FailedPreconditionError, match="row count"):
            replaced(local_bag(A, padding_idx=0), client, "c")
        with pytest.raises(embag.FailedPreconditionError, match="row count"):
            Embedding(client, "c").weight.sum()
        assert replaced(local_embedding(A), client, "c").weight.tolist() == A.tolist()
        assert EmbeddingBag(client, "a", mode="sum")(BAG).tolist() == [[4, -2]]
        assert EmbeddingBag(client, "b", mode="sum")(BAG).tolist() == [[3, -4]]
        for table in "abd":
            assert replaced(local_bag(A), client, table)(BAG).tolist() == [[2, -1]]


def test_a_layer_refuses_a_new_version_that_changes_what_it_relies_on(rollout):
    layers = rollout[1]
    assert layers["own mode"](BAG).tolist() == [[4, -2]]
    for name, change in [("declared mode", "'mean'"), ("hashed padding", "shape"), ("width", "4")]:
        with pytest.raises(embag.FailedPreconditionError, match=f"version 2 .*{change}"):
            layers[name](BAG)


def test_the_weight_shows_its_type_shape_and_device_without_a_call(shop):
    with embag.Client(shop.address) as client:
        layers = [replaced(local, client).half() for local in [local_embedding(), local_bag()]]
    for layer in layers:
        for weight in [layer.weight, layer.weight.data]:
            assert (weight.dtype, weight.device.type) == (torch.float16, "cpu")
            assert (weight.shape, weight.size(0), len(weight)) == ((100, 4), 100, 100)
        assert not list(layer.parameters())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_model_may_compute_with_the_weight(client, mode):
    """As DeBERTa-v2 does with its relative positions, and many models with a tied output."""
    local, norm, hidden = local_embedding(TAG), nn.LayerNorm(3), torch.ones(2, 3)
    remote = replaced(local, client, "tag")
    for use in [
        norm,
        lambda weight: weight[2:5].unsqueeze(0),
        lambda weight: hidden @ weight.T,
        lambda weight: nn.functional.linear(hidden, weight),
        lambda weight: torch.cat([weight, hidden]),
        lambda weight: torch.tensor(weight.detach().cpu().numpy()),
    ]:
        with mode():
            assert_close(use(remote.weight), use(local.weight))


def test_the_weight_is_read_only_and_a_keyed_table_has_none_by_row(client):
    weight = Embedding(client, "item").weight
    for write in [weight.zero_, weight.data.normal_, lambda: weight.__setitem__(0, 1.0)]:
        with pytest.raises(embag.UnimplementedError, match="read-only"):
            write()
    with pytest.raises(embag.FailedPreconditionError, match="has keys"):
        Embedding(client, "user").weight.sum()


def test_a_replaced_layer_has_no_state_and_can_be_copied_and_pickled(client):
    local = local_bag(padding_idx=3, max_norm=1.0)
    remote = replaced(local, client)
    assert not remote.state_dict()
    for twin in [copy.deepcopy(remote), pickle.loads(pickle.dumps(remote))]:
        with twin.client:
            assert_close(twin(IDS, OFFSETS), local(IDS, OFFSETS))


def test_embedding_takes_a_jagged_tensor(client):
    ids = torch.nested.nested_tensor_from_jagged(IDS, torch.tensor([0, 2, 2, 6]))
    expected, actual = local_embedding()(ids), Embedding(client, "item")(ids)
    assert actual.shape == expected.shape
    assert not (actual - expected).values().any()


def test_jagged_weights_must_have_the_bags_of_their_ids(client):
    ids = torch.nested.nested_tensor_from_jagged(IDS, torch.tensor([0, 2, 6]))
    weights = torch.nested.nested_tensor_from_jagged(WEIGHTS, torch.tensor([0, 3, 6]))
    with pytest.raises(embag.InvalidArgumentError, match="bags of per_sample_weights"):
        EmbeddingBag(client, "item", mode="sum")(ids, None, weights)


def test_a_trace_is_refused_since_it_would_hold_one_reply(client):
    from torch.fx.experimental.proxy_tensor import make_fx

    layer = Embedding(client, "item")
    with pytest.raises(embag.UnimplementedError, match="cannot be traced"):
        make_fx(lambda ids: layer(ids))(IDS)


def test_learned_weights_are_not_silently_left_without_a_gradient(client):
    weights = WEIGHTS.clone().requires_grad_()
    pooled = EmbeddingBag(client, "item", mode="sum")(IDS, OFFSETS, weights)
    with pytest.raises(embag.UnimplementedError, match="no gradient"):
        nn.Linear(4, 1)(pooled).sum().backward()
