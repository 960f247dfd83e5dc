"""Tokens, TLS and the port for probes."""

import os
import queue
import shutil
import ssl
import subprocess
import time

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.certificates import Identity, make_authority
from tests.support.server import (
    ADMIN_SERVICE,
    HEALTH_SERVICE,
    PATIENCE_SECONDS,
    SERVICE,
    Server,
    failure_at_start,
    measures_memory,
    refused,
    wait_for,
)
from tests.support.wire import bearer, connect, pb, stub

EXPIRY = "embag_tls_certificate_expiry_timestamp_seconds"


def read(server, metadata):
    return server.stub.Lookup(pb.LookupRequest(), metadata=metadata)


def update(server, metadata, **fields):
    admin = stub(server.channel, ADMIN_SERVICE)
    return admin.UpdateRows(pb.UpdateRowsRequest(**fields), metadata=metadata)


def token_flag(folder, role, content):
    (folder / role).write_bytes(content)
    return f"--{role}-token-file={folder / role}"


@pytest.fixture
def guarded(serve, model_file, tmp_path):
    return serve(
        token_flag(tmp_path, "reader", b"\xef\xbb\xbfread-secret\r\nsecond-secret \r\n\r\n"),
        token_flag(tmp_path, "admin", b"admin-secret"),
        "--max-features=2",
        "--max-keys=2",
        model_file,
    )


def test_updates_are_denied_without_an_admin_token_file(serve, model_file):
    server = serve(model_file)
    with refused("PERMISSION_DENIED", "--admin-token-file"):
        update(server, bearer("any"))
    assert server.answered("UpdateRows", "PERMISSION_DENIED") == 1


def test_each_token_of_either_file_reads_and_only_the_admins_updates(guarded):
    for token in ["read-secret", "second-secret", "admin-secret"]:
        read(guarded, bearer(token))
    read(guarded, [("authorization", "bearer read-secret")])
    with refused("UNAUTHENTICATED", "--admin-token-file"):
        update(guarded, bearer("read-secret"))
    with refused("FAILED_PRECONDITION", "--state-dir"):
        update(guarded, bearer("admin-secret"))


def test_nothing_but_a_whole_token_reads_and_none_is_logged(guarded):
    for value in ["Bearer read-secre", "Bearer read-secrets", "Bearer", "read-secret", "Basic x"]:
        with refused("UNAUTHENTICATED", "wrong"):
            read(guarded, [("authorization", value)])
    for name, method in vars(guarded.stub).items():
        request = pb.ListModelsRequest()  # Empty, so a valid request of any method.
        with refused("UNAUTHENTICATED", "no token", "--reader-token-file"):
            list(method(iter([request]))) if name.endswith("Stream") else method(request)
    assert "secre" not in guarded.log


def test_health_and_reflection_need_no_token(guarded):
    check = guarded.health.Check(pb.HealthCheckRequest(service=ADMIN_SERVICE))
    assert check.status == pb.HealthCheckResponse.SERVING
    assert ADMIN_SERVICE in ProtoReflectionDescriptorDatabase(guarded.channel).get_services()


def test_an_update_is_held_to_the_limits(guarded):
    with refused("RESOURCE_EXHAUSTED", "3 updates", "--max-features"):
        update(guarded, bearer("admin-secret"), updates=[{}] * 3)
    with refused("RESOURCE_EXHAUSTED", "3 text keys"):
        update(guarded, bearer("admin-secret"), updates=[{"keys": [b"k"] * 3, "erase": True}])


def test_a_token_can_be_replaced(guarded, tmp_path):
    (tmp_path / "reader").write_text("# Since May.\nrotated\n")
    guarded.wait_for_log("reloaded --reader-token-file")
    read(guarded, bearer("rotated"))
    with refused("UNAUTHENTICATED"):
        read(guarded, bearer("read-secret"))


def make_unreadable(file):
    file.unlink()
    file.mkdir()  # Not even root can read that.


REMOVALS = {
    "emptied": lambda file: file.write_text(""),
    "only a comment": lambda file: file.write_text("# bob left\n"),
    "commented out": lambda file: file.write_text("#read-secret\n#admin-secret\n"),
    "garbled": lambda file: file.write_text("bob has left\n"),
    "deleted": lambda file: file.unlink(),
    "unreadable": make_unreadable,
}


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_removing_a_token_revokes_it_also_for_an_open_stream(guarded, tmp_path, remove):
    requests = queue.SimpleQueue()
    replies = guarded.stub.LookupStream(iter(requests.get, None), metadata=bearer("read-secret"))
    requests.put(pb.LookupRequest())
    next(replies)
    for role in ["reader", "admin"]:
        remove(tmp_path / role)
    for role in ["reader", "admin"]:
        guarded.wait_for_log(f"--{role}-token-file")
    requests.put(pb.LookupRequest())
    requests.put(None)
    with refused("UNAUTHENTICATED"):
        next(replies)
    for metadata in [[], *map(bearer, ["read-secret", "#read-secret", "admin-secret"])]:
        with refused("UNAUTHENTICATED"):
            read(guarded, metadata)
    with refused("UNAUTHENTICATED"):
        update(guarded, bearer("admin-secret"))


def test_a_faulty_line_revokes_no_other_lines_token(guarded, tmp_path):
    (tmp_path / "reader").write_text("bob has left\nsecond-secret\n")
    guarded.wait_for_log("revoking .* --reader-token-file .* without spaces")
    read(guarded, bearer("second-secret"))
    with refused("UNAUTHENTICATED"):
        read(guarded, bearer("read-secret"))


PATH_FLAGS = [
    *(f"{role}-token-file" for role in ["reader", "admin"]),
    *(f"tls-{part}-file" for part in ["cert", "key", "client-ca"]),
    *(f"route-{part}-file" for part in ["cert", "key", "ca"]),
    "state-dir",
]


@pytest.mark.parametrize("flag", PATH_FLAGS)
def test_an_empty_path_stops_the_start(model_file, flag):
    for words in [[f"--{flag}", ""], [f"--{flag}="], [f"--{flag}", "--threads=1"]]:
        assert f"--{flag}: the value is empty" in failure_at_start(*words, model_file, model_file)
    variable = "EMBAG_" + flag.upper().replace("-", "_")
    assert f"{variable}: the value is empty" in failure_at_start(model_file, env={variable: ""})


def test_a_misspelt_variable_does_not_leave_the_server_open(model_file):
    message = failure_at_start(model_file, env={"EMBAG_READER_TOKENS_FILE": "tokens"})
    assert "did you mean EMBAG_READER_TOKEN_FILE?" in message


@pytest.mark.parametrize("variable", ["EMBAG_READER_TOKEN", "EMBAG_TLS_CERT"])
def test_a_secret_in_place_of_its_file_does_not_leave_the_server_open(model_file, variable):
    message = failure_at_start(model_file, env={variable: "hunter2"})
    assert f"did you mean {variable}_FILE" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "method", [f"{SERVICE}/Lookup", f"{SERVICE}/LookupStream", f"{ADMIN_SERVICE}/UpdateRows"]
)
def test_a_call_without_a_token_is_refused_before_its_request_has_come(guarded, method):
    never = queue.SimpleQueue()
    with refused("UNAUTHENTICATED"):
        guarded.channel.stream_unary(f"/{method}")(iter(never.get, None), timeout=PATIENCE_SECONDS)
    never.put(None)


def test_a_call_with_a_token_and_no_request_is_an_error(guarded):
    with refused("INVALID_ARGUMENT", "no request"):
        guarded.channel.stream_unary(f"/{SERVICE}/Lookup")(iter([]), metadata=bearer("read-secret"))


@measures_memory
def test_large_requests_without_a_token_take_no_memory_and_cancel_no_call(
    serve, model_file, tmp_path
):
    flags = ["--max-bytes-in-flight=1MiB", "--max-request-bytes=1MiB"]
    server = serve(token_flag(tmp_path, "reader", b"secret"), *flags, model_file)
    requests = queue.SimpleQueue()
    replies = server.stub.LookupStream(iter(requests.get, None), metadata=bearer("secret"))
    idle = server.peak_resident_bytes()
    with connect(server.address, ("grpc.use_local_subchannel_pool", 1)) as stranger:
        for _ in range(3):
            with refused("UNAUTHENTICATED"):
                stranger.unary_unary(f"/{SERVICE}/Lookup")(bytes(100 << 20))
            requests.put(pb.LookupRequest())
            assert next(replies).version == 1
    requests.put(None)
    assert server.peak_resident_bytes() - idle < 30e6


@pytest.mark.parametrize(
    "content", [b"", b" \r\n", b"#secret", b"my secret", "secret".encode("utf-16")]
)
def test_a_file_without_a_usable_token_stops_the_start(model_file, tmp_path, content):
    message = failure_at_start(token_flag(tmp_path, "reader", content), model_file)
    assert "--reader-token-file" in message
    assert "secret" not in message.replace(str(tmp_path), "")


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    """Two, each with an identity that it has signed."""
    made = [make_authority(tmp_path_factory.mktemp("authority")) for _ in range(2)]
    return [(authority, authority.issue("peer", days=2 + i)) for i, authority in enumerate(made)]


def tls_flags(cert, key, client_ca=None):
    flags = Identity(cert, key).server_flags
    return flags + ([f"--tls-client-ca-file={client_ca}"] if client_ca else [])


def lookup_over_tls(server, authority, identity=None):
    own = [identity.key.read_bytes(), identity.cert.read_bytes()] if identity else []
    credentials = grpc.ssl_channel_credentials(authority.cert.read_bytes(), *own)
    with grpc.secure_channel(server.address, credentials) as channel:
        return stub(channel, SERVICE).Lookup(pb.LookupRequest())


def expiry_of(identity):
    line = subprocess.check_output(["openssl", "x509", "-noout", "-enddate", "-in", identity.cert])
    return ssl.cert_time_to_seconds(line.decode().strip().partition("=")[2])


def test_tls_refuses_plaintext_and_the_health_port_serves_nothing_else(
    serve, model_file, authorities
):
    [(authority, identity), _] = authorities
    server = serve(*identity.server_flags, "--health-listen=127.0.0.1:0", model_file)
    assert lookup_over_tls(server, authority).version == 1
    with refused("UNAVAILABLE"):
        server.lookup()
    with connect(server.wait_for_log(r"health at (\S+)")[1]) as probes:
        check = stub(probes, HEALTH_SERVICE).Check(pb.HealthCheckRequest())
        assert check.status == pb.HealthCheckResponse.SERVING
        with refused("UNIMPLEMENTED"):
            stub(probes, SERVICE).Lookup(pb.LookupRequest())
        with refused("UNIMPLEMENTED"):
            ProtoReflectionDescriptorDatabase(probes).get_services()


def test_mutual_tls_follows_its_files_but_never_to_a_broken_pair(model_file, tmp_path, authorities):
    [(old_authority, old), (new_authority, new)] = authorities
    files = [tmp_path / name for name in ("cert", "key", "client_ca")]

    def install(*sources):
        for source, file in zip(sources, files, strict=True):
            os.replace(shutil.copy(source, tmp_path / "staged"), file)

    install(old.cert, old.key, old_authority.cert)
    with Server(*tls_flags(*files), model_file) as server:
        for stranger in [None, new]:
            with refused("UNAVAILABLE"):
                lookup_over_tls(server, old_authority, stranger)

        install(new.cert, old.key, old_authority.cert)
        server.wait_for_log("keeping .* --tls-key-file .* not the key")
        lookup_over_tls(server, old_authority, old)
        assert server.metric(EXPIRY) == expiry_of(old)

        install(new.cert, new.key, new_authority.cert)
        server.wait_for_log(r"reloaded --tls-cert-file")
        server.wait_for_log(r"reloaded --tls-client-ca-file")
        lookup_over_tls(server, new_authority, new)
        assert server.metric(EXPIRY) == expiry_of(new)
        with refused("UNAVAILABLE"):
            lookup_over_tls(server, new_authority, old)


@pytest.mark.parametrize("how", ["replaced", "emptied", "deleted"])
def test_removing_an_authority_ends_its_clients_connections(
    serve, model_file, tmp_path, authorities, how
):
    [(authority, identity), (other, _)] = authorities
    trusted = tmp_path / "client_ca"
    shutil.copy(authority.cert, trusted)
    server = serve(*tls_flags(identity.cert, identity.key, trusted), model_file)
    files = [file.read_bytes() for file in (authority.cert, identity.key, identity.cert)]
    with grpc.secure_channel(server.address, grpc.ssl_channel_credentials(*files)) as channel:
        lookup = stub(channel, SERVICE).Lookup
        lookup(pb.LookupRequest())
        if how == "deleted":
            trusted.unlink()
        else:
            trusted.write_text(other.cert.read_text() if how == "replaced" else "")
        server.wait_for_log("--tls-client-ca-file")
        with refused("UNAVAILABLE"):
            lookup(pb.LookupRequest())
    with refused("UNAVAILABLE"):
        lookup_over_tls(server, authority, identity)
    shutil.copy(authority.cert, trusted)
    wait_for(lambda: server.log.count("--tls-client-ca-file") == 2)
    lookup_over_tls(server, authority, identity)


@pytest.mark.parametrize("kind", ["ed25519", "ed448", "P-256", "P-384", "P-521", "rsa:2048"])
def test_the_start_warns_of_just_the_keys_that_grpcio_fails_on(serve, model_file, tmp_path, kind):
    own = Identity(tmp_path / "cert", tmp_path / "key")
    key = ["ec", "-pkeyopt", f"ec_paramgen_curve:{kind}"] if kind.startswith("P-") else [kind]
    names = ["-subj", "/CN=server", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", *key, *names]
    subprocess.run([*command, "-keyout", own.key, "-out", own.cert], check=True)
    server = serve(*tls_flags(own.cert, own.key), model_file)
    if "grpcio" in server.log:
        with refused("UNAVAILABLE"):
            lookup_over_tls(server, own)
    else:
        lookup_over_tls(server, own)


def test_bad_tls_files_are_named_at_the_start(model_file, tmp_path, authorities):
    [(_, own), (_, other)] = authorities
    cut, locked, expired = (tmp_path / name for name in ("cut", "locked", "expired"))
    cut.write_text(own.cert.read_text() + other.cert.read_text()[:200])
    for command in [
        ["pkey", "-in", own.key, "-aes128", "-passout", "pass:word", "-out", locked],
        ["x509", "-in", own.cert, "-signkey", own.key, "-days", "0", "-out", expired],
    ]:
        subprocess.run(["openssl", *command], check=True)
    wait_for(lambda: time.time() > expired.stat().st_mtime + 1.1)  # Its last second counts.
    for flags, flag, cause in [
        (tls_flags(own.cert, other.key), "--tls-key-file", "not the key"),
        (tls_flags(own.cert, locked), "--tls-key-file", "unencrypted"),
        (tls_flags(own.key, own.cert), "--tls-cert-file", "no PEM certificate"),
        (tls_flags(cut, own.key), "--tls-cert-file", "refuses"),
        (tls_flags(expired, own.key), "--tls-cert-file", "expired 0 hours ago"),
        (tls_flags(own.cert, tmp_path / "absent"), "--tls-key-file", "No such file"),
        (tls_flags(own.cert, own.key, own.key), "--tls-client-ca-file", "no PEM certificate"),
        ([f"--tls-cert-file={own.cert}"], "--tls-cert-file", "requires --tls-key-file"),
        ([f"--tls-client-ca-file={own.cert}"], "--tls-client-ca-file", "requires"),
    ]:
        message = failure_at_start(*flags, model_file)
        assert flag in message
        assert cause in message
