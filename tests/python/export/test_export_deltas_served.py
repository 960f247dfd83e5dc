"""Exported versions and deltas, on the real server."""

import numpy as np
from numpy.testing import assert_array_equal

import embag
from embag import Feature
from embag.export import export, export_delta, export_difference
from tests.support.server import Server, wait_for

STORAGES = ["float32", "float16", "bfloat16", "float64", "int16", 8, 4, 2]
IDS = {
    "dense": list(range(40)),
    "int": [(i * 0x9E3779B97F4A7C15) % 2**64 for i in range(40)],
    "text": [f"wörd {i}" for i in range(40)],
}
TABLES = {f"{kind}_{storage}": (kind, storage) for kind in IDS for storage in STORAGES}
OPTIONS = {
    "on_missing": "skip",
    "quantize": {f"*_{bits}": bits for bits in [8, 4, 2]},
    "dtype": {f"*_{dtype}": dtype for dtype in STORAGES[:4]},
}


def models(random):
    """Yields one model after another. Rows change and change back; keys go, return and move."""
    choices = {name: random.normal(0, 99, (2, 40, random.integers(1, 20))) for name in TABLES}
    while True:
        model = {}
        for name, (kind, storage) in TABLES.items():
            rows = choices[name][(random.random(40) < 0.2).astype(int), np.arange(40)]
            if kind != "dense":
                held = np.flatnonzero(random.random(40) < random.choice([0.1, 0.8, 1]))
                held = random.permutation(held) if random.random() < 0.5 else held
                rows, model[f"{name}.keys"] = rows[held], [IDS[kind][i] for i in held]
            model[name] = rows.astype(np.int16) if storage == "int16" else rows
        yield model


def answers(client, model, version):
    features = [Feature(name, IDS[kind], pooling="none") for name, (kind, _) in TABLES.items()]
    result = client.lookup(features, output_dtype="float64", model=model, version=version)
    rows = {name: array.tobytes() for name, array in zip(TABLES, result.embeddings, strict=True)}
    return rows, result.missing


def test_a_version_with_its_differences_answers_as_each_new_model_does(tmp_path):
    steps = dict(zip(range(1, 6), models(np.random.default_rng(0)), strict=False))
    for step, model in steps.items():
        export(model, tmp_path / f"whole/{step}", quiet=True, **OPTIONS)
    version = export(steps.pop(1), tmp_path / "patched/1", quiet=True, **OPTIONS).output
    flags = ["--poll-seconds=0.01", "--keep-versions=5"]
    with (
        Server(*flags, tmp_path / "whole", tmp_path / "patched") as server,
        embag.Client(server.address) as client,
    ):
        stamp = client.list_models()["patched"].fingerprint
        for step, model in steps.items():
            assert answers(client, "patched", 1) != answers(client, "whole", step)
            delta = export_difference(model, version, fingerprint=stamp, quiet=True, **OPTIONS)
            wait_for(lambda n=delta.number: client.list_models()["patched"].revision == n)
            assert answers(client, "patched", 1) == answers(client, "whole", step)
    assert not export_difference(model, version, quiet=True, **OPTIONS).tables


def test_deltas_of_rows_apply_until_one_is_stamped_for_another_version(tmp_path):
    ones = np.ones((2, 3), np.float32)
    model = {"item": ones, "word": ones, "word.keys": ["a", "b"]}
    version = export(model, tmp_path / "shop/3", quantize={"word": 8}, on_missing="skip").output
    export_delta({"word": [[7, 7, 7]]}, version, keys={"word": ["c"]}, erase={"word": ["a", "c"]})
    export_delta(None, version, erase={"item": [1]})
    export_delta(None, version)
    with (
        Server("--poll-seconds=0.01", version.parent) as server,
        embag.Client(server.address) as client,
    ):
        export_delta(None, version, erase={"item": [0]}, fingerprint="0" * 16)
        [failure] = wait_for(lambda: client.list_models()["shop"].failures)
        assert (failure.version, failure.delta) == (3, 4)
        assert "fingerprint" in failure.message
        info = client.list_models()["shop"]
        assert info.versions == (embag.VersionInfo(3, 3, info.fingerprint),)
        features = [Feature("item", [[0], [1]]), Feature("word", [["a"], ["b"], ["c"]])]
        item, word = client.lookup(features).embeddings
    assert_array_equal([*item[:, 0], *word[:, 0]], [1, 0, 0, 1, 7])


def test_a_delta_is_not_laid_over_another_model_in_its_folder(tmp_path):
    version = export({"item": np.ones((2, 1))}, tmp_path / "shop/1").output
    export_delta(None, version, erase={"item": [0]})
    other = export({"item": np.full((2, 1), 2.0)}, tmp_path / "other/1").output
    (version / "deltas").rename(other / "deltas")
    with Server(other.parent) as server:
        [failure] = server.models()[0].failures
        assert 'made for other contents of table "item"' in failure.message
        assert server.pool("item", [0], bag_size=1) == 2
