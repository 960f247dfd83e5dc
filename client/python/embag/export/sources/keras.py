"""A Keras model's Embedding layers, each with the hashing or vocabulary in front of it."""

from collections import Counter
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from embag.export.errors import ExportError
from embag.export.keys import keys_in
from embag.export.table import Array, Source, Table, Tensor

_layers = keras.layers
_LOOKUPS = (_layers.Hashing, _layers.StringLookup, _layers.IntegerLookup)
_KEEP_VALUES = (_layers.InputLayer, _layers.Identity, _layers.Flatten, _layers.Reshape)

# Each tensor of the graph is tagged with the lookup layer that produced it, or with one of these.
_RAW = "values that no lookup layer has made"
_UNKNOWN = "values that a lookup layer may have made"


def read_keras(model: Any) -> Source:
    fronts: dict[Any, set[Any]] = {}
    _follow(model, [_RAW], fronts)
    if not fronts:
        raise ExportError(f"the {type(model).__name__} has no Embedding layer")
    uses = Counter(layer.name for layer in fronts)
    if repeated := [name for name, count in uses.items() if count > 1]:
        raise ExportError(f"two Embedding layers have the name {repeated[0]!r}; rename one")
    return Source({layer.name: _table(layer, its_fronts) for layer, its_fronts in fronts.items()})


def _follow(layer: Any, inputs: list[Any], fronts: dict[Any, set[Any]]) -> list[Any]:
    """Returns the tags of the layer's outputs. Adds each Embedding's input tags to `fronts`."""
    changed = [_RAW if set(inputs) <= {_RAW} else _UNKNOWN]
    if isinstance(layer, _layers.Embedding):
        fronts.setdefault(layer, set()).update(inputs)
        return [_RAW]
    if isinstance(layer, _LOOKUPS):
        if layer.output_mode != "int":
            return [_RAW]
        is_plain = type(layer) in _LOOKUPS and not getattr(layer, "invert", False)
        return [layer] if is_plain and changed == [_RAW] else [_UNKNOWN]
    if type(layer) in _KEEP_VALUES:
        return inputs
    if isinstance(layer, keras.Sequential):
        for inner in layer.layers:
            inputs = _follow(inner, inputs, fronts)
        return inputs
    if isinstance(layer, keras.Function):
        return _follow_graph(layer, inputs, fronts)
    # Only its `call` knows how a subclass connects its layers.
    inner_layers = getattr(layer, "_layers", [])
    if any(set(_follow(inner, [_RAW], {})) != {_RAW} for inner in inner_layers):
        changed = [_UNKNOWN]
    for inner in inner_layers:
        # A model that begins with a lookup layer is given raw keys.
        first = inner.layers[:1] if isinstance(inner, keras.Sequential) else []
        _follow(inner, [_RAW] if first and type(first[0]) in _LOOKUPS else changed, fronts)
    return changed


def _follow_graph(model: Any, inputs: list[Any], fronts: dict[Any, set[Any]]) -> list[Any]:
    holds: dict[int, Any] = {}

    def assign(tensors: list[Any], values: list[Any]) -> None:
        if len(values) != len(tensors):
            values = [_RAW if set(values) <= {_RAW} else _UNKNOWN] * len(tensors)
        holds.update(zip(map(id, tensors), values, strict=True))

    assign(model.inputs, inputs)
    for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if not node.is_input:
                given = [holds[id(tensor)] for tensor in node.input_tensors]
                assign(node.outputs, _follow(node.operation, given, fronts))
    return [holds[id(tensor)] for tensor in model.outputs]


def _table(layer: Any, fronts: set[Any]) -> Table:
    front, *others = fronts
    if obstacle := _obstacle(layer, front, others):
        return Table(Tensor.unreadable((layer.input_dim, layer.output_dim), obstacle))
    if front is _RAW:
        return _rows(layer, np.arange(layer.input_dim))
    if isinstance(front, _layers.Hashing):
        mask = front.mask_value
        mask = mask.decode() if isinstance(mask, bytes) else mask if mask is None else _text(mask)
        settings = {"id_mapping": "farmhash"} | ({} if mask is None else {"hash_mask": mask})
        return replace(_rows(layer, np.arange(front.num_bins)), settings=settings)

    # get_vocabulary() would decode the keys, and lose the zero bytes that end one.
    keys, rows = (part.numpy() for part in front.lookup_table.export())
    keys, rows = keys[rows.argsort()], np.sort(rows)
    has_mask = front.mask_token is not None
    if has_mask:
        keys, rows = np.insert(keys, 0, front.mask_token), np.insert(rows, 0, 0)
    table = replace(_rows(layer, rows), keys=keys_in(Tensor.of(keys)))
    if not front.num_oov_indices:
        return replace(table, settings={"on_missing": "error"})
    default = _rows(layer, np.array([int(has_mask)])).values.read()[0]
    return replace(table, default=default, settings={"on_missing": "default_row"})


def _text(mask: str | float) -> str:
    return mask if isinstance(mask, str) else str(int(mask))


def _obstacle(layer: Any, front: Any, others: list[Any]) -> str:
    if not layer.built:
        return "not built; call the model once"
    if front is _UNKNOWN or others:
        return (
            "not plainly fed by one Hashing, StringLookup or IntegerLookup; export "
            "keras.Sequential([lookup, embedding])"
        )
    if front is _RAW:
        return ""
    is_hashing = isinstance(front, _layers.Hashing)
    if is_hashing and front.salt is not None:
        return "behind a Hashing with a salt, whose hash the server lacks"
    if not is_hashing and front.num_oov_indices > 1:
        return f"behind {front.num_oov_indices} rows for unknown keys, where a table has one"
    if (size := front.num_bins if is_hashing else front.vocabulary_size()) > layer.input_dim:
        return f"too short for the {size} indices of the layer in front of it"
    return ""


def _rows(layer: Any, rows: Array) -> Table:
    """Calls the layer, since it may quantise its weights or add LoRA's to them."""

    def read(part: slice) -> Array:
        block: Array = keras.ops.convert_to_numpy(layer(rows[part]))
        return block

    sample = read(slice(1))
    return Table(Tensor.sliced(sample.dtype, (len(rows), *sample.shape[1:]), read), is_pooled=False)
