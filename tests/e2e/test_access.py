"""Tokens, TLS and the port for probes."""

import os
import shutil
import ssl
import subprocess

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.certificates import make_authority
from tests.support.server import ADMIN_SERVICE, SERVICE, Server, failure_at_start, refused
from tests.support.wire import connect, pb, stub

HEALTH = "grpc.health.v1.Health"
EXPIRY = "embag_tls_certificate_expiry_timestamp_seconds"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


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
    assert server.metric("embag_requests_total", method="UpdateRows", code="PERMISSION_DENIED") == 1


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
        update(
            guarded, bearer("admin-secret"), updates=[{"keys": [b"k"] * 3, "rows": {"data": b"x"}}]
        )


def test_a_token_file_is_followed_but_never_into_emptiness(guarded, tmp_path):
    (tmp_path / "reader").write_text("rotated\n")
    (tmp_path / "admin").write_text("\n")
    guarded.wait_for_log("reloaded --reader-token-file")
    guarded.wait_for_log("keeping .* --admin-token-file .* no token")
    read(guarded, bearer("rotated"))
    read(guarded, bearer("admin-secret"))
    with refused("UNAUTHENTICATED"):
        read(guarded, bearer("read-secret"))


@pytest.mark.parametrize("content", [b"", b" \r\n", b"my secret", "secret".encode("utf-16")])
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
    flags = [f"--tls-cert-file={cert}", f"--tls-key-file={key}"]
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
    server = serve(
        *tls_flags(identity.cert, identity.key), "--health-listen=127.0.0.1:0", model_file
    )
    assert lookup_over_tls(server, authority).version == 1
    with refused("UNAVAILABLE"):
        server.lookup()
    with connect(server.wait_for_log(r"health at (\S+)")[1]) as probes:
        check = stub(probes, HEALTH).Check(pb.HealthCheckRequest())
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
        lookup_over_tls(server, new_authority, new)
        assert server.metric(EXPIRY) == expiry_of(new)
        with refused("UNAVAILABLE"):
            lookup_over_tls(server, new_authority, old)


def test_bad_tls_files_are_named_at_the_start(model_file, tmp_path, authorities):
    [(_, own), (_, other)] = authorities
    cut, locked, expired = (tmp_path / name for name in ("cut", "locked", "expired"))
    cut.write_text(own.cert.read_text() + other.cert.read_text()[:200])
    for command in [
        ["pkey", "-in", own.key, "-aes128", "-passout", "pass:word", "-out", locked],
        ["x509", "-in", own.cert, "-signkey", own.key, "-days", "-1", "-out", expired],
    ]:
        subprocess.run(["openssl", *command], check=True)
    for flags, flag, cause in [
        (tls_flags(own.cert, other.key), "--tls-key-file", "not the key"),
        (tls_flags(own.cert, locked), "--tls-key-file", "unencrypted"),
        (tls_flags(own.key, own.cert), "--tls-cert-file", "no PEM certificate"),
        (tls_flags(cut, own.key), "--tls-cert-file", "refuses"),
        (tls_flags(expired, own.key), "--tls-cert-file", "expired 24 hours ago"),
        (tls_flags(own.cert, tmp_path / "absent"), "--tls-key-file", "No such file"),
        (tls_flags(own.cert, own.key, own.key), "--tls-client-ca-file", "no PEM certificate"),
        ([f"--tls-cert-file={own.cert}"], "--tls-cert-file", "requires --tls-key-file"),
        ([f"--tls-client-ca-file={own.cert}"], "--tls-client-ca-file", "requires"),
        (["--reader-token-file", ""], "--reader-token-file", "empty"),
    ]:
        message = failure_at_start(*flags, model_file)
        assert flag in message
        assert cause in message
