"""What TorchRec and FBGEMM leave in a state dict: table names, id maps and quantised rows."""

import re
from dataclasses import replace

import numpy as np

from embag._table_names import TORCHREC_WEIGHT
from embag.export.errors import ExportError, quote
from embag.export.keys import int_keys
from embag.export.quantize import unpack
from embag.export.table import Array, Packing, Source, Table, Tensor

_ID_MAP_BUFFER = re.compile(
    r"(?P<owner>.*?)(?:_managed_collision_collection\.)?"
    r"_managed_collision_modules\.(?P<table>[^.]+)\.(?P<buffer>.+)"
)
HASH_FUNCTION = "_input_hash_func"  # A live module's is listed among its buffers.
_EMPTY_SLOT = 2**63 - 1
_ROW_ALIGNMENTS = [2**power for power in range(8)]


class Extras:
    """Takes TorchRec's id maps, scales and biases out of the source, to apply them to weights."""

    def __init__(self, source: Source) -> None:
        self._id_maps: dict[str, dict[str, Tensor]] = {}
        self._scale_and_bias: dict[str, list[Tensor]] = {}
        for name in list(source.tables):
            halves = [f"{name}_qscale", f"{name}_qbias"]
            if all(half in source.tables for half in halves):
                self._scale_and_bias[name] = [source.tables.pop(half).values for half in halves]
            elif match := _ID_MAP_BUFFER.fullmatch(name):
                buffers = self._id_maps.setdefault(_weight_for(match, source), {})
                buffers[match["buffer"]] = source.tables.pop(name).values

    def apply(self, name: str, table: Table, layout: str | None) -> Table:
        """`layout` is TYPE:WIDTH if FBGEMM packed the table."""
        is_bytes = table.values.dtype == np.uint8 and not table.packing
        if layout:
            table = _from_fbgemm(table, layout, self._scale_and_bias.get(name))
        elif is_bytes and (TORCHREC_WEIGHT.fullmatch(name) or name in self._scale_and_bias):
            raise ExportError(
                "it holds FBGEMM's packed rows, whose type and width a checkpoint does not record; "
                "give them, as in --fbgemm int8:128"
            )
        if buffers := self._id_maps.get(name):
            if "on_missing" not in table.settings:
                _check_has_one_default_row(buffers)
            table = _keyed_by_id_map(table, buffers)
        return table


def _weight_for(buffer: re.Match[str], source: Source) -> str:
    for inner in ["_embedding_module.", ""]:
        for kind in ["embedding_bags", "embeddings"]:
            name = f"{buffer['owner']}{inner}{kind}.{buffer['table']}.weight"
            if name in source.tables:
                return name
    # A collision collection may also be wired to its tables by hand.
    matches = filter(None, map(TORCHREC_WEIGHT.fullmatch, source.tables))
    names = [match[0] for match in matches if match["table"] == buffer["table"]]
    if len(names) != 1:
        raise ExportError(f"the id map {quote(buffer[0])} fits {len(names)} tables, not one")
    return names[0]


def _check_has_one_default_row(buffers: dict[str, Tensor]) -> None:
    """Refuses an id map under which the server would silently return other rows than TorchRec."""
    if HASH_FUNCTION in buffers:
        raise ExportError(
            "its id map has an input_hash_func, which callers must apply to their ids; say what "
            "other ids get with on_missing: error, skip or default_row"
        )
    segments = buffers.get("_output_segments_tensor")
    if segments and np.count_nonzero(segments.read() > 0) > 1:
        raise ExportError(
            "it was trained in shards, each with its own row for unknown ids; say what those get "
            "with --on-missing: error, skip, or default_row for the last shard's row"
        )


def _keyed_by_id_map(table: Table, buffers: dict[str, Tensor]) -> Table:
    """Keeps the rows that have an id. The last row, where unknown ids go, becomes the default."""
    if not {"_mch_sorted_raw_ids", "_mch_remapped_ids_mapping"} <= buffers.keys():
        raise ExportError("its id map is not an MCHManagedCollisionModule, the one kind supported")
    ids, rows = buffers["_mch_sorted_raw_ids"].read(), buffers["_mch_remapped_ids_mapping"].read()
    slots, row_count = len(ids), table.shape[0]
    if ids.shape != rows.shape or not 0 < slots <= row_count:
        raise ExportError(f"its id map has {slots} ids and {len(rows)} slots for {row_count} rows")
    ids, rows = ids[ids != _EMPTY_SLOT], rows[ids != _EMPTY_SLOT]
    kept = np.zeros(row_count, bool)
    kept[rows[(rows >= 0) & (rows < row_count)]] = True
    if np.count_nonzero(kept) != len(ids):
        raise ExportError(f"its id map does not give each id its own row of the {row_count}")

    values = table.values
    default = _row_of(values, slots - 1)
    return replace(
        table,
        values=values.only(kept),
        keys_from="its id map",
        keys=int_keys(ids[rows.argsort()], lambda row: f"row {np.flatnonzero(kept)[row]}"),
        default=(unpack(default, table.packing) if table.packing else default)[0],
        settings={"on_missing": "default_row"} | table.settings,
    )


def _row_of(tensor: Tensor, row: int) -> Array:
    """Returns one row, as a block of one row."""
    for block in tensor.blocks():
        if row < len(block):
            return block[row : row + 1].copy()
        row -= len(block)
    raise ExportError("it has no columns")


def _from_fbgemm(table: Table, layout: str, scale_and_bias: list[Tensor] | None) -> Table:
    """An integer row is a float16 scale, a float16 bias and the codes. Any row may be padded."""
    match = re.fullmatch(r"(int[842]|fp16|fp32):([1-9]\d*)", layout)
    if not match:
        raise ExportError(
            f"--fbgemm is {quote(layout)}, but must be TYPE:WIDTH, "
            "with the type int8, int4, int2, fp16 or fp32"
        )
    kind, width, values = match[1], int(match[2]), table.values
    packing = Packing(int(kind[3:]), width) if kind.startswith("int") else None
    start = 4 if packing and not scale_and_bias else 0
    end = start + (packing.code_bytes if packing else width * int(kind[2:]) // 8)
    padded_ends = [(-(-end // alignment) * alignment,) for alignment in _ROW_ALIGNMENTS]
    if values.dtype != np.uint8 or table.packing or values.shape[1:] not in padded_ends:
        raise ExportError(
            f"--fbgemm {layout} means uint8 rows of {end} bytes before padding, "
            f"but the table is {values.dtype} {list(values.shape)}"
        )
    if not packing:
        dtype = np.dtype(f"float{kind[2:]}")
        floats = values.map(
            dtype,
            (values.shape[0], width),
            lambda block, _: np.ascontiguousarray(block[:, :end]).view(dtype),
        )
        return replace(table, values=floats)

    halves = [half.read().view(np.uint8) for half in scale_and_bias or []]
    heads = np.hstack(halves) if halves else None
    if heads is not None and heads.shape != (values.shape[0], 4):
        raise ExportError("its weight_qscale and weight_qbias must hold two bytes for each row")
    scale_type = packing.scale_type

    def repack(block: Array, first: int) -> Array:
        head = block[:, :4] if heads is None else heads[first : first + len(block)]
        tail = np.ascontiguousarray(head).view("<f2").astype(scale_type)
        return np.hstack([block[:, start:end], tail.view(np.uint8)])

    shape = (values.shape[0], packing.row_bytes)
    return replace(table, values=values.map(np.uint8, shape, repack), packing=packing)
