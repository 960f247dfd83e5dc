"""However a large request is made, its refusal takes at most 6 times its size in memory."""

import pytest

from tests.support.server import ADMIN_SERVICE, SERVICE, measures_memory, refused
from tests.support.wire import bearer, pb

pytestmark = measures_memory

SIZE = 16 << 20
INVALID = "INVALID_ARGUMENT"
TOO_LARGE = "RESOURCE_EXHAUSTED"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, contents):
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def many(item):
    return item * (SIZE // len(item))


def feature(contents):
    return field(3, pb.Feature(table="item").SerializeToString() + contents)


ITEM = field(3, b"item")
SUM = ITEM + field(4, b"\x01")
BAGS_OF_ONE = pb.Feature(bag_size=1).SerializeToString()
ID = b"\x11" + bytes(8)  # Not packed.
BAD_ID = b"\x11" + b"\x7f" * 8

# The method, the request, and the code and a phrase of its refusal.
CASES = {
    "features": ("Lookup", lambda: many(field(3, b"")), TOO_LARGE, "8388608 features"),
    "empty keys": ("Lookup", lambda: feature(many(field(3, b""))), TOO_LARGE, "8388608 text keys"),
    "keys of many features": (
        "Lookup",
        lambda: many(feature(field(3, b"") * 4096)),
        TOO_LARGE,
        "--max-keys",
    ),
    "keys within the limit": (
        "Lookup",
        lambda: feature(many(field(3, b"1234567")) + BAGS_OF_ONE),
        INVALID,
        "has no keys",
    ),
    "ids": (
        "Lookup",
        lambda: feature(field(2, bytes(SIZE)) + BAD_ID + BAGS_OF_ONE),
        "OUT_OF_RANGE",
        "ids[2097152]",
    ),
    "unpacked ids": ("Lookup", lambda: feature(many(ID)), INVALID, "no bags"),
    "lengths": (
        "Lookup",
        lambda: feature(field(4, bytes(SIZE) + b"\x01\0\0\0") + BAD_ID),
        "OUT_OF_RANGE",
        "ids[0]",
    ),
    "weights": (
        "Lookup",
        lambda: feature(field(6, bytes(SIZE)) + ID + BAGS_OF_ONE),
        INVALID,
        "4194304 weights",
    ),
    "unknown fields": ("Lookup", lambda: feature(many(b"\x78\x00")), INVALID, "field 15"),
    "fields of another type": ("Lookup", lambda: many(b"\x08\x00"), INVALID, "field 1,"),
    "a model's name": ("Lookup", lambda: field(1, many(b"\x01")), "NOT_FOUND", "..."),
    "a table's name": ("Gather", lambda: field(3, many(b"\x01")), "NOT_FOUND", "..."),
    "dimensions": (
        "Gather",
        lambda: ITEM + field(5, field(1, many(b"\x01"))),
        TOO_LARGE,
        "16777216 dimensions",
    ),
    "merged shapes": (
        "GatherND",
        lambda: ITEM + many(field(5, b"\x08\x01")),
        TOO_LARGE,
        "4194304 dimensions",
    ),
    "reductions": ("ReduceRows", lambda: field(4, many(b"\x01")), TOO_LARGE, "reductions"),
    "merged rows": (
        "ReduceRows",
        lambda: SUM + many(field(6, field(1, bytes(64)))) + field(6, field(1, b"\x7f" * 8)),
        "OUT_OF_RANGE",
        "but the table has",
    ),
    "updates": ("UpdateRows", lambda: many(field(3, b"")), TOO_LARGE, "8388608 updates"),
    "dimensions of rows": (
        "UpdateRows",
        lambda: field(3, field(4, b"\x08\x01" + field(2, many(b"\x01")))),
        INVALID,
        "16777216 dimensions",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_takes_at_most_6_times_the_request(serve, model_file, tmp_path, case):
    method, make, code, phrase = CASES[case]
    (tmp_path / "token").write_text("secret")
    server = serve("--device=cpu", f"--admin-token-file={tmp_path / 'token'}", model_file)
    service = ADMIN_SERVICE if method == "UpdateRows" else SERVICE
    call = server.channel.unary_unary(f"/{service}/{method}")
    request = make()
    before = server.peak_resident_bytes()
    with refused(code, phrase):
        call(request, metadata=bearer("secret"))
    assert server.peak_resident_bytes() - before < 6 * len(request)
