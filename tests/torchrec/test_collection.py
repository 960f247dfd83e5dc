"""embag.torch's collections against TorchRec's own."""

import pytest
import torch
import torchrec
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.quant import embedding_modules as quant

import embag
from embag.export import export
from embag.torch import (
    Embedding,
    EmbeddingBagCollection,
    EmbeddingCollection,
    Features,
    replace_embeddings,
)
from tests.support.server import Server, write_model

ROWS = 50
FEATURES = ["shared", "unused", "tag", "bought", "seen"]  # Not in the tables' order.


def local_collection(is_weighted=False):
    torch.manual_seed(0)
    mean = PoolingType.SUM if is_weighted else PoolingType.MEAN  # TorchRec's has no weighted mean.
    tables = [
        EmbeddingBagConfig(ROWS, 8, "item", feature_names=["seen", "bought", "shared"]),
        EmbeddingBagConfig(ROWS, 4, "brand", feature_names=["shared"], pooling=mean),
        EmbeddingBagConfig(ROWS, 12, "tag", pooling=mean),
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted=is_weighted)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    bags = local_collection().embedding_bags
    tables = {name: bag.weight.detach().numpy() for name, bag in bags.items()}
    path = write_model(tmp_path_factory.mktemp("model") / "model.safetensors", tables)
    with Server(path) as server, embag.Client(server.address) as client:
        yield client


def random_features(bags, dtype=torch.int64, **fields):
    lengths = torch.randint(0, 4, (bags,), dtype=dtype)
    ids = torch.randint(0, ROWS, (int(lengths.sum()),), dtype=dtype)
    return KeyedJaggedTensor(FEATURES, ids, torch.rand(len(ids)), lengths, **fields)


def assert_same(remote, local):
    assert type(remote) is type(local)
    assert (remote.keys(), remote.length_per_key()) == (local.keys(), local.length_per_key())
    torch.testing.assert_close(remote.values(), local.values())


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("batch", [0, 1, 17])
def test_gives_torchrecs_keyed_tensor(client, is_weighted, dtype, batch):
    local = local_collection(is_weighted)
    features = random_features(len(FEATURES) * batch, dtype)
    assert_same(EmbeddingBagCollection.like(local, client)(features), local(features))


def test_replace_embeddings_replaces_a_collection_whole(client):
    local, features = local_collection(), random_features(len(FEATURES) * 3)
    model = torch.nn.Sequential(local)
    assert replace_embeddings(model, client) == ["0"]
    assert not model.state_dict()
    assert_same(model(features), local(features))


def test_takes_features_given_by_offsets(client):
    local, given = local_collection(), random_features(len(FEATURES) * 3)
    features = KeyedJaggedTensor.from_offsets_sync(FEATURES, given.values(), given.offsets())
    assert_same(EmbeddingBagCollection.like(local, client)(features), local(features))


def test_takes_a_batch_size_for_each_feature(client):
    local, sizes = local_collection(), [1, 2, 3, 6, 4]
    inverse = torch.stack([torch.randint(0, size, (6,)) for size in sizes])
    features = random_features(
        sum(sizes),
        stride_per_key_per_rank=[[size] for size in sizes],
        inverse_indices=(FEATURES, inverse),
    )
    assert_same(EmbeddingBagCollection.like(local, client)(features), local(features))


def test_a_weighted_mean_is_fbgemms(client):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    local = local_collection()
    table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, 12, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        pooling_mode=fbgemm.PoolingMode.MEAN,
    )
    table.split_embedding_weights()[0].copy_(local.embedding_bags["tag"].weight.detach())
    features = random_features(len(FEATURES) * 9)
    remote = EmbeddingBagCollection(client, local.embedding_bag_configs(), is_weighted=True)
    tags = features["tag"]
    expected = table(tags.values(), tags.offsets(), tags.weights())
    torch.testing.assert_close(remote(features)["tag"], expected)


def quantised(module, kind):
    module.qconfig = torch.ao.quantization.QConfig(
        activation=torch.ao.quantization.PlaceholderObserver.with_args(dtype=torch.float32),
        weight=torch.ao.quantization.PlaceholderObserver.with_args(dtype=torch.qint8),
    )
    return kind.from_float(module)


def test_a_quantised_collection_keeps_its_own_order_of_features(client):
    local = local_collection()
    configs = local.embedding_bag_configs()
    configs[2].pooling = PoolingType.SUM  # It goes beside the first table, which also sums.
    local = quantised(local, quant.EmbeddingBagCollection)
    model, features = torch.nn.Sequential(local), random_features(len(FEATURES) * 3)
    assert replace_embeddings(model, client) == ["0"]
    actual, expected = model(features), local(features)
    assert actual.keys() == expected.keys()
    torch.testing.assert_close(actual.values(), expected.values(), atol=0.01, rtol=0)


@pytest.mark.parametrize("need_indices", [False, True])
@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_collection_of_sequences_is_replaced_whole(tmp_path, need_indices, is_quantised):
    tables = [
        torchrec.EmbeddingConfig(ROWS, 8, "item", feature_names=["seen", "shared"]),
        torchrec.EmbeddingConfig(ROWS, 8, "brand", feature_names=["shared", "tag"]),
    ]
    local = torchrec.EmbeddingCollection(tables, need_indices=need_indices)
    local = quantised(local, quant.EmbeddingCollection) if is_quantised else local
    model, features = torch.nn.Sequential(local), random_features(len(FEATURES) * 3)
    path = export(model, tmp_path / "m.safetensors").output
    with Server(path) as server, embag.Client(server.address) as client:
        assert replace_embeddings(model, client) == ["0"]
        assert isinstance(model[0], EmbeddingCollection)
        assert model[0].embedding_names_by_table() == local.embedding_names_by_table()
        actual, expected = model(features), local(features)
    assert actual.keys() == expected.keys()
    for name, jagged in expected.items():
        assert type(actual[name]) is type(jagged)
        for part in ["values", "lengths", "weights_or_none"]:
            torch.testing.assert_close(getattr(actual[name], part)(), getattr(jagged, part)())


@pytest.mark.parametrize("is_weighted", [False, True])
def test_feature_names_are_exported_and_one_layer_reads_them_all(tmp_path, is_weighted):
    bags, features = local_collection(is_weighted), random_features(len(FEATURES) * 3)
    config = torchrec.EmbeddingConfig(ROWS, 8, "past", feature_names=["unused", "seen"])
    sequences = torchrec.EmbeddingCollection([config])
    model = torch.nn.ModuleList([bags] if is_weighted else [bags, sequences])
    path = export(model, tmp_path / "m.safetensors", rename={"item": "product"}).output
    expected = bags(features).to_dict()
    if not is_weighted:
        rows = {name: jagged.values() for name, jagged in sequences(features).items()}
        expected["seen@item"] = expected.pop("seen")
        expected |= {"unused": rows["unused"], "seen@past": rows["seen"]}
    with Server(path) as server, embag.Client(server.address) as client:
        actual = Features(client, is_weighted=is_weighted)(features).embeddings
    torch.testing.assert_close(actual, expected)


def test_a_collection_with_its_own_forward_or_inner_hooks_keeps_them(client):
    class Negated(torchrec.EmbeddingBagCollection):
        def forward(self, features):
            pooled = super().forward(features)
            return torchrec.KeyedTensor(pooled.keys(), pooled.length_per_key(), -pooled.values())

    subclass, hooked = local_collection(), local_collection()
    subclass.__class__ = Negated
    hooked.embedding_bags["tag"].register_forward_hook(lambda _, __, output: 2 * output)
    features = random_features(len(FEATURES) * 3)
    for local in [subclass, hooked]:
        model, expected = torch.nn.Sequential(local), local(features)
        assert len(replace_embeddings(model, client)) == 3
        assert not model.state_dict()
        assert_same(model(features), expected)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(client):
    """It is here because the main suite's PyTorch has no TorchScript."""
    model = torch.nn.ModuleDict({"item": torch.jit.script(torch.nn.Embedding(ROWS, 8))})
    with pytest.raises(embag.UnimplementedError, match=r"'item'.* no remote equivalent"):
        replace_embeddings(model, client)
    with pytest.raises(embag.UnimplementedError, match="cannot be traced"):
        torch.jit.trace(Embedding(client, "item"), torch.tensor([1]))
