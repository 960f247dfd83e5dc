"""What the chart makes of its values. scripts/check-helm runs this file."""

import pytest
import yaml

from tests.deploy.chart import CHART, helm, render, selects, workloads
from tests.support.wire import ROOT

SYNC = {"remote": "store:models"}
STATE = {"state": {"enabled": True}, "server": {"replicas": 1}, "tokens": {"adminSecret": "admin"}}
WEB = {"namespaceSelector": {"matchLabels": {"name": "web"}}}
MONITORING = {"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}


def pod(manifests, name):
    return workloads(manifests)[name]["spec"]["template"]["spec"]


def test_helm_lint_passes():
    result = helm("lint", "--strict", CHART)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"image": ""}, "image is not set"),
        ({"shards": 0}, "shards"),
        ({"disk": {"trustChecksums": True}}, "needs disk.hostMemoryLimit"),
        (
            {
                "disk": {"hostMemoryLimit": "1Gi"},
                "models": {
                    "sync": SYNC,
                    "paths": ["a"],
                    "volume": {"emptyDir": {"medium": "Memory"}},
                },
            },
            "its emptyDir is in memory",
        ),
        ({"logs": {"format": "xml"}}, "format"),
        ({"replicas": 3}, "replicas"),
        ({"tls": {"mutual": True}}, "tls.mutual needs tls.secret"),
        ({"shards": 2, "tokens": {"readerSecret": "a"}}, "tokens to the shards in plaintext"),
        ({"networkPolicy": {"enabled": False, "callers": [WEB]}}, "is not enabled"),
        ({"networkPolicy": {"callers": [{}]}}, "callers"),
        ({"networkPolicy": {"callers": [{"namespaceSelector": {"name": "web"}}]}}, "name"),
        ({"monitoring": {"alerts": "alerts.yml"}}, "--set-file"),
        ({"router": {"autoscaling": {"maxReplicas": 1}}}, "is 1, below router.replicas, 2"),
        (
            {"server": {"autoscaling": {"maxReplicas": 3}, "resources": {"requests": None}}},
            "needs server.resources.requests.cpu",
        ),
        ({"server": {"podSpec": {"volumes": []}}}, "server.podSpec.volumes"),
        ({"server": {"extraArgs": ["--drain-seconds=99"]}}, "--drain-seconds=99"),
        ({"models": {"paths": ["shop"]}}, "needs models.volume or models.sync.remote"),
        ({"models": {"repository": "all"}}, "models.repository needs models.volume"),
        ({"models": {"sync": SYNC, "paths": ["a"], "repository": "b"}}, "keep one"),
        ({"models": {"sync": SYNC}}, "models.paths is empty"),
        ({"models": {"sync": SYNC, "paths": ["a"], "volume": {"nfs": {}}}}, "emptyDir or"),
        ({"models": {"sync": SYNC, "paths": ["../a"]}}, "a path is relative"),
        ({"models": {"sync": SYNC, "paths": ["a.npy"]}}, "only folders are synced"),
        (STATE | {"shards": 2}, "UpdateRows reaches one server"),
        (STATE | {"server": {"replicas": 2}}, "UpdateRows reaches one server"),
        (STATE | {"tokens": {}}, "state.enabled needs tokens.adminSecret"),
        (STATE | {"state": {}}, "tokens.adminSecret needs state.enabled"),
    ],
)
def test_values_that_cannot_work_are_refused(values, phrase):
    result = helm("template", "shop", CHART, values=values)
    assert result.returncode != 0
    assert phrase in result.stderr


def test_a_name_too_long_for_a_pods_label_is_refused():
    assert "over 52 characters" in helm("template", "a" * 40, CHART, values={"shards": 2}).stderr


def test_each_shard_has_its_own_service_budget_spread_and_autoscaler():
    scaled = {"autoscaling": {"maxReplicas": 4}}
    manifests = render({"shards": 3, "server": scaled, "router": scaled})
    pods = {name: workload["spec"]["template"] for name, workload in workloads(manifests).items()}
    assert len(pods) == 4
    for name, workload in workloads(manifests).items():
        spreads = pods[name]["spec"]["topologySpreadConstraints"]
        for selector in (
            manifests["Service"][workload["spec"].get("serviceName", "shop")]["spec"]["selector"],
            manifests["PodDisruptionBudget"][name]["spec"]["selector"]["matchLabels"],
            *(spread["labelSelector"]["matchLabels"] for spread in spreads),
        ):
            assert [other for other in pods if selects(selector, pods[other])] == [name]
        target = manifests["HorizontalPodAutoscaler"][name]["spec"]["scaleTargetRef"]
        assert (target["kind"], target["name"]) == (workload["kind"], name)


def test_the_grace_period_outlasts_the_delay_and_the_drain():
    spec = pod(render({"shutdown": {"delaySeconds": 100, "drainSeconds": 50}}), "shop")
    flags = {"--shutdown-delay-seconds=100", "--drain-seconds=50"}
    assert flags <= set(spec["containers"][0]["args"])
    assert spec["terminationGracePeriodSeconds"] > 150


def test_a_repository_is_synced_and_served():
    spec = pod(render({"models": {"repository": "all", "keepVersions": 3, "sync": SYNC}}), "shop")
    assert spec["containers"][0]["args"][-2:] == [
        "--keep-versions=3",
        "--model-repository=/models/all",
    ]
    assert spec["initContainers"][0]["args"][-1] == "all"
    assert "/models" in [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]]


def test_a_router_takes_no_gpu_no_model_and_none_of_the_servers_settings():
    manifests = render(
        {
            "shards": 2,
            "gpu": {"enabled": True},
            "models": {"paths": ["shop"], "sync": SYNC},
            "server": {"podSpec": {"runtimeClassName": "nvidia"}},
        }
    )
    shard, router = pod(manifests, "shop-shard-1-of-2"), pod(manifests, "shop-router")
    assert shard["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert shard.keys() - router.keys() == {"initContainers", "runtimeClassName"}
    [container] = router["containers"]
    assert "limits" not in container["resources"]
    assert not router["volumes"]
    assert container["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert "env" not in shard["containers"][0]


@pytest.mark.parametrize("shards", [1, 2])
def test_pods_with_a_gpu_are_replaced_in_place_and_so_need_no_spare_one(shards):
    models = {"paths": ["shop"], "sync": SYNC}
    manifests = render({"shards": shards, "gpu": {"enabled": True}, "models": models})
    kinds = {w["kind"] for w in workloads(manifests).values() if "nvidia.com/gpu" in str(w)}
    assert kinds == {"StatefulSet"}


def admitted(manifests, name):
    """The peers, with their ports, that the policies let into a workload's pods; None is all."""
    template = workloads(manifests)[name]["spec"]["template"]
    policies = [policy["spec"] for policy in manifests.get("NetworkPolicy", {}).values()]
    policies = [p for p in policies if selects(p["podSelector"]["matchLabels"], template)]
    rules = [rule for policy in policies for rule in policy["ingress"]]
    if not policies or not all(rule.get("from") for rule in rules):
        return None
    return [(peer, [p["port"] for p in r.get("ports", [])]) for r in rules for peer in r["from"]]


@pytest.mark.parametrize(("shards", "front"), [(1, "shop"), (2, "shop-router")])
def test_only_the_namespace_and_the_listed_peers_may_connect(shards, front):
    closed = render({"shards": shards})
    opened = render(
        {"shards": shards, "networkPolicy": {"callers": [WEB], "scrapers": [MONITORING]}}
    )
    own = ({"podSelector": {}}, [])
    for name in workloads(closed):
        assert admitted(closed, name) == [own]
        callers = [(WEB, [50051])] if name == front else []
        assert admitted(opened, name) == [own, (MONITORING, [9464]), *callers]
    assert admitted(render({"shards": shards, "networkPolicy": {"enabled": False}}), front) is None


def flags_of(values):
    arguments = pod(render(values), "shop")["containers"][0]["args"]
    return dict(argument.split("=") for argument in arguments if "=" in argument)


def test_the_delay_outlasts_the_clusters_dns_cache_then_javas_then_a_connection():
    flags = flags_of({})
    longest_age = 1.1 * int(flags["--max-connection-age-seconds"])
    assert int(flags["--shutdown-delay-seconds"]) > 30 + 30 + longest_age


@pytest.mark.parametrize("seconds", [0.25, "0.25"])  # --set gives a fraction as a string.
def test_the_log_is_set_up_for_shards_and_routers(seconds):
    logs = {"level": "debug", "format": "json", "slowCallSeconds": seconds}
    manifests = render({"shards": 2, "logs": logs})
    for name in workloads(manifests):
        arguments = set(pod(manifests, name)["containers"][0]["args"])
        assert {"--log-level=debug", "--log-format=json", "--slow-call-seconds=0.25"} < arguments


@pytest.mark.parametrize("limit", ["16Gi", "16GiB"])
def test_the_host_memory_limit_may_be_spelt_as_kubernetes_does(limit):
    assert flags_of({"disk": {"hostMemoryLimit": limit}})["--host-memory-limit"] == "16GiB"


def test_every_port_can_be_on_ipv6():
    addresses = [value for flag, value in flags_of({"ipv6": True}).items() if "listen" in flag]
    assert addresses == ["[::]:50051", "[::]:50052", "[::]:9464"]


def test_the_monitor_finds_every_service_under_the_job_that_the_alerts_expect():
    alerts = ROOT / "deploy/prometheus/alerts.yml"
    values = {"shards": 2, "monitoring": {"serviceMonitor": True}}
    manifests = render(values, f"--set-file=monitoring.alerts={alerts}")
    assert manifests["PrometheusRule"]["shop"]["spec"] == yaml.safe_load(alerts.read_text())
    monitor = manifests["ServiceMonitor"]["shop"]["spec"]
    pending = {
        "action": "drop",
        "sourceLabels": ["__meta_kubernetes_pod_phase"],
        "regex": "Pending",
    }
    assert monitor["endpoints"][0]["relabelings"] == [pending]
    for service in manifests["Service"].values():
        assert selects(monitor["selector"]["matchLabels"], service)
        assert service["metadata"]["labels"][monitor["jobLabel"]] == "embag"
        assert monitor["endpoints"][0]["port"] in [p["name"] for p in service["spec"]["ports"]]
