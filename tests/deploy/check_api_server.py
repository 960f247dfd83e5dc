"""The chart, installed into a real kube-apiserver. scripts/check-helm runs this file."""

import contextlib
import json
import os
import re
import secrets
import ssl
import subprocess
import urllib.request

import pytest
import yaml

from tests.deploy.chart import CHART, helm
from tests.support.certificates import make_authority
from tests.support.processes import free_address, running
from tests.support.server import wait_for
from tests.support.wire import ROOT

EXAMPLES = re.findall(
    r"```yaml\n(.*?)```", (ROOT / "docs/how-to/run-on-kubernetes.md").read_text(), re.DOTALL
)


def monitoring_definition(kind):
    """Stands in for the Prometheus Operator's, without its schema."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def kubectl(kubeconfig, *arguments, manifest=None):
    return subprocess.check_output(
        ["kubectl", f"--kubeconfig={kubeconfig}", "--warnings-as-errors", *arguments],
        input=json.dumps(manifest),
        env={"PATH": os.environ["PATH"], "HOME": kubeconfig.parent},
        text=True,
    )


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Of an API server with its etcd, both on loopback. It has no controllers and no nodes."""
    folder = tmp_path_factory.mktemp("cluster")
    authority = make_authority(folder)
    identity, token = authority.issue("api"), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    etcd, peer, api = f"http://{free_address()}", f"http://{free_address()}", free_address()
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd,
        "advertise-client-urls": etcd,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    api_flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": api.split(":")[1],
        "endpoint-reconciler-type": "none",  # The others refuse a loopback address.
        "service-cluster-ip-range": "10.0.0.0/24",
        "tls-cert-file": identity.cert,
        "tls-private-key-file": identity.key,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{api}",
        "service-account-key-file": identity.cert,
        "service-account-signing-key-file": identity.key,
        "disable-admission-plugins": "ServiceAccount",  # It waits for a controller.
    }
    cluster = {"server": f"https://{api}", "certificate-authority": str(authority.cert)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path = folder / "kubeconfig"
    path.touch(0o600)
    path.write_text(json.dumps(config))
    tls = ssl.create_default_context(cafile=authority.cert)

    def is_ready():
        assert api_server.poll() is None, "kube-apiserver has ended"
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"https://{api}/readyz", context=tls).read()

    with (
        running("etcd", *(f"--{flag}={value}" for flag, value in etcd_flags.items())),
        running("kube-apiserver", *(f"--{f}={v}" for f, v in api_flags.items())) as api_server,
    ):
        wait_for(is_ready)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            kubectl(path, "create", "--filename=-", manifest=monitoring_definition(kind))
        yield path


class Namespace:
    """A new one, which holds its pods to the strictest of Kubernetes' security standards."""

    def __init__(self, kubeconfig):
        self._kubeconfig, self._name = kubeconfig, f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self._name, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments, **options):
        return kubectl(self._kubeconfig, f"--namespace={self._name}", *arguments, **options)

    def create(self, manifest, *options):
        self.kubectl("create", "--filename=-", "--validate=strict", *options, manifest=manifest)

    def get(self, kinds):
        items = json.loads(self.kubectl("get", kinds, "--output=json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def install(self, values, *options):
        command = ["upgrade", "--install", "shop", CHART, f"--namespace={self._name}", *options]
        result = helm(*command, values=values, kubeconfig=self._kubeconfig)
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr.lower()
        assert f"dns:///shop.{self._name}.svc:50051" in result.stdout


@pytest.fixture
def namespace(kubeconfig):
    return Namespace(kubeconfig)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split(":")[0])
def test_the_manuals_examples_install_and_their_pods_are_admitted(namespace, example):
    alerts = f"--set-file=monitoring.alerts={ROOT}/deploy/prometheus/alerts.yml"
    namespace.install(yaml.safe_load(example), alerts)
    pods = []
    for name, workload in namespace.get("statefulsets,deployments").items():
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        pod["metadata"]["name"] = name
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            volume = {
                "name": claim["metadata"]["name"],
                "persistentVolumeClaim": {"claimName": "a"},
            }
            pod["spec"]["volumes"].append(volume)
        pods.append(pod)
    namespace.create({"apiVersion": "v1", "kind": "List", "items": pods}, "--dry-run=server")


def test_one_value_turns_replicas_into_shards_and_back_at_the_same_address(namespace):
    services = set()
    for shards, component, names in [
        (1, "server", {"shop"}),
        (2, "router", {"shop-router", "shop-shard-0-of-2", "shop-shard-1-of-2"}),
        (1, "server", {"shop"}),
    ]:
        namespace.install({"shards": shards})
        assert namespace.get("statefulsets,deployments").keys() == names
        service = namespace.get("services")["shop"]
        assert service["spec"]["selector"]["app.kubernetes.io/component"] == component
        services.add(service["metadata"]["uid"])
    assert len(services) == 1


def test_an_upgrade_leaves_an_autoscaled_count_alone(namespace):
    def replicas():
        return namespace.get("statefulsets")["shop"]["spec"]["replicas"]

    autoscaled = {"server": {"autoscaling": {"maxReplicas": 9}}}
    namespace.install({"server": {"replicas": 3}})
    namespace.install(autoscaled)
    assert replicas() == 3
    namespace.kubectl("scale", "statefulset/shop", "--replicas=7")
    namespace.install(autoscaled | {"image": "registry.example/embag:2"})
    assert replicas() == 7
