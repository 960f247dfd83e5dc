"""The dashboard and the alerts, against a real Prometheus."""

import json
import math
import re
import subprocess
from collections import Counter
from itertools import product

import pytest
import yaml

from tests.support.certificates import make_authority
from tests.support.prometheus import prometheus
from tests.support.server import ON_GPU, Server, refused, wait_for
from tests.support.wire import ROOT

PROMETHEUS_DIR = ROOT / "deploy/prometheus"
PANELS = json.loads((ROOT / "deploy/grafana/dashboards/embag.json").read_text())["panels"]
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((PROMETHEUS_DIR / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
# With Grafana's variables filled in.
PANEL_QUERIES = [
    target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel.get("targets", [])
]
# Without their thresholds, which a healthy server does not pass.
ALERT_QUERIES = [re.sub(r" (>|<|==) [\d.]+$", "", expression) for expression in ALERTS.values()]


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_passes(command):
    subprocess.run(["promtool", *command.split()], cwd=PROMETHEUS_DIR, check=True)


def test_every_alert_is_shown_to_fire():
    tests = yaml.safe_load((PROMETHEUS_DIR / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == set(ALERTS)


def test_panels_share_neither_an_id_nor_a_place():
    claims = Counter(panel["id"] for panel in PANELS)
    for panel in PANELS:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        claims.update(product(range(x, x + width), range(y, y + height)))
    assert [claim for claim, count in claims.items() if count > 1] == []


@pytest.fixture(scope="module")
def router_metrics(demo_model, tmp_path_factory):
    """The metrics address of a router whose certificate is about to expire."""
    identity = make_authority(tmp_path_factory.mktemp("tls")).issue("router", days=2)
    tls = [f"--tls-cert-file={identity.cert}", f"--tls-key-file={identity.key}"]
    with (
        Server("--shard=0/1", demo_model) as shard,
        Server(f"--route={shard.address}", *tls) as router,
    ):
        yield router.metrics_address


@pytest.mark.parametrize("device", [{"env": {"EMBAG_DEVICE": "cpu"}}, ON_GPU], ids=["cpu", "gpu"])
def test_every_query_is_valid_and_has_data_unless_it_lacks_a_gpu(
    demo_model, router_metrics, device, tmp_path
):
    with (
        Server(demo_model, **device) as demo_server,
        prometheus(tmp_path, demo_server.metrics_address, router_metrics) as query,
    ):

        def has_data(expression):
            return any(math.isfinite(float(series["value"][1])) for series in query(expression))

        def traffic_shows():
            demo_server.pool("table_00", [1, 2, -1], bag_size=3, on_missing="ON_MISSING_SKIP")
            with refused("NOT_FOUND"):
                demo_server.pool("absent", [1], bag_size=1)
            return has_data("rate(embag_table_missing_ids_total[1m]) > 0") and has_data(
                'rate(embag_requests_total{code="NOT_FOUND"}[1m]) > 0'
            )

        wait_for(traffic_shows)
        wait_for(lambda: has_data("rate(embag_shard_errors_total[1m])"))
        queries = PANEL_QUERIES + ALERT_QUERIES
        empty = [expression for expression in queries if not has_data(expression)]
        need_a_gpu = [expression for expression in queries if "embag_gpu_" in expression]
        assert empty == ([] if device is ON_GPU else need_a_gpu)
        firing = {name for name, expression in ALERTS.items() if query(expression)}
        # A crowded machine may make any lookup slow.
        assert firing - {"EmbagSlowLookups", "EmbagGpuQueueing"} == {
            "EmbagBadCalls",
            "EmbagCertificateExpiring",
            "EmbagMissingIds",
        }
