"""Types the commands of docs/tutorial.md into a shell, and compares the output with the page's.

`console` blocks are run as they stand, but for the two default addresses, which other tests and
programs may be using. Of the `sh` blocks, the first installs embag and is not run. The others need
a Docker engine, so the last test runs what Compose would run in the server's container.
"""

import json
import re

import pytest

from tests.docs.pages import ROOT, code_blocks, text_of
from tests.docs.shell import Shell
from tests.support.server import Server, wait_for

PAGE = ROOT / "docs/tutorial.md"
DEFAULT_ADDRESSES = {
    "127.0.0.1:50051": r"serving at (\S+)",
    "127.0.0.1:9464": r"http://(\S+)/metrics",
}


def words(output):
    """Hides what depends on the last bits, since training rounds differently on each processor."""
    output = re.sub(r"fingerprint [0-9a-f]{16}", "fingerprint", output)
    pieces = re.findall(r"-?\d+\.\d*(?:e-\d+)?|\w+|\S|\n", output)
    return [float(piece) if re.match(r"-?\d+\.", piece) else piece for piece in pieces]


class Reader:
    def __init__(self, shell, folder):
        self.shell, self.folder = shell, folder
        self.addresses = {}
        self.transcript = []  # The command, the output on the page, and the real output.

    def save(self, program):
        """Saves a program under the name in its first line."""
        name = program.splitlines()[0].removeprefix("# ")
        (self.folder / name).write_text(self._with_real_addresses(program))

    def type(self, session):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            status, printed = self.shell.run(self._with_real_addresses(command))
            self.transcript.append((command, shown, printed))
            assert (status != 0) == shown.startswith("embag: "), f"{command}\n{printed}"
            if command.startswith("server="):
                self._find_server()

    def _find_server(self):
        log = self.folder / "server.log"

        def logged(pattern):
            status, printed = self.shell.run("kill -0 $server")
            assert status == 0, printed
            return log.exists() and re.search(pattern, log.read_text())

        for default, pattern in DEFAULT_ADDRESSES.items():
            self.addresses[default] = wait_for(lambda pattern=pattern: logged(pattern))[1]
        self.shell.run(self._with_real_addresses("export EMBAG_ADDRESS=127.0.0.1:50051"))

    def _with_real_addresses(self, text):
        return re.sub("|".join(DEFAULT_ADDRESSES), lambda default: self.addresses[default[0]], text)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """One who has followed the page up to the dashboard."""
    home = tmp_path_factory.mktemp("home")
    with Shell(ROOT, HOME=home, no_proxy="127.0.0.1", LC_ALL="C.UTF-8") as shell:
        reader = Reader(shell, home / "embag-tutorial")
        for language, text in code_blocks(PAGE):
            if language == "console":
                reader.type(text)
            elif language == "python":
                reader.save(text)
        yield reader


def test_every_command_prints_what_the_page_shows(reader):
    assert len(reader.transcript) == text_of(PAGE).count("\n$ ")
    differences = [
        f"$ {command}\n{printed}but the page shows\n{shown}"
        for command, shown, printed in reader.transcript
        if words(printed) != pytest.approx(words(shown), abs=0.002)
    ]
    assert not differences, "\n".join(differences)


def test_the_panels_that_the_page_names_are_on_the_dashboard():
    dashboard = json.loads(text_of(ROOT / "deploy/grafana/dashboards/embag.json"))
    named = {" ".join(name.split()) for name in re.findall(r"\*\*([^*]+)\*\*", text_of(PAGE))}
    assert named
    assert named <= {panel["title"] for panel in dashboard["panels"]}


def test_compose_serves_the_model_as_the_reader_left_it(reader):
    for compose in ("docker compose", "docker-compose"):
        status, version = reader.shell.run(f"{compose} version --short")
        if status == 0 and not version.startswith("1."):
            break
    else:
        pytest.skip("Docker Compose 2 or later is not installed")
    _, *sessions = (text for language, text in code_blocks(PAGE) if language == "sh")
    chmod, up, bench, promote, _ = "".join(sessions).splitlines()

    def run(command):
        status, printed = reader.shell.run(command)
        assert status == 0, printed
        return printed

    run(chmod)
    config = up.replace("docker compose", compose).replace(
        "up --build --wait", "config --format=json"
    )
    service = json.loads(run(config))["services"]["embag"]
    assert service["volumes"][0]["source"] == service["volumes"][0]["target"]
    variables = {"EMBAG_KEEP_VERSIONS": service["environment"]["EMBAG_KEEP_VERSIONS"]}
    with Server(*service["command"], "--poll-seconds=0.1", env=variables) as server:
        assert server.metric("embag_model_version") == server.metric("embag_model_revision") == 1
        run(f"export EMBAG_ADDRESS={server.address}")
        run(bench.replace("--duration 120", "--duration 0.2 --warm-up 0 --timeout 120"))
        run("wait $!")
        assert server.metric("embag_version_requests_total", version="1", code="OK") > 0
        run(promote)
        wait_for(lambda: server.metric("embag_model_version") == 2)
