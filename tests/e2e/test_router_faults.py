"""A router whose shards lag, restart, hang, vanish or do not belong together."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.deploy.network import Network
from tests.support.cluster import Cluster, hung, kill
from tests.support.fakes import proxy_to
from tests.support.load import ALL_ROWS, ROWS, filled, read, under_load
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.processes import refusing_address
from tests.support.server import (
    ADMIN_SERVICE,
    failure_at_start,
    measures_memory,
    needs_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import bearer, pb, stub, to_array

NO_POLLS = "--poll-seconds=86400"
SERVING, NOT_SERVING = 1, 2


def health(server):
    return server.health.Check(pb.HealthCheckRequest()).status


def answered(server):
    return server.answered("AnswerShare")


def share_up(router, shard=0):
    return router.metric("embag_shard_up", shard=str(shard))


def withdraw(folder, version):
    (folder / str(version)).rename(folder / f".withdrawn-{version}")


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


@needs_memory
def test_a_call_that_a_shard_sheds_is_tried_only_once_more(cluster, tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"item": np.ones((1, 1 << 14), np.float32)})
    router = cluster.start(model, env={"EMBAG_THREADS": "1", "EMBAG_MAX_QUEUED_CALLS": "1"}).router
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
def test_a_large_call_takes_little_memory_besides_its_reply(cluster, tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"item": np.ones((3, 1024), np.float32)})
    router = cluster.start(model, model, model, flags=["--threads=1"]).router
    idle = router.peak_resident_bytes()
    # The shards' rows for it are six times its size.
    pooled = router.pool("item", [0, 1, 2] * 20_000, "DATA_TYPE_FLOAT16", bag_size=3)
    assert (pooled == 3).all()
    assert router.peak_resident_bytes() - idle < pooled.nbytes + 80e6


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


def publish_revision(folder, number):
    """Revision r of version 1 has r + 1 in every row."""
    rows = filled(number + 1) | {"item.keys": list(range(ROWS))}
    publish_delta(folder / "1", number, rows)


def read_revision(router, ids=range(ROWS)):
    reply = router.lookup({"table": "item", "ids": ids, "pooling": "POOLING_NONE"})
    assert (to_array(reply.embeddings[0]) == reply.revision + 1).all(), reply
    return reply.revision


def test_no_call_fails_or_mixes_revisions_while_deltas_arrive(cluster, folder_at):
    folders = [[folder_at(f"{shard}-{replica}") for replica in (0, 1)] for shard in (0, 1)]
    router = cluster.start(*folders, replicas=2, flags=["--poll-seconds=0.1"]).router
    last = 30

    def call():
        seen = [0]
        while seen[-1] < last:
            seen.append(read_revision(router))
            assert len(set(router.gather("item", range(ROWS)).ravel())) == 1
        return seen

    with ThreadPoolExecutor(2) as pool:
        callers = [pool.submit(call) for _ in range(2)]
        # Each replica gets each delta at a moment of its own, and takes one at every poll.
        for number in range(1, last + 1):
            for folder in [*folders[0], *folders[1]]:
                publish_revision(folder, number)
            wait_for_model(cluster.replicas[0], revision=number)
        for caller in callers:
            seen = caller.result()
            assert seen == sorted(seen)
            assert len(set(seen)) > 3


def test_a_call_reads_the_newest_revision_that_every_shard_has(cluster, folder_at):
    folders = [folder_at("0"), folder_at("1")]
    router = cluster.start(*folders, flags=[FAST_POLLS]).router
    for folder in folders:
        publish_revision(folder, 1)
    wait_for_model(router, revision=1)
    publish_revision(folders[0], 2)
    publish_delta(folders[1] / "1", 2, {"absent.erase": [0]})
    wait_for_model(cluster.replicas[0], revision=2)
    assert [read_revision(router), read_revision(router, [0])] == [1, 1]
    assert wait_for_failure(router, "shard 1: ").delta == 2

    # Shard 0 soon drops that revision.
    wait_for(lambda: read_revision(router, [0]) == 2)
    with refused("UNAVAILABLE", "shard 1 at", "revisions 1 to 1", "stuck"):
        router.stub.Lookup(ALL_ROWS, timeout=60)
    assert read_revision(router, [1]) == router.models()[0].revision == 1
    publish_revision(folders[1], 2)
    wait_for_model(router, revision=2)
    assert read_revision(router) == 2


def test_no_call_mixes_a_delta_with_its_correction(cluster, folder_at):
    folders = [folder_at("0"), folder_at("1")]
    publish_delta(folders[0] / "1", 1, filled(9) | {"item.keys": list(range(ROWS))})
    publish_revision(folders[1], 1)
    router = cluster.start(*folders, flags=[FAST_POLLS]).router
    with refused("UNAVAILABLE", "delta files up to 1 differ"):
        router.stub.Lookup(ALL_ROWS)
    # The same tensors are enough, whatever else a file holds.
    publish_delta(folders[0] / "1", 1, filled(2) | {"item.keys": list(range(ROWS))}, {"by": "me"})
    wait_for(lambda: not router.stub.Lookup.future(ALL_ROWS).exception())
    assert read_revision(router) == 1


def test_a_replica_that_is_stuck_does_not_hold_back_the_revision(cluster, folder_at):
    stuck, other = folder_at("stuck"), folder_at("other")
    router = cluster.start([stuck, other], replicas=2, flags=[FAST_POLLS]).router
    publish_revision(other, 1)
    wait_for_model(router, revision=1)
    assert {read_revision(router) for _ in range(10)} == {1}


def test_calls_for_a_retired_version_cause_no_polls(cluster, folder):
    router = cluster.start(folder, flags=[FAST_POLLS], router_flags=[NO_POLLS]).router
    [shard] = cluster.replicas
    for version in (2, 3):
        publish(folder, version, filled(version))
        wait_for_model(shard, version=version)
    read(router, version=3)
    before = shard.answered("ListShares")
    for _ in range(20):
        with refused("NOT_FOUND", "version 1"):
            read(router, version=1)
    assert shard.answered("ListShares") == before


def test_a_lost_shard_fails_the_calls_that_need_it_until_it_is_back(cluster, folder):
    router = cluster.start(folder, folder, flags=[FAST_POLLS]).router
    kill(cluster.replicas[1])
    with refused("UNAVAILABLE", "shard 1 at"):
        read(router)
    assert router.pool("item", [0, 2], bag_size=2).tolist() == [[2, 2]]
    assert [share_up(router, shard) for shard in (0, 1)] == [1, 0]
    errors = [router.metric("embag_shard_errors_total", shard=shard) for shard in "01"]
    assert errors[0] == 0 < errors[1]
    assert health(router) == SERVING
    cluster.replace(1)
    wait_for(lambda: share_up(router, 1))
    read(router)


def test_a_hung_shard_ends_calls_by_their_deadline_and_stops_no_probe(cluster, folder, serve):
    router = cluster.start(folder, folder).router
    impatient = serve(*cluster.routes, "--route-timeout-seconds=0.2")
    with hung(cluster.replicas[1]):
        with refused("UNAVAILABLE", "shard 1 at", "--route-timeout-seconds"):
            read(impatient)
        assert router.stub.Lookup.future(ALL_ROWS, timeout=0.1).exception()
        assert health(router) == SERVING
        with refused("UNAVAILABLE", "shard 1 at", "does not answer"):
            read(router, timeout=1000)
        assert router.pool("item", [0, 2], bag_size=2).tolist() == [[2, 2]]
    wait_for(lambda: share_up(router, 1))
    read(router)


def test_waiting_calls_are_bounded_and_take_no_thread(folder, serve):
    # A stopped shard would be ejected within seconds. This one answers probes, and holds calls.
    released = threading.Event()
    with proxy_to(serve("--shard=0/1", folder), AnswerShare=lambda _: released.wait()) as shard:
        flags = "--threads=1", "--route-waiting-calls=49", "--max-queued-calls=50"
        router = serve(f"--route={shard}", *flags)
        try:
            calls = [router.stub.Lookup.future(ALL_ROWS, timeout=1000) for _ in range(50)]
            wait_for(lambda: router.in_flight("Lookup") == 50)
            assert len(os.listdir(f"/proc/{router.process.pid}/task")) < 50
            calls += [router.stub.Lookup.future(ALL_ROWS, timeout=1000) for _ in range(50)]
            wait_for(lambda: router.in_flight("Lookup") == 100)
            with refused("UNAVAILABLE", "50 calls wait for shards", "--route-waiting-calls"):
                read(router)
            for call in calls:
                call.cancel()
            wait_for(lambda: router.in_flight("Lookup") == 0)
        finally:
            released.set()
        read(router)


@pytest.mark.parametrize("ids", [1, 1 << 20], ids=["small", "fills_the_socket"])
def test_a_hung_replica_is_ejected_and_taken_back(cluster, folder, ids):
    router = cluster.start(folder, replicas=2).router
    wait_for(lambda: share_up(router) == 1)
    request = pb.LookupRequest(features=[{"table": "item", "ids": [0] * ids, "bag_size": ids}])
    with hung(cluster.replicas[0]):
        calls = [router.stub.Lookup.future(request) for _ in range(4)]
        assert {to_array(call.result().embeddings[0])[0, 0] for call in calls} == {ids}
        wait_for(lambda: share_up(router) == 0.5)
        errors = router.metric("embag_shard_errors_total")
        for _ in range(4):
            read(router)
        assert router.metric("embag_shard_errors_total") == errors
    wait_for(lambda: share_up(router) == 1)
    before = answered(cluster.replicas[0])
    wait_for(lambda: read(router) and answered(cluster.replicas[0]) > before)


def test_a_router_stops_while_a_hung_shard_leaves_its_socket_full(folder, serve, tmp_path):
    shard = serve("--shard=0/1", f"--listen=unix:{tmp_path}/s", folder)
    router = serve(f"--route={shard.address}")
    with hung(shard):
        with refused("UNAVAILABLE"):
            router.lookup({"table": "item", "ids": [0] * 500_000, "bag_size": 500_000})
        assert router.stop() == 0


def test_replicas_come_and_go_with_their_name(folder, serve):
    first = serve("--shard=0/1", folder)
    port = first.address.rpartition(":")[2]
    second = serve("--shard=0/1", f"--listen=127.0.0.2:{port}", folder)
    with Network() as network:
        router = serve(network.target(f"--route=dns:///shard.test:{port}"), wait=False)
        router.wait_for_log("does not resolve")
        network.names["shard.test"] = ["127.0.0.1"]
        router.await_serving()
        read(router)
        network.names["shard.test"] = ["127.0.0.2"]
        first.stop()
        read(router)
        assert [answered(second), share_up(router)] == [1, 1]


def test_a_token_leaves_the_machine_without_tls_only_if_allowed(folder, serve, tmp_path):
    (tmp_path / "token").write_text("secret")
    tokens = f"--reader-token-file={tmp_path}/token"
    port = serve("--shard=0/1", tokens, folder).address.rpartition(":")[2]
    with Network() as network:
        network.names["shard.test"] = ["127.0.0.1"]
        route = network.target(f"--route=dns:///shard.test:{port}")
        assert "--route-allow-plaintext-token" in failure_at_start(route, tokens)
        router = serve(route, tokens, "--route-allow-plaintext-token")
        read(router, metadata=bearer("secret"))


def test_calls_to_shards_ignore_a_proxy(folder, serve):
    port = serve("--shard=0/1", folder).address.rpartition(":")[2]
    with refusing_address() as proxy:
        proxies = dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], f"http://{proxy}")
        # This address reaches the same machine, but is not taken for a local one.
        read(serve(f"--route=0.0.0.0:{port}", env=proxies | {"no_proxy": "", "no_grpc_proxy": ""}))


def test_a_shard_refuses_a_router_of_another_protocol(folder, serve):
    shard = stub(serve("--shard=0/1", folder).channel, "embag.v1.ShardService")
    with refused("FAILED_PRECONDITION", "protocol", "same release"):
        shard.ListShares(pb.ListSharesRequest())
    with refused("ABORTED", "protocol", "same release"):
        shard.AnswerShare(pb.ShareRequest(shard={"count": 1}, lookup=ALL_ROWS))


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
    swapped = failure_at_start(second, first)  # It names whichever shard answers first.
    assert "--shard=1/2, not 0/2" in swapped or "--shard=0/2, not 1/2" in swapped
    assert "--shard=0/2, not 0/1" in failure_at_start(first)
    assert "--shard=1/3, not 1/2" in failure_at_start(first, of_three)
    assert "is not a shard" in failure_at_start(first, no_shard)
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
        ((folder,), "is not a shard"),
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


def test_a_router_serves_once_every_shard_has_answered(serve, folder, tmp_path):
    late, own = f"unix:{tmp_path}/late", f"unix:{tmp_path}/own"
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

    read(router, metadata=bearer("welcome"))
    with refused("UNAUTHENTICATED", "shard 0 at"):
        read(router, metadata=bearer("unwelcome"))
    assert "token" in failure_at_start(*cluster.routes)
    for server in (router, *cluster.replicas):
        update = stub(server.channel, ADMIN_SERVICE).UpdateRows
        with refused("FAILED_PRECONDITION", "delta files"):
            update(pb.UpdateRowsRequest(), metadata=bearer("admin"))


def test_a_router_reaches_shards_over_mutual_tls(serve, folder, authority):
    identity = authority.issue("shards", hosts=["shards.test"])
    tls = *identity.server_flags, f"--tls-client-ca-file={authority.cert}"
    shard = serve("--shard=0/1", *tls, folder)
    router = serve(
        f"--route={shard.address}",
        "--route-server-name=shards.test",
        f"--route-ca-file={authority.cert}",
        f"--route-cert-file={identity.cert}",
        f"--route-key-file={identity.key}",
    )
    read(router)
