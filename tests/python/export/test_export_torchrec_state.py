"""TorchRec's state dicts, built by hand. tests/torchrec checks the real package."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.support.contents import unpack

EMPTY = 2**63 - 1
ROWS = np.arange(200, dtype=np.float32).reshape(5, 40)
WEIGHT = "sparse.ebc.embedding_bags.item.weight"


def managed(ids, rows, owner="mc.", weight=ROWS):
    module = f"{owner}_managed_collision_collection._managed_collision_modules.item"
    return {
        f"{owner}_embedding_module.embedding_bags.item.weight": weight,
        f"{module}._mch_sorted_raw_ids": np.array(ids),
        f"{module}._mch_remapped_ids_mapping": np.array(rows),
        f"{module}._mch_counts": np.zeros(len(ids), np.int64),
    }


def test_an_id_map_gives_keys_without_empty_slots_and_the_last_row_as_default(exported):
    file = exported(managed([-7, 5, 2**62, EMPTY, EMPTY], [3, 0, 2, 1, 4]), tables="*")
    assert file.tensors.keys() == {"item", "item.keys", "item.default"}
    assert file["item.keys"].tolist() == [5, 2**62, -7]
    assert_array_equal(file["item"], ROWS[[0, 2, 3]])
    assert_array_equal(file["item.default"], ROWS[4])
    assert file.metadata["item.key_type"] == "int"
    assert file.metadata["item.on_missing"] == "default_row"


def test_an_id_map_of_several_shards_needs_to_be_told_what_unknown_ids_get(exported, refusal):
    state = managed([1, EMPTY, 2, EMPTY], [0, 1, 2, 3])
    module = "mc._managed_collision_collection._managed_collision_modules.item"
    state[f"{module}._output_segments_tensor"] = np.array([0, 2, 4, -1])
    assert "trained in shards" in refusal(state)
    assert exported(state, on_missing="skip").metadata["item.on_missing"] == "skip"


def test_an_id_map_that_hashes_its_input_does_not_silently_give_all_the_default_row(
    exported, refusal
):
    id_map = torch.nn.Module()
    id_map.register_buffer("_mch_sorted_raw_ids", torch.tensor([7, EMPTY]))
    id_map.register_buffer("_mch_remapped_ids_mapping", torch.arange(2))
    id_map._input_hash_func = hash
    model = torch.nn.ModuleDict(
        {
            "embedding_bags": torch.nn.ModuleDict({"item": torch.nn.EmbeddingBag(2, 3)}),
            "_managed_collision_collection": torch.nn.ModuleDict(
                {"_managed_collision_modules": torch.nn.ModuleDict({"item": id_map})}
            ),
        }
    )
    assert "input_hash_func, which callers must apply" in refusal(model)
    assert exported(model, on_missing="error")["item.keys"].tolist() == [7]


def test_each_id_map_goes_with_its_own_collection(exported):
    file = exported(managed([1, EMPTY], [0, 1], "a.") | managed([2, EMPTY], [0, 1], "b."))
    keys = [file[f"{owner}._embedding_module.embedding_bags.item.keys"][0] for owner in "ab"]
    assert keys == [1, 2]


@pytest.mark.parametrize(
    ("ids", "rows", "phrase"),
    [
        ([1, 2, EMPTY], [0, 0, 2], "its own row"),
        ([1, 2, EMPTY], [0, 5, 2], "its own row"),
        ([1, 2, EMPTY], [0, -1, 2], "its own row"),
        ([1, 1, EMPTY], [2, 0, 1], "row 0 (key 1) and row 2 (key 1)"),
        ([1, 2, EMPTY], [0, 1], "3 ids and 2 slots"),
    ],
)
def test_a_broken_id_map_is_refused(refusal, ids, rows, phrase):
    assert phrase in refusal(managed(ids, rows))


def test_an_id_map_of_another_kind_is_refused_not_served_as_row_numbers(refusal):
    state = {WEIGHT: ROWS, "mcc._managed_collision_modules.item._hash_zch_identities": ROWS}
    assert "not an MCHManagedCollisionModule" in refusal(state)


def fbgemm_rows(bits, padding):
    """Returns them, and their values. A row has 8 codes, a scale of 0.5 and its number as bias."""
    codes = np.random.default_rng(bits).integers(0, 2**bits, (50, 8))
    head = np.stack([np.full(50, 0.5), np.arange(50)], axis=1).astype("<f2")
    code_bits = (codes[..., None] >> np.arange(bits)) & 1
    packed = np.packbits(code_bits.reshape(50, -1), axis=1, bitorder="little")
    rows = np.hstack([head.view(np.uint8), packed, np.full((50, padding), 255, np.uint8)])
    return rows, codes * 0.5 + head[:, 1:]


@pytest.mark.parametrize(("bits", "padding"), [(8, 0), (8, 4), (4, 8), (2, 2), (2, 10)])
def test_fbgemms_rows_keep_their_codes_scales_and_biases(exported, bits, padding):
    rows, values = fbgemm_rows(bits, padding)
    split = {WEIGHT: rows[:, 4 : 4 + bits], f"{WEIGHT}_qscale": rows[:, :2]}
    for state in [{WEIGHT: rows}, split | {f"{WEIGHT}_qbias": rows[:, 2:4]}]:
        file = exported(state, fbgemm=f"int{bits}:8")
        assert list(file.tensors) == ["item"]
        assert file.metadata["item.encoding"] == f"rowwise_uint{bits}"
        assert_array_equal(unpack(bits, file["item"]), values)


class UInt4Tensor(torch.Tensor):
    """A wrapper with two columns for each byte of `elem`."""

    __module__ = "torchrec.tensor_types"

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        return NotImplemented


def test_a_checkpoint_of_sub_byte_tensors_is_read_without_torchrec(exported, tmp_path):
    rows, values = fbgemm_rows(4, 0)
    weight = torch.Tensor._make_wrapper_subclass(UInt4Tensor, (50, 16), dtype=torch.uint8)
    weight.elem = torch.tensor(rows)
    with pytest.MonkeyPatch.context() as patch:
        for module in ["torchrec", UInt4Tensor.__module__]:
            patch.setitem(sys.modules, module, SimpleNamespace(UInt4Tensor=UInt4Tensor))
        torch.save({WEIGHT: weight}, tmp_path / "a.pt")
    assert_array_equal(
        exported(tmp_path / "a.pt", fbgemm="int4:8", dtype="float64")["item"], values
    )


def test_fbgemms_float_rows_lose_their_padding(exported):
    rows = np.pad(ROWS[:, :5].astype(np.float16).view(np.uint8), [(0, 0), (0, 6)])
    assert_array_equal(exported({WEIGHT: rows}, fbgemm="fp16:5")["item"], ROWS[:, :5])


def test_a_packed_table_with_an_id_map_has_a_decoded_default_row(exported):
    rows, values = fbgemm_rows(4, 0)
    file = exported(managed([9] + [EMPTY] * 49, range(50), weight=rows), fbgemm="int4:8")
    assert_array_equal(file["item.default"], values[-1])


def test_packed_rows_need_a_layout_that_fits(refusal):
    state = {WEIGHT: fbgemm_rows(8, 0)[0]}
    assert "--fbgemm int8:128" in refusal(state)
    assert "rows of 8 bytes before padding" in refusal(state, fbgemm="int4:8")
    assert "must be TYPE:WIDTH" in refusal(state, fbgemm="int8")
