"""Links between pages, and mentions of pages in other files. Links to other sites are not tried."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import ROOT, anchors, links, project_files, text_of

PAGES = [path for path in project_files() if path.suffix == ".md"]
FILES_AND_FOLDERS = {path for file in project_files() for path in [file, *file.parents]}
INDEX = ROOT / "docs/README.md"


def local_links(page):
    """Yields the line, the path and the anchor of each link that stays in the project."""
    for line, target in links(page):
        url = urlsplit(target)
        if not url.scheme:
            path = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield line, path, unquote(url.fragment)


def problem_with(path, anchor):
    if path not in FILES_AND_FOLDERS:
        return f"{path} is not in the project"
    if anchor and (path not in PAGES or anchor not in anchors(path)):
        return f"{path.relative_to(ROOT)} has no heading #{anchor}"
    return None


def test_anchors_follow_the_rules_of_github(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--max_keys` flag: what's it for?\n## [Disk](a.md) *or* shards\n## Keys\n### Keys\n"
        "```sh\n# A comment\n```\n"
    )
    assert anchors(page) == {"the---max_keys-flag-whats-it-for", "disk-or-shards", "keys", "keys-1"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    problems = [
        f"near line {line}: {problem}"
        for line, path, anchor in local_links(page)
        if (problem := problem_with(path, anchor))
    ]
    assert not problems, "\n".join(problems)


def test_every_page_that_a_file_names_exists():
    mentions = [
        (file, path, anchor)
        for file in project_files()
        for path, anchor in re.findall(
            r"(?<![\w/])(docs/[\w/.-]+\.md)(?:#([\w-]+))?", text_of(file)
        )
    ]
    assert mentions
    problems = [
        f"{file.relative_to(ROOT)}: {problem}"
        for file, path, anchor in mentions
        if (problem := problem_with(ROOT / path, anchor))
    ]
    assert not problems, "\n".join(problems)


def test_every_page_can_be_reached_from_the_index():
    manual = {page for page in PAGES if INDEX.parent in page.parents}
    reached, waiting = set(), {INDEX}
    while waiting:
        reached.add(page := waiting.pop())
        waiting |= {path for _, path, _ in local_links(page)} & manual - reached
    assert manual - reached == set()
