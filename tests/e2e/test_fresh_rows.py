"""min_revision and `embag wait`."""

import numpy as np
import pytest

from tests.deploy.network import Network
from tests.support.cluster import Cluster
from tests.support.command import output_of
from tests.support.models import FAST_POLLS, publish, publish_delta, wait_for_model
from tests.support.server import refused, wait_for
from tests.support.wire import to_array

BOTH_ROWS = {"table": "item", "ids": [0, 1], "bag_size": 2}
NO_ROWS = {"table": "item"}


@pytest.fixture
def copies(tmp_path):
    """Version 1 of "shop", in four folders that get their deltas one by one."""
    tables = {"item": np.zeros((2, 1), np.float32)}
    return [publish(tmp_path / f"{i}/shop", 1, tables) for i in range(4)]


def advance(folder, server, revision):
    """Sets both rows to the number of the revision."""
    rows = np.full((2, 1), revision, np.float32)
    publish_delta(folder, revision, {"item.keys": [0, 1], "item": rows})
    wait_for_model(server, revision=revision)


def read(server, min_revision):
    reply = server.lookup(BOTH_ROWS, version=1, min_revision=min_revision)
    assert to_array(reply.embeddings[0]) == 2 * reply.revision
    return reply.revision


def gives_up(embag, reason, *arguments):
    """On a busy machine, the last try of so short a wait may time out instead. So this repeats."""
    wait_for(lambda: reason in embag.error("--timeout=0.01", *arguments))


def test_a_server_that_is_behind_is_unavailable(serve, copies, embag):
    server = serve(FAST_POLLS, f"--listen={embag.address}", copies[0].parent)
    with refused("UNAVAILABLE", "at revision 0", "needs revision 1"):
        read(server, 1)
    lookup = "lookup", "item", "0,7", "--on-missing=skip", "--version=1", "--min-revision=1"
    assert "needs revision 1" in embag.error(*lookup)
    for revision in [1, 2]:
        advance(copies[0], server, revision)
        assert read(server, 1) == revision
    assert embag(*lookup, "--list-missing").endswith("missing: 7\n")
    assert embag.json(*lookup, "--list-missing")["missing_positions"] == [1]
    with refused("INVALID_ARGUMENT", "min_revision needs version"):
        server.lookup(BOTH_ROWS, min_revision=1)


def test_a_router_finds_the_replicas_that_have_the_revision_without_a_poll(copies, embag):
    paths = [folder.parent for folder in copies]
    with Cluster() as cluster:
        flags = {"flags": [FAST_POLLS], "router_flags": ["--poll-seconds=999"]}
        cluster.start(paths[:2], paths[2:], replicas=2, **flags)
        router, replicas = cluster.router, cluster.replicas
        with refused("INVALID_ARGUMENT", "min_revision needs version"):
            router.lookup(BOTH_ROWS, min_revision=1)
        advance(copies[1], replicas[1], 1)
        with refused("UNAVAILABLE", "shard 1", "at revision 0", "needs revision 1"):
            read(router, 1)
        with refused("UNAVAILABLE", "needs revision 1"):
            router.lookup(NO_ROWS, version=1, min_revision=1)
        assert read(router, 0) == 0

        advance(copies[2], replicas[2], 1)
        assert [read(router, 1) for _ in range(4)] == [1] * 4
        for revision in [2, 3]:
            for i in [1, 2]:
                advance(copies[i], replicas[i], revision)
            assert [read(router, revision), read(router, 0)] == [revision, revision]
        assert router.lookup(NO_ROWS, version=1, min_revision=3).revision == 3
        embag("wait", "shop", "--version=1", "--revision=3", f"--address={router.address}")
        assert router.metric("embag_shard_errors_total", shard="1") == 0


def test_wait_returns_only_when_every_replica_of_a_name_has_the_revision(serve, copies, embag):
    first = serve(FAST_POLLS, copies[0].parent)
    port = first.address.rpartition(":")[2]
    second = serve(FAST_POLLS, f"--listen=127.0.0.2:{port}", copies[1].parent)
    wait = "wait", "shop", "--version=1", "--revision=1"
    with Network() as network:
        network.names["shop.test"] = ["127.0.0.1", "127.0.0.2"]
        embag.address = network.target(f"dns:///shop.test:{port}")
        waiting = embag.start(*wait)
        advance(copies[0], first, 1)
        gives_up(embag, f"replica ipv4:127.0.0.2:{port}: version 1 is at revision 0", *wait)
        assert waiting.poll() is None
        advance(copies[1], second, 1)
        assert output_of(waiting) == "ready on 2 replicas\n"
    embag.address = f"ipv4:{first.address},{second.address}"
    assert embag(*wait) == "ready on 2 replicas\n"


def test_wait_says_what_lacks_and_outlasts_a_start(serve, copies, embag):
    folder = copies[0].parent
    waiting = embag.start("wait", "shop")
    publish(folder, 2, {"item": np.zeros((2, 1), np.float32)})
    server = serve(FAST_POLLS, "--keep-versions=2", f"--listen={embag.address}", folder)
    assert output_of(waiting) == "ready on 1 replica\n"
    embag("wait", "shop", "--version=1")
    publish_delta(folder / "2", 2, {"item.erase": [0]})
    server.wait_for_log("delta 1 is missing")

    gives_up(embag, 'no model "other"', "wait", "other")
    gives_up(embag, "version 3 is not loaded, only [1, 2]", "wait", "shop", "--version=3")
    gives_up(embag, "the current version is 2", "wait", "shop", "--version=1", "--current")
    gives_up(embag, "delta 1 is missing", "wait", "shop", "--version=2", "--revision=2")
    assert "--version" in embag.error("wait", "shop", "--revision=1", status=2)


def test_wait_checks_the_name_in_a_certificate_and_stops_at_a_refused_token(
    serve, model_file, embag, authority, tmp_path
):
    tls = authority.issue("server", hosts=["localhost"]).server_flags
    token = tmp_path / "token"
    token.write_text("secret")
    server = serve(*tls, f"--reader-token-file={token}", model_file)
    embag.address = server.address.replace("127.0.0.1", "localhost")
    wait = "wait", "shop", f"--ca-file={authority.cert}"
    assert embag(*wait, f"--token-file={token}") == "ready on 1 replica\n"
    assert "UNAUTHENTICATED" in embag.error(*wait)
