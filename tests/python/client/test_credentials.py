"""TLS and tokens, through both clients and the layers."""

import codecs
import copy
import pickle
import tempfile
import traceback

import pytest
import torch
from numpy.testing import assert_array_equal

import embag
from embag import Feature, Tls
from embag.torch import Embedding
from tests.python.client.shop import ITEM
from tests.support.certificates import make_authority
from tests.support.server import Server

TOKEN = "reader-secret"


@pytest.fixture(scope="module")
def identity(authority):
    return authority.issue("both", hosts=["embag.test"])


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("token") / "token"
    path.write_text(f"{TOKEN}\n")
    return path


@pytest.fixture(scope="module")
def mutual(authority, identity):
    return {
        "ca_file": authority.cert,
        "cert_file": identity.cert,
        "key_file": identity.key,
        "server_name": "embag.test",
    }


@pytest.fixture(scope="module")
def guarded(shop_file, authority, identity, token_file):
    """The address of a server that wants mutual TLS and a token."""
    flags = f"--tls-client-ca-file={authority.cert}", f"--reader-token-file={token_file}"
    with Server(*identity.server_flags, *flags, shop_file) as server:
        yield server.address


def test_calls_and_streams_pass_mutual_tls_and_a_token(either_kind, guarded, mutual):
    with either_kind(guarded, tls=Tls(**mutual), token=TOKEN) as client:
        assert_array_equal(client.gather("item", 1).output, ITEM[1])
        with client.lookup_stream() as stream:
            assert_array_equal(stream.lookup([Feature("item", [[1]])]).embeddings[0], ITEM[1:2])


def test_a_unix_socket_goes_by_the_name_localhost(either_kind, shop_file, authority):
    flags = authority.issue("local", hosts=["localhost"]).server_flags
    with (
        tempfile.TemporaryDirectory() as folder,  # pytest's own paths are too long for a socket.
        Server(*flags, f"--listen=unix:{folder}/socket", shop_file) as server,
        either_kind(server.address, tls=Tls(ca_file=authority.cert)) as client,
    ):
        assert_array_equal(client.gather("item", 1).output, ITEM[1])


@pytest.mark.parametrize("left_out", [["ca_file"], ["server_name"], ["cert_file", "key_file"]])
def test_each_side_must_trust_the_other(guarded, mutual, left_out):
    tls = Tls(**mutual | dict.fromkeys(left_out))
    with (
        embag.Client(guarded, tls=tls, token=TOKEN, retries=0) as client,
        pytest.raises(embag.UnavailableError),
    ):
        client.list_models()


def test_without_a_ca_file_the_systems_authorities_are_trusted(shop_file, authority, monkeypatch):
    own = authority.issue("local")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert))
    with (
        Server(*own.server_flags, shop_file) as server,
        embag.Client(server.address, tls=True) as client,
    ):
        assert client.is_serving()


def test_a_token_works_over_plaintext(either_kind, shop_file, token_file):
    with Server(f"--reader-token-file={token_file}", shop_file) as server:
        with either_kind(server.address, token_file=token_file) as client:
            assert "shop" in client.list_models()
        with (
            either_kind(server.address, token="wrong") as client,
            pytest.raises(embag.UnauthenticatedError),
        ):
            client.list_models()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{}\r\n",
        "\n  \n\t{} \n\n",
        "# For bob\r  #old\r{}\rthe-next-token",
        "\n" * 5000 + "{}",
    ],
    ids=len,
)
def test_a_token_file_is_read_as_the_server_reads_it(guarded, mutual, tmp_path, text):
    (file := tmp_path / "token").write_bytes(text.format(TOKEN).encode())
    with embag.Client(guarded, tls=Tls(**mutual), token_file=file) as client:
        assert "shop" in client.list_models()


def test_pem_files_may_have_byte_order_marks(guarded, mutual, tmp_path):
    def marked(path):
        return codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")

    files = {name: tmp_path / name for name in ["ca_file", "cert_file", "key_file"]}
    for name, file in files.items():
        file.write_bytes(marked(mutual[name]))
    files["ca_file"].write_bytes(
        marked(make_authority(tmp_path / "other").cert) + marked(mutual["ca_file"])
    )
    with embag.Client(guarded, tls=Tls(**mutual | files), token=TOKEN) as client:
        assert "shop" in client.list_models()


def test_a_missing_ssl_cert_file_is_not_replaced_by_public_authorities(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    with pytest.raises(embag.InvalidArgumentError, match=r"SSL_CERT_FILE .* cannot be read"):
        embag.Client(shop.address, tls=True).list_models()


def test_a_token_file_is_followed_but_not_into_a_gap(guarded, mutual, tmp_path, monkeypatch):
    monkeypatch.setattr("embag._access._REREAD_SECONDS", 0)
    (file := tmp_path / "token").write_text("retired")
    with embag.Client(guarded, tls=Tls(**mutual), token_file=file) as client:
        with pytest.raises(embag.UnauthenticatedError):
            client.list_models()
        for text in [f"{TOKEN}\r\n", ""]:
            file.write_text(text)
            assert "shop" in client.list_models()


def test_a_layer_is_copied_with_its_token_but_pickled_only_with_paths(guarded, mutual, token_file):
    ids = torch.tensor([1])
    with embag.Client(guarded, tls=Tls(**mutual), token=TOKEN) as client:
        layer = Embedding(client, "item")
        assert TOKEN not in repr(client) + repr(layer)
        assert_array_equal(copy.deepcopy(layer)(ids), ITEM[1:2])
        with pytest.raises(pickle.PicklingError, match="token_file"):
            pickle.dumps(layer)
    with embag.Client(guarded, tls=Tls(**mutual), token_file=token_file) as client:
        data = pickle.dumps(Embedding(client, "item"))
    assert TOKEN.encode() not in data
    assert b"PRIVATE KEY" not in data
    assert_array_equal(pickle.loads(data)(ids), ITEM[1:2])


def test_bad_secrets_are_explained_and_never_shown(shop, authority, identity):
    for arguments, phrase in [
        (lambda: {"token": f"{TOKEN}\nmore"}, "one line"),
        (lambda: {"token": f"{TOKEN}é"}, "printable ASCII"),
        (lambda: {"token": ""}, "1 to 4096"),
        (lambda: {"token_file": TOKEN}, "token_file cannot be read"),
        (lambda: {"token": TOKEN, "token_file": "a"}, "only one"),
        (lambda: {"tls": "ca.pem"}, "an embag.Tls"),
        (lambda: {"tls": Tls(cert_file=identity.cert)}, "both cert_file and key_file"),
        (lambda: {"tls": Tls(cert_file="a", key_file=f"-----BEGIN {TOKEN}")}, "must be the path"),
        (lambda: {"tls": Tls(ca_file=identity.key)}, "certificates in PEM"),
        (lambda: {"tls": Tls(cert_file=identity.cert, key_file=authority.key)}, "its own key"),
    ]:
        with pytest.raises(embag.InvalidArgumentError, match=phrase) as caught:
            embag.Client(shop.address, **arguments()).list_models()
        assert TOKEN not in "".join(traceback.format_exception(caught.value))
