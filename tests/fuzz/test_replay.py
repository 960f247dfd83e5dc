"""The fuzz targets, on their seeds and on damaged copies. scripts/fuzz does the real search."""

import random
import subprocess

import pytest

from tests.fuzz.seeds import TARGETS, write_seeds
from tests.support.wire import BUILD_DIR


def accepted(target, folder, files):
    command = [BUILD_DIR / f"bin/{target}_fuzz", *files]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout.count("accepted")


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_are_accepted_and_damage_does_no_harm(target, tmp_path):
    write_seeds(tmp_path)
    seeds = sorted((tmp_path / target).iterdir())
    assert accepted(target, tmp_path, seeds) >= len(seeds)

    chance = random.Random(target)
    damaged = [tmp_path / f"damaged-{number}" for number in range(400)]
    for file in damaged:
        data = bytearray(chance.choice(seeds).read_bytes())
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 1, 8])] = chance.randbytes(1)
        file.write_bytes(data)
    assert 0 < accepted(target, tmp_path, damaged) < len(damaged)
