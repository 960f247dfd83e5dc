"""The chart's pods, as local processes. scripts/check-helm runs this file."""

import os
import shutil
import signal
import socket
import subprocess
import time

import grpc
import numpy as np
import pytest

from tests.deploy.chart import Release, passes, render, workloads
from tests.support.certificates import make_authority
from tests.support.processes import free_address, running
from tests.support.server import (
    ADMIN_SERVICE,
    SERVICE,
    SIMULATED_SERVER,
    refused,
    wait_for,
    write_model,
)
from tests.support.updates import set_rows
from tests.support.wire import bearer, pb, stub, to_array

ADDRESS = "dns:///shop.ml.svc:50051"
ITEM = np.arange(12, dtype=np.float32).reshape(6, 2)
ALL_ROWS = pb.LookupRequest(features=[{"table": "item", "ids": range(6), "bag_size": 1}])
ON_A_VOLUME = {"paths": ["shop"], "volume": {"persistentVolumeClaim": {"claimName": "models"}}}
DNS_CACHE_SECONDS = 60  # The cluster's, and then Java's.


def write(path, tables):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_model(path, tables)


def write_secret(folder, **files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


def rows(channel, **options):
    reply = stub(channel, SERVICE).Lookup(ALL_ROWS, timeout=30, **options)
    return to_array(reply.embeddings[0]).tolist()


@pytest.fixture
def install(network, tmp_path):
    """install(**values) starts a release, which by default serves ITEM and stops at once."""
    write(tmp_path / "models/shop/1/model.safetensors", {"item": ITEM})

    def start(options=None, **values):
        defaults = {"models": ON_A_VOLUME, "shutdown": {"delaySeconds": 0}}
        return Release(render(defaults | values), network, tmp_path, **options or {}).start()

    return start


@pytest.fixture
def dial(network):
    """dial(credentials) opens a channel to the callers' address."""
    target = network.target(ADDRESS)
    options = [("grpc.lb_policy_name", "round_robin"), ("grpc.enable_http_proxy", 0)]
    return lambda credentials=None: network.enter_context(
        grpc.secure_channel(target, credentials, options)
        if credentials
        else grpc.insecure_channel(target, options)
    )


def test_with_no_model_the_demo_is_served(install, dial, demo_model, tmp_path):
    shutil.copytree(demo_model.parent, tmp_path / "demo")
    install(models={})
    [model] = stub(dial(), SERVICE).ListModels(pb.ListModelsRequest()).models
    assert model.name == "demo"


@pytest.mark.parametrize("shards", [1, 3])
def test_every_pod_takes_a_share_of_the_calls_to_one_address(install, dial, shards):
    release = install(shards=shards)
    assert len(release.pods) == (2 if shards == 1 else 8)
    channel = dial()

    def lookups(pod):
        return sum(
            sample.value
            for sample in pod.samples()
            if sample.name == "embag_requests_total"
            and sample.labels["method"] != "ListModels"
            and sample.labels["code"] == "OK"
        )

    def all_have_answered():
        assert rows(channel) == ITEM.tolist()
        return all(lookups(pod) for pod in release.pods)

    wait_for(all_have_answered)


def test_gpu_pods_serve_from_the_gpu(install, dial):
    install({"binary": SIMULATED_SERVER}, gpu={"enabled": True})
    [model] = stub(dial(), SERVICE).ListModels(pb.ListModelsRequest()).models
    assert model.tables[0].device == "cuda:0"


@pytest.mark.parametrize(("shards", "mutual"), [(1, True), (2, False), (2, True)])
def test_tls_and_the_token_guard_every_pod(install, dial, network, tmp_path, shards, mutual):
    authority = make_authority(tmp_path / "authority")
    pods, caller = authority.issue("pods", ["*.ml.svc"]), authority.issue("caller")
    files = {"ca.crt": authority.cert, "tls.crt": pods.cert, "tls.key": pods.key}
    write_secret(tmp_path / "tls", **{name: path.read_text() for name, path in files.items()})
    write_secret(tmp_path / "reader", token="a-token-for-readers")
    tls = {"secret": "tls", "mutual": mutual}
    release = install(shards=shards, tls=tls, tokens={"readerSecret": "reader"})

    pems = [path.read_bytes() for path in (authority.cert, caller.key, caller.cert)]
    anonymous = dial(grpc.ssl_channel_credentials(pems[0]))
    known = dial(grpc.ssl_channel_credentials(*pems)) if mutual else anonymous
    token = {"metadata": bearer("a-token-for-readers")}
    assert rows(known, **token) == ITEM.tolist()
    with refused("UNAUTHENTICATED"):
        rows(known)
    if mutual:
        with refused("UNAVAILABLE"):
            rows(anonymous, **token)
    for pod in release.pods:
        with grpc.insecure_channel(f"{pod.host}:50051") as plaintext, refused("UNAVAILABLE"):
            rows(plaintext, **token)


def test_routers_send_tokens_in_plaintext_where_that_is_allowed(install, dial, tmp_path):
    write_secret(tmp_path / "reader", token="a-token-for-readers")
    install(shards=2, tokens={"readerSecret": "reader", "allowPlaintext": True})
    assert rows(dial(), metadata=bearer("a-token-for-readers")) == ITEM.tolist()


def test_an_updated_row_outlives_its_pod(install, dial, tmp_path):
    write_secret(tmp_path / "admin", token="a-token-for-admins")
    release = install(
        state={"enabled": True}, server={"replicas": 1}, tokens={"adminSecret": "admin"}
    )
    request = pb.UpdateRowsRequest(version=1, updates=[set_rows("item", [0], np.float32([[8, 9]]))])
    with dial() as channel:
        admin = stub(channel, ADMIN_SERVICE)
        admin.UpdateRows(request, metadata=bearer("a-token-for-admins"))
    release.pods.pop().stop()
    release.start()
    assert rows(dial())[0] == [8, 9]


def test_the_sidecar_follows_a_bucket(install, dial, network, tmp_path):
    endpoint = free_address()
    settings = {"TYPE": "s3", "PROVIDER": "Rclone", "ENDPOINT": f"http://{endpoint}"}
    env, keys = (
        {f"RCLONE_CONFIG_STORE_{name}": value for name, value in variables.items()}
        for variables in (settings, {"ACCESS_KEY_ID": "test-id", "SECRET_ACCESS_KEY": "test-key"})
    )
    write_secret(tmp_path / "store", **keys)
    rclone_env = {"PATH": os.environ["PATH"], "RCLONE_CONFIG": os.devnull} | env | keys

    def rclone(*arguments):
        subprocess.run(["rclone", *arguments], env=rclone_env, check=True)

    def is_listening():
        host, port = endpoint.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0

    (tmp_path / "buckets").mkdir()
    serve = [
        "serve",
        "s3",
        tmp_path / "buckets",
        f"--addr={endpoint}",
        "--auth-key=test-id,test-key",
    ]
    network.enter_context(running("rclone", *serve, env=rclone_env))
    wait_for(is_listening)
    rclone("copy", tmp_path / "models/shop/1", "store:models/shop/1")

    sync = {"remote": "store:models", "env": env, "envSecret": "store", "intervalSeconds": 1}
    server = {"replicas": 1, "extraArgs": ["--poll-seconds=0.1"]}
    install(models={"paths": ["shop"], "sync": sync}, server=server)
    channel = dial()
    assert rows(channel) == ITEM.tolist()

    version = write(tmp_path / "next/model.safetensors", {"item": -ITEM})
    rclone("copy", version.parent, "store:models/shop/2")
    wait_for(lambda: rows(channel) == (-ITEM).tolist())
    delta = write(tmp_path / "delta", {"item": ITEM[5:], "item.keys": np.int64([0])})
    rclone("copyto", delta, "store:models/shop/2/deltas/1.safetensors")
    wait_for(lambda: rows(channel)[0] == ITEM[5].tolist())
    rclone("delete", "store:models/shop/2")
    wait_for(lambda: rows(channel) == ITEM.tolist())


def test_the_default_delay_lets_every_pod_be_replaced_under_calls(install, dial):
    """The worst case: each old pod is told to stop the moment that its successor is ready."""
    one = {"replicas": 1}
    release = install(shards=2, server=one, router=one, shutdown={})
    channel = dial()
    old = release.pods.copy()

    def call_until(condition):
        while not condition():
            assert rows(channel) == ITEM.tolist()
            time.sleep(0.1)

    try:
        assert rows(channel) == ITEM.tolist()
        new = [release.start_pod(workload) for workload in workloads(release.manifests).values()]
        wait_for(lambda: all(passes("readinessProbe", pod) for pod in new))
        for pod in old:
            pod.process.send_signal(signal.SIGTERM)
        cached_until = time.monotonic() + DNS_CACHE_SECONDS
        call_until(lambda: time.monotonic() > cached_until)
        for pod in old:
            assert not passes("readinessProbe", pod)
        release.publish(new)
        call_until(lambda: all(pod.process.poll() is not None for pod in old))
        assert rows(channel) == ITEM.tolist()
    finally:
        for pod in release.pods:
            if pod.process.poll() is None:  # Spares a second delay.
                pod.process.kill()
                pod.exit_status = -signal.SIGKILL
