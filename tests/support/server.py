"""The real embag-server as a child process, on ports of its own choosing."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import save_file

from tests.support.wire import BUILD_DIR, ROOT, connect, pb, stub, to_array

SERVER = BUILD_DIR / "bin/embag-server"
SIMULATED_SERVER = BUILD_DIR / "bin/embag-simulated-server"
COMMAND = BUILD_DIR / "bin/embag"
SHARED_DIR = ROOT.parent / "shared"
SERVICE = "embag.v1.EmbeddingService"
ADMIN_SERVICE = "embag.v1.AdminService"
HEALTH_SERVICE = "grpc.health.v1.Health"
PATIENCE_SECONDS = 120

# Flags beat the environment, so a test can still set its own.
FREE_PORTS = {"EMBAG_LISTEN": "127.0.0.1:0", "EMBAG_METRICS_LISTEN": "127.0.0.1:0"}
# Options of a Server whose tables stay in their files, with a cache of a few rows.
ON_DISK = {
    "env": {
        "EMBAG_DEVICE": "disk",
        "EMBAG_HOST_MEMORY_LIMIT": "4GiB",
        "EMBAG_ROW_CACHE_LIMIT": "4KiB",
    }
}
ALL_ON_DISK = os.environ.get("EMBAG_TEST_DEVICE") == "disk"
DEFAULTS = FREE_PORTS | (ON_DISK["env"] if ALL_ON_DISK else {"EMBAG_DEVICE": "cpu"})

# Options of a Server whose tables are on a GPU: a simulated one, unless EMBAG_TEST_DEVICE=cuda.
ON_GPU = {
    "binary": SERVER if os.environ.get("EMBAG_TEST_DEVICE") == "cuda" else SIMULATED_SERVER,
    "env": {"EMBAG_DEVICE": "cuda"},
}

needs_memory = pytest.mark.skipif(ALL_ON_DISK, reason="it is about tables in memory")
HAS_CUDA = "EMBAG_CUDA:BOOL=ON" in (BUILD_DIR / "CMakeCache.txt").read_text()
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="built without the CUDA Toolkit")
needs_shared = pytest.mark.skipif(not SHARED_DIR.exists(), reason="../shared is absent")
# Sanitizers hold freed memory back and add their own.
SANITIZED = "EMBAG_SANITIZE:BOOL=ON" in (BUILD_DIR / "CMakeCache.txt").read_text()
measures_memory = pytest.mark.skipif(SANITIZED, reason="sanitizers change memory use")


def wait_for(condition):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def write_model(path, tables, metadata=None):
    save_file({name: np.asarray(t, order="C") for name, t in tables.items()}, path, metadata)
    return path


@contextlib.contextmanager
def refused(code, *phrases):
    """Expects a call to fail with this status name, and these phrases in its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for phrase in phrases:
        assert phrase in caught.value.details()


def _skip_unless_built(binary):
    if binary == SIMULATED_SERVER and not HAS_CUDA:
        pytest.skip("the simulated GPU needs the CUDA Toolkit")


def failure_at_start(*arguments, env=None, binary=SERVER):
    """Returns the one line with which the server refuses to start."""
    _skip_unless_built(binary)
    result = subprocess.run(
        [binary, *arguments],
        env=os.environ | DEFAULTS | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert result.returncode in (1, 2), result
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


class Server:
    """A context manager. Leaving it checks that SIGTERM ends the server with `exit_status`."""

    def __init__(self, *arguments, env=None, wait=True, binary=SERVER):
        _skip_unless_built(binary)
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed by __exit__
        self.process = subprocess.Popen(
            [binary, *arguments],
            env=os.environ | DEFAULTS | (env or {}),
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        self.channel = None
        self.exit_status = 0
        if wait:
            self.await_serving()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._log:
            if self.channel:
                self.channel.close()
            assert self.stop() == self.exit_status, self.log

    def await_serving(self):
        self.connect(self.wait_for_log(r"serving at (\S+)")[1])

    def connect(self, address):
        self.address = address
        self.channel = connect(address, ("grpc.initial_reconnect_backoff_ms", 100))
        self.stub = stub(self.channel, SERVICE)
        self.health = stub(self.channel, HEALTH_SERVICE)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for_log(self, pattern):
        def search():
            exited = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not exited, self.log
            return match

        return wait_for(search)

    def lookup(self, *features, **fields):
        """Each feature is a dict of Feature's fields. Returns the reply."""
        return self.stub.Lookup(pb.LookupRequest(features=features, **fields))

    def pool(self, table, ids, output_dtype=None, **fields):
        """Looks up one feature. Returns its array."""
        reply = self.lookup({"table": table, "ids": ids, **fields}, output_dtype=output_dtype)
        return to_array(reply.embeddings[0])

    def gather(self, table, indices, **fields):
        request = pb.GatherRequest(table=table, **_indices(indices), **fields)
        return to_array(self.stub.Gather(request).output)

    def gather_nd(self, table, indices, **fields):
        request = pb.GatherNDRequest(table=table, **_indices(indices), **fields)
        return to_array(self.stub.GatherND(request).output)

    def reduce(self, table, *reductions, **fields):
        """`reductions` are names such as "sum". Returns an array for each."""
        names = [f"REDUCTION_{name.upper()}" for name in reductions]
        request = pb.ReduceRowsRequest(table=table, reductions=names, **fields)
        return [to_array(output) for output in self.stub.ReduceRows(request).outputs]

    def models(self):
        return self.stub.ListModels(pb.ListModelsRequest()).models

    def devices(self):
        """Where each table of the only model is."""
        return {table.name: table.device for table in self.models()[0].tables}

    @property
    def metrics_address(self):
        return self.wait_for_log(r"metrics at http://(\S+)/metrics")[1]

    def scrape(self):
        with urllib.request.urlopen(f"http://{self.metrics_address}/metrics") as page:
            return page.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.scrape())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The value of the one series that has this name and these labels."""
        [value] = [
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return value

    def answered(self, method, code="OK"):
        return self.metric("embag_requests_total", method=method, code=code)

    def in_flight(self, method):
        return self.metric("embag_requests_in_flight", method=method)

    def resident_bytes(self):
        return self._memory("VmRSS")

    def peak_resident_bytes(self):
        return self._memory("VmHWM")

    def _memory(self, field):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def _indices(indices):
    array = np.asarray(indices, np.int64)
    return {"indices": array.ravel().tolist(), "indices_shape": {"dims": array.shape}}
