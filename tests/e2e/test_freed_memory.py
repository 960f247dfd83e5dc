"""What large calls and scrapes have freed goes back to the system."""

import numpy as np
import pytest

from tests.support.server import SERVICE, measures_memory, refused, wait_for, write_model
from tests.support.wire import pb

pytestmark = measures_memory

MIB = 1 << 20
MOST_KEPT = 30e6


def test_a_refused_request_does_not_stay_resident(serve, model_file):
    server = serve("--threads=1", model_file)
    idle = server.resident_bytes()
    with refused("RESOURCE_EXHAUSTED", "--max-request-bytes"):
        server.channel.unary_unary(f"/{SERVICE}/Lookup")(bytes(300 * MIB))
    wait_for(lambda: server.resident_bytes() - idle < MOST_KEPT)


@pytest.mark.parametrize("routed", [False, True], ids=["server", "router"])
def test_a_burst_of_large_calls_does_not_stay_resident(serve, tmp_path, routed):
    model = write_model(tmp_path / "model.safetensors", {"t": np.ones((2, 1), np.float32)})
    if routed:
        shards = [serve(f"--shard={i}/2", model) for i in range(2)]
        server = serve("--threads=1", *(f"--route={shard.address}" for shard in shards))
    else:
        server = serve("--threads=1", model)
    idle = server.resident_bytes()
    request = pb.LookupRequest(features=[{"table": "t", "ids": [0, 1] * 500_000, "bag_size": 1000}])
    lookup = server.channel.unary_unary(f"/{SERVICE}/Lookup")
    sent = request.SerializeToString()
    errors = [call.exception() for call in [lookup.future(sent, timeout=100) for _ in range(12)]]
    assert None in errors
    assert all("overloaded" in error.details() for error in errors if error)
    wait_for(lambda: server.resident_bytes() - idle < MOST_KEPT)


def test_a_scrape_takes_a_few_times_the_size_of_its_page(serve_tables):
    server = serve_tables({f"table_{i}": np.ones(2, np.float32) for i in range(10_000)})
    idle = server.peak_resident_bytes()
    size = len(server.scrape())
    assert server.peak_resident_bytes() - idle < 6 * size
    wait_for(lambda: server.resident_bytes() - idle < 10e6)
