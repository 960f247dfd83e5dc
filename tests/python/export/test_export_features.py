"""Named features and TensorFlow's hash. tests/torchrec and tests/keras check the real packages."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import embag
from embag.export import ExportError, cli, export, export_delta, export_difference
from tests.support.models import FAST_POLLS, metadata_of, wait_for_model
from tests.support.server import Server

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)
HISTORY = {"table": "item", "pooling": "none", "sequence": {"length": 2, "pad_front": True}}
ALL_SET = {"table": "item", "normalize": True, "on_missing": "skip", "padding_id": 0}


def collection(kind, **features):
    """What the exporter reads of TorchRec's."""
    module, is_pooled = torch.nn.Module(), kind == "embedding_bags"
    layers = {name: torch.nn.Embedding(3, 4) for name in features}
    module.add_module(kind, torch.nn.ModuleDict(layers))
    pooling = {"pooling": SimpleNamespace(name="MEAN")} if is_pooled else {}
    configs = [SimpleNamespace(name=n, feature_names=f, **pooling) for n, f in features.items()]
    setattr(module, f"_{kind[:-1]}_configs", configs)
    return module


def test_torchrecs_feature_names_follow_their_tables_and_may_be_overridden(output):
    bags = collection("embedding_bags", item=["seen", "bought", "old"], tag=[], left=["out"])
    model = torch.nn.ModuleList([bags, collection("embeddings", past=["seen"])])
    given = {"old": None, "bought": {"table": "product", "pooling": "max"}}
    options = {"tables": ["item", "tag", "past"], "rename": {"item": "product"}, "quantize": 8}
    report = export(model, output, features=given, **options)
    assert report.features == {
        "bought": {"table": "product", "pooling": "max"},
        "seen@item": {"table": "product"},
        "seen@past": {"table": "past", "pooling": "none"},
        "tag": {"table": "tag"},
    }
    assert json.loads(metadata_of(output)["embag.features"]) == report.features
    assert metadata_of(output)["embag.format"] == "2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_takes_a_file_and_a_second_export_keeps_its_features(tmp_path, encoding):
    np.save(tmp_path / "item.npy", ROWS)
    file, first = tmp_path / "features.json", tmp_path / "first.safetensors"
    file.write_text(json.dumps({"größe": HISTORY}, indent=1), encoding, newline="\r\n")
    assert cli.main([f"{tmp_path}/item.npy", f"--output={first}", f"--features={file}"]) == 0
    again = export(first, tmp_path / "second.safetensors", rename={"item": "new"}, dtype="float16")
    assert again.features == {"größe": HISTORY | {"table": "new"}}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("item", "must name its table"),
        ({"table": "itm"}, 'no table "itm"'),
        ({"table": "cube"}, "[rows, width]"),
        ({"table": "item", "poolng": "sum"}, 'did you mean "pooling"'),
        ({"table": "item", "pooling": "unknown"}, "one of sum"),
        ({"table": "item", "padding_id": True}, "an integer"),
        ({"table": "item", "normalize": "no"}, "true or false"),
        ({"table": "item", "sequence": 50}, "have a length"),
        ({"table": "item", "sequence": {"length": 0}}, "from 1 to"),
    ],
)
def test_what_a_server_would_refuse_is_refused(refusal, entry, cause):
    assert cause in refusal({"item": ROWS, "cube": ROWS[None]}, tables="*", features={"f": entry})


def test_a_bad_file_or_mask_is_refused(refusal, tmp_path):
    for text, cause in [("{,", "not JSON"), ("[]", "must map"), ('{"f": 1, "f": 1}', "twice")]:
        (tmp_path / "f.json").write_text(text)
        assert cause in refusal(ROWS, features=tmp_path / "f.json")
    assert "needs --id-mapping farmhash" in refusal(ROWS, hash_mask="")


def test_a_difference_reaches_hashed_rows_and_the_fingerprint_is_the_servers(tmp_path):
    options = {"id_mapping": "farmhash", "hash_mask": "", "features": {"é": HISTORY, "z": ALL_SET}}
    version = export({"item": ROWS}, tmp_path / "1", **options).output
    later = ROWS * [[1], [1], [-1]]
    with Server(FAST_POLLS, tmp_path) as server, embag.Client(server.address) as client:
        fingerprint = server.models()[0].fingerprint
        export_difference(
            {"item": later.astype(np.float32)}, version, fingerprint=fingerprint, **options
        )
        wait_for_model(server, revision=1)
        # Fingerprint64("1") is odd, so it has the last row.
        result = client.lookup([embag.Feature(name="é", ids=[["1", ""]])])
        assert np.array_equal(result.embeddings[0], [later[[2, 0]]])
    # This reads the delta, and so works the fingerprint out.
    assert export(version, tmp_path / "2").features.keys() == {"é", "z"}
    version = tmp_path / "2"
    with pytest.raises(ExportError, match="cannot change the named features"):
        export_difference({"item": ROWS}, version, **options | {"features": {"z": None}})
    with pytest.raises(ExportError, match="cannot hash its keys"):
        export_delta({"item": ROWS[:1]}, version, keys={"item": [1]})
