"""A router whose shards lag, restart, hang, vanish or do not belong together."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.certificates import make_authority
from tests.support.cluster import Cluster, hung, kill
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.processes import free_address
from tests.support.server import (
    ADMIN_SERVICE,
    failure_at_start,
    measures_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import pb, stub, to_array

ROWS = 6
ALL_ROWS = pb.LookupRequest(features=[{"table": "item", "ids": range(ROWS), "bag_size": ROWS}])
NO_POLLS = "--poll-seconds=86400"
SERVING, NOT_SERVING = 1, 2


def filled(value):
    return {"item": np.full((ROWS, 2), value, np.float32)}


def read(router, version=0, **options):
    """Returns the reply, once it is seen that every row had the value of its version."""
    reply = router.stub.Lookup(
        pb.LookupRequest(features=ALL_ROWS.features, version=version), **options
    )
    assert to_array(reply.embeddings[0]).tolist() == [[ROWS * reply.version] * 2]
    return reply


def health(server):
    return server.health.Check(pb.HealthCheckRequest()).status


def answered(server):
    return server.metric("embag_requests_total", method="AnswerShare", code="OK")


def in_flight(router):
    return router.metric("embag_requests_in_flight", method="Lookup")


def withdraw(folder, version):
    (folder / str(version)).rename(folder / f".withdrawn-{version}")


@contextlib.contextmanager
def under_load(router):
    """Yields the versions that the calls have read. A call that fails, fails the test."""
    versions = []
    done = threading.Event()

    def call():
        while not done.is_set():
            versions.append(read(router).version)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]

        def wait_for_version(version):
            seen = len(versions)
            wait_for(lambda: versions[seen:].count(version) > 20 or any(c.done() for c in callers))

        try:
            yield wait_for_version
        finally:
            done.set()
        for caller in callers:
            caller.result()


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def folder_at(tmp_path):
    """folder_at(place) makes a copy of its own of the model, at version 1."""
    return lambda place: publish(tmp_path / place / "shop", 1, filled(1)).parent


@pytest.fixture
def folder(folder_at):
    return folder_at("all")


def test_a_rolling_restart_fails_no_call(cluster, folder):
    cluster.start(folder, folder, replicas=2)
    with under_load(cluster.router) as wait_for_version:
        for shard, replica in np.ndindex(2, 2):
            wait_for_version(1)
            cluster.replace(shard, replica)
        wait_for(lambda: all(map(answered, cluster.replicas)))
        kill(cluster.shards[0][1])
        wait_for_version(1)


def test_replicas_that_swap_and_roll_back_one_by_one_fail_no_call(cluster, folder_at):
    folders = [[folder_at(f"{shard}-{replica}") for replica in (0, 1)] for shard in (0, 1)]
    cluster.start(*folders, replicas=2, flags=[FAST_POLLS])
    replicas = list(zip(cluster.replicas, [*folders[0], *folders[1]], strict=True))
    with under_load(cluster.router) as wait_for_version:
        for version in (2, 3):
            for server, folder in replicas:
                publish(folder, version, filled(version))
                wait_for_model(server, version=version)
            wait_for_version(version)
        for server, folder in replicas:
            withdraw(folder, 3)
            wait_for_model(server, version=2)
        wait_for_version(2)


def test_a_version_that_one_replica_of_each_shard_holds_is_served_steadily(cluster, folder_at):
    folders = [[folder_at(f"{shard}-{replica}") for replica in (0, 1)] for shard in range(3)]
    for first, _ in folders:
        publish(first, 2, filled(2))
    router = cluster.start(*folders, replicas=2, flags=[FAST_POLLS]).router
    wait_for_model(router, version=2)
    assert [read(router, version).version for version in [0, 2] * 100] == [2] * 200


def test_a_rolling_restart_on_replaced_files_fails_no_call(cluster, tmp_path):
    old = write_model(tmp_path / "old.safetensors", filled(1))
    new = write_model(tmp_path / "new.safetensors", filled(1) | {"more": [0]})
    cluster.start(f"shop={old}", f"shop={old}", replicas=2)
    with under_load(cluster.router) as wait_for_version:
        for shard, replica in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            cluster.replace(shard, replica, (f"--shard={shard}/2", f"shop={new}"))
            wait_for_version(1)


def test_a_call_that_a_shard_sheds_is_tried_only_once_more(cluster, tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"item": np.ones((1, 1 << 14), np.float32)})
    router = cluster.start(model, flags=["--threads=1", "--max-queued-calls=1"]).router
    [shard] = cluster.replicas
    slow = pb.LookupRequest(features=[{"table": "item", "ids": [0] * 200_000, "bag_size": 200_000}])
    calls = []

    def another_is_shed():
        calls.append(router.stub.Lookup.future(slow))
        return any(call.done() and call.exception() for call in calls)

    wait_for(another_is_shed)
    errors = [call.exception().details() for call in calls if call.exception()]
    shed = [error for error in errors if re.search("shard 0 at .* overloaded", error)]
    times = shard.metric("embag_shed_total", reason="queue")
    assert 0 < 2 * len(shed) <= times <= 2 * len(calls)


@measures_memory
def test_a_routers_waiting_threads_keep_no_memory_of_their_own(cluster, tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"item": np.ones((2, 1024), np.float32)})
    router = cluster.start(model, model, flags=["--threads=1"]).router
    for _ in range(40):
        router.lookup({"table": "item", "ids": [0, 1] * 2048, "bag_size": 2})
    assert router.peak_resident_bytes() < 350e6


def test_a_version_is_served_once_every_shard_has_it(cluster, folder_at):
    folders = [folder_at("0"), folder_at("1")]
    router = cluster.start(*folders, flags=[FAST_POLLS]).router
    publish(folders[0], 2, filled(2))
    wait_for_model(cluster.replicas[0], version=2)
    with refused("UNAVAILABLE", "version 2"):
        read(router, version=2)
    assert read(router).version == 1
    publish(folders[1], 2, filled(2))
    assert wait_for_model(router, version=2).loaded_versions == [1, 2]
    assert [read(router, version).version for version in (0, 1)] == [2, 1]


def test_a_router_that_has_not_polled_follows_its_shards(cluster, folder):
    router = cluster.start(folder, folder, flags=[FAST_POLLS], router_flags=[NO_POLLS]).router

    def move_shards(version):
        for shard in cluster.replicas:
            wait_for_model(shard, version=version)

    for version in (2, 3):
        publish(folder, version, filled(version))
        move_shards(version)
    assert read(router).version == 3
    withdraw(folder, 3)
    move_shards(2)
    with refused("UNAVAILABLE", "version 3"):
        read(router, version=3)
    assert read(router).version == 2
    publish(folder, 4, filled(4))
    move_shards(4)
    assert read(router, version=4).version == 4


def test_the_lowest_revision_and_each_shards_failures_are_reported(cluster, folder_at):
    folders = [folder_at("0"), folder_at("1")]
    router = cluster.start(*folders, flags=[FAST_POLLS]).router
    for folder in folders:
        publish_delta(folder / "1", 1, {})
    publish_delta(folders[0] / "1", 2, {})
    publish_delta(folders[1] / "1", 2, {"absent.erase": [0]})
    wait_for_model(cluster.replicas[0], revision=2)
    assert wait_for_failure(router, "shard 1: ").delta == 2
    wait_for_model(router, revision=1)
    assert read(router).revision == 1


def test_a_lost_shard_fails_the_calls_that_need_it_until_it_is_back(cluster, folder):
    router = cluster.start(folder, folder, flags=[FAST_POLLS]).router
    kill(cluster.replicas[1])
    with refused("UNAVAILABLE", "shard 1 at"):
        read(router)
    assert router.pool("item", [0, 2], bag_size=2).tolist() == [[2, 2]]
    assert [router.metric("embag_shard_up", shard=shard) for shard in "01"] == [1, 0]
    errors = [router.metric("embag_shard_errors_total", shard=shard) for shard in "01"]
    assert errors[0] == 0 < errors[1]
    assert health(router) == SERVING
    cluster.replace(1)
    wait_for(lambda: router.metric("embag_shard_up", shard="1"))
    read(router)


def test_a_hung_shard_ends_calls_by_their_deadline_and_stops_no_probe(cluster, folder, serve):
    flags = ["--threads=1", "--route-waiting-calls=1"]
    router = cluster.start(folder, folder, router_flags=flags).router
    impatient = serve(*cluster.routes, "--route-timeout-seconds=0.2")
    with hung(cluster.replicas[1]):
        with refused("UNAVAILABLE", "shard 1 at", "--route-timeout-seconds"):
            read(impatient)
        with refused("DEADLINE_EXCEEDED"):
            read(router, timeout=0.1)
        wait_for(lambda: in_flight(router) == 0)
        calls = [router.stub.Lookup.future(ALL_ROWS, timeout=1000) for _ in range(4)]
        wait_for(lambda: in_flight(router) == 4)
        assert health(router) == SERVING
        for call in calls:
            call.cancel()
        wait_for(lambda: in_flight(router) == 0)
    read(router)


def test_shards_that_do_not_belong_together_are_refused_at_start(serve, folder, tmp_path):
    other = write_model(tmp_path / "other.safetensors", filled(7))
    first, second, of_three, no_shard, changed, renamed = (
        f"--route={serve(*arguments).address}"
        for arguments in [
            ("--shard=0/2", folder),
            ("--shard=1/2", folder),
            ("--shard=1/3", folder),
            (folder,),
            ("--shard=1/2", f"shop={other}"),
            ("--shard=1/2", other),
        ]
    )
    assert "--shard=1/2, not 0/2" in failure_at_start(second, first)
    assert "--shard=0/2, not 0/1" in failure_at_start(first)
    assert "--shard=1/3, not 1/2" in failure_at_start(first, of_three)
    assert "is no shard" in failure_at_start(first, no_shard)
    assert "different contents" in failure_at_start(first, changed)
    assert "lacks model" in failure_at_start(first, renamed)
    assert "PATH" in failure_at_start(first, folder)
    assert "--shard" in failure_at_start(first, "--shard=0/1")
    assert "absent.crt" in failure_at_start(first, f"--route-ca-file={tmp_path}/absent.crt")
    from_environment = {"EMBAG_ROUTE": f"{first} {second}".replace("--route=", "")}
    read(serve(env=from_environment))


def test_a_replaced_replica_that_does_not_belong_is_refused(cluster, folder, tmp_path):
    other = write_model(tmp_path / "shop.safetensors", filled(7))
    router = cluster.start(folder, folder, router_flags=[NO_POLLS]).router

    def refusal():
        return router.stub.Lookup.future(ALL_ROWS, timeout=0.2).details()

    for arguments, reason in [
        (("--shard=0/2", folder), "--shard=0/2, not 1/2"),
        ((folder,), "is no shard"),
        (("--shard=1/2", other), "different contents"),
    ]:
        cluster.replace(1, arguments=arguments)
        wait_for(lambda: reason in refusal())  # noqa: B023 - called at once
    # Only a refused call has this router poll, and one that has run out of time does not.
    [failure] = wait_for(lambda: refusal() and router.models()[0].failures)
    assert "different contents" in failure.message
    cluster.replace(0, arguments=("--shard=0/2", other))
    wait_for(lambda: not refusal())
    assert router.pool("item", range(ROWS), bag_size=ROWS).tolist() == [[7 * ROWS] * 2]


def test_a_router_serves_once_every_shard_has_answered(serve, folder):
    late, own = free_address(), free_address()
    early = serve("--shard=0/2", folder).address
    router, stopped = (
        serve(f"--route={early}", f"--route={late}", *flags, wait=False)
        for flags in ([f"--listen={own}"], [])
    )
    stopped.wait_for_log("shard 1 at")
    assert stopped.stop() == 0
    router.wait_for_log("shard 1 at")
    router.connect(own)
    assert health(router) == NOT_SERVING
    with refused("UNAVAILABLE"):
        read(router)
    serve("--shard=1/2", f"--listen={late}", folder)
    wait_for(lambda: health(router) == SERVING)
    read(router)


def test_shards_check_the_callers_token_and_take_no_updates(cluster, folder, tmp_path):
    (tmp_path / "shards").write_text("router\nwelcome")
    (tmp_path / "router").write_text("router\nwelcome\nunwelcome")
    (tmp_path / "admin").write_text("admin")
    router = cluster.start(
        folder,
        flags=[f"--reader-token-file={tmp_path}/shards", f"--admin-token-file={tmp_path}/admin"],
        router_flags=[f"--reader-token-file={tmp_path}/router"],
    ).router

    def bearer(token):
        return [("authorization", f"Bearer {token}")]

    read(router, metadata=bearer("welcome"))
    with refused("UNAUTHENTICATED", "shard 0 at"):
        read(router, metadata=bearer("unwelcome"))
    assert "token" in failure_at_start(*cluster.routes)
    for server in (router, *cluster.replicas):
        update = stub(server.channel, ADMIN_SERVICE).UpdateRows
        with refused("FAILED_PRECONDITION", "delta files"):
            update(pb.UpdateRowsRequest(), metadata=bearer("admin"))


def test_a_router_reaches_shards_over_mutual_tls(serve, folder, tmp_path):
    authority = make_authority(tmp_path / "authority")
    identity = authority.issue("shards", hosts=["shards.test"])
    shard = serve(
        "--shard=0/1",
        f"--tls-cert-file={identity.cert}",
        f"--tls-key-file={identity.key}",
        f"--tls-client-ca-file={authority.cert}",
        folder,
    )
    router = serve(
        f"--route={shard.address}",
        "--route-server-name=shards.test",
        f"--route-ca-file={authority.cert}",
        f"--route-cert-file={identity.cert}",
        f"--route-key-file={identity.key}",
    )
    read(router)
