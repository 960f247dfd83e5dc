"""The project's files, and its Markdown pages as GitHub reads them."""

import functools
import itertools
import os
import re
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt
from pathspec import GitIgnoreSpec

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def project_files():
    """The files that git would track. It does not ask git, since a copy may have no history."""
    ignored = GitIgnoreSpec.from_lines([".git", *(ROOT / ".gitignore").read_text().splitlines()])
    found = []
    for folder, subfolders, names in os.walk(ROOT):
        if {"pyvenv.cfg", "CMakeCache.txt", ".cache"} & {*names, *subfolders} and folder != str(
            ROOT
        ):
            subfolders.clear()  # A user's own environment, build folder or downloaded model.
            continue
        here = Path(folder).relative_to(ROOT)
        subfolders[:] = [name for name in subfolders if not ignored.match_file(f"{here / name}/")]
        found += [ROOT / here / name for name in names if not ignored.match_file(here / name)]
    return sorted(found)


def text_of(path):
    return path.read_text(encoding="utf-8", errors="replace")


@functools.cache
def blocks(page):
    """The page's block tokens, in order. A token of type "inline" has the text as its children."""
    return MarkdownIt("commonmark").enable("table").parse(text_of(page))


def links(page):
    """Yields the line and the target of each link and image."""
    for block in blocks(page):
        for span in block.children or []:
            if target := span.attrGet("href") or span.attrGet("src"):
                yield block.map[0] + 1, target


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    seen = Counter()
    for opening, heading in itertools.pairwise(blocks(page)):
        if opening.type == "heading_open":
            text = "".join(s.content for s in heading.children if s.type in ("text", "code_inline"))
            seen[re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")] += 1
    return {f"{slug}-{n}" if n else slug for slug, count in seen.items() for n in range(count)}


def code_blocks(page):
    """Yields the language and the text of each fenced block."""
    return ((block.info, block.content) for block in blocks(page) if block.type == "fence")
