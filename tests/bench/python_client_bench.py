"""The Python client's CPU time for one call, against grpcio moving the same bytes untouched."""

import asyncio
import time

import grpc
import harness
import numpy as np
import page
import services
from load_generator import CLIENT_CORE, on_core
from tables import capped_rows
from workload import BAG_SIZES, TABLE_NAMES

import embag
from tests.support.server import SERVICE
from tests.support.wire import pb, to_array

CALLS_PER_ROUND = 100
GRPCIO, AIO = "grpcio, bytes untouched", "grpc.aio, bytes untouched"
CLIENT, ASYNC_CLIENT = "Client, 2-D arrays", "AsyncClient, 2-D arrays"
READ_ONLY = "Client, 2-D arrays, `writable=False`"

# Each makes a Feature's arguments from ids of the shape [batch, bag size].
FORMS = {
    "2-D arrays": lambda ids: {"ids": ids},
    "ids and offsets": lambda ids: {
        "ids": ids.ravel(),
        "offsets": np.arange(0, ids.size, ids.shape[1]),
        "include_last_offset": False,
    },
    "lists of lists": lambda ids: {"ids": ids.tolist()},
}


def cpu_seconds(function, loop=None):
    """Counts all of this process's threads, gRPC's included, and none of the server's."""

    async def await_each():
        for _ in range(CALLS_PER_ROUND):
            await function()

    def measure():
        start = time.process_time()
        if loop:
            loop.run_until_complete(await_each())
        else:
            for _ in range(CALLS_PER_ROUND):
                function()
        return (time.process_time() - start) / CALLS_PER_ROUND

    return measure


def measure(server, options):
    """Returns {name: Figure}."""
    random = np.random.default_rng(0)
    ids = {
        name: random.integers(0, rows, (options.batch, size))
        for name, rows, size in zip(
            TABLE_NAMES, capped_rows(options.max_rows), BAG_SIZES, strict=True
        )
    }

    def message():
        return pb.LookupRequest(
            features=[
                {"table": name, "ids": bags.ravel().tolist(), "bag_size": bags.shape[1]}
                for name, bags in ids.items()
            ]
        )

    def with_protobuf():
        return [to_array(tensor) for tensor in server.stub.Lookup(message()).embeddings]

    def with_embag(client, form, **settings):
        given = {name: FORMS[form](bags) for name, bags in ids.items()}
        return lambda: client.lookup(
            [embag.Feature(name, **each) for name, each in given.items()], **settings
        )

    async def connect():
        return grpc.aio.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)])

    loop, request, path = (
        asyncio.new_event_loop(),
        message().SerializeToString(),
        f"/{SERVICE}/Lookup",
    )
    client, async_client = embag.Client(server.address), embag.AsyncClient(server.address)
    channel, expected = loop.run_until_complete(connect()), with_protobuf()
    blocking, awaited = server.channel.unary_unary(path), channel.unary_unary(path)

    # A deadline is part of any real call, and costs gRPC a timer.
    contenders = {GRPCIO: cpu_seconds(lambda: blocking(request, timeout=client.timeout))}
    lookups = {f"Client, {form}": with_embag(client, form) for form in FORMS}
    lookups[READ_ONLY] = with_embag(client, "2-D arrays", writable=False)
    for name, lookup in lookups.items():
        np.testing.assert_array_equal(lookup().embeddings, expected)
        contenders[name] = cpu_seconds(lookup)
    contenders["protobuf messages, read-only results"] = cpu_seconds(with_protobuf)
    lookup = with_embag(async_client, "2-D arrays")
    np.testing.assert_array_equal(loop.run_until_complete(lookup()).embeddings, expected)
    contenders[AIO] = cpu_seconds(lambda: awaited(request, timeout=client.timeout), loop)
    contenders[ASYNC_CLIENT] = cpu_seconds(lookup, loop)
    figures = harness.alternate(contenders, options.rounds)
    client.close()
    loop.run_until_complete(async_client.close())
    loop.run_until_complete(channel.close())
    return figures


def main():
    # The client's work does not depend on the tables' size.
    parser = page.parser(__doc__, max_rows=1000, rounds=15)
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()
    with (
        on_core(CLIENT_CORE),
        services.synthetic_model(options.max_rows) as model,
        services.embag_server(model) as server,
    ):
        figures = measure(server, options)

    def ratio(name):
        return figures[name].over(figures[AIO if name in (AIO, ASYNC_CLIENT) else GRPCIO])

    rows = [[name, figure.show(1e6, 0), f"{ratio(name):.2f}"] for name, figure in figures.items()]
    blocks = [
        harness.table([f"batch {options.batch}", "CPU, µs", "over bytes untouched"], rows),
        page.footnote(harness.setup("grpcio", "protobuf", "numpy"), options),
    ]
    targets = [
        page.Target(f"{name} / bytes untouched", ratio(name), at_most=1.25)
        for name in (CLIENT, READ_ONLY, ASYNC_CLIENT)
    ]
    page.publish(options.page, "python_client", blocks, targets)


if __name__ == "__main__":
    main()
