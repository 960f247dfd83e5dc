"""The dashboard and the alerts, against a real Prometheus."""

import json
import math
import re
import subprocess
from collections import Counter
from itertools import cycle, product

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.prometheus import prometheus
from tests.support.server import ON_DISK, ON_GPU, Server, refused, wait_for, write_model
from tests.support.wire import ROOT

PROMETHEUS_DIR = ROOT / "deploy/prometheus"
MANUAL = ROOT / "docs/reference/metrics.md"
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
def updated_model(demo_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("updated")
    (folder / "demo.safetensors").symlink_to(demo_model)
    (folder / "deltas").mkdir()
    write_model(folder / "deltas/1.safetensors", {"table_00.erase": [7]})
    return folder


@pytest.fixture(scope="module")
def router(updated_model, authority):
    """Its certificate is about to expire."""
    tls = authority.issue("router", days=2).server_flags
    with (
        Server("--shard=0/1", updated_model) as shard,
        Server(f"--route={shard.address}", *tls) as router,
    ):
        yield router


@pytest.fixture
def impatient_rules(tmp_path):
    """The alerts, firing at once."""
    text = re.sub(r"for: \w+", "for: 0s", (PROMETHEUS_DIR / "alerts.yml").read_text())
    (tmp_path / "alerts.yml").write_text(text)
    return [tmp_path / "alerts.yml"]


def test_the_manual_gives_each_metric_the_type_and_labels_of_a_real_scrape(updated_model, router):
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|(.*?)\|", MANUAL.read_text(), re.MULTILINE)
    documented = {(name, kind, *sorted(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    scraped = set()
    with Server(updated_model, **ON_GPU) as server, Server(updated_model, **ON_DISK) as on_disk:
        server.pool("table_00", [1], bag_size=1)
        for each in [server, on_disk, router]:
            for family in text_string_to_metric_families(each.scrape()):
                for sample in family.samples:
                    name = family.name if family.type == "histogram" else sample.name
                    labels = [label for label, value in sample.labels.items() if value]
                    scraped.add((name, family.type, *sorted(set(labels) - {"le"})))
    assert scraped == documented


def test_an_alert_fires_when_every_call_lacks_its_token(demo_model, impatient_rules, tmp_path):
    (tmp_path / "token").write_text("a-token-for-readers")
    with (
        Server(demo_model, f"--reader-token-file={tmp_path / 'token'}") as server,
        prometheus(tmp_path, server.metrics_address, rules=impatient_rules) as query,
    ):

        def fires():
            with refused("UNAUTHENTICATED"):
                server.pool("table_00", [1], bag_size=1)
            return query('ALERTS{alertname="EmbagDeniedCalls", alertstate="firing"}')

        wait_for(fires)


@pytest.mark.parametrize("device", [ON_DISK, ON_GPU], ids=["disk", "gpu"])
def test_every_query_is_valid_and_has_data_unless_it_is_for_another_device(
    updated_model, router, impatient_rules, device, tmp_path
):
    with (
        Server(updated_model, **device) as demo_server,
        prometheus(
            tmp_path, demo_server.metrics_address, router.metrics_address, rules=impatient_rules
        ) as query,
    ):

        def has_data(expression):
            return any(math.isfinite(float(series["value"][1])) for series in query(expression))

        fresh_ids = cycle(range(900))  # Not in the cache, so that the disk is read.

        def traffic_shows():
            demo_server.pool(
                "table_00", [1, next(fresh_ids), -1], bag_size=3, on_missing="ON_MISSING_SKIP"
            )
            with refused("NOT_FOUND"):
                demo_server.pool("absent", [1], bag_size=1)
            return has_data("rate(embag_table_missing_ids_total[1m]) > 0") and has_data(
                'rate(embag_requests_total{code="NOT_FOUND"}[1m]) > 0'
            )

        wait_for(traffic_shows)
        wait_for(lambda: has_data("rate(embag_shard_errors_total[1m])"))
        wait_for(lambda: has_data('ALERTS{alertname="EmbagCertificateExpiring"}'))
        queries = PANEL_QUERIES + ALERT_QUERIES
        empty = [expression for expression in queries if not has_data(expression)]
        other = "embag_(disk|row_cache|host_memory)_" if device is ON_GPU else "embag_gpu_"
        assert empty == [expression for expression in queries if re.search(other, expression)]
        [bad_calls] = query(ALERTS["EmbagBadCalls"])
        assert {"model", "version"} < set(bad_calls["metric"])
        firing = {name for name, expression in ALERTS.items() if query(expression)}
        # A crowded machine may make any lookup slow.
        assert firing - {"EmbagSlowLookups", "EmbagGpuQueueing", "EmbagDiskSlow"} == {
            "EmbagBadCalls",
            "EmbagCertificateExpiring",
            "EmbagMissingIds",
        }
