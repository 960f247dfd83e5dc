"""The Go and Java callers. scripts/check-examples builds them, and then runs this file."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest

from tests.support.certificates import make_authority
from tests.support.cluster import hung
from tests.support.fakes import serving
from tests.support.server import (
    ADMIN_SERVICE,
    PATIENCE_SECONDS,
    SERVER,
    SERVICE,
    Server,
    wait_for,
    write_model,
)
from tests.support.wire import BUILD_DIR, pb

PROGRAMS = BUILD_DIR / "examples/bin"
# The JVM starts sooner without its optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", f"-Djava.library.path={BUILD_DIR}/examples/lib"]
# No proxy is inherited. grpc-go before 1.42 retries only if GRPC_GO_RETRY says so.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "CLASSPATH")} | {"GRPC_GO_RETRY": "on"}
TABLE = np.random.default_rng(0).standard_normal((100, 128), np.float32)


@pytest.fixture(params=["go", "java"])
def language(request):
    return request.param


class Caller:
    """A running example, which makes one call for each line that it is given."""

    def __init__(self, command, log):
        self._log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command,
                env=ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    def call(self, *bags):
        """Returns the line that the example prints, or "" if it has exited."""
        print(*(",".join(map(str, bag)) for bag in bags), file=self.process.stdin, flush=True)
        return self.process.stdout.readline()

    def vectors(self, *bags):
        line = self.call(*bags)
        assert line.startswith("vectors"), line + self.log
        return lists_in(line)[0].reshape(len(bags), -1)

    def replica(self):
        """Which of the `replicas` answers the next call."""
        return int(self.vectors([0])[0, 0])

    def await_both_replicas(self):
        wait_for(lambda: {self.replica(), self.replica()} == {0, 1})

    def fatal_error(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_SECONDS) == 1
        return self.log


def lists_in(line):
    lists = re.findall(r"\[(.*?)\]", line)
    return [np.array(numbers.replace(",", "").split(), np.float32) for numbers in lists]


def says(line, status):
    """Go prints ResourceExhausted where Java prints RESOURCE_EXHAUSTED."""
    return line.startswith("error:") and status.replace("_", "") in line.upper().replace("_", "")


@pytest.fixture
def publish(network, tmp_path):
    """Gives host names their addresses: by DNS for Go, and by a hosts file for Java."""

    def publish(names):
        network.names.update(names)
        lines = (f"{ip} {name}\n" for name, ips in network.names.items() for ip in ips)
        (tmp_path / "hosts.new").write_text("".join(lines))
        (tmp_path / "hosts.new").replace(tmp_path / "hosts")

    publish({})
    return publish


@pytest.fixture
def start(language, network, publish, tmp_path):
    """Starts the example. It knows only the host names that are published."""
    callers = []

    def start(address, *flags):
        target = f"dns:///{address}"
        if language == "go":
            command, target = [PROGRAMS / "example"], network.target(target)
        else:
            command = [*JAVA, f"-Djdk.net.hosts.file={tmp_path}/hosts", "Main"]
        log = tmp_path / f"caller-{len(callers)}.log"
        callers.append(Caller([*command, f"--target={target}", *flags], log))
        return callers[-1]

    yield start
    for caller in callers:
        with caller.process:
            caller.process.kill()


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.safetensors", {"table_00": TABLE})


@pytest.fixture
def server(model):
    with Server(model) as server:
        yield server


@pytest.fixture
def replicas(network, publish, tmp_path):
    """Starts two servers behind embag.test. Replica i has version i + 1, with rows full of i."""

    def replicas(*flags):
        servers = []
        for index in range(2):
            folder = tmp_path / f"replica-{index}" / str(index + 1)
            folder.mkdir(parents=True)
            write_model(folder / "model.safetensors", {"table_00": np.full_like(TABLE, index)})
            servers.append(network.start([str(folder.parent), *flags], {}, binary=SERVER))
            servers[-1].await_serving()
        publish({"embag.test": [server.host for server in servers]})
        return servers

    return replicas


def faulty_server(handlers):
    """A context with the address of a server that gives replies which embag never would."""
    return serving(
        *(
            grpc.method_handlers_generic_handler(service, {method: handler})
            for (service, method), handler in handlers.items()
        )
    )


def unread_bytes(server):
    """What has reached the server's sockets and waits to be read."""
    command = ["ss", "--no-header", "--tcp", "state", "established", "src", server.address]
    sockets = subprocess.check_output(command, text=True).splitlines()
    return sum(int(socket.split()[0]) for socket in sockets)


# Requests and tensors.


def test_bags_of_different_lengths_give_their_means(start, server):
    bags = [3, 17, 25, 60], [42], [1, 2]
    vectors = start(server.address, "--plaintext").vectors(*bags)
    np.testing.assert_array_equal(vectors, [TABLE[bag].mean(axis=0) for bag in bags])


def test_score_gives_the_best_rows_outside_the_bag(start, server):
    ids, scores = lists_in(start(server.address, "--plaintext", "--top-k=5").call([0, 1]))
    others = TABLE[2:] @ TABLE[:2].mean(axis=0)
    np.testing.assert_array_equal(ids, np.argsort(-others)[:5] + 2)
    np.testing.assert_allclose(scores, -np.sort(-others)[:5], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_every_16_bit_value_is_decoded(start, tmp_path, dtype):
    table = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32).reshape(-1, 128)
    with Server(write_model(tmp_path / "all.safetensors", {"table_00": table})) as server:
        caller = start(server.address, "--plaintext", f"--dtype={dtype}")
        np.testing.assert_array_equal(caller.vectors(*([i] for i in range(len(table)))), table)


def test_a_reply_over_4_mib_is_received(start, server):
    ids = np.arange(10_000) % len(TABLE)
    vectors = start(server.address, "--plaintext").vectors(*ids[:, None])
    assert vectors.nbytes > 4 << 20
    np.testing.assert_array_equal(vectors, TABLE[ids])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--width=64", r"has shape \[1,? 128\], not \[1,? 64\]"),
        ("--dtype=float64", "cannot decode DATA_TYPE_FLOAT64"),
    ],
)
def test_an_unexpected_tensor_is_refused(start, server, flag, message):
    caller = start(server.address, "--plaintext", flag)
    assert re.search(message, caller.call([0]) + caller.fatal_error())


def test_data_that_contradicts_its_shape_is_refused(start):
    tensor = {"dtype": "DATA_TYPE_FLOAT32", "shape": [1, 128], "data": bytes(516)}
    reply = pb.LookupResponse(embeddings=[tensor]).SerializeToString()
    handler = grpc.unary_unary_rpc_method_handler(lambda *_: reply)
    with faulty_server({(SERVICE, "Lookup"): handler}) as address:
        caller = start(address, "--plaintext")
        assert "has 516 bytes, not 512" in caller.call([0]) + caller.fatal_error()


# Deadlines, balancing and retries.


def test_each_call_has_a_deadline_of_its_own(start, server):
    caller = start(server.address, "--plaintext", "--timeout-ms=1000")
    wait_for(lambda: caller.call([0]).startswith("vectors"))
    with hung(server):
        assert says(caller.call([0]), "DEADLINE_EXCEEDED")
    wait_for(lambda: caller.call([0]).startswith("vectors"))


def test_replicas_take_turns(start, replicas):
    replicas()
    caller = start("embag.test:50051", "--plaintext")
    caller.await_both_replicas()
    assert sum(caller.replica() for _ in range(100)) == 50


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_call_fails_when_a_replica_stops_with_a_call_in_flight(start, replicas, stop):
    leaving, _ = replicas()
    caller = start("embag.test:50051", "--plaintext")
    caller.await_both_replicas()
    with ThreadPoolExecutor(1) as background:
        with hung(leaving):
            calls = background.submit(lambda: [caller.vectors([0] * 1000) for _ in range(20)])
            wait_for(lambda: unread_bytes(leaving) >= 8000)
            leaving.process.send_signal(stop)
        calls.result()
    leaving.exit_status = leaving.process.wait()
    assert {caller.replica() for _ in range(10)} == {1}


def test_a_new_replica_is_found_when_connections_have_a_maximum_age(start, replicas, publish):
    old, new = replicas("--max-connection-age-seconds=2")
    publish({"embag.test": [old.host]})
    caller = start("embag.test:50051", "--plaintext")
    assert caller.replica() == 0
    publish({"embag.test": [old.host, new.host]})
    caller.await_both_replicas()


def test_keepalive_moves_a_call_away_from_a_frozen_replica(start, replicas):
    first, _ = replicas()
    caller = start("embag.test:50051", "--plaintext", "--timeout-ms=60000")
    caller.await_both_replicas()
    with hung(first):
        assert [caller.replica(), caller.replica()] == [1, 1]


def test_a_replica_that_reports_not_serving_gets_no_calls(start, replicas, language):
    if language == "java" and "grpc-services" not in ENVIRONMENT["CLASSPATH"]:
        pytest.skip("health checking is in grpc-services, which Debian does not package")
    servers = replicas("--shutdown-delay-seconds=600")
    try:
        caller = start("embag.test:50051", "--plaintext")
        caller.await_both_replicas()
        servers[0].process.terminate()
        wait_for(lambda: {caller.replica() for _ in range(10)} == {1})
        assert servers[0].pool("table_00", [0], bag_size=1).shape == (1, 128)  # It still answers.
    finally:
        for server in servers:
            server.process.kill()
            server.exit_status = server.process.wait()


@pytest.mark.parametrize("ids", [1, 200_000], ids=["small", "over_the_default_retry_buffer"])
def test_unavailable_is_retried_on_the_other_replica(start, replicas, ids):
    behind, _ = replicas()
    caller = start("embag.test:50051", "--plaintext", "--version=2")
    wait_for(
        lambda: caller.call([0]).startswith("vectors") and behind.answered("Lookup", "UNAVAILABLE")
    )
    refused = behind.answered("Lookup", "UNAVAILABLE")
    for _ in range(4):
        assert caller.vectors([0] * ids).all()
    assert behind.answered("Lookup", "UNAVAILABLE") > refused


def test_a_call_over_a_limit_is_not_retried(start, model):
    with Server(model, "--max-reply-bytes=1000") as server:
        line = start(server.address, "--plaintext").call([0], [1])
        assert says(line, "RESOURCE_EXHAUSTED"), line
        assert "--max-reply-bytes" in line
        assert server.answered("Lookup", "RESOURCE_EXHAUSTED") == 1


def test_updates_and_streams_are_not_retried(language):
    attempts = []

    def unavailable(method):
        def handle(_, context):
            attempts.append(method)
            context.abort(grpc.StatusCode.UNAVAILABLE, "try again")

        return grpc.stream_stream_rpc_method_handler(handle)

    methods = (ADMIN_SERVICE, "UpdateRows"), (SERVICE, "LookupStream")
    command = [PROGRAMS / "unrepeatable"] if language == "go" else [*JAVA, "Unrepeatable"]
    with faulty_server({method: unavailable(method) for method in methods}) as address:
        printed = subprocess.check_output([*command, address], env=ENVIRONMENT, text=True)
    assert printed.upper().split() == ["UNAVAILABLE"] * 2
    assert attempts == list(methods)


# TLS and tokens.


@pytest.fixture
def authority(tmp_path):
    return make_authority(tmp_path / "authority")


def tls_server(model, authority, *flags, hosts=("127.0.0.1",)):
    identity = authority.issue("server", hosts)
    return Server(
        model, f"--tls-cert-file={identity.cert}", f"--tls-key-file={identity.key}", *flags
    )


@pytest.fixture
def guarded(start, model, authority, tmp_path):
    """Starts the example against a server with TLS that accepts the tokens in server.token."""
    (tmp_path / "server.token").write_text("first-secret\n")
    with tls_server(model, authority, f"--reader-token-file={tmp_path}/server.token") as server:

        def guarded(token_file_text):
            (tmp_path / "caller.token").write_text(token_file_text)
            flags = f"--ca-file={authority.cert}", f"--token-file={tmp_path}/caller.token"
            return start(server.address, *flags)

        yield guarded


def test_the_first_token_of_the_file_is_sent_over_tls(guarded):
    caller = guarded("\ufeff# A comment.\r\n\r\n  first-secret \r\nanother\r\n")
    np.testing.assert_array_equal(caller.vectors([7]), TABLE[[7]])


def test_a_wrong_token_is_refused_with_the_reason(guarded):
    line = guarded("wrong-secret").call([0])
    assert says(line, "UNAUTHENTICATED"), line
    assert "the call's token is wrong" in line


@pytest.mark.parametrize(
    ("text", "message"), [("# Nothing.\n", "holds no token"), ("a secret", "visible ASCII")]
)
def test_a_bad_token_file_is_refused_at_startup(guarded, text, message):
    error = guarded(text).fatal_error()
    assert message in error
    assert "caller.token" in error
    assert "a secret" not in error


def test_a_rotated_token_is_sent_without_a_restart(guarded, tmp_path):
    caller = guarded("first-secret")
    caller.vectors([0])
    (tmp_path / "server.token").write_text("second-secret")
    wait_for(lambda: says(caller.call([0]), "UNAUTHENTICATED"))
    (tmp_path / "caller.token").write_text("second-secret")
    wait_for(lambda: caller.call([0]).startswith("vectors"))


def test_the_previous_token_stays_while_its_file_is_missing(guarded, tmp_path):
    caller = guarded("first-secret")
    caller.vectors([0])
    (tmp_path / "caller.token").unlink()
    wait_for(lambda: caller.vectors([0]).size and "keeping the previous" in caller.log)
    caller.vectors([0])


def test_a_token_is_never_sent_in_plaintext(start, server, tmp_path):
    (tmp_path / "caller.token").write_text("first-secret")
    caller = start(server.address, "--plaintext", f"--token-file={tmp_path}/caller.token")
    assert "needs TLS" in caller.fatal_error()


def test_tls_is_the_default(start, server):
    assert says(start(server.address).call([0]), "UNAVAILABLE")


def test_a_server_of_another_authority_is_refused(start, model, authority, tmp_path):
    with tls_server(model, make_authority(tmp_path / "other")) as server:
        line = start(server.address, f"--ca-file={authority.cert}").call([0])
    assert says(line, "UNAVAILABLE"), line
    assert re.search("unknown authority|PKIX", line), line


def test_the_certificate_must_hold_the_name_in_the_target(start, model, authority, publish):
    publish({"embag.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]})
    with tls_server(model, authority, hosts=["embag.test"]) as server:
        port = server.address.rpartition(":")[2]
        start(f"embag.test:{port}", f"--ca-file={authority.cert}").vectors([0])
        line = start(f"other.test:{port}", f"--ca-file={authority.cert}").call([0])
    assert says(line, "UNAVAILABLE"), line
    assert "other.test" in line, line


def test_mutual_tls_needs_the_certificate(start, model, authority):
    identity = authority.issue("caller")
    with tls_server(model, authority, f"--tls-client-ca-file={authority.cert}") as server:
        trust = f"--ca-file={authority.cert}"
        files = f"--cert-file={identity.cert}", f"--key-file={identity.key}"
        np.testing.assert_array_equal(start(server.address, trust, *files).vectors([7]), TABLE[[7]])
        assert says(start(server.address, trust).call([0]), "UNAVAILABLE")
        assert "both a certificate" in start(server.address, trust, files[0]).fatal_error()


@pytest.mark.parametrize("language", ["go"])
def test_a_renewed_certificate_is_shown_without_a_restart(start, model, authority, tmp_path):
    identity = make_authority(tmp_path / "other").issue("caller")
    with tls_server(model, authority, f"--tls-client-ca-file={authority.cert}") as server:
        files = f"--cert-file={identity.cert}", f"--key-file={identity.key}"
        caller = start(server.address, f"--ca-file={authority.cert}", *files)
        assert says(caller.call([0]), "UNAVAILABLE")
        renewed = authority.issue("caller")
        renewed.cert.replace(identity.cert)
        renewed.key.replace(identity.key)
        wait_for(lambda: caller.call([0]).startswith("vectors"))
