"""The client frames and reads a lookup's arrays itself. Protobuf is the judge of that."""

import dataclasses
import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import embag
from embag import Feature
from tests.python.client.shop import ITEM
from tests.support.fakes import fake_server
from tests.support.wire import DTYPES, pb, to_array, to_tensor

ROW = [Feature("item", [[1]])]


@pytest.fixture(scope="module")
def exchange():
    """Makes a lookup that gets `reply`. Returns the request that was sent, and the result."""
    messages = {}

    def answer(request, _):
        messages["request"] = pb.LookupRequest.FromString(request)
        return messages["reply"]

    def exchange(features, reply=b"", **options):
        messages["reply"] = reply
        result = client.lookup(features, **options)
        return messages["request"], result

    with fake_server(Lookup=answer) as address, embag.Client(address) as client:
        yield exchange


def random_feature(random):
    """The feature, and the message that it stands for. Sizes cross those of a longer varint."""
    ids = random.integers(-(2**63), 2**63, random.choice([1, 2, 15, 16, 130], 2))
    given = {"table": "é" * random.choice([1, 70])}
    for name, value in {"normalize": True, "shared": True, "padding_id": 0}.items():
        if random.integers(3) == 0:
            given[name] = value
    fields = given | {"ids": ids.ravel().tolist(), "lengths": [ids.shape[1]] * len(ids)}
    match random.integers(4):
        case 0:
            fields |= {"lengths": [], "bag_size": ids.shape[1]}
            given["ids"] = np.asfortranarray(ids)
        case 1:
            given |= {"ids": ids.tolist(), "pooling": "max", "sequence": embag.Sequence(300)}
            fields |= {"pooling": "POOLING_MAX", "sequence": {"length": 300}}
        case 2:
            given |= {"ids": ids, "weights": random.random(ids.shape, np.float32)}
            fields["weights"] = given["weights"].ravel().tolist()
        case 3:
            given["ids"] = [[b"k" * (id % 150) for id in bag] for bag in ids[:2]]
            keys = [key for bag in given["ids"] for key in bag]
            fields |= {"ids": [], "keys": keys, "lengths": fields["lengths"][:2]}
    return Feature(**given), fields


def test_protobuf_reads_random_requests_as_they_were_meant(exchange):
    random = np.random.default_rng(0)
    for version in range(40):
        features, fields = zip(*(random_feature(random) for _ in range(3)), strict=True)
        options = {"version": version, "model": "m", "list_missing": version % 2 == 1}
        expected = pb.LookupRequest(features=fields, output_dtype=1, **options)
        assert exchange(features, **options)[0] == expected


@pytest.mark.parametrize("writable", [True, False])
def test_random_replies_are_read_as_protobuf_reads_them(exchange, writable):
    random = np.random.default_rng(0)
    for version in range(60):
        pieces = [pb.LookupResponse(version=version, missing=[300])]
        for _ in range(3):
            shape = random.choice([0, 1, 2, 18, 26, 130], random.integers(0, 3))
            array = np.array(random.standard_normal(shape), DTYPES[random.integers(4)])
            pieces.append(pb.LookupResponse(embeddings=[to_tensor(array)]))
        # Fields may come in any order. embag-server sends the tensors first.
        pieces.insert(random.choice([0, 2, 3, 3]), pieces.pop(0))
        reply = b"".join(piece.SerializeToString() for piece in pieces)
        result = exchange(ROW, reply, writable=writable)[1]
        assert (result.version, result.missing) == (version, [300])
        expected = pb.LookupResponse.FromString(reply).embeddings
        for array, tensor in zip(result.embeddings, expected, strict=True):
            assert_array_equal(array, to_array(tensor), strict=True)
            assert array.flags.aligned
            assert array.flags.writeable or not writable


def test_replies_of_one_size_may_differ_in_shape(exchange):
    for shape in (2, 3), (3, 2), (2, 3):
        reply = pb.LookupResponse(embeddings=[to_tensor(np.ones(shape))]).SerializeToString()
        assert exchange(ROW, reply)[1].embeddings[0].shape == shape


@pytest.mark.parametrize(("shape", "cut"), [((2, 2), 0), ((2, 4), 0), ((-2, -3), 0), ((2, 3), 1)])
def test_a_reply_that_contradicts_itself_is_an_error(exchange, shape, cut):
    tensor = to_tensor(np.ones((2, 3))) | {"shape": shape}
    reply = pb.LookupResponse(embeddings=[tensor]).SerializeToString()
    with pytest.raises(embag.Error, match="the reply"):
        exchange(ROW, reply[: len(reply) - cut])


def test_embeddings_are_copied_unless_they_may_be_read_only(either_client):
    [own], [view] = (either_client.lookup(ROW, writable=flag).embeddings for flag in (True, False))
    assert_array_equal([own[0], view[0]], ITEM[[1, 1]])
    assert (own.flags.owndata, own.flags.writeable) == (True, True)
    assert (view.flags.owndata, view.flags.writeable) == (False, False)


def test_a_remembered_setting_does_not_excuse_an_equal_unfit_one(client):
    ids = np.array([[1]])
    client.lookup([Feature("item", ids, normalize=True, padding_id=1)])
    for unfit in {"normalize": 1.0, "padding_id": 1}, {"padding_id": True}, {"pooling": ["sum"]}:
        with pytest.raises(embag.InvalidArgumentError, match=r"features\[0\]"):
            client.lookup([Feature("item", ids, **{"normalize": True} | unfit)])


def test_a_feature_takes_each_of_its_fields():
    defaults = {field.name: field.default for field in dataclasses.fields(Feature)}
    assert {p.name: p.default for p in inspect.signature(Feature).parameters.values()} == defaults
    assert vars(Feature(**{name: name for name in defaults})) == {name: name for name in defaults}
    assert dataclasses.replace(Feature("item", [[1]], pooling="max"), table="tag").pooling == "max"
    with pytest.raises(TypeError, match="poling"):
        Feature("item", [[1]], poling="max")


def test_subclasses_of_feature_work_as_those_of_any_dataclass(exchange):
    @dataclasses.dataclass(frozen=True, slots=True)
    class WithSlots(Feature):
        note: str = ""

    class WithNote(Feature):
        def __init__(self, *arguments):
            self.note = "kept"
            super().__init__(*arguments)

    class WithAttribute(Feature):
        pooling = "mean"  # It is not a field's default, so each instance hides it.

    assert WithNote("item", [[1]]).note == "kept"
    for kind in [WithSlots, WithNote, WithAttribute]:
        for ids in [[[1, 2]], np.array([[1, 2]])]:
            [sent] = exchange([kind("item", ids)])[0].features
            assert (sent.table, sent.ids, sent.pooling) == ("item", [1, 2], 0)


def test_a_matrix_takes_weights_whose_hash_fails_in_any_way(exchange):
    weights = memoryview(np.array([1, 2], np.float32))
    [sent] = exchange([Feature("item", np.array([[1, 2]]), weights=weights)])[0].features
    assert sent.weights == [1, 2]
