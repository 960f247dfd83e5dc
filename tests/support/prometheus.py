"""A real Prometheus that scrapes some servers."""

import contextlib
import json
import re
import urllib.parse
import urllib.request

from tests.support.processes import running
from tests.support.server import wait_for


@contextlib.contextmanager
def prometheus(folder, *targets, rules=()):
    """Yields a function from a PromQL query to its results. `rules` are paths of rule files."""
    job = {"job_name": "embag", "static_configs": [{"targets": targets}]}
    config = folder / "prometheus.json"
    intervals = {"scrape_interval": "200ms", "evaluation_interval": "1s"}
    rule_files = list(map(str, rules))
    config.write_text(
        json.dumps({"global": intervals, "rule_files": rule_files, "scrape_configs": [job]})
    )
    log = folder / "prometheus.log"

    def get(path):
        with urllib.request.urlopen(f"http://{address}{path}") as page:
            return page.read()

    def is_ready():
        with contextlib.suppress(OSError):
            return get("/-/ready")

    def query(expression):
        page = get("/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        return json.loads(page)["data"]["result"]

    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}"]
    flags.append("--web.listen-address=127.0.0.1:0")
    with log.open("w") as output, running("prometheus", *flags, stderr=output):
        address = wait_for(lambda: re.search(r'Listening on".* address=(\S+)\s', log.read_text()))[
            1
        ]
        wait_for(is_ready)
        yield query
