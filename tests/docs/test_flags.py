"""The manual's flag tables and example commands, against what each program's --help prints."""

import functools
import re
import subprocess
import sys

import pytest

from tests.support.server import COMMAND, SERVER
from tests.support.wire import ROOT

EXPORTER = "import sys; sys.path.insert(0, 'client/python'); from embag.export.cli import main"
PROGRAMS = {
    "embag-server": [SERVER],
    "embag": [COMMAND],
    "embag-export": [sys.executable, "-c", f"{EXPORTER}; main()"],
}
REFERENCE = ROOT / "docs/reference"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FLAG = r"(?<![\w-])--[a-z][\w-]*"
UNITS = {"": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


@functools.cache
def help_text(program, *subcommand):
    command = [*PROGRAMS[program], *subcommand, "--help"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def subcommands():
    listing = re.split("(?i)^subcommands:$", help_text("embag"), flags=re.MULTILINE)[1]
    return [name for name in re.findall(r"^  ([a-z-]+) ", listing, re.MULTILINE) if name != "help"]


def printed_default(entry):
    """The default in one flag's entry of --help, if that is a value and not a description."""
    signature = re.split(r"\s\s|\n", entry)[0]
    # Old releases of CLI11 print TYPE=default, and new ones TYPE [default]. Capitals are a type.
    if match := re.search(r"(?:=| \[)([^\sA-Z\]][^\s\]]*)", signature):
        return match[1]
    if match := re.search(r"[Dd]efault: (\w+(?:\.\d+)?)", entry):
        choices = re.findall(r"\w+", entry.partition("One of:")[2])
        if match[1][0].isdigit() or match[1] in choices:
            return match[1]
    return None


def flags_in_help(program, *subcommand):
    """Maps each flag to its default, or to None."""
    # An entry runs on through the deeply indented lines of its description.
    entries = re.findall(
        r"^ {1,12}(?:-\w(?: [A-Z]+)?, *)?(--[\w-]+(?:, --[\w-]+)*)(.*(?:\n {13}.*)*)",
        help_text(program, *subcommand),
        re.MULTILINE,
    )
    return {name: printed_default(rest) for names, rest in entries for name in names.split(", ")}


def flags_in_tables(markdown):
    """Maps each flag in the tables that are headed `Flag` to its `Default` cell."""
    flags = {}
    for table in re.findall(r"^\| Flag \|.*(?:\n\|.*)+", markdown, re.MULTILINE):
        header, _, *rows = (re.split(r" *(?<!\\)\| *", line) for line in table.splitlines())
        for row in rows:
            cells = dict(zip(header, row, strict=True))
            flags |= dict.fromkeys(re.findall(FLAG, cells["Flag"]), cells.get("Default", ""))
    return flags


def states(cell, default):
    """Whether a table's cell gives this default. A size may have a unit there, as in 8 MiB."""
    if not re.fullmatch(r"\d+(\.\d+)?", default):
        return default in re.findall(r"\w(?:[\w.:/-]*\w)?", cell)
    numbers = re.findall(r"(?<![\w.])(\d+(?:,\d{3})*(?:\.\d+)?) ?([KMG]i?B)?", cell)
    return float(default) in [float(n.replace(",", "")) * UNITS[unit] for n, unit in numbers]


def differences(documented, printed):
    """What must change in the page."""
    found = [f"{flag} is not in --help" for flag in documented if flag not in printed]
    for flag, default in printed.items():
        if flag not in documented:
            found.append(f"{flag} is in no table")
        elif default is not None and not states(documented[flag], default):
            found.append(f"{flag} defaults to {default}, not to {documented[flag]!r}")
        elif default is None and documented[flag].isdigit():
            found.append(f"{flag} has no default in --help")
    return found


def program_differences(documented, printed):
    """Every program has --help and --version, so its tables may leave them out."""
    return differences({"--help": "", "--version": ""} | documented, printed)


def sections_of_the_command():
    """Returns cli.md up to the first subcommand, and the text under each subcommand's heading."""
    common, sections = "", dict.fromkeys(subcommands(), "")
    names, level = [], 0
    page = re.sub(r"(?s)```.*?```", "", (REFERENCE / "cli.md").read_text())
    for part in re.split(r"^(?=#+ )", page, flags=re.MULTILINE)[1:]:
        hashes, *words = re.findall(r"#+|[\w-]+", part.partition("\n")[0])
        words = [word for word in words if word not in ("embag", "and")]
        if words and set(words) <= sections.keys():
            names, level = words, len(hashes)
        elif len(hashes) <= level:
            names = []
        common += "" if level else part
        for name in names:
            sections[name] += part
    return common, sections


def unknown_flags(markdown):
    """The flags that commands in code blocks give to one of the programs, and that it lacks."""
    code = "\n".join(re.findall(r"(?s)```\w*\n(.*?)```", markdown)).replace("\\\n", " ")
    code = re.sub(r"""'[^'\n]*'|"[^"\n]*"|(?<!\S)#.*""", "", code)  # Quoted text and comments.
    commands = re.findall(
        r"(?:^|[|;&(]) *(?:\$ )?(?:\w+=\S* +)*"
        r"(?:(?:sudo|numactl|timeout)(?: +-u +\S+| +[-\d]\S*)* +)?"
        r"(?:\S*/)?(embag(?:-server|-export)?) ([^|;&)\n]*)",
        code,
        re.MULTILINE,
    )
    unknown = []
    for program, arguments in commands:
        known = flags_in_help(program)
        if program == "embag":
            names = [word for word in arguments.split() if word in subcommands()]
            known |= flags_in_help(program, *names[:1])
        unknown += [f"{program} {f}" for f in re.findall(FLAG, arguments) if f not in known]
    return unknown


def test_the_servers_tables_match_its_help():
    documented = flags_in_tables((REFERENCE / "server.md").read_text())
    printed = flags_in_help("embag-server") | {"--threads": None}  # That depends on the machine.
    assert program_differences(documented, printed) == []


def test_the_exporters_tables_match_its_help():
    documented = flags_in_tables((REFERENCE / "exporter.md").read_text())
    assert program_differences(documented, flags_in_help("embag-export")) == []


def test_the_commands_common_tables_match_its_help():
    """They may also hold flags that several subcommands take."""
    documented = flags_in_tables(sections_of_the_command()[0])
    of_subcommands = {flag for name in subcommands() for flag in flags_in_help("embag", name)}
    printed = dict.fromkeys(of_subcommands & documented.keys()) | flags_in_help("embag")
    assert program_differences(documented, printed) == []


@pytest.mark.parametrize("name", subcommands())
def test_a_subcommands_tables_match_its_help(name):
    common, sections = sections_of_the_command()
    printed = flags_in_help("embag", name)
    shared = {flag: cell for flag, cell in flags_in_tables(common).items() if flag in printed}
    assert differences({"--help": ""} | shared | flags_in_tables(sections[name]), printed) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_example_commands_use_only_flags_that_exist(page):
    assert unknown_flags(page.read_text()) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("| `--max-rank` |", "| `--max-rank`, `--colour` |", "--colour is not in --help"),
        ("| `--max-rank` |", "| |", "--max-rank is in no table"),
        ("| 256 MiB |", "| 256 MB |", "--max-reply-bytes defaults to 268435456, not to '256 MB'"),
        ("| `auto` |", "| `cpu` |", "--device defaults to auto, not to '`cpu`'"),
    ],
)
def test_a_table_that_drifts_is_noticed(old, new, expected):
    page = (REFERENCE / "server.md").read_text().replace(old, new)
    assert expected in differences(flags_in_tables(page), flags_in_help("embag-server"))


def test_an_example_with_a_wrong_flag_is_noticed():
    example = """```console
$ EMBAG_THREADS=1 build/bin/embag-server shop --poll-seconds=1 \\
    --pol-seconds=1 &
$ embag --timeout 5 health --wait 5 --pooling mean | grep --count '--x'  # Not --y.
$ pip install embag --upgrade && embag-export in.pt --output out --quantise 8
```"""
    expected = ["embag-server --pol-seconds", "embag --pooling", "embag-export --quantise"]
    assert unknown_flags(example) == expected
