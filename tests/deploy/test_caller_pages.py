"""The code on the pages for Go and Java callers is the code that scripts/check-examples runs."""

import re
import textwrap

import pytest

from tests.support.wire import ROOT


def is_excerpt(block, source):
    """Whether `block` is a run of whole lines of `source`, less their common indentation."""
    lines, length = source.splitlines(keepends=True), block.count("\n")
    runs = ("".join(lines[start : start + length]) for start in range(len(lines)))
    return block in map(textwrap.dedent, runs)


@pytest.mark.parametrize("language", ["go", "java"])
def test_each_code_block_is_an_excerpt_of_the_example(language):
    page = (ROOT / f"docs/how-to/call-from-{language}.md").read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    sources = [path.read_text() for path in (ROOT / "client/examples").rglob(f"*.{language}")]
    assert blocks
    for block in blocks:
        assert any(is_excerpt(block, source) for source in sources), block
