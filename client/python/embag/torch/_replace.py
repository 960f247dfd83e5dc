"""Swaps a whole model's embedding layers for remote ones."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import torch

from embag._clients import Client
from embag._errors import InvalidArgumentError, NotFoundError, UnimplementedError
from embag._table_names import forms_of, unshared
from embag.torch._collection import EmbeddingBagCollection, EmbeddingCollection
from embag.torch._layers import Embedding, EmbeddingBag
from embag.torch._tables import describe_model
from embag.torch._version import repeat_after_swap

_Remote = Embedding | EmbeddingBag | EmbeddingBagCollection | EmbeddingCollection

_LAYERS = (torch.nn.Embedding, torch.nn.EmbeddingBag)
_COLLECTIONS = ("EmbeddingBagCollection", "EmbeddingCollection")
_HOLDER = re.compile(r"Embedding(Bags?)?(Collection|Codegen)?$")

_log = logging.getLogger("embag")


def replace_embeddings(
    model: torch.nn.Module, client: Client, tables: Mapping[str, str | None] | None = None
) -> list[str]:
    """Replaces the model's Embedding and EmbeddingBag layers, and its TorchRec collections.

    A layer reads the table named as its path, such as "towers.user", or as the exporter shortens
    that, unless `tables` maps the path to another name, or to None to keep the layer. A shared
    layer goes by its first path, and a collection by its configs' names. A layer that has no remote
    version, such as a subclass with its own `forward`, is refused unless `tables` keeps it.

    Returns the paths of the replaced layers, and logs each. After an error the model is unchanged.
    """
    layers = dict(_find_layers(model, ""))
    if unknown := [path for path in tables or {} if path not in layers]:
        raise InvalidArgumentError(f"tables names {unknown}, but the layers are {[*layers]}")
    if not layers or "" in layers:
        raise InvalidArgumentError(f"the {type(model).__name__} has no embedding layer inside it")
    first_paths = {layer: path for path, layer in reversed(layers.items())}
    names = _exported_names(first_paths.values(), describe_model(client).tables)
    chosen = {layer: names[path] for layer, path in first_paths.items()} | _given(tables, layers)
    wanted = {layer: table for layer, table in chosen.items() if table is not None}
    _check_replaceable({first_paths[layer]: layer for layer in reversed(wanted)})
    remotes = {
        layer: _remote_like(layer, first_paths[layer], client, table)
        for layer, table in wanted.items()
    }
    replaced = [path for path, layer in layers.items() if layer in remotes]
    for path in replaced:
        _check_gets_raw_ids(model, path, remotes[layers[path]])
    for path in replaced:
        parent, _, name = path.rpartition(".")
        setattr(model.get_submodule(parent), name, remotes[layers[path]])
        _log.info("replaced %r with %r", path, remotes[layers[path]])
    if replaced:
        repeat_after_swap(model)
    return replaced


def _find_layers(module: torch.nn.Module, path: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """Finds whatever holds embedding tables, whether or not it can be replaced."""
    inner = [
        found
        for name, child in module._modules.items()
        if child is not None
        for found in _find_layers(child, f"{path}.{name}" if path else name)
    ]
    # If a TorchRec module cannot be replaced as a whole, the layers inside it are replaced.
    is_replaceable = _kind_of(module) and not _why_irreplaceable(module)
    is_opaque = _holds_tables(module) and not any(_kind_of(layer) for _, layer in inner)
    if is_replaceable or is_opaque or isinstance(module, _LAYERS):
        yield path, module
    else:
        yield from inner


def _holds_tables(module: torch.nn.Module) -> bool:
    """Recognises quantised, fused, sharded and scripted layers, without importing them."""
    if getattr(module, "original_name", None) in ("Embedding", "EmbeddingBag"):
        return True
    libraries = ("torch.ao.nn.", "torchrec.", "fbgemm_gpu.")
    return any(
        kind.__module__.startswith(libraries) and _HOLDER.search(kind.__name__)
        for kind in type(module).__mro__
    )


def _kind_of(module: torch.nn.Module) -> type | None:
    """Returns the nearest base class that embag.torch can replace, if any."""
    for kind in type(module).__mro__:
        is_torchrecs = kind.__module__.startswith("torchrec.")
        if kind in _LAYERS or (is_torchrecs and kind.__name__ in _COLLECTIONS):
            return kind
    return None


def _why_irreplaceable(module: torch.nn.Module) -> str | None:
    """Returns why a remote layer might compute something different, or None if it is safe."""
    kind = _kind_of(module)
    if kind is None:
        return "has no remote equivalent"
    for method in ["forward", "__call__"]:
        if method in vars(module) or getattr(type(module), method) is not getattr(kind, method):
            return f"has its own {method}"
    if kind in _LAYERS:
        extras = [*module._modules, *module._buffers, *module._parameters.keys() - {"weight"}]
        return f"also holds {extras}" if extras else None
    for part in [*module.modules()][1:]:
        if part._forward_hooks or part._forward_pre_hooks:
            return "has hooks on its parts"
        if isinstance(part, _LAYERS) and (why := _why_irreplaceable(part)):
            return f"has a part that {why}"
    return None


def _check_replaceable(layers: Mapping[str, torch.nn.Module]) -> None:
    refused = {path: why for path, layer in layers.items() if (why := _why_irreplaceable(layer))}
    if refused:
        reasons = [
            f"layer {path!r} ({type(layers[path]).__module__}.{type(layers[path]).__name__}) {why}"
            for path, why in refused.items()
        ]
        raise UnimplementedError(
            f"{'; '.join(reasons)}. Keep such layers local with tables={dict.fromkeys(refused)}, "
            "or first put modules of your own, built on embag.torch's layers, in their place"
        )


def _given(
    tables: Mapping[str, str | None] | None, layers: Mapping[str, torch.nn.Module]
) -> dict[torch.nn.Module, str | None]:
    given: dict[torch.nn.Module, str | None] = {}
    for path, table in (tables or {}).items():
        if given.setdefault(layers[path], table) != table:
            raise InvalidArgumentError(
                f"tables gives {table!r} for {path!r}, and {given[layers[path]]!r} for another "
                "path to the same layer"
            )
        if table is not None and _kind_of(layers[path]) not in (*_LAYERS, None):
            raise InvalidArgumentError(
                f"tables gives {table!r} for {path!r}, but a collection's configs name its tables"
            )
    return given


def _exported_names(paths: Iterable[str], served: Collection[str]) -> dict[str, str]:
    forms = unshared({path: forms_of(f"{path}.weight") for path in paths})
    return {
        path: next((form for form in reversed(own) if form in served), path)
        for path, own in forms.items()
    }


def _check_gets_raw_ids(model: torch.nn.Module, path: str, remote: _Remote) -> None:
    """Refuses a keyed table behind TorchRec's id map, which passes slot numbers, not keys.

    The table would treat the slots as unknown keys, and silently return its default row.
    """
    tables = (
        [remote.table]
        if isinstance(remote, Embedding | EmbeddingBag)
        else [*remote.tables.values()]
    )
    owner = path if any(table.keyed for table in tables) else ""
    while owner:
        owner = owner.rpartition(".")[0]
        if hasattr(model.get_submodule(owner), "_managed_collision_collection"):
            raise InvalidArgumentError(
                f"{owner or type(model).__name__!r} turns ids into slots for {path!r}, but the "
                "served table takes the raw ids; put a remote layer in place of the whole module, "
                "or keep the layer with None in tables"
            )


def _remote_like(layer: torch.nn.Module, path: str, client: Client, table: str) -> _Remote:
    try:
        if isinstance(layer, torch.nn.EmbeddingBag):
            return EmbeddingBag.like(layer, client, table)
        if isinstance(layer, torch.nn.Embedding):
            return Embedding.like(layer, client, table)
    except NotFoundError as error:
        raise NotFoundError(f"layer {path!r}: {error}; give its table's name in tables") from None
    pools = hasattr(layer, "embedding_bag_configs")
    return (EmbeddingBagCollection if pools else EmbeddingCollection).like(layer, client)
