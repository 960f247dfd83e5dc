"""Score, on one server and through a router, against numpy in float64, faiss and implicit."""

import contextlib

import faiss
import ml_dtypes
import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

import embag
from embag import Feature
from embag.export import erase
from tests.support.cluster import Cluster
from tests.support.contents import prepack, unpack
from tests.support.models import FAST_POLLS, publish, publish_delta, wait_for_model
from tests.support.server import (
    ON_GPU,
    PATIENCE_SECONDS,
    SANITIZED,
    Server,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import pb, to_tensor

ROWS, WIDTH = 300, 72
RANDOM = np.random.default_rng(0)
REAL = RANDOM.standard_normal((ROWS, WIDTH), np.float32)
# Small whole numbers: their dot products are exact, and often tie.
WHOLE = RANDOM.integers(-1, 2, (ROWS, 4)).astype(np.float32)
WHOLE[7, 0] = np.nan
BIAS = RANDOM.integers(-2, 3, ROWS).astype(np.float32)
KEYS = RANDOM.permutation(np.arange(-ROWS, ROWS))[:ROWS] * 10**15
DEFAULT = np.array([1, 1, 0, 1], np.float32)


FORMATS = {str(np.dtype(t)): REAL.astype(t) for t in ["f4", "f2", "f8", ml_dtypes.bfloat16, "i1"]}
PACKED = {f"q{bits}": prepack(bits, REAL) for bits in (8, 4, 2)}
VALUES = FORMATS | {n: unpack(int(n[1]), rows) for n, rows in PACKED.items()}
TABLES = FORMATS | PACKED
TABLES |= {"dense": WHOLE, "dense.default": DEFAULT, "dense_bias": BIAS[:200]}
TABLES |= {"keyed": WHOLE, "keyed.default": DEFAULT, "keyed.keys": KEYS}
TABLES |= {"keyed_bias": BIAS[:200, None], "keyed_bias.keys": KEYS[:200]}
TABLES |= {"mod": WHOLE, "mod_bias": BIAS, "farm": WHOLE, "cube": np.ones((2, 2, 2), np.float32)}
METADATA = {f"{name}.encoding": f"rowwise_uint{name[1]}" for name in PACKED} | {
    "dense.padding_id": "5",
    "keyed.padding_id": str(KEYS[5]),
    "mod.id_mapping": "mod",
    "mod_bias.id_mapping": "mod",
    "farm.id_mapping": "farmhash",
    "embag.features": '{"last": {"table": "dense", "sequence": {"length": 2, "keep_last": true}}}',
}
IDS = {"dense": np.arange(ROWS), "keyed": KEYS}
ONES = np.ones(4)


@pytest.fixture(scope="module", params=[0, 3], ids=["server", "router"])
def shards(request):
    return request.param


@pytest.fixture(scope="module", params=[{}, ON_GPU], ids=["cpu", "gpu"])
def serving(request, shards):
    @contextlib.contextmanager
    def start(path, *flags):
        if shards == 0:
            with Server(*flags, path, **request.param) as server:
                yield server
        else:
            with Cluster() as cluster:
                yield cluster.start(*[path] * shards, flags=flags, **request.param).router

    return start


@pytest.fixture(scope="module")
def server(serving, tmp_path_factory):
    path = write_model(tmp_path_factory.mktemp("score") / "m.safetensors", TABLES, METADATA)
    with serving(path) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with embag.Client(server.address, timeout=PATIENCE_SECONDS) as client:
        yield client


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("table", VALUES)
def test_every_format_agrees_with_float64(client, table, metric):
    rows = VALUES[table].astype(np.float64)
    for count in (1, 3, 20):
        queries = REAL[:count] + 0.5
        expected = queries.astype(np.float64) @ rows.T
        if metric == "cosine":
            expected /= np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
        close = {"rtol": 0, "atol": 1e-4 if metric == "dot" else 1e-6}
        scores = client.score(table, queries, np.arange(ROWS), metric=metric).scores
        np.testing.assert_allclose(scores, expected, **close)
        best = client.top_k(table, queries, 10, metric=metric)
        np.testing.assert_allclose(best.scores, -np.sort(-expected)[:, :10], **close)
        np.testing.assert_allclose(
            best.scores, np.take_along_axis(expected, np.array(best.ids), 1), **close
        )


def test_a_search_finds_what_faiss_finds(client):
    index = faiss.IndexFlatIP(WIDTH)
    index.add(REAL)
    scores, ids = index.search(REAL[:30], 20)
    best = client.top_k("float32", Feature("float32", range(30), bag_size=1), 20)
    np.testing.assert_array_equal(best.ids, ids)
    np.testing.assert_allclose(best.scores, scores, atol=1e-4)
    assert best.keys is best.positions is None


@pytest.mark.filterwarnings("ignore:.*BLAS is configured")
def test_recommendations_and_similar_items_are_those_of_implicit(client):
    model = AlternatingLeastSquares(WIDTH, num_threads=1)
    model.item_factors, model.user_factors = REAL, VALUES["q4"]
    users = np.arange(12)
    seen = csr_matrix(np.random.default_rng(1).random((12, ROWS)) < 0.3, dtype=np.float32)
    ids, scores = model.recommend(users, seen, N=15)
    best = client.top_k("float32", Feature("q4", users[:, None]), 15, exclude=seen.tolil().rows)
    np.testing.assert_array_equal(best.ids, ids)
    np.testing.assert_allclose(best.scores, scores, atol=1e-4)

    ids, scores = model.similar_items(users, N=15)
    best = client.top_k("float32", Feature("float32", users[:, None]), 15, metric="cosine")
    np.testing.assert_array_equal(best.ids, ids)
    np.testing.assert_allclose(best.scores, scores, atol=1e-5)


def expected_score(table, query, id_, on_missing, has_bias):
    """None for a candidate that is left out."""
    [row] = np.flatnonzero(IDS[table] == id_).tolist() or [None]
    if row == 5 or (row is None and on_missing == "skip"):
        return None
    bias = BIAS[row] if has_bias and row is not None and row < 200 else 0
    return float((DEFAULT if row is None else WHOLE[row]) @ query + bias)


@pytest.mark.parametrize("table", IDS)
def test_random_calls_follow_every_rule(client, table, seed):
    random = np.random.default_rng(seed)
    known = np.concatenate([IDS[table][:40], IDS[table][190:210], [-1, ROWS, 2**62 + 1]])

    def some_lists(count):
        """What is sent, and each query's list."""
        lists = [random.choice(known, random.choice([0, 1, 30])) for _ in range(count)]
        return (lists, lists) if random.random() < 0.5 else (lists[0], lists[:1] * count)

    for _ in range(15):
        queries = random.integers(-2, 3, (random.choice([1, 3, 9]), 4))
        on_missing, has_bias = str(random.choice(["skip", "default_row"])), random.random() < 0.5
        options = {"on_missing": on_missing, "bias_table": f"{table}_bias" if has_bias else None}
        candidates, lists = some_lists(len(queries))
        exclude, excluded = some_lists(len(queries))
        k = int(random.choice([1, 7, 2**32 - 1]))
        every = client.score(table, queries, candidates, **options)
        picked = client.top_k(table, queries, k, candidates=candidates, exclude=exclude, **options)
        found = client.top_k(table, queries, k, exclude=exclude, **options)
        for q, query in enumerate(queries):
            for ids, result in [(lists[q], picked), (np.sort(IDS[table]), found)]:
                scores = [expected_score(table, query, i, on_missing, has_bias) for i in ids]
                if result is picked:
                    filled = [-np.inf if score is None else score for score in scores]
                    np.testing.assert_array_equal(every.scores[q], filled)
                kept = np.flatnonzero(~np.isin(ids, excluded[q]))
                kept = [i for i in kept if scores[i] is not None and not np.isnan(scores[i])]
                order = sorted(kept, key=[-(score or 0) for score in scores].__getitem__)[:k]
                assert result.ids[q].tolist() == ids[order].tolist()
                assert result.scores[q].tolist() == [scores[i] for i in order]
                assert result is found or result.positions[q].tolist() == order


def test_a_query_is_the_sum_of_its_features_and_vectors(client):
    history = Feature(name="last", ids=[[1, 2, 3, 5], [], [4]])
    everyone = Feature("keyed", [KEYS[8:10]], weights=[[2, -1]], shared=True)
    vectors = np.arange(12).reshape(3, 4)
    queries = [WHOLE[2] + WHOLE[3], 0 * ONES, WHOLE[4]] + 2 * WHOLE[8] - WHOLE[9] + vectors
    result = client.score("dense", [history, everyone], [10, 11], vectors=vectors)
    np.testing.assert_array_equal(result.scores, queries @ WHOLE[10:12].T)
    assert (result.version, result.revision) == (1, 0)
    assert len(client.score("dense", everyone, [10]).scores) == 1
    assert client.top_k("dense", np.ones((0, 4)), 3).ids == []


def test_vectors_may_be_of_any_float_type(server):
    for dtype in ["f2", "f8", ml_dtypes.bfloat16]:
        vectors = to_tensor(WHOLE[:1].astype(dtype))
        request = pb.ScoreRequest(table="dense", vectors=vectors, candidates={"ids": [0, 1]})
        assert server.stub.Score(request).scores == (WHOLE[:2] @ WHOLE[0]).tolist()


def test_ids_that_share_a_row_are_different_candidates(client):
    options = {"exclude": [ROWS + 1], "bias_table": "mod_bias"}
    best = client.top_k("mod", ONES, 9, candidates=[1, ROWS + 1, 1 - ROWS], **options)
    assert best.ids[0].tolist() == [1, 1 - ROWS]
    assert best.scores[0].tolist() == [WHOLE[1].sum() + BIAS[1]] * 2
    found = client.top_k("mod", ONES, ROWS, **options)
    assert sorted(found.ids[0]) == [row for row in range(ROWS) if row not in (1, 7)]
    np.testing.assert_array_equal(found.scores[0], (WHOLE.sum(1) + BIAS)[found.ids[0]])


@pytest.mark.parametrize("names", [["a", "b", "c", "d"], [1, 2, 3, -4]])
def test_candidates_are_hashed_as_lookup_hashes_them(client, names):
    [rows] = client.lookup([Feature("farm", names, pooling="none")]).embeddings
    np.testing.assert_array_equal(
        client.score("farm", [1, 3, 9, 27], names).scores[0], rows @ [1, 3, 9, 27]
    )
    assert len(client.top_k("farm", ONES, ROWS, exclude=names).ids[0]) == ROWS - 5


def test_a_bias_table_of_another_kind_is_picked_by_the_same_id(client, shards):
    with pytest.raises(embag.UnimplementedError) if shards else contextlib.nullcontext():
        result = client.score("mod", ONES, [1, ROWS + 1], bias_table="dense_bias")
        assert result.scores[0].tolist() == [WHOLE[1].sum() + BIAS[1], WHOLE[1].sum()]


def test_a_call_of_many_pieces_keeps_each_querys_lists(client):
    count = 2500
    queries = np.random.default_rng(3).integers(-2, 3, (count, 4))
    exclude = np.arange(count)[:, None] % 200 + 100
    candidates = (np.arange(count)[:, None] + np.arange(200)) % 200 + 100
    best = client.top_k("dense", queries, 200, candidates=candidates, exclude=exclude)
    scores = np.take_along_axis(queries @ WHOLE.T, candidates, 1)[:, 1:]
    np.testing.assert_array_equal(best.positions, np.argsort(-scores, kind="stable") + 1)


BAG = {"table": "dense", "ids": [1], "bag_size": 1}
TWO = {"ids": [1, 2]}
INVALID = "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    ("fields", "code", "phrase"),
    [
        ({"table": "nope"}, "NOT_FOUND", 'no table "nope"'),
        ({"table": "cube"}, INVALID, "its shape is [2, 2, 2]"),
        ({"query": []}, INVALID, "there is no query"),
        ({"query": [{"name": "lst"}]}, "NOT_FOUND", 'the nearest names are "last"'),
        ({"query": [BAG | {"table": "q8"}]}, INVALID, 'is 72, but the scored table "dense" has wi'),
        ({"query": [BAG | {"pooling": "POOLING_NONE"}]}, INVALID, "one vector for each bag"),
        ({"query": [BAG, BAG | TWO]}, INVALID, "it has 2 bags, but an earlier feature has 1"),
        ({"query": [BAG | TWO | {"shared": True}]}, INVALID, "one bag, but this has 2"),
        ({"query": [BAG | {"ids": [ROWS]}]}, "OUT_OF_RANGE", 'query: features[0], table "dense"'),
        ({"vectors": to_tensor(REAL[:1])}, INVALID, "be floats [queries, 4]"),
        ({"vectors": to_tensor(np.ones((1, 4), int))}, INVALID, "is int64 [1, 4]"),
        ({"vectors": to_tensor(WHOLE[:2])}, INVALID, "but vectors has 2"),
        ({"top_k": 0}, INVALID, "there are no candidates"),
        ({"top_k": 0, "candidates": TWO, "exclude": TWO}, INVALID, "exclude needs top_k"),
        ({"candidate_lengths": [0]}, INVALID, "but candidates is not"),
        ({"candidates": TWO, "candidate_lengths": [1]}, INVALID, "add up to 1, but candidates"),
        ({"exclude": TWO, "exclude_lengths": [1, 1]}, INVALID, "2 lengths, but there are 1 quer"),
        ({"candidates": {"keys": [b"a"]}}, INVALID, 'candidates: table "dense": the table has no'),
        ({"candidates": {"ids": [1, 302, -1, 301]}}, "OUT_OF_RANGE", "ids[1] is 302, but the tab"),
        ({"bias_table": "nope"}, "NOT_FOUND", "bias_table: "),
        ({"bias_table": "keyed"}, INVALID, "must be [rows] or [rows, 1]"),
        ({"table": "mod", "bias_table": "dense_bias"}, INVALID, "knows only row numbers"),
        ({"metric": 9}, INVALID, "metric is 9"),
        ({"min_revision": 1}, INVALID, "min_revision needs version"),
        ({"min_revision": 1, "version": 1}, "UNAVAILABLE", "needs revision 1"),
    ],
)
def test_a_bad_call_names_its_cause(server, fields, code, phrase):
    request = pb.ScoreRequest(**{"table": "dense", "query": [BAG], "top_k": 1} | fields)
    with refused(code, phrase):
        server.stub.Score(request)


def test_scores_and_missing_candidates_are_counted(server, client):
    def counts():
        names = ["scores", "ids", "missing_ids"]
        return np.array([server.metric(f"embag_table_{n}_total", table="keyed") for n in names])

    before = counts()
    client.top_k("keyed", np.ones((2, 4)), 1)
    client.score("keyed", np.ones((3, 4)), [KEYS[0], 1, 2])
    assert (counts() - before).tolist() == [2 * ROWS + 9, 3, 2]
    assert server.answered("Score") >= 2


def test_the_limits_count_one_pass_and_the_results_that_there_can_be(serving, tmp_path):
    path = write_model(tmp_path / "m.safetensors", {"small": WHOLE, "large": REAL})
    flags = f"--max-read-bytes={WHOLE.nbytes}", "--max-reply-bytes=4000"
    with serving(path, *flags) as server, embag.Client(server.address) as client:
        assert len(client.top_k("small", np.ones((50, 4)), 2).ids) == 50
        assert len(client.top_k("small", ONES, 10**9).ids[0]) == ROWS - 1
        with pytest.raises(embag.ResourceExhaustedError, match=r"top_k is 200: .*-reply-bytes"):
            client.top_k("small", np.ones((2, 4)), 200)
        with pytest.raises(embag.ResourceExhaustedError, match=f"read {REAL.nbytes} bytes"):
            client.top_k("large", REAL[0], 1)


def test_deltas_and_erasures_show_in_a_search(serving, tmp_path):
    rows = np.arange(6, dtype=np.float32)[:, None]
    tables = {"dense": rows, "keyed": rows, "keyed.keys": np.arange(10, 16)}
    version = publish(tmp_path / "m", 1, tables)
    with serving(tmp_path / "m", FAST_POLLS) as server:
        client = embag.Client(server.address, version=1)
        changes = {"dense": rows[:1] + 9, "dense.keys": [1], "dense.erase": [5]}
        changes |= {"keyed": rows[:2] + 8, "keyed.keys": [10, 77], "keyed.erase": [15]}
        publish_delta(version, 1, changes)
        wait_for_model(server, revision=1)
        assert client.top_k("dense", [1], 9, min_revision=1).ids[0].tolist() == [1, 4, 3, 2, 0, 5]
        assert client.top_k("keyed", [1], 9).ids[0].tolist() == [77, 10, 14, 13, 12, 11]
        assert client.score("keyed", [1], [15, 77]).scores[0].tolist() == [-np.inf, 9]

        erase(tmp_path / "m", "keyed", [77, 14])
        wait_for(lambda: client.top_k("keyed", [1], 2).ids[0].tolist() == [10, 13])
        publish_delta(version, 2, {"keyed": rows[:2] + 20, "keyed.keys": [11, 77]})
        wait_for_model(server, revision=2)
        assert client.top_k("keyed", [1], 2).ids[0].tolist() == [11, 10]
        assert client.top_k("keyed", [1], 2, candidates=[77, 14, 12]).ids[0].tolist() == [12]
        client.close()


def test_a_scan_stops_at_its_deadline_and_holds_only_its_best(serve_tables):
    server = serve_tables({"t": np.ones((4_000_000, 1), np.float32)}, "--threads=1")
    with embag.Client(server.address) as client:
        before = server.peak_resident_bytes()
        with pytest.raises(embag.DeadlineExceededError):
            client.top_k("t", np.ones((20_000, 1)), 1, timeout=0.3)  # Many minutes of work.
        assert client.score("t", [2], [0], timeout=PATIENCE_SECONDS).scores[0].tolist() == [2]
        assert server.peak_resident_bytes() - before < 32 << 20 or SANITIZED


def test_a_hashed_padding_id_hides_only_a_row_of_its_own(serving, tmp_path):
    rows = -np.arange(10, dtype=np.float32)[:, None]
    settings = {"hashed.padding_id": "1", "masked.padding_id": "1", "masked.hash_mask": "1"}
    settings |= {f"{name}.id_mapping": "farmhash" for name in ("hashed", "masked")}
    path = write_model(tmp_path / "m.safetensors", {"hashed": rows, "masked": rows}, settings)
    with serving(path) as server, embag.Client(server.address) as client:
        assert client.top_k("hashed", np.ones(1), 2).ids[0].tolist() == [0, 1]
        assert client.top_k("masked", np.ones(1), 2).ids[0].tolist() == [1, 2]
        with pytest.raises(embag.InvalidArgumentError, match="both as ids, or both as text"):
            client.top_k("hashed", np.ones(1), 2, candidates=["8"], exclude=[8])
