"""Quantising and casting."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from embag.export import export
from tests.support.contents import prepack, unpack


def awkward_rows(bits, width):
    """Every magnitude that fits, from subnormal up: centred, offset, constant, and on ties."""
    random = np.random.default_rng(width)
    sizes = 10.0 ** np.arange(-44, 37.5 if bits == 8 else 4.5, 0.5)[:, None]
    noise = random.uniform(-1, 1, (len(sizes), width))
    ties = random.integers(0, 2 * (2**bits - 1), (20, width)) / 2
    ties[:, 0], ties[:, -1] = 0, 2**bits - 1
    rows = [sizes * noise, sizes * (1 + noise * 1e-6), sizes * (noise * 1e-3 - 1)]
    rows += [sizes + 0 * noise, 0.1 + np.minimum(sizes, 1) * noise, ties, np.zeros((1, width))]
    return np.vstack(rows).astype(np.float32) + np.float32(0)  # No -0, which ties with +0.


@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize("width", [4, 36, 128])
def test_the_bytes_are_pytorchs(exported, bits, width):
    rows = awkward_rows(bits, width)
    file = exported(rows, quantize=bits)
    assert_array_equal(file["model"], prepack(bits, rows), strict=True)
    assert file.metadata["model.encoding"] == f"rowwise_uint{bits}"


@pytest.mark.parametrize(("bits", "width"), [(4, 1), (4, 7), (2, 1), (2, 6), (2, 11)])
def test_a_last_byte_that_is_not_full_has_zeros_above_its_codes(exported, bits, width):
    rows = awkward_rows(bits, width)
    spare = -width % (8 // bits)
    expected = prepack(bits, np.pad(rows, [(0, 0), (0, spare)], "edge"))
    expected[:, -5] &= 0xFF >> spare * bits
    file = exported(rows, quantize=bits)
    assert_array_equal(file["model"], expected)
    assert file.metadata["model.width"] == str(width)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats_are_quantised_through_float32(exported, dtype):
    rows = torch.randn(40, 8, generator=torch.Generator().manual_seed(0), dtype=dtype)
    assert_array_equal(exported(rows, quantize=4)["model"], prepack(4, rows.float()))


@pytest.mark.parametrize("bits", [8, 4, 2])
def test_the_reported_error_is_that_of_the_written_rows(exported, bits):
    rows = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)
    file = exported(rows, quantize=bits)
    change = unpack(bits, file["model"]) - rows
    table = file.report.tables["model"]
    assert table.max_error == pytest.approx(np.abs(change).max(), 1e-4)
    assert table.relative_error == pytest.approx(
        np.linalg.norm(change) / np.linalg.norm(rows), 1e-4
    )
    assert table.size_bytes == file["model"].nbytes


@pytest.mark.parametrize(
    ("bits", "row", "phrase"),
    [
        (8, [1, np.nan], "holds nan"),
        (4, [np.inf, 1], "holds inf"),
        (2, [-np.inf, 1], "holds -inf"),
        (8, [-3e38, 3e38], "spans -3e+38 to 3e+38"),
        (8, [0, 1e300], "spans 0 to 1e+300"),
        (4, [-70000, 0], "spans -70000 to 0"),
        (2, [0, 200000], "spans 0 to 200000"),
    ],
)
def test_values_that_cannot_be_quantised_are_refused_by_row_and_key(refusal, bits, row, phrase):
    rows = np.zeros((40, 2))
    rows[37] = row
    assert f'table "model": row 37 {phrase}' in refusal(rows, quantize=bits)
    keyed = {"t": rows, "t.keys": [f"w{i}" for i in range(40)]}
    assert f'row 37 (key "w37") {phrase}' in refusal(keyed, quantize=bits)


def test_only_a_matrix_can_be_quantised(refusal):
    assert "the shape is [2, 2, 2]" in refusal(np.zeros((2, 2, 2)), quantize=8)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_cast_rounds_to_nearest_and_keeps_nan_and_infinity(exported, dtype):
    rows = torch.tensor([[1 / 3, 1.00390625, -1e-7], [torch.nan, torch.inf, 65504]])
    name = np.dtype(dtype).name
    written = exported(rows, dtype=name)["model"]
    assert written.dtype == dtype
    assert_array_equal(written.astype(np.float64), rows.to(getattr(torch, name)).double().numpy())


@pytest.mark.parametrize("dtype", [np.float32, np.int64, ml_dtypes.bfloat16])
def test_a_cast_that_overflows_is_refused_by_row(refusal, dtype):
    rows = np.zeros((90, 2), dtype)
    rows[80, 1] = 65536
    assert "row 80 holds 65536, which is too large for float16" in refusal(rows, dtype="float16")


def test_a_quantised_file_can_be_kept_decoded_or_quantised_again(exported, tmp_path):
    path = tmp_path / "packed.safetensors"
    rows = torch.randn(30, 8, generator=torch.Generator().manual_seed(0))
    export({"t": rows}, path, quantize=4, quiet=True)
    decoded = unpack(4, prepack(4, rows))
    assert_array_equal(exported(path, quantize=4)["t"], prepack(4, rows))
    assert_array_equal(exported(path, dtype="float32")["t"], decoded)
    assert_array_equal(exported(path, quantize=2)["t"], prepack(2, decoded))
