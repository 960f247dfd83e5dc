"""The server that a user could write instead: grpcio in front of PyTorch's embedding_bag.

It speaks embag's protocol, so that one load generator drives both, and gets every advantage: after
the first request of a size it knows where the ids lie, so it runs no protobuf and checks nothing.

Usage: pytorch_server.py MODEL LIST_MODELS_REPLY. Prints two addresses once it serves. The first
makes a call of PyTorch for each table, and the second one call over the rows of all tables.
"""

import asyncio
import sys
from pathlib import Path

import grpc
import numpy as np
import torch
from tables import Tables, bag_offsets
from workload import BAG_SIZES, WIDTH

from tests.support.server import SERVICE
from tests.support.wire import pb, wire_dtype


class Layout:
    """What all calls of one size have in common."""

    def __init__(self, tables, request):
        features = pb.LookupRequest.FromString(request).features
        self.batch = len(features[0].ids) // BAG_SIZES[0]
        self.id_slices, end = [], 0
        for feature in features:
            ids = np.array(feature.ids).tobytes()
            start = request.index(ids, request.index(feature.table.encode(), end))
            end = start + len(ids)
            self.id_slices.append(slice(start, end))

        # Each call's ids are copied into `ids`, of which these tensors are views.
        self.ids = np.zeros(self.batch * sum(BAG_SIZES), np.int64)
        ids = torch.from_numpy(self.ids)
        self.shifts = tables.id_shifts(self.batch)
        self.together = as_tensor(tables.stacked), ids, torch.from_numpy(bag_offsets(self.batch))
        each = ids.split([self.batch * size for size in BAG_SIZES])
        self.separate = [
            (as_tensor(table), part, torch.arange(self.batch + 1) * size)
            for table, part, size in zip(tables.each, each, BAG_SIZES, strict=True)
        ]

        data = bytes(self.batch * WIDTH * 4)
        tensor = {"dtype": wire_dtype("f4"), "shape": [self.batch, WIDTH], "data": data}
        header = pb.LookupResponse(embeddings=[tensor]).SerializeToString()[: -len(data)]
        trailer = pb.LookupResponse(version=1, missing=[0] * len(features)).SerializeToString()
        self.frame = [header, None] * len(features) + [trailer]

    def answer(self, request, pool):
        self.ids.data.cast("B")[:] = b"".join([request[part] for part in self.id_slices])
        pieces = self.frame.copy()
        pieces[1::2] = pool(self)
        return b"".join(pieces)


def as_tensor(rows):
    return torch.from_numpy(rows).view(torch.float32)


def sum_bags(arguments):
    return torch.embedding_bag(*arguments, include_last_offset=True)[0].numpy()


def pool_separately(layout):
    return map(sum_bags, layout.separate)


def pool_together(layout):
    layout.ids += layout.shifts
    return sum_bags(layout.together).reshape(len(BAG_SIZES), -1)


async def serve(tables, models, pool):
    layouts = {}

    async def lookup(request, _context):
        if len(request) not in layouts:
            layouts[len(request)] = Layout(tables, request)
        return layouts[len(request)].answer(request, pool)

    async def lookup_stream(requests, context):
        async for request in requests:
            yield await lookup(request, context)

    async def list_models(_request, _context):
        return models

    handlers = {
        "Lookup": grpc.unary_unary_rpc_method_handler(lookup),
        "LookupStream": grpc.stream_stream_rpc_method_handler(lookup_stream),
        "ListModels": grpc.unary_unary_rpc_method_handler(list_models),
    }
    # A unary call costs about as much as on grpcio's threaded server, and a stream needs no thread.
    server = grpc.aio.server(options=[("grpc.enable_channelz", 0)])
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    return server


async def main(model, models_reply):
    torch.set_num_threads(1)
    tables, models = Tables.read(model), Path(models_reply).read_bytes()
    servers = [await serve(tables, models, pool) for pool in (pool_separately, pool_together)]
    await servers[0].wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
