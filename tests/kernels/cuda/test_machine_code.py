"""What ptxas made of the library's kernels, for each architecture, as nvdisasm shows it."""

import re
import subprocess
from importlib import metadata

import pytest

from tests.support.server import needs_cuda
from tests.support.wire import BUILD_DIR

# The build leaves these, unless it has no CUDA.
CUBINS = sorted((BUILD_DIR / "kernels/cuda/machine_code").glob("kernels.*cubin"))
VALUE_BYTES = {"f": 4, "d": 8, "h": 1, "t": 2, "j": 4, "m": 8, "Float16": 2, "BFloat16": 2}
# In a pooling kernel's mangled name: the type of a value, and how many a thread reads at once.
PLAIN_POOLING = re.compile(r"PoolKernel.*?(?:Plain|Integer)ColumnsI(?:NS_\d)?(\w+?)E?Li(\d+)E")
# Eight rows with one load each, or four quantised ones with two.
LOADS_IN_FLIGHT = 8


@pytest.fixture(scope="module", params=CUBINS, ids=lambda path: path.stem)
def kernels(request):
    """{mangled name: instructions}"""
    [nvdisasm] = [f for f in metadata.files("nvidia-cuda-nvdisasm") if f.name == "nvdisasm"]
    command = [nvdisasm.locate(), "--print-code", "--no-dataflow", request.param]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def reads_16_bytes(name):
    if match := PLAIN_POOLING.search(name):
        return VALUE_BYTES[match[1]] * int(match[2]) == 16
    return "PoolKernel" in name and "ShiftedColumns" in name


@needs_cuda
def test_the_build_has_code_for_the_t4():
    assert "kernels.sm_75.cubin" in [path.name for path in CUBINS]


def test_no_kernel_spills_registers_or_uses_local_memory(kernels):
    assert kernels
    assert not [name for name, code in kernels.items() if re.search(r"\b(LDL|STL)\b", code)]


def test_each_format_has_a_pooling_kernel_that_loads_16_bytes_at_once(kernels):
    widest = {name: code for name, code in kernels.items() if reads_16_bytes(name)}
    assert len(widest) == len(VALUE_BYTES) + 3
    for name, code in widest.items():
        # One more for each 16 bytes of accumulators, which a bag that resumes loads.
        stores = len(re.findall(r"\bSTG\.E\.128", code))
        assert len(re.findall(r"\bLDG\.E\.128", code)) >= LOADS_IN_FLIGHT + stores, name
