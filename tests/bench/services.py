"""Starts embag-server and the gRPC servers that it is compared with, each on the same one core."""

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from load_generator import SERVER_CORE, on_core
from workload import BAG_SIZES, TABLE_NAMES

from tests.support.server import COMMAND, SERVER, SERVICE, Server
from tests.support.wire import BUILD_DIR, connect, pb, to_array

EMBAG = "embag"
STREAMED = "embag, streamed"
PYTORCH = "grpcio + PyTorch"
STACKED = "grpcio + PyTorch, stacked"
RELEASED = "embag 0.1.0"
IDLE = "gRPC, no work"
# By batch size. A backend has many small calls under way, or a few large ones.
CALLS_IN_FLIGHT = {1: 16, 64: 4, 512: 4}
# The same thresholds as embag-server sets for itself.
TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


@dataclass(frozen=True)
class Peer:
    process: subprocess.Popen
    address: str


@contextlib.contextmanager
def synthetic_model(max_rows):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "workload.safetensors")
        synth = [COMMAND, "synth", model, f"--max-rows={max_rows}"]
        subprocess.run(synth, check=True, stdout=subprocess.DEVNULL)
        os.sync()  # Or the kernel would write it out during a measurement.
        yield model


@contextlib.contextmanager
def started(command, env):
    with on_core(SERVER_CORE):
        process = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            yield process
        finally:
            process.kill()


def embag_server(model, binary=SERVER):
    with on_core(SERVER_CORE):
        return Server("--threads=1", model, binary=binary)


def add_builds_option(parser):
    parser.add_argument("--against", type=Path, help="another build folder, to measure beside this")


def builds(options):
    """{name: path of its embag-server}, with this build first."""
    other = {str(options.against): options.against / "bin/embag-server"} if options.against else {}
    return {"this build": SERVER} | other


def _announced(process):
    address = process.stdout.readline().strip()
    assert address, f"{process.args} did not start"
    return Peer(process, address)


def _lookup(server, sent, streamed=False):
    """Returns the reply's bytes."""
    with connect(server.address) as channel:
        if not streamed:
            return channel.unary_unary(f"/{SERVICE}/Lookup")(sent)
        [reply] = channel.stream_stream(f"/{SERVICE}/LookupStream")(iter([sent]))
        return reply


def _sums(reply):
    return np.stack([to_array(tensor) for tensor in pb.LookupResponse.FromString(reply).embeddings])


def request(calls):
    """The current call, serialised."""
    features = [
        {"table": name, "ids": ids.tolist(), "bag_size": size}
        for name, ids, size in zip(TABLE_NAMES, calls.each, BAG_SIZES, strict=True)
    ]
    return pb.LookupRequest(features=features).SerializeToString()


def sums(server, calls):
    """The server's answer to the current call, as [table, bag, column]."""
    return _sums(_lookup(server, request(calls)))


class Services(contextlib.ExitStack):
    """The servers of one model. They stop when this context is left."""

    def start(self, model, released=None):
        self._other = {}
        if released:
            server = embag_server(model, released / "bin/embag-server")
            self._other[RELEASED] = self.enter_context(server)
        self._folder = model.parent
        self._embag = self.enter_context(embag_server(model))
        self._models = self._folder / "models.pb"
        self._models.write_bytes(self._embag.channel.unary_unary(f"/{SERVICE}/ListModels")(b""))
        script = Path(__file__).with_name("pytorch_server.py")
        command = [sys.executable, script, model, self._models]
        process = self.enter_context(started(command, TUNED_MALLOC))
        self._separate, self._stacked = _announced(process), _announced(process)

    def sums(self, calls):
        return sums(self._embag, calls)

    def contenders(self, calls):
        """{name: (server, flags of `embag bench`)}, once each has given embag's very bits."""
        reply = self._folder / "reply.pb"
        reply.write_bytes(_lookup(self._embag, request(calls)))
        command = [BUILD_DIR / "bench/idle_server", self._models, reply]
        idle = _announced(self.enter_context(started(command, {})))
        servers = {EMBAG: self._embag, PYTORCH: self._separate, STACKED: self._stacked, IDLE: idle}
        servers |= self._other
        sent, expected = request(calls), self.sums(calls)
        contenders = {}
        for name, server in servers.items():
            contenders[name] = server, f"--batch={calls.batch}"
            if name != PYTORCH:
                contenders[f"{name}, streamed"] = *contenders[name], "--stream"
        for name, (server, *flags) in contenders.items():
            answer = _sums(_lookup(server, sent, streamed="--stream" in flags))
            np.testing.assert_array_equal(answer, expected, name)
        return contenders


def grpc_version():
    found = subprocess.run(["pkg-config", "--modversion", "grpc++"], capture_output=True, text=True)
    return f"gRPC C++ {found.stdout.strip()}"
