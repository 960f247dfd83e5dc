"""A real workload: the mean of a Hugging Face model's token vectors over each paragraph of a text.

That is how a static embedding model, such as one of model2vec, embeds a text. embag serves the
table, and its peer is `torch.nn.EmbeddingBag` in the caller's own process.
"""

import itertools
import re
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import harness
import numpy as np
import page
import services
import torch
from huggingface_hub import hf_hub_download
from load_generator import CLIENT_CORE, Cost, cpu_seconds, on_core
from safetensors import safe_open
from tables import huge_pages
from tokenizers import Tokenizer

import embag
from tests.support.server import write_model

BATCHES = 1, 64, 512
TURN_SECONDS = 0.2
EMBAG, UNIFORM, PYTORCH = "embag", "embag, uniform ids", "PyTorch"


def read_table(model, tensor):
    with safe_open(hf_hub_download(model, "model.safetensors"), "pt") as file:
        return file.get_tensor(tensor).float()


def read_bags(model):
    """The tokens of each paragraph of the language reference that comes with Python, shuffled."""
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    encode = partial(tokenizer.compile().encode, add_special_tokens=False)
    # A rule or a table's border is no text, and would be a long run of one token.
    text = re.sub(r"[-=*+~]{3,}", "", "\n\n".join(topics.values()))
    paragraphs = dict.fromkeys(re.split(r"\n\s*\n", text))
    bags = [np.array(ids, np.int64) for each in paragraphs if len(ids := encode(each).ids)]
    return [bags[i] for i in np.random.default_rng(0).permutation(len(bags))]


def make_calls(bags, batch):
    """The ids and the lengths of each full batch."""
    batches = (bags[start : start + batch] for start in range(0, len(bags) - batch + 1, batch))
    return [(np.concatenate(each), np.array(list(map(len, each)))) for each in batches]


def cost(server, function, calls):
    count, served, spent = 0, cpu_seconds(server.process), time.process_time()
    end = time.monotonic() + TURN_SECONDS
    while time.monotonic() < end:
        function(*next(calls))
        count += 1
    spent = time.process_time() - spent
    return Cost((cpu_seconds(server.process) - served) / count, spent / count)


def measure(server, client, layer, calls, rounds):
    """Returns {name: Figure of Costs}."""

    def lookup(ids, lengths):
        feature = embag.Feature("token", ids, lengths=lengths, pooling="mean")
        return client.lookup([feature]).embeddings[0]

    random = np.random.default_rng(0)
    uniform = [(random.integers(len(layer.weight), size=len(ids)), sizes) for ids, sizes in calls]
    tensors = [(torch.tensor(ids), torch.tensor(sizes.cumsum() - sizes)) for ids, sizes in calls]
    # PyTorch multiplies by the reciprocal of the count, where embag divides.
    np.testing.assert_allclose(lookup(*calls[0]), layer(*tensors[0]), rtol=1e-6)
    contenders = {EMBAG: (lookup, calls), UNIFORM: (lookup, uniform), PYTORCH: (layer, tensors)}
    return harness.alternate(
        {
            name: partial(cost, server, function, itertools.cycle(inputs))
            for name, (function, inputs) in contenders.items()
        },
        rounds,
    )


def describe(model, table, bags):
    counts = np.sort(np.bincount(np.concatenate(bags)))[::-1]
    return (
        f"`{model}`: {len(table):,} rows of {table.shape[1]} float32 values. The text has "
        f"{len(bags):,} paragraphs of {counts.sum() / len(bags):.0f} tokens on average.\nIt uses "
        f"{np.count_nonzero(counts):,} rows, and the 100 most frequent are "
        f"{counts[:100].sum() / counts.sum():.0%} of its tokens."
    )


def tabulate(costs):
    def cells(name, field):
        return [costs[batch][name].of(field).show(1e6 / batch) for batch in BATCHES]

    def ratios(field):
        each = (costs[batch] for batch in BATCHES)
        return [f"{c[PYTORCH].of('client').over(c[EMBAG].of(field)):.2f}" for c in each]

    return harness.table(
        ["CPU for each paragraph, µs", *(f"batch {batch}" for batch in BATCHES)],
        [
            ["embag's server", *cells(EMBAG, "server")],
            ["embag's server, given uniform ids", *cells(UNIFORM, "server")],
            ["embag's Python client", *cells(EMBAG, "client")],
            ["`EmbeddingBag`, in the caller's process", *cells(PYTORCH, "client")],
            ["`EmbeddingBag` / the server", *ratios("server")],
            ["`EmbeddingBag` / the server and the client", *ratios("total")],
        ],
    )


def main():
    parser = page.parser(__doc__, max_rows=None, rounds=9)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tensor", default="embeddings.word_embeddings.weight")
    parser.epilog = "The table is the model's own, so --max-rows has no effect."
    options = parser.parse_args()
    table, bags = read_table(options.model, options.tensor), read_bags(options.model)
    torch.set_num_threads(1)
    # PyTorch gets huge pages too.
    weight = torch.from_numpy(huge_pages(table.nbytes).view(np.float32)).view(table.shape)
    layer = torch.nn.EmbeddingBag.from_pretrained(weight.copy_(table), mode="mean")

    with on_core(CLIENT_CORE), tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        model = write_model(Path(folder, "text.safetensors"), {"token": table.numpy()})
        with services.embag_server(model) as server, embag.Client(server.address) as client:
            costs = {
                batch: measure(server, client, layer, make_calls(bags, batch), options.rounds)
                for batch in BATCHES
            }
    footnote = f"{harness.setup('torch', 'grpcio')}. {options.rounds} rounds."
    blocks = [describe(options.model, table, bags), tabulate(costs), footnote]
    page.publish(options.page, "text", blocks)


if __name__ == "__main__":
    main()
