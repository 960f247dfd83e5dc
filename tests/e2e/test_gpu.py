"""What only a server with a GPU does. The other modules hold it to the rules of each call."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import embag
from tests.support.models import FAST_POLLS, publish
from tests.support.server import (
    ON_GPU,
    PATIENCE_SECONDS,
    SIMULATED_SERVER,
    Server,
    failure_at_start,
    measures_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import DTYPES, pb

ROWS = 50
WEIGHTED = ["SUM", "MEAN", "MEAN_BY_COUNT", "SQRTN"]
POOLINGS = [f"POOLING_{name}" for name in [*WEIGHTED, "MAX", "MIN", "PROD"]]
SMALL_SLOTS = "--gpu-slot-bytes=4KiB"
MATRICES = ["float32", "float16", "bfloat16", "float64", "int8", "uint32", "q8", "q4", "keyed"]


def quantised(rng, code_bytes, parameter):
    codes = rng.integers(0, 256, (ROWS, code_bytes), np.uint8)
    return np.hstack([codes, rng.standard_normal((ROWS, 2)).astype(parameter).view(np.uint8)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng = np.random.default_rng(1)
    tables = {d.name: rng.uniform(0, 3, (ROWS, 24)).astype(d) for d in DTYPES if d.name in MATRICES}
    tables |= {"q8": quantised(rng, 24, np.float32), "q4": quantised(rng, 7, np.float16)}
    tables |= {"keyed": tables["float32"] - 1, "keyed.keys": np.arange(ROWS)[::-1]}
    tables |= {"wide": rng.standard_normal((3, 1500), np.float32)}
    tables |= {"cube": rng.integers(-9, 9, (20, 10, 9), np.int16)}
    for name in ["float64", "keyed", "wide"]:
        tables[f"{name}.default"] = rng.standard_normal(tables[name].shape[1])
    metadata = {"q8.encoding": "rowwise_uint8", "q4.encoding": "rowwise_uint4"}
    return write_model(tmp_path_factory.mktemp("gpu") / "model.safetensors", tables, metadata)


@pytest.fixture(scope="module")
def cpu(model):
    with Server(model) as server:
        yield server


@pytest.fixture(scope="module")
def gpu(model):
    with Server(model, SMALL_SLOTS, **ON_GPU) as server:
        yield server


@pytest.fixture(scope="module")
def mixed(model):
    with Server(
        model, SMALL_SLOTS, "--device=auto", "--gpu-memory-limit=107KB", **ON_GPU
    ) as server:
        yield server


def random_feature(rng, table, bags):
    lengths = rng.integers(0, 6, bags)
    pooling = rng.choice(POOLINGS)
    weighted = pooling.removeprefix("POOLING_") in WEIGHTED and rng.random() < 0.5
    return {
        "table": table,
        "ids": rng.integers(-1, 4 if table == "wide" else ROWS + 2, lengths.sum()),
        "lengths": lengths,
        "weights": rng.standard_normal(lengths.sum()) if weighted else [],
        "pooling": pooling,
        "padding_id": -1,
        "on_missing": rng.choice(["ON_MISSING_SKIP", "ON_MISSING_DEFAULT_ROW"]),
        "normalize": rng.random() < 0.3,
    }


def random_lookup(rng, bags):
    features = [random_feature(rng, table, bags) for table in rng.choice(MATRICES, 4)]
    concat = rng.random() < 0.5
    if concat:
        features.append(random_feature(rng, rng.choice(MATRICES), 1) | {"shared": True})
    return pb.LookupRequest(features=features, concat=concat, output_dtype=rng.integers(1, 5))


def test_cuda_puts_every_table_on_the_gpu_and_keeps_the_fingerprint(cpu, gpu):
    assert set(gpu.devices().values()) == {"cuda:0"}
    assert gpu.models()[0].fingerprint == cpu.models()[0].fingerprint


def test_auto_fills_the_gpu_from_the_largest_table_down_and_logs_it(mixed):
    on_gpu = {name for name, device in mixed.devices().items() if device == "cuda:0"}
    assert on_gpu == {"wide", "float64", "float32", "keyed", "q8"}
    assert "5 tables on cuda:0, 0.0 MB, and 6 on the cpu" in mixed.log


def test_metrics_say_where_the_bytes_are(mixed):
    def resident(table, device):
        return mixed.metric("embag_table_resident_bytes", table=table, device=device)

    assert (resident("q8", "cuda:0"), resident("q4", "cpu")) == (ROWS * 32, ROWS * 11)
    [keyed] = [table for table in mixed.models()[0].tables if table.name == "keyed"]
    assert resident("keyed", "cuda:0") == (ROWS + 1) * 24 * 4
    assert resident("keyed", "cuda:0") + resident("keyed", "cpu") == keyed.resident_bytes
    assert mixed.metric("embag_gpu_memory_used_bytes") == 46592
    assert mixed.metric("embag_gpu_memory_limit_bytes") == 107000


@pytest.mark.parametrize("placement", ["gpu", "mixed"])
def test_concurrent_lookups_of_any_size_have_the_cpus_bits(request, cpu, placement):
    server = request.getfixturevalue(placement)
    rng = np.random.default_rng(2)
    lookups = [random_lookup(rng, rng.choice([0, 1, 1, 2, 3, 40])) for _ in range(80)]
    with ThreadPoolExecutor(16) as callers:
        replies = list(callers.map(server.stub.Lookup, lookups))
    for lookup, reply in zip(lookups, replies, strict=True):
        assert reply == cpu.stub.Lookup(lookup)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_huge_bag_and_a_very_wide_row_have_the_cpus_bits(cpu, gpu, pooling):
    rng = np.random.default_rng(3)
    huge = {"table": "q8", "ids": rng.integers(0, ROWS, 1000), "bag_size": 1000}
    wide = {"table": "wide", "ids": [2, 7, 0], "lengths": [2, 0, 1]}
    wide |= {"on_missing": "ON_MISSING_DEFAULT_ROW"}
    features = [f | {"pooling": pooling} for f in (huge, wide, wide | {"normalize": True})]
    assert gpu.lookup(*features) == cpu.lookup(*features)


@pytest.mark.parametrize("table", ["cube", "q4", "wide"])
def test_tensor_calls_larger_than_a_slot_agree_with_the_cpu(cpu, gpu, table):
    indices = np.random.default_rng(4).integers(-3, 3, (150, 2))
    for call in [
        lambda server: server.gather(table, indices[:20, 0] if table == "wide" else indices),
        lambda server: server.gather(table, indices, axis=1),
        lambda server: server.gather_nd(table, indices),
    ]:
        assert_array_equal(call(gpu), call(cpu), strict=True)
    for fields in [{"axis": 0}, {"axis": 1}, {"axis": 0, "rows": {"ids": np.arange(200) % 3}}]:
        ours, theirs = (s.reduce(table, "max", "l1", "l2", **fields) for s in (gpu, cpu))
        for actual, expected in zip(ours, theirs, strict=True):
            assert_allclose(actual, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda server: server.pool("q8", [1, ROWS], bag_size=1),
        lambda server: server.gather("cube", [0, -11, 10], axis=1),
        lambda server: server.gather_nd("cube", [[0, 1], [19, 10]]),
        lambda server: server.reduce("cube", "sum", rows={"ids": [20]}),
    ],
)
def test_a_bad_id_gets_the_cpus_error_and_never_reaches_the_gpu(cpu, gpu, call):
    def refusal(server):
        with pytest.raises(grpc.RpcError) as caught:
            call(server)
        return caught.value.code().name, caught.value.details()

    batches = gpu.metric("embag_gpu_batch_calls_count")
    assert refusal(gpu) == ("OUT_OF_RANGE", refusal(cpu)[1])
    assert gpu.metric("embag_gpu_batch_calls_count") == batches


def test_calls_that_wait_together_run_as_one_batch(serve, model):
    server = serve(model, "--threads=1", **ON_GPU)
    lookup = pb.LookupRequest(features=[{"table": "q8", "ids": range(ROWS), "bag_size": 1}] * 8)
    expected = server.stub.Lookup(lookup)
    calls = 1
    while server.metric("embag_gpu_batch_calls_count") == calls:
        assert calls < 10_000, "no batch had two calls"
        replies = [server.stub.Lookup.future(lookup) for _ in range(32)]
        assert all(reply.result() == expected for reply in replies)
        calls += len(replies)
    assert server.metric("embag_gpu_batch_calls_sum") == calls
    assert server.metric("embag_gpu_queue_seconds_count") == calls


def test_replies_that_outgrow_the_pinned_memory_are_whole_too(cpu, gpu):
    # It holds 32 KiB: the first of these replies twice, and the second not at all.
    for count in (150, 400):
        feature = {"table": "float32", "ids": np.arange(count) % ROWS, "bag_size": 1}
        lookup = pb.LookupRequest(features=[feature])
        replies = [gpu.stub.Lookup.future(lookup) for _ in range(8)]
        assert all(reply.result() == cpu.stub.Lookup(lookup) for reply in replies)


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ([], {"item": "cuda:0", "bias": "cuda:0", "user": "cuda:0"}),
        (["--gpu-memory-limit=200KB"], {"item": "cuda:0", "bias": "cpu", "user": "cpu"}),
        (["--gpu-memory-limit=50KB"], {"item": "cpu", "bias": "cuda:0", "user": "cpu"}),
        (
            ["--gpu-memory-limit=200KB", "--host-memory-limit=20KB", "--row-cache-limit=4KB"],
            {"item": "cuda:0", "bias": "disk", "user": "disk"},
        ),
    ],
)
def test_a_search_has_the_cpus_answers_wherever_its_tables_are(serve, tmp_path, flags, places):
    rng = np.random.default_rng(6)
    shapes = {"item": (6000, 4), "bias": (6000,), "user": (2000, 4)}
    tables = {name: rng.integers(-9, 9, shape).astype(np.float32) for name, shape in shapes.items()}
    path = write_model(tmp_path / "m.safetensors", tables)
    ours, theirs = serve(path, SMALL_SLOTS, "--device=auto", *flags, **ON_GPU), serve(path)
    assert ours.devices() == places
    request = {"table": "item", "bias_table": "bias", "top_k": 20}
    request["query"] = [{"table": "user", "ids": range(6), "bag_size": 2}]
    for more in [{"exclude": {"ids": range(0, 6000, 3)}}, {"candidates": {"ids": range(900)}}]:
        call = pb.ScoreRequest(**request, **more)
        assert ours.stub.Score(call) == theirs.stub.Score(call)


def test_a_query_too_wide_for_a_slot_is_refused(gpu):
    with embag.Client(gpu.address) as client, pytest.raises(embag.Error, match="--gpu-slot-bytes"):
        client.top_k("wide", np.ones(1500), 1)


def test_auto_places_each_version_like_the_one_before(serve, tmp_path):
    tables = {"large": np.ones((300, 24), np.float32), "small": np.ones((100, 24), np.float32)}
    publish(tmp_path / "m", 1, tables)
    flags = FAST_POLLS, "--device=auto", "--gpu-memory-limit=60KB"
    server = serve(tmp_path / "m", *flags, **ON_GPU)
    for version in (2, 3):
        assert server.devices() == {"large": "cuda:0", "small": "cpu"}
        publish(tmp_path / "m", version, tables)
        wait_for(lambda version=version: [m.version for m in server.models()] == [version])
    assert server.devices() == {"large": "cuda:0", "small": "cpu"}


def test_a_column_major_table_of_several_chunks_arrives_whole(serve, tmp_path):
    table = np.asfortranarray(np.arange(5_000_001, dtype=">i4").reshape(-1, 3))
    np.save(tmp_path / "long.npy", table)
    rows = [0, *range((16 << 20) // 12 - 2, (16 << 20) // 12 + 2), -1]
    assert_array_equal(serve(tmp_path / "long.npy", **ON_GPU).gather("long", rows), table[rows])


@measures_memory
def test_a_table_on_the_gpu_keeps_no_copy_on_the_host(serve, tmp_path, model_file):
    np.save(tmp_path / "large.npy", np.zeros((1 << 16, 256), np.float32))
    empty, loaded = (serve(path, **ON_GPU) for path in (model_file, tmp_path / "large.npy"))
    simulated_gpu = (64 << 20) * (ON_GPU["binary"] == SIMULATED_SERVER)  # It is host memory.
    assert loaded.peak_resident_bytes() - empty.peak_resident_bytes() < simulated_gpu + (40 << 20)


def test_too_little_gpu_memory_gives_the_bytes_needed_and_free(model):
    message = failure_at_start(model, "--gpu-memory-limit=10KB", **ON_GPU)
    assert "need 63488 bytes of GPU memory, but 10000 are free" in message
    small_card = {"EMBAG_DEVICE": "cuda", "SIMULATED_GPU_BYTES": str(64 << 10)}
    message = failure_at_start(model, SMALL_SLOTS, env=small_card, binary=SIMULATED_SERVER)
    assert "need 63488 bytes of GPU memory, but 8192 are free" in message


def test_quantised_rows_too_wide_for_a_slot_stay_on_the_cpu_or_are_refused(serve, tmp_path):
    tables = {"t": np.zeros((1, 2008), np.uint8)}
    path = write_model(tmp_path / "m.safetensors", tables, {"t.encoding": "rowwise_uint8"})
    assert serve(path, SMALL_SLOTS, "--device=auto", **ON_GPU).devices() == {"t": "cpu"}
    assert "2000 columns, too wide for --gpu-slot" in failure_at_start(path, SMALL_SLOTS, **ON_GPU)


def test_auto_says_why_it_uses_no_gpu(serve, model_file):
    server = serve(model_file, "--device=auto", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "CUDA" in server.wait_for_log("using no GPU: .*")[0]
    assert server.devices() == {"item": "cpu"}
    assert not [sample for sample in server.samples() if sample.name.startswith("embag_gpu")]


def test_a_gpu_that_is_not_there_is_named(model_file):
    assert "--device=cuda:99: " in failure_at_start(model_file, "--device=cuda:99", **ON_GPU)


@pytest.fixture
def fragile(tmp_path):
    """A path, and the options of a server whose GPU is in the state that the file there names."""
    fault = tmp_path / "fault"
    env = {"EMBAG_DEVICE": "cuda", "SIMULATED_GPU_STATE_FILE": str(fault)}
    return fault, {"binary": SIMULATED_SERVER, "env": env}


def test_a_sticky_error_fails_the_call_ends_serving_and_exits_non_zero(serve, model_file, fragile):
    fault, options = fragile
    server = serve(model_file, **options)
    server.exit_status = 1
    health = server.health.Watch(pb.HealthCheckRequest())
    assert next(health).status == pb.HealthCheckResponse.SERVING
    assert server.pool("item", [1, 2], bag_size=2).tolist() == [[6, 8]]
    fault.write_text("failed")
    with refused("UNAVAILABLE", "the GPU has failed", "a set fault"):
        server.pool("item", [1, 2], bag_size=2)
    assert next(health).status == pb.HealthCheckResponse.NOT_SERVING
    server.wait_for_log("embag-server: cuda:0 has failed: .*a set fault")


def test_no_call_gets_a_wrong_answer_while_the_gpu_fails(serve, cpu, model, fragile):
    fault, options = fragile
    server = serve(model, SMALL_SLOTS, **options)
    server.exit_status = 1
    rng = np.random.default_rng(5)
    lookups = [random_lookup(rng, 10) for _ in range(40)]
    calls = [server.stub.Lookup.future(lookup) for lookup in lookups[:-1]]
    calls[0].result()
    fault.write_text("failed")
    calls.append(server.stub.Lookup.future(lookups[-1]))
    assert calls[-1].exception()
    for lookup, call in zip(lookups, calls, strict=True):
        if call.exception():
            assert call.code() == grpc.StatusCode.UNAVAILABLE
        else:
            assert call.result() == cpu.stub.Lookup(lookup)


def test_a_sticky_error_at_the_start_is_a_failure(model_file, fragile):
    fault, options = fragile
    fault.write_text("failed")
    assert "a set fault" in failure_at_start(model_file, **options)


def test_a_gpu_that_hangs_fails_the_call_and_the_server_exits(serve, model_file, fragile):
    fault, options = fragile
    server = serve(model_file, "--gpu-timeout-seconds=0.5", **options)
    server.exit_status = 1
    fault.write_text("hung")
    with refused("UNAVAILABLE", "the GPU has failed", "did not finish its work within 0.5 seconds"):
        server.pool("item", [1, 2], bag_size=2)
    assert server.process.wait(PATIENCE_SECONDS) == 1


def test_a_gpu_that_fails_the_self_test_is_never_used(serve, model_file):
    wrong = {
        "binary": SIMULATED_SERVER,
        "env": {"SIMULATED_GPU_WRONG_KERNEL": "ShiftedColumnsILi4"},
    }
    reason = "failed its self-test: Lookup on rowwise_uint4 rows of width 96 differs from the CPU's"
    assert reason in failure_at_start(model_file, "--device=cuda", **wrong)
    server = serve(model_file, "--device=auto", **wrong)
    assert f"using no GPU: the GPU {reason}" in server.log
    assert server.devices() == {"item": "cpu"}
