"""Shortens a tensor's name to a table's name. The exporter and the layers must agree on it."""

import re
from collections import Counter
from collections.abc import Mapping

TORCHREC_WEIGHT = re.compile(r"(?:.*\.)?(?:embedding_bags|embeddings)\.(?P<table>[^.]+)\.weight")
_WRAPPERS = re.compile(r"^((\w*state_dict|model|module|_orig_mod|_dmp_wrapped_module)\.)+(?=.*\.)")
# What DeepSpeed, Lightning, FSDP, PEFT, Opacus and torch.compile put around a module.
_INNER_WRAPPERS = re.compile(
    r"(?<![^.])(_(forward_|original_|\w+_wrapped_)?module|_orig_mod|base_model\.model)\.(?=.*\.)"
)
_PACKED_WEIGHT = re.compile(r"_packed_params\.(_packed_weight|_packed_params\.0)$")


def forms_of(name: str) -> list[str]:
    """Returns the names that the tensor may go by, shortest first."""
    bare = _INNER_WRAPPERS.sub("", _PACKED_WEIGHT.sub("weight", name))
    forms = [_WRAPPERS.sub("", bare), _WRAPPERS.sub("", name), name]
    forms = [*(form.removesuffix(".weight") for form in forms), name]
    match = TORCHREC_WEIGHT.fullmatch(name)
    # A number is a place in a ModuleList, and no name by itself.
    return [match["table"], *forms] if match and not match["table"].isdigit() else forms


def unshared(forms: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Drops each short name that more than one tensor could go by."""
    uses = Counter(form for candidates in forms.values() for form in set(candidates))
    return {name: [form for form in forms[name] if uses[form] == 1] for name in forms}
