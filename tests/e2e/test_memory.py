"""Peak resident memory, loading included, stays under 1.1 times the data plus 64 MB."""

import numpy as np
import pytest

from tests.support.server import measures_memory, needs_memory

pytestmark = measures_memory


def assert_within_bound(server, data_bytes):
    assert data_bytes < server.peak_resident_bytes() < 1.1 * data_bytes + 64e6


@pytest.mark.parametrize(("count", "table_bytes"), [(100, (2 << 20) + 512), (10_000, 512)])
def test_many_tables(serve_tables, count, table_bytes):
    table = np.ones(table_bytes, np.uint8)
    server = serve_tables({f"t{i}": table for i in range(count)}, "--device=cpu")
    assert_within_bound(server, count * table_bytes)


def test_a_table_that_must_be_transposed_and_byte_swapped(serve, tmp_path):
    table = np.arange(1 << 26, dtype=">i4").reshape(-1, 1 << 18).T
    np.save(tmp_path / "table.npy", table)
    server = serve("--device=cpu", tmp_path / "table.npy")
    assert server.gather("table", [5, -1]).tolist() == table[[5, -1]].tolist()
    assert_within_bound(server, table.nbytes)


@needs_memory
def test_a_table_over_4_gib_and_2_to_the_32_elements(serve, tmp_path):
    rows = (1 << 25) + 3
    marked = [1, 1 << 24, 1 << 25, rows - 1]
    # The file is sparse, so it takes no disk.
    table = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.int8, (rows, 128))
    table[marked] = np.array([[1], [2], [4], [8]])
    del table  # The server refuses a file that is open for writing.
    server = serve("--device=cpu", tmp_path / "big.npy")

    assert server.pool("big", marked, bag_size=4).tolist() == [[15] * 128]
    assert server.gather("big", marked)[:, -1].tolist() == [1, 2, 4, 8]
    assert server.gather_nd("big", [[-1, -1]]).tolist() == [8]
    assert server.reduce("big", "sum", axis=0)[0].tolist() == [15] * 128
    assert_within_bound(server, rows * 128)
