"""Inference layers that replace PyTorch's and TorchRec's, and read their rows from a server.

They hold no parameters, cannot be trained, and put their output on their input's device. Each
constructor asks the server about its tables, so a wrong name fails early.
"""

try:
    import torch as _torch  # noqa: F401 - for the message below
except ModuleNotFoundError as error:
    error.msg = f"{error.msg}; embag.torch needs `pip install torch`"
    raise

from embag.torch._collection import EmbeddingBagCollection, EmbeddingCollection, KeyedTensor
from embag.torch._features import FeatureOutput, Features
from embag.torch._layers import Embedding, EmbeddingBag
from embag.torch._replace import replace_embeddings
from embag.torch._version import repeat_after_swap

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "FeatureOutput",
    "Features",
    "KeyedTensor",
    "repeat_after_swap",
    "replace_embeddings",
]
