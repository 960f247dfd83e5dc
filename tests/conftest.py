import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")
from tests.support.certificates import make_authority  # noqa: E402 - after the line above

_KNOWN_LEAKS = Path(__file__).parent / "support/leaks.txt"
os.environ.setdefault("LSAN_OPTIONS", f"suppressions='{_KNOWN_LEAKS}':print_suppressions=0")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("authority"))
