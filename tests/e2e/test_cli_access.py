"""The embag command, and so the C++ client, with TLS and tokens."""

import subprocess

import pytest

from tests.support.certificates import make_authority
from tests.support.command import BRIEFLY
from tests.support.processes import refusing_address


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("stranger"))


@pytest.fixture
def serve_tls(serve, embag, authority, model_file):
    """serve_tls(*flags, hosts=...) starts a server with TLS, and points `embag` at it."""

    def start(*flags, **names):
        tls = authority.issue("server", **names).server_flags
        server = serve(*tls, *flags, model_file, wait=False)
        embag.address = server.wait_for_log(r"serving at (\S+)")[1]

    return start


def test_tls_needs_a_trusted_authority(embag, serve_tls, authority, stranger):
    serve_tls()
    assert embag("health", "--ca-file", authority.cert) == "SERVING\n"
    assert "handshake" in embag.error("health", "--ca-file", stranger.cert)
    assert "handshake" in embag.error("health", "--tls")
    assert "--tls?" in embag.error("health")
    embag.env = {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(authority.cert), "EMBAG_TLS": "1"}
    assert embag("health") == "SERVING\n"


def test_the_certificate_must_bear_the_host_or_the_server_name(embag, serve_tls, authority):
    serve_tls(hosts=["embag.test"])
    embag.env = {"EMBAG_CA_FILE": str(authority.cert)}
    assert "UNAVAILABLE" in embag.error("health")
    assert "UNAVAILABLE" in embag.error("health", "--server-name=other.test")
    assert embag("health", "--server-name=embag.test") == "SERVING\n"


def test_mutual_tls_presents_the_clients_certificate(embag, serve_tls, authority):
    serve_tls(f"--tls-client-ca-file={authority.cert}")
    client = authority.issue("client")
    embag.env = {"EMBAG_CA_FILE": str(authority.cert)}
    assert "UNAVAILABLE" in embag.error("models")
    embag.env |= {"EMBAG_CERT_FILE": str(client.cert), "EMBAG_KEY_FILE": str(client.key)}
    assert embag.array("lookup", "item", "1").tolist() == [[2, 3]]
    assert embag.json("bench", "--stream", "--batch=1", *BRIEFLY)["succeeded"] > 0


def test_an_unfit_tls_file_is_named_at_once(embag, authority, stranger, tmp_path):
    def error(*flags):
        return embag.error("health", "--wait=1000", *flags)

    locked = tmp_path / "locked.key"
    encrypt = "openssl", "pkey", "-aes128", "-passout", "pass:words"
    subprocess.run([*encrypt, "-in", authority.key, "-out", locked], check=True)
    assert 'absent" cannot be read: No such file' in error("--ca-file", tmp_path / "absent")
    assert "not a regular file" in error("--ca-file", tmp_path)
    assert "does not hold certificates" in error("--ca-file", authority.key)
    assert "both a certificate file and a key file" in error("--cert-file", authority.cert)
    assert "usable certificate" in error("--cert-file", locked, "--key-file", authority.key)
    for key in stranger.key, locked:
        message = error("--cert-file", authority.cert, "--key-file", key)
        assert f"{key}\" does not hold the certificate's key" in message
    assert "printable ASCII" in error("--server-name=a\nb")
    assert "empty" in embag.error("health", "--ca-file", "", status=2)


def test_the_token_is_read_however_an_editor_saved_it(embag, serve, model_file, tmp_path):
    path = tmp_path / "token"
    path.write_text("s3cret")
    serve(f"--listen={embag.address}", f"--reader-token-file={path}", model_file)
    assert "give --token-file" in embag.error("models")
    embag.env = {"EMBAG_TOKEN_FILE": str(tmp_path / "mine")}
    (tmp_path / "mine").write_bytes(b"\xef\xbb\xbfs3cret\r\nolder\r\n\r\n")
    assert "item" in embag("models")
    (tmp_path / "mine").write_text("an0ther")
    message = embag.error("models")
    assert "UNAUTHENTICATED" in message
    assert "an0ther" not in message


def test_loopback_is_never_reached_through_a_proxy(embag, serve, model_file):
    port = serve(model_file).address.rpartition(":")[2]
    with refusing_address() as proxy:
        embag.env = {"grpc_proxy": f"http://{proxy}", "no_grpc_proxy": "x"}
        for host in "127.0.0.1", "localhost":
            embag.address = f"{host}:{port}"
            assert "item" in embag("models")
        embag.address = f"0.0.0.0:{port}"
        assert "UNAVAILABLE" in embag.error("models")


def test_a_token_leaves_the_machine_in_plaintext_only_if_allowed(
    embag, serve, model_file, tmp_path
):
    (tmp_path / "token").write_text("s3cret")
    server = serve(f"--reader-token-file={tmp_path}/token", model_file)
    embag.env = {"EMBAG_TOKEN_FILE": f"{tmp_path}/token"}
    embag.address = server.address
    assert "item" in embag("models")
    # Linux takes this to the same socket, but a client cannot know that it is local.
    embag.address = server.address.replace("127.0.0.1", "0.0.0.0")
    for command in ["models"], ["health", "--wait=1000"], ["bench"], ["update", "item", "1=1,2"]:
        assert "--allow-plaintext-token" in embag.error(*command)
    assert "item" in embag("models", "--allow-plaintext-token")
    embag.env["EMBAG_ALLOW_PLAINTEXT_TOKEN"] = "false"
    assert "--allow-plaintext-token" in embag.error("models")
    embag.env["EMBAG_ALLOW_PLAINTEXT_TOKEN"] = "1"
    assert "item" in embag("models")


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (None, "No such file"),
        (b"\r\n", "no token"),
        ("s3cret".encode("utf-16"), "visible ASCII"),
        (b"s3cret" * 200_000, "over 1 MiB"),
    ],
    ids=["absent", "blank", "utf-16", "long"],
)
def test_an_unfit_token_file_is_named_but_not_shown(embag, tmp_path, contents, phrase):
    path = tmp_path / "token"
    if contents:
        path.write_bytes(contents)
    message = embag.error("models", "--token-file", path)
    assert str(path) in message
    assert phrase in message
    assert "s3cret" not in message
