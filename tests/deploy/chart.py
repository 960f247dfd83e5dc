"""The Helm chart's manifests, and a stand-in for the kubelet that runs them on this machine."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import grpc
import yaml

from tests.deploy.network import ENTRYPOINT, mounted
from tests.support.server import wait_for
from tests.support.wire import ROOT, connect, pb, stub

CHART = ROOT / "deploy/helm"
IMAGE = {"image": "registry.example/embag:1"}


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Returns the finished process. No variable of the caller's can point it at a cluster."""
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            ["helm", *arguments, "--values=-"],
            input=json.dumps(IMAGE | (values or {})),
            env={"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": kubeconfig},
            capture_output=True,
            text=True,
        )


def render(values, *options):
    """The manifests of the release "shop" in the namespace "ml", by kind and then by name."""
    result = helm("template", "shop", CHART, "--namespace=ml", *options, values=values)
    assert result.returncode == 0, result.stderr
    manifests = {}
    for manifest in filter(None, yaml.safe_load_all(result.stdout)):
        manifests.setdefault(manifest["kind"], {})[manifest["metadata"]["name"]] = manifest
    return manifests


def workloads(manifests):
    return manifests.get("Deployment", {}) | manifests["StatefulSet"]


def selects(labels, template):
    return labels.items() <= template["metadata"]["labels"].items()


def passes(probe_name, server):
    probe = server.template["spec"]["containers"][0][probe_name]
    assert server.process.poll() is None, server.log
    request = pb.HealthCheckRequest(service=probe["grpc"].get("service", ""))
    with (
        connect(f"{server.host}:{probe['grpc']['port']}") as channel,
        contextlib.suppress(grpc.RpcError),
    ):
        reply = stub(channel, "grpc.health.v1.Health").Check(request, probe["timeoutSeconds"])
        return reply.status == reply.SERVING
    return False


class Release:
    """Runs rendered manifests in a Network.

    `folder` holds a subfolder for each Secret and volume claim that they name, and `demo`.
    """

    def __init__(self, manifests, network, folder, binary=ENTRYPOINT):
        self.manifests, self.network, self.folder, self.binary = manifests, network, folder, binary
        self.pods = []

    def start(self):
        """Starts every replica, routers first, and returns once all are ready and listed."""
        for workload in workloads(self.manifests).values():
            for _ in range(workload["spec"]["replicas"]):
                self.start_pod(workload)

        def all_are_listed():
            ready = [pod for pod in self.pods if passes("readinessProbe", pod)]
            self.publish(ready)
            return ready == self.pods

        wait_for(all_are_listed)
        return self

    def start_pod(self, workload):
        """Returns the pod's Server, with its `template`, once it is alive."""
        template = workload["spec"]["template"]
        volumes = {
            volume["name"]: self._make(volume) for volume in template["spec"]["volumes"] or []
        }
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            name = claim["metadata"]["name"]
            volumes[name] = self.folder / f"{name}-{workload['metadata']['name']}"
            (volumes[name] / "lost+found").mkdir(parents=True, exist_ok=True)

        for container in template["spec"].get("initContainers", []):
            assert self._start_tool(container, volumes).wait() == 0
        main, *sidecars = template["spec"]["containers"]
        for container in sidecars:
            process = self._start_tool(container, volumes)
            self.network.callback(os.killpg, process.pid, signal.SIGTERM)
        server = self.network.start(main["args"], self._mounts(main, volumes), self.binary)
        server.template = template
        wait_for(lambda: passes("startupProbe", server))
        assert passes("livenessProbe", server)
        self.pods.append(server)
        return server

    def publish(self, pods):
        """Makes each Service's name resolve to those of `pods` that it selects."""
        for name, service in self.manifests["Service"].items():
            self.network.names[f"{name}.{service['metadata']['namespace']}.svc"] = [
                pod.host for pod in pods if selects(service["spec"]["selector"], pod.template)
            ]

    def _make(self, volume):
        if "secret" in volume:
            return self.folder / volume["secret"]["secretName"]
        if "persistentVolumeClaim" in volume:
            return self.folder / volume["persistentVolumeClaim"]["claimName"]
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        if "configMap" in volume:
            files = self.manifests["ConfigMap"][volume["configMap"]["name"]]["data"]
            for name, text in files.items():
                (folder / name).write_text(text)
        return folder

    def _mounts(self, container, volumes):
        mounts = {
            mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"] or []
        }
        return mounts | {"/demo": self.folder / "demo"}

    def _start_tool(self, container, volumes):
        mounts = self._mounts(container, volumes)
        env = {"PATH": os.environ["PATH"]}
        for source in container.get("envFrom", []):
            secret = self.folder / source["secretRef"]["name"]
            env |= {file.name: file.read_text() for file in secret.iterdir()}
        env |= {variable["name"]: variable["value"] for variable in container["env"] or []}
        command = [mounted(word, mounts) for word in container["command"] + container["args"]]
        process = subprocess.Popen(command, env=env, start_new_session=True)
        return self.network.enter_context(process)
