"""Sources that would be served wrongly if they were taken as they stand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

ROWS = np.arange(120, dtype=np.float32).reshape(40, 3)
CODES = np.random.default_rng(0).integers(-128, 128, (200, 3), np.int8)
SCALES = np.random.default_rng(1).random((200, 1), np.float32)


@pytest.mark.parametrize(
    ("table", "key", "value", "meant"),
    [
        ("item", "items.pooling", "mean", "item.pooling"),
        ("item", "item.poolng", "mean", "item.pooling"),
        ("item", "item.Pooling", "MEAN", "item.pooling"),
        ("item", "Items.poolng", "mean", "item.pooling"),
        ("item", "item_pooling", "mean", "item.pooling"),
        ("item", "item/padding_id", "0", "item.padding_id"),
        ("item", "item.mode", "mean", "item.pooling"),
        ("item", "item.padding_idx", "0", "item.padding_id"),
        ("item", "item.on-missing", "skip", "item.on_missing"),
        ("item", "items.encoding", "rowwise_uint8", "item.encoding"),
        ("item.weight", "item.pooling", "mean", "item.weight.pooling"),
        ("item", "item.weight.padding_id", "0", "item.padding_id"),
        ("item", "product.pooling", "mean", 'the tables are "item'),
    ],
)
def test_metadata_that_almost_follows_a_convention_is_refused(
    refusal, tmp_path, table, key, value, meant
):
    save_file({table: ROWS}, tmp_path / "a.safetensors", {key: value})
    message = refusal(tmp_path / "a.safetensors")
    assert f'metadata "{key}"' in message
    assert f'{meant}"' in message


@pytest.mark.parametrize(
    ("table", "name", "meant"),
    [
        ("item", "items.keys", "item.keys"),
        ("item", "item.key", "item.keys"),
        ("item", "item.Keys", "item.keys"),
        ("item", "item_keys", "item.keys"),
        ("item.weight", "item.keys", "item.weight.keys"),
        ("item", "item.default_row", "item.default"),
        ("item", "item.defaults", "item.default"),
    ],
)
def test_a_tensor_that_almost_follows_a_convention_is_refused(refusal, table, name, meant):
    part = np.arange(40) if meant.endswith("keys") else ROWS[0]
    assert f'probably means "{meant}"' in refusal({table: ROWS, name: part})


def test_what_is_plainly_someone_elses_is_ignored(exported, tmp_path):
    metadata = {"format": "pt", "item.author": "x", "item.mode": "train", "items.width": "224"}
    metadata |= {"tokenizer.encoding": "utf-8", "bert.pooling": "cls", "gone.xxh3": "0" * 16}
    tensors = {"item": ROWS, "item.key": ROWS[:, 0].copy(), "cache.keys": np.arange(40)}
    save_file(tensors, tmp_path / "a.safetensors", metadata)
    assert list(exported(tmp_path / "a.safetensors").tensors) == ["item"]


def test_what_is_left_from_a_removed_table_is_ignored(exported, tmp_path):
    metadata = {"feature_1.pooling": "max", "feature_2.pooling": "sum", "feature_2.padding_id": "0"}
    save_file({"feature_1": ROWS}, tmp_path / "a.safetensors", metadata)
    assert exported(tmp_path / "a.safetensors").report.tables["feature_1"].settings == {
        "pooling": "max"
    }


@pytest.mark.parametrize(
    "scale", [SCALES, SCALES[:, 0], SCALES[:3].T, SCALES[0], SCALES[0, 0], SCALES.astype("f2")]
)
@pytest.mark.parametrize("weight", ["item.weight", "item"])
def test_int8_codes_are_decoded_with_their_scale(exported, weight, scale):
    file = exported({weight: CODES, "item.weight_scale": scale}, tables="*")
    assert list(file.tensors) == ["item"]
    factors = scale[:, None] if scale.ndim == 1 else scale
    assert_array_equal(file["item"], CODES.astype(np.float32) * factors, strict=True)


def test_a_zero_point_is_taken_off_before_the_scale(exported):
    codes, zeros = CODES.view(np.uint8), np.arange(200, dtype=np.uint8)[:, None]
    file = exported({"t.weight": codes, "t.weight_scale": SCALES, "t.weight_zero_point": zeros})
    assert_array_equal(file["t"], (codes.astype(np.float32) - zeros) * SCALES)


@pytest.mark.parametrize(
    "source",
    [
        {"t.weight": CODES.view(np.uint8), "t.weight_scale": SCALES},
        {"t.weight": CODES[:3], "t.weight_scale": SCALES[:3, 0]},
        {"t.weight": CODES, "t.weight_scale": SCALES[:100]},
        {"t.weight": CODES, "t.weight_scale": SCALES, "t.weight_offset": SCALES},
        {"t.weight": CODES, "t.weight_scale_inv": SCALES},
        {"t.weight": CODES, "t.SCB": SCALES[:, 0]},
        {"t.weight_packed": CODES.astype(np.int32), "t.weight_scale": SCALES},
        {"t": CODES, "t.scales": SCALES},
        {"codes": CODES, "row_scales": SCALES},
        {"t.weight": CODES, "t.q_scale": SCALES},
        {"t.qweight": CODES.astype(np.int32), "t.scales": SCALES},
    ],
)
def test_codes_in_an_uncertain_layout_are_refused_unless_left_out(exported, refusal, source):
    assert "in a layout that is not certain" in refusal(source | {"item": ROWS})
    assert list(exported(source | {"item": ROWS}, tables="item").tensors) == ["item"]
