"""The pooling kernels that a user could pick instead, each on one thread and at its best."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import fbgemm_gpu
import numpy as np
import onnxruntime
import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from onnx import TensorProto, helper, numpy_helper
from workload import BAG_SIZES

TORCH_FLOATS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TORCH_QUANTISED = {"8-bit": "byte", "4-bit": "4bit", "2-bit": "2bit"}
ONNX_FLOATS = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
}
FBGEMM_TYPES = {
    "float32": SparseType.FP32,
    "float16": SparseType.FP16,
    "8-bit": SparseType.INT8,
    "4-bit": SparseType.INT4,
    "2-bit": SparseType.INT2,
}
BLOCK_ROWS = 4099  # A prime, so that no table or stride is in step with it.


@dataclass(frozen=True)
class Form:
    """One way for a peer to pool the ids that are now in `Calls.ids`."""

    call: Callable
    sums: Callable  # From what `call` returns, to a tensor of [table, bag, column].


def tune_process():
    fbgemm = ctypes.CDLL(f"{fbgemm_gpu.__path__[0]}/fbgemm.so")
    if not fbgemm._ZN6fbgemm20fbgemmInstructionSetEv():
        raise RuntimeError("FBGEMM has found no vector instructions, so its times would be unfair")
    torch.set_num_threads(1)
    # Otherwise a peer pays page faults for each result that it allocates.
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def sum_type(format_name):
    return TORCH_FLOATS.get(format_name, torch.float32)


def random_block(format_name, width):
    """Rows as bytes, in PyTorch's layout, which is also embag's."""
    values = torch.randn(BLOCK_ROWS, width, generator=torch.Generator().manual_seed(0))
    if format_name in TORCH_FLOATS:
        return values.to(TORCH_FLOATS[format_name]).view(torch.uint8).numpy()
    pack = getattr(torch.ops.quantized, f"embedding_bag_{TORCH_QUANTISED[format_name]}_prepack")
    block = pack(values).numpy()
    if format_name == "8-bit":  # So that FBGEMM's float16 scale and bias can hold the same values.
        block[:, width:] = block[:, width:].view("f4").astype("f2").astype("f4").view(np.uint8)
    return block


def fbgemm_block(block, format_name, width):
    """The same quantised rows in FBGEMM's layout: a float16 scale and bias, then the codes."""
    if format_name == "8-bit":
        block = np.hstack([block[:, :width], block[:, width:].view("f4").astype("f2").view("u1")])
    return np.roll(block, 4, axis=1)


def pytorch_forms(tables, calls):
    """A call for each table, or, since these have one width, one call over all their rows."""
    dtype = TORCH_FLOATS.get(tables.format_name)
    if dtype:

        def bags(*arguments):
            return torch.embedding_bag(*arguments, include_last_offset=True)[0]
    else:
        name = f"embedding_bag_{TORCH_QUANTISED[tables.format_name]}_rowwise_offsets"
        bags = partial(getattr(torch.ops.quantized, name).default, include_last_offset=True)

    def as_tensor(rows):
        return torch.from_numpy(rows).view(dtype or torch.uint8)

    separate = [
        (as_tensor(table), torch.from_numpy(ids), torch.arange(calls.batch + 1) * size)
        for table, ids, size in zip(tables.each, calls.each, BAG_SIZES, strict=True)
    ]
    shifts, rows = tables.id_shifts(calls.batch), np.empty_like(calls.ids)
    together = as_tensor(tables.stacked), torch.from_numpy(rows), torch.from_numpy(calls.offsets)

    def stacked():
        np.add(calls.ids, shifts, out=rows)
        return bags(*together)

    return {
        "separate": Form(lambda: [bags(*arguments) for arguments in separate], torch.stack),
        "stacked": Form(stacked, lambda sums: sums.view(-1, calls.batch, tables.width)),
    }


def fbgemm_forms(tables, calls):
    """The operator behind IntNBitTableBatchedEmbeddingBagsCodegen, without that module's Python."""
    if tables.format_name not in FBGEMM_TYPES:
        return {}
    count, width = len(BAG_SIZES), tables.width
    call = partial(
        torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default,
        torch.from_numpy(tables.stacked).view(-1),
        torch.empty(0, dtype=torch.uint8),  # No table is in managed memory.
        torch.full([count], EmbeddingLocation.HOST.value, dtype=torch.int32),
        torch.from_numpy(tables.first_rows * tables.row_bytes),
        torch.full([count], FBGEMM_TYPES[tables.format_name].as_int(), dtype=torch.uint8),
        torch.arange(count + 1, dtype=torch.int32) * width,
        count * width,
        *[width] * 5,  # The widest table of each type, which only a GPU needs.
        torch.from_numpy(calls.ids),
        torch.from_numpy(calls.offsets),
        PoolingMode.SUM.value,
        None,
        output_dtype=SparseType.from_dtype(sum_type(tables.format_name)).as_int(),
        row_alignment=1,
    )
    return {"operator": Form(call, lambda sums: sums.view(-1, count, width).transpose(0, 1))}


def _onnx_nodes(i, bag_size, element):
    """Gather, then ReduceSum in float32."""
    steps = [("Gather", [f"ids{i}"], {})]
    if bag_size > 1:
        steps += [("ReduceSum", ["axes"], {})]
        if element != TensorProto.FLOAT:
            steps.insert(1, ("Cast", [], {"to": TensorProto.FLOAT}))
            steps.append(("Cast", [], {"to": element}))
    names = [f"table{i}", *(f"step{i}.{n}" for n in range(1, len(steps))), f"sums{i}"]
    return [
        helper.make_node(operator, [names[n], *more], [names[n + 1]], **attributes)
        for n, (operator, more, attributes) in enumerate(steps)
    ]


def onnxruntime_forms(tables, calls):
    """One graph for all tables, with its inputs and outputs bound in place."""
    element = ONNX_FLOATS.get(tables.format_name)
    if element is None:
        return {}
    batch, width = calls.batch, tables.width
    out = torch.zeros(len(BAG_SIZES), batch, width, dtype=sum_type(tables.format_name))
    nodes, inputs, outputs = [], [], []
    for i, (table, ids, size) in enumerate(zip(tables.each, calls.each, BAG_SIZES, strict=True)):
        nodes += _onnx_nodes(i, size, element)
        inputs.append((f"table{i}", element, [len(table), width], table.ctypes.data))
        inputs.append((f"ids{i}", TensorProto.INT64, [batch, size], ids.ctypes.data))
        outputs.append((f"sums{i}", element, [batch, 1, width], out[i].data_ptr()))
    described = [[helper.make_tensor_value_info(*v[:3]) for v in io] for io in (inputs, outputs)]
    axes = numpy_helper.from_array(np.array([1]), "axes")
    graph = helper.make_graph(nodes, "pool", *described, [axes])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for bind, values in (binding.bind_input, inputs), (binding.bind_output, outputs):
        for name, *value in values:
            bind(name, "cpu", 0, *value)
    return {"graph": Form(partial(session.run_with_iobinding, binding), lambda _: out)}
