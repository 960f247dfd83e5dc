"""A live module's embedding layers, with the pooling and padding that they were trained with."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch
from torch.ao.nn import quantized

from embag._table_names import forms_of, unshared
from embag.export.errors import ExportError, quote, some_of
from embag.export.sources.pytorch import from_torch, to_numpy
from embag.export.table import Array, Source, Table, Tensor
from embag.export.torchrec import HASH_FUNCTION


def read_module(root: torch.nn.Module) -> Source:
    source = Source({})
    _visit(root, "", source, set())
    if not source.tables:
        raise ExportError(
            f"the {type(root).__name__} has no Embedding, EmbeddingBag or TorchRec collection; "
            "to export other tensors, pass its state_dict()"
        )
    if others := _other_matrices(root, source):
        source.notes.append(
            f"left out {some_of(others)}, which no exported layer owns; "
            "to export any tensor, pass the state_dict()"
        )
    _tell_shared_features_apart(source.tables)
    return source


def _other_matrices(root: torch.nn.Module, source: Source) -> list[str]:
    """Names the matrices that are not exported: linear, custom, adapter and tied layers."""
    tensors = [
        *root.named_parameters(remove_duplicate=False),
        *root.named_buffers(remove_duplicate=False),
    ]
    return [name for name, tensor in tensors if tensor.dim() > 1 and name not in source.tables]


def _tell_shared_features_apart(tables: dict[str, Table]) -> None:
    """As TorchRec does: a feature that is looked up in several tables is FEATURE@TABLE."""
    uses = Counter(feature for table in tables.values() for feature in table.features)
    for name, forms in unshared({name: forms_of(name) for name in tables}).items():
        features = {
            feature if uses[feature] == 1 else f"{feature}@{next(iter(forms), name)}": settings
            for feature, settings in tables[name].features.items()
        }
        tables[name] = replace(tables[name], features=features)


def _visit(module: torch.nn.Module, prefix: str, source: Source, seen: set[int]) -> None:
    if id(module) in seen:
        return
    seen.add(id(module))
    if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag):
        source.tables[f"{prefix}weight"] = _layer(module, prefix, source)
        if not module.weight.is_floating_point():  # Its scales are beside it.
            for name, tensor in module.state_dict(prefix=prefix).items():
                if isinstance(tensor, torch.Tensor):
                    source.tables.setdefault(name, Table(from_torch(tensor)))
        if type(module).forward not in (torch.nn.Embedding.forward, torch.nn.EmbeddingBag.forward):
            source.notes.append(
                f"{quote(f'{prefix}weight')} is exported as it is stored, without whatever the "
                f"forward of {type(module).__name__} does to it"
            )
    elif isinstance(module, quantized.Embedding):
        # A quantised bag always sums, whatever its mode was.
        settings = {"pooling": "sum"} if isinstance(module, quantized.EmbeddingBag) else {}
        values = from_torch(module.weight())  # type: ignore[no-untyped-call]
        source.tables[f"{prefix}weight"] = Table(
            values, settings=settings, is_pooled=bool(settings)
        )
    # TorchRec is known by its attributes, so that it need not be installed.
    if "_managed_collision_modules" in dict(module.named_children()):
        _id_maps(module, prefix, source)
        return
    configs = vars(module).get("_embedding_bag_configs") or vars(module).get("_embedding_configs")
    if isinstance(configs, list):
        _collection(module, configs, prefix, source)
        return
    for name, child in module.named_children():
        _visit(child, f"{prefix}{name}.", source, seen)


def _layer(layer: torch.nn.Embedding | torch.nn.EmbeddingBag, prefix: str, source: Source) -> Table:
    values, padding = from_torch(layer.weight), layer.padding_idx
    if values.obstacle:
        return Table(values)
    settings = {}
    if isinstance(layer, torch.nn.EmbeddingBag):
        settings["pooling"] = layer.mode
    elif padding is not None and layer.weight[padding].any():
        # Embedding returns this row as it stands, where the server would give zeros.
        source.notes.append(
            f"{quote(f'{prefix}weight')} declares no padding, since its padding row is not zero"
        )
        padding = None
    if padding is not None:
        settings["padding_id"] = str(padding)
    if layer.max_norm is not None:
        values = _within_norm(layer.weight, values, layer.max_norm, layer.norm_type)
    return Table(values, settings=settings, is_pooled="pooling" in settings)


def _within_norm(weight: torch.Tensor, values: Tensor, limit: float, norm_type: float) -> Tensor:
    """Applies max_norm. PyTorch shrinks a row only at lookup, so stored rows may be too long."""

    def read(rows: slice) -> Array:
        block = weight.detach()[rows].clone()
        ids = torch.arange(len(block), device=block.device)
        return to_numpy(torch.embedding_renorm_(block, ids, limit, norm_type))

    return Tensor.sliced(values.dtype, values.shape, read)


def _collection(module: torch.nn.Module, configs: list[Any], prefix: str, source: Source) -> None:
    state = module.state_dict(prefix=prefix)
    for config in configs:
        is_pooled = hasattr(config, "pooling")
        name = f"{prefix}{'embedding_bags' if is_pooled else 'embeddings'}.{config.name}.weight"
        for part in [name, f"{name}_qscale", f"{name}_qbias"]:
            if part in state:
                source.tables[part] = Table(from_torch(state[part]), is_pooled=is_pooled)
        if name not in state:
            raise ExportError(f"the {type(module).__name__} has no {quote(name)} in its state")
        features = {
            feature: {} if is_pooled else {"pooling": "none"}
            for feature in config.feature_names or [config.name]
        }
        source.tables[name] = replace(source.tables[name], features=features)
        if is_pooled and config.pooling.name != "NONE":
            pooling = config.pooling.name.lower()
            is_weighted = getattr(module, "_is_weighted", False)
            source.metadata[f"{name}.pooling"] = (
                "mean_by_count" if pooling == "mean" and is_weighted else pooling
            )
        if state[name].dtype == torch.uint8:
            layout = f"{config.data_type.name.lower()}:{config.embedding_dim}"
            source.metadata[f"{name}.fbgemm"] = layout
    # A quantised collection holds its id maps itself.
    _id_maps(module, prefix, source)


def _id_maps(module: torch.nn.Module, prefix: str, source: Source) -> None:
    for name, tensor in module.state_dict(prefix=prefix).items():
        if "_managed_collision_modules." in name:
            source.tables[name] = Table(from_torch(tensor))
    for name, child in module.named_modules(prefix=prefix.removesuffix(".")):
        if getattr(child, HASH_FUNCTION, None):
            source.tables[f"{name}.{HASH_FUNCTION}"] = Table(Tensor.unreadable((), "a function"))
