"""LookupStream."""

import queue

import numpy as np

from tests.support.server import PATIENCE_SECONDS, refused, wait_for
from tests.support.wire import pb


def request_for(*ids, table="item"):
    return pb.LookupRequest(features=[{"table": table, "ids": ids, "bag_size": len(ids)}])


def test_a_stream_answers_in_order_as_lookup_does(serve, model_file, device):
    server = serve(model_file, **device)
    rng = np.random.default_rng(0)
    requests = [request_for(*rng.integers(0, 4, 1 + i % 7).tolist()) for i in range(50)]
    assert list(server.stub.LookupStream(iter(requests))) == list(map(server.stub.Lookup, requests))
    assert server.answered("LookupStream") == 50
    assert list(server.stub.LookupStream(iter([]))) == []


def test_the_first_failure_ends_the_stream(serve, model_file):
    server = serve("--max-request-bytes=100", model_file)
    for bad, code in [
        (request_for(4), "OUT_OF_RANGE"),
        (request_for(*[0] * 20), "RESOURCE_EXHAUSTED"),
    ]:
        replies = server.stub.LookupStream(iter([request_for(0), bad, request_for(0)]))
        next(replies)
        with refused(code):
            next(replies)
    assert server.metric("embag_table_ids_total", table="item") == 2


def test_sigterm_answers_the_message_in_flight_and_waits_for_no_idle_stream(serve_tables):
    server = serve_tables({"item": np.ones((1, 1 << 18), np.float32)}, "--drain-seconds=1000")
    requests = [queue.SimpleQueue(), queue.SimpleQueue()]
    idle, busy = (server.stub.LookupStream(iter(sent.get, None)) for sent in requests)
    requests[0].put(request_for(0))
    next(idle)
    wait_for(lambda: server.in_flight("LookupStream") == 0)
    requests[1].put(request_for(*[0] * 8000))
    wait_for(lambda: server.in_flight("LookupStream") or server.answered("LookupStream") == 2)

    server.process.terminate()

    assert next(busy).embeddings[0].data == np.full(1 << 18, 8000, np.float32).tobytes()
    assert server.process.wait(PATIENCE_SECONDS) == 0
    for stream, sent in zip([idle, busy], requests, strict=True):
        with refused("UNAVAILABLE"):
            next(stream)
        sent.put(None)
