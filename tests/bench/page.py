"""The parts of docs/performance.md that the benchmarks write.

A part stands between the lines `<!-- NAME -->` and `<!-- /NAME -->`. The part `targets` is one
table, in which each of the others owns the rows that link to its heading.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import harness

TARGETS_HEADER = ["section", "what", "target", "measured", "outcome"]


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    at_least: float | None = None
    at_most: float | None = None

    def cells(self):
        if self.at_least is None:
            sign, bound, met = "≤", self.at_most, self.measured <= self.at_most
        else:
            sign, bound, met = "≥", self.at_least, self.measured >= self.at_least
        digits = 3 if round(self.measured, 2) == bound else 2  # To show on which side it lies.
        measured = f"{self.measured:.{digits}f}"
        return self.what, f"{sign} {bound}", measured, "met" if met else "**missed**"


def parser(description, max_rows, rounds):
    """The options that every part takes."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--max-rows", type=int, default=max_rows, help="cap on each table")
    result.add_argument("--rounds", type=int, default=rounds)
    result.add_argument("--page", type=Path, help="also rewrite this page's part, and its files")
    return result


def footnote(setup, options):
    return f"{setup}. At most {options.max_rows:,} rows in a table; {options.rounds} rounds."


def _between_markers(name, text):
    match = re.search(f"<!-- {name} -->\n(.*?)<!-- /{name} -->", text, re.DOTALL)
    if match is None:
        raise LookupError(f"the page has no <!-- {name} --> followed by <!-- /{name} -->")
    return match


def _replace(name, body, text):
    start, end = _between_markers(name, text).span(1)
    return f"{text[:start]}\n{body.strip()}\n\n{text[end:]}"


def _link_to_heading(name, text):
    title = re.findall(r"^## (.+)", text[: _between_markers(name, text).start()], re.MULTILINE)[-1]
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def _replace_targets(name, targets, text):
    link = _link_to_heading(name, text)
    lines = _between_markers("targets", text)[1].strip().splitlines()[2:]
    rows = [line[2:-2].split(" | ") for line in lines if link not in line]
    rows += [[link, *target.cells()] for target in targets]
    rows.sort(key=lambda row: text.find(f"\n## {row[0][1:].partition(']')[0]}\n"))
    return _replace("targets", harness.table(TARGETS_HEADER, rows), text)


def publish(page, name, blocks, targets=(), files=None):
    """Prints the Markdown `blocks` and the targets, and makes them the part `name` of `page`.

    `files` is {path from the page's folder: text}. Nothing is written if `page` is None.
    """
    body = "\n\n".join(blocks)
    print(body, end="\n\n")
    if targets:
        harness.print_table(TARGETS_HEADER[1:], [target.cells() for target in targets])
    if page is None:
        return
    for relative, content in (files or {}).items():
        path = page.parent / relative
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
    page.write_text(_replace_targets(name, targets, _replace(name, body, page.read_text())))
