"""Seeded random lookups, with real PyTorch as the judge."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tests.support.contents import prepack, unpack
from tests.support.wire import to_array

ROWS = 50


def random_bags(rng, bags, longest=12):
    lengths = rng.integers(0, longest + 1, bags)
    return rng.integers(0, ROWS, lengths.sum()), lengths


def embedding_bag(table, ids, lengths, **options):
    offsets = np.cumsum(lengths) - lengths
    tensors = map(torch.as_tensor, (ids, table, offsets))
    return torch.nn.functional.embedding_bag(*tensors, **options).numpy()


@pytest.fixture
def tables():
    rng = np.random.default_rng(1)
    widths = [1, 3, 8, 17, 64, 100, 128, 300]
    return {f"w{width}": rng.standard_normal((ROWS, width), np.float32) for width in widths}


def test_float32_sums_have_pytorchs_bits_whatever_else_is_in_the_call(serve_tables, tables):
    server = serve_tables(tables)
    rng = np.random.default_rng(2)
    for _ in range(30):
        names = rng.choice(list(tables), rng.integers(1, 12)).tolist()
        bags = [random_bags(rng, rng.integers(1, 20)) for _ in names]
        reply = server.lookup(
            *({"table": n, "ids": b[0], "lengths": b[1]} for n, b in zip(names, bags, strict=True))
        )
        for name, (ids, lengths), pooled in zip(names, bags, reply.embeddings, strict=True):
            assert pooled.data == embedding_bag(tables[name], ids, lengths, mode="sum").tobytes()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_padding_and_weights_agree_with_pytorch(serve_tables, tables, mode):
    server = serve_tables(tables)
    rng = np.random.default_rng(3)
    for name, table in tables.items():
        ids, lengths = random_bags(rng, 40)
        ours = {"lengths": lengths, "pooling": f"POOLING_{mode.upper()}", "padding_id": 7}
        theirs = {"mode": mode, "padding_idx": 7}
        if mode == "sum":
            ours["weights"] = rng.standard_normal(len(ids), np.float32)
            theirs["per_sample_weights"] = torch.as_tensor(ours["weights"])
        expected = embedding_bag(table, ids, lengths, **theirs)
        assert_allclose(server.pool(name, ids, **ours), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("bits", [8, 4, 2])
def test_pytorchs_prepacked_rows_are_served_as_they_are(serve_tables, tables, bits):
    packed = prepack(bits, tables["w100"])
    decoded = unpack(bits, packed)
    server = serve_tables({"q": packed}, metadata={"q.encoding": f"rowwise_uint{bits}"})
    ids, lengths = random_bags(np.random.default_rng(4), 40)
    close = {"rtol": 1e-5, "atol": 1e-5}
    for mode in ["sum", "mean", "max"]:
        pooled = server.pool("q", ids, lengths=lengths, pooling=f"POOLING_{mode.upper()}")
        assert_allclose(pooled, embedding_bag(decoded, ids, lengths, mode=mode), **close)
    assert_allclose(server.gather("q", ids), decoded[ids], **close)
    assert_allclose(server.gather("q", [99, 0], axis=1), decoded[:, [99, 0]], **close)
    assert_allclose(server.gather_nd("q", [[3, 5], [-1, -1]]), decoded[[3, -1], [5, -1]], **close)
    assert_allclose(server.reduce("q", "l1")[0], np.abs(decoded).sum(1), **close)


@pytest.mark.parametrize("threads", [1, 3])
def test_large_calls_at_once_give_the_same_bits_on_any_threads(serve_tables, tables, threads):
    server = serve_tables(tables, f"--threads={threads}")

    def check(seed):
        ids, lengths = random_bags(np.random.default_rng(seed), 4000)
        reply = server.lookup({"table": "w300", "ids": ids, "lengths": lengths})
        expected = embedding_bag(tables["w300"], ids, lengths, mode="sum")
        assert_array_equal(to_array(reply.embeddings[0]), expected)

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(check, range(8)))


def test_a_published_checkpoint_is_served_unchanged(serve):
    folder = snapshot_download(
        "sentence-transformers/all-MiniLM-L6-v2",
        allow_patterns=["model.safetensors", "tokenizer.json", "config.json"],
    )
    name = "embeddings.word_embeddings.weight"
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
    texts = ["a red bicycle", "embedding tables are pooled on the server, not in the caller"]
    bags = [tokenizer.encode(text).ids for text in texts]
    ids, lengths = np.concatenate(bags), np.array([len(bag) for bag in bags])

    pooled = serve(f"minilm={folder}").pool(
        name, ids, lengths=lengths, pooling="POOLING_MEAN", padding_id=0
    )

    table = load_file(f"{folder}/model.safetensors")[name]
    assert_array_equal(pooled, embedding_bag(table, ids, lengths, mode="mean", padding_idx=0))
