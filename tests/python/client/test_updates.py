"""update_rows on the real server."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import embag
from embag import Feature, RowUpdate
from tests.python.client.shop import CUBE, WORD_HASHES
from tests.support.updates import TOKEN, UpdatedServer

ROWS = np.arange(8).reshape(2, 4) / 4


@pytest.fixture(scope="module")
def updatable(shop_file, tmp_path_factory):
    with UpdatedServer(tmp_path_factory.mktemp("updates"), shop_file) as server:
        yield server


@pytest.fixture
def admin(either_kind, updatable):
    with either_kind(updatable.address, token=TOKEN, timeout=60) as client:
        yield client


def test_one_call_sets_inserts_and_erases(admin):
    revision = admin.list_models()["shop"].revision
    updates = [
        RowUpdate("cube", [0], CUBE[1:]),
        RowUpdate("tag", [3], erase=True),
        RowUpdate("user", [2**64 - 9], [[1.0, 2.0]]),
        RowUpdate("word", ["dog"], [[3.0, 4.0]]),
        RowUpdate("word", WORD_HASHES[:1], erase=True, ids_are_hashed_keys=True),
    ]
    assert admin.update_rows(updates, if_revision=revision) == embag.UpdateResult(1, revision + 1)
    words = Feature("word", [["dog"], ["cat"]], on_missing="skip")
    result = admin.lookup([Feature("tag", [[3]]), Feature("user", [[-9]]), words])
    assert [a.tolist() for a in result.embeddings] == [[[0, 0, 0]], [[1, 2]], [[3, 4], [0, 0]]]
    assert (result.missing, result.revision) == ([0, 0, 1], revision + 1)
    assert_array_equal(admin.gather("cube", 0).output, CUBE[1])
    with pytest.raises(embag.AbortedError):
        admin.update_rows(updates, if_revision=revision)


def test_rows_may_be_arrays_of_any_layout_or_tensors(admin):
    for rows in [
        np.asfortranarray(ROWS.astype(">f4")),
        ROWS.astype(ml_dtypes.bfloat16),
        torch.tensor(ROWS, requires_grad=True),
        torch.tensor(ROWS.T.copy(), dtype=torch.bfloat16).T,
    ]:
        erase = RowUpdate("item", [5, 9], erase=True)
        admin.update_rows([erase, RowUpdate("item", torch.tensor([9, 5]), rows)])
        assert_array_equal(admin.gather("item", [9, 5]).output, ROWS)


def test_an_update_needs_the_admin_token(either_kind, updatable):
    with either_kind(updatable.address) as client, pytest.raises(embag.UnauthenticatedError):
        client.update_rows([RowUpdate("item", [0], erase=True)])
