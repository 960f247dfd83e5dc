"""The embag command."""

import itertools
import os
import pty
import re
import signal
import subprocess
import termios
import threading
import time

import grpc
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from embag.export.cli import main as embag_export
from tests.support.cluster import hung
from tests.support.command import BRIEFLY, array_of, failure_of, output_of
from tests.support.contents import unpack
from tests.support.fakes import fake_server, proxy_to
from tests.support.models import metadata_of
from tests.support.server import HEALTH_SERVICE, PATIENCE_SECONDS, SERVER, SERVICE, wait_for
from tests.support.wire import ROOT, pb

TABLE = np.random.default_rng(0).standard_normal((6, 3)).astype(np.float32)
CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture
def server(serve_tables, embag):
    odd = np.array([[np.nan, np.inf, -np.inf]], np.float32)
    tables = {"item": TABLE, "cube": CUBE, "odd\x1b[2J\n": odd}
    metadata = {"item.padding_id": "5"}
    return serve_tables(tables, f"--listen={embag.address}", "--device=cpu", metadata=metadata)


def test_help_and_version_need_no_server(embag):
    assert "127.0.0.1:50051" in embag("--help")
    assert embag("help") == embag("--help")
    assert "mean_by_count" in embag("lookup", "--help")
    assert embag("help", "lookup") == embag("lookup", "--help")


def test_all_three_programs_print_the_projects_version(embag, capsys):
    version = re.search(r"project\(embag VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert embag("--version") == f"embag {version}\n"
    assert subprocess.check_output([SERVER, "--version"], text=True) == f"embag-server {version}\n"
    with pytest.raises(SystemExit, match="0"):
        embag_export(["--version"])
    assert capsys.readouterr().out == f"embag-export {version}\n"


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("", "name a command"),
        ("lookpu item 1", 'no command "lookpu"; did you mean lookup?'),
        ("help serve", 'no command "serve"; `embag help` lists them'),
        ("lookup item 1 --poolng mean", 'no option "--poolng"; did you mean --pooling?'),
        ("lookup item -json 1", "did you mean --json?"),
        ("--adress=here models", "did you mean --address?"),
        ("models --token x", "did you mean --token-file?"),
        ("gather item 1 --frobnicate", "`embag help gather` lists them"),
        ("gather item 1 --pooling mean", "--pooling must follow one of these commands: lookup, b"),
        ("--version 3 lookup item 1", "--version must follow"),
        ("models --version 3", "--version must follow"),
        ("bench --version", "--version"),
        ("lookup item --padding-id= 1 2", '--padding-id: "" is not an integer'),
        ("--token-file= models", "--token-file: it is empty"),
        ("bench --write-requests=", "--write-requests: it is empty"),
        ("bench --requests 5", "--write-requests"),
        ("bench --traffic t.json --table item", "excludes"),
        ("lookup item cat,dog", '"cat" is not an integer; for text keys, add --text'),
        ("update item --erase cat", "add --text"),
        (f"gather item {2**64 - 1}", "is not an integer"),
        (f"gather-nd item 0,{2**64 - 1}", "is not an integer"),
        ("lookup item", "bags is required"),
        (f"lookup item 1,{2**64}", f'"{2**64}" is not an integer from'),
        ("lookup item 1,,2", '"1,,2" is not a list'),
        ("lookup item [1,2]", "without brackets"),
        ("lookup item 1 --pooling avg", "sum, mean"),
        ("lookup item 1 --output-dtype int8", "float32, float16"),
        ("lookup item 1 --version -1", "--version"),
        ("gather item 1 --axis 4294967296", "--axis"),
        ("gather item 1 --scalar --shape 1", "excludes"),
        ("reduce item sum,median", '"median"'),
        ("update item 1,2", '"1,2" is not a row'),
        ("update item 1=2,3 4=5", "a row of 2 values"),
        ("update item cat=1", '"cat" is not an integer; for text keys, add --text'),
        ("update item --rows-file x.npy", "--ids-file"),
        ("models --timeout 0", "--timeout"),
        ("health --wait inf", "--wait"),
        ("bench --rate nan", "--rate"),
        ("bench --batch 0", "--batch"),
        ("bench --zipf 1", "--zipf"),
        ("bench --concurrency 0", "--concurrency"),
        ("synth x.safetensors", "--max-rows is required"),
        ("synth x.safetensors --max-rows 0", "--max-rows"),
    ],
)
def test_a_bad_argument_is_named(embag, tmp_path, arguments, phrase):
    assert phrase in embag.error(*arguments.split(), status=2, cwd=tmp_path)


@pytest.mark.parametrize(
    "name", ["ADDRESS", "TOKEN_FILE", "CA_FILE", "CERT_FILE", "KEY_FILE", "SERVER_NAME"]
)
def test_an_empty_variable_is_not_taken_for_an_unset_one(embag, name):
    embag.env = {f"EMBAG_{name}": ""}
    assert f"EMBAG_{name}: it is empty" in embag.error("health", status=2)


def test_an_absent_server_is_named(embag):
    assert f'UNAVAILABLE: "{embag.address}"' in embag.error("models")


def test_the_address_flag_beats_the_environment_before_or_after_the_command(
    embag, serve, model_file
):
    serve(f"--listen={embag.address}2", model_file)
    flag = f"--address={embag.address}2"
    embag.address = ""
    assert embag(flag, "health") == embag("health", flag) == "SERVING\n"
    assert embag.array("lookup", "item", "1", flag, "2").tolist() == [[2, 3], [4, 5]]


def test_models_are_listed_with_their_names_escaped(embag, server):
    text = embag("models")
    assert re.search(r"item +\[6, 3\] +float32 .* cpu +padding_id=5\n", text)
    assert r"odd\x1b[2J\n" in text
    [model] = embag.json("models")["models"]
    assert model["fingerprint"] == server.models()[0].fingerprint
    assert [table["name"] for table in model["tables"]] == ["cube", "item", "odd\x1b[2J\n"]
    assert [table["padding_id"] for table in model["tables"]] == [None, 5, None]


def test_lookup_prints_a_line_for_each_bag(embag, serve, model_file):
    serve(f"--listen={embag.address}", model_file)
    assert embag("lookup", "item", "1,2,3", "-", "-1,0", "--on-missing=skip") == (
        "item: float32 [3, 2], version 1, 1 missing\n  [0]  12  15\n  [1]  0   0\n  [2]  0   1\n"
    )


def test_lookup_passes_every_option_and_its_json_keeps_every_bit(embag, server):
    flags = "--pooling sqrtn --weights -0.5,2,1,3,4 --padding-id -1 --on-missing skip --normalize"
    flags += " --output-dtype float16 --model model --version 1"
    fields = {"lengths": [3, 2], "weights": [-0.5, 2, 1, 3, 4], "normalize": True}
    fields |= {"pooling": "POOLING_SQRTN", "padding_id": -1, "on_missing": "ON_MISSING_SKIP"}
    reply = embag.json("lookup", "item", "5,-1,2", "-7,3", *flags.split())
    expected = server.pool("item", [5, -1, 2, -7, 3], "DATA_TYPE_FLOAT16", **fields)
    assert_same(array_of(reply["output"]), expected)
    assert reply["missing"] == 1
    rows = embag.json("lookup", "item", "0,1", "--pooling=none")["output"]["values"]
    assert rows == TABLE[:2].tolist()


def test_an_unknown_pooling_is_shown_and_guessed_only_by_bench(embag, serve_tables):
    serve_tables({"item": TABLE}, f"--listen={embag.address}", metadata={"item.pooling": "unknown"})
    assert "pooling=unknown\n" in embag("models")
    [table] = embag.json("models")["models"][0]["tables"]
    assert (table["pooling"], table["pooling_unknown"]) == (None, True)
    assert "--pooling" in embag.error("lookup", "item", "1,2")
    assert_same(embag.array("lookup", "item", "1", "2"), TABLE[[1, 2]])
    assert_same(embag.array("lookup", "item", "1,2", "--pooling=max")[0], TABLE[[1, 2]].max(0))
    assert embag.json("bench", "--batch=2", *BRIEFLY)["succeeded"] > 0


def test_json_stays_valid_with_nan_and_infinity(embag, server):
    values = embag.json("lookup", "odd\x1b[2J\n", "0")["output"]["values"]
    assert values == [["NaN", "Infinity", "-Infinity"]]


def test_a_refusal_shows_the_servers_code_and_message(embag, server):
    assert re.search("OUT_OF_RANGE: .*item.*600", embag.error("lookup", "item", "1,600"))
    assert "NOT_FOUND" in embag.error("lookup", "item", "1", "--model=other")
    assert "77" in embag.error("lookup", "item", "1", "--version=77")
    assert "not UTF-8" in embag.error("lookup", b"\xff", "1")


def test_output_that_cannot_be_written_is_an_error(embag, server, model_file):
    with model_file.open() as read_only:
        assert "cannot print" in embag.error("models", stdout=read_only)


def test_gather_takes_a_list_a_shape_or_a_scalar(embag, server):
    assert_same(embag.array("gather", "item", "-1,0"), TABLE[[-1, 0]])
    shaped = embag.array("gather", "cube", "0,1,2,3", "--shape=2,2", "--axis", "-1")
    assert_same(shaped, CUBE.take([[0, 1], [2, 3]], -1))
    assert_same(embag.array("gather", "cube", "1", "--scalar"), CUBE[1])


def test_gather_nd_takes_an_argument_for_each_coordinate(embag, server):
    assert_same(embag.array("gather-nd", "cube", "0,1", "-1,2"), CUBE[[0, -1], [1, 2]])
    assert_same(embag.array("gather-nd", "cube", "2", "0", "--batch-dims=1"), CUBE[[0, 1], [2, 0]])
    element = embag("gather-nd", "cube", "1,2,3", "--shape=3")
    assert element == "cube: int32 [], version 1\n  23\n"
    assert "equally long" in embag.error("gather-nd", "cube", "0,1", "1")


def test_reduce_names_each_result(embag, server):
    outputs = embag.json("reduce", "item", "max,min", "--rows=4,1", "--axis=0")["outputs"]
    assert_same(array_of(outputs["max"]), TABLE[[4, 1]].max(0))
    assert_same(array_of(outputs["min"]), TABLE[[4, 1]].min(0))
    assert embag("reduce", "cube", "sum").startswith("sum: int64 [2, 3], version 1\n  [0]  6   22")


def test_health_asks_for_a_service_by_name(embag, server):
    assert embag("health", "--service", SERVICE) == "SERVING\n"
    assert 'no service "absent"' in embag.error("health", "--service=absent")


def test_health_prints_json_whatever_the_answer(embag, serve, model_file):
    out, _ = failure_of(embag.start("health", "--json"))
    assert out == '{"status": "UNKNOWN"}\n'
    serve(f"--listen={embag.address}", model_file)
    assert embag.json("health") == {"status": "SERVING"}
    out, _ = failure_of(embag.start("health", "--json", "--service=absent"))
    assert out == '{"status": "SERVICE_UNKNOWN"}\n'


def test_health_waits_for_a_server_that_starts_later(embag, serve, model_file):
    waiting = embag.start("health", f"--wait={PATIENCE_SECONDS}")
    assert "No such file" in embag.error("health", "--wait=0.1")
    serve(f"--listen={embag.address}", model_file)
    assert output_of(waiting) == "SERVING\n"


def test_not_serving_is_a_failure_and_a_servers_message_is_escaped(embag):
    # The real server is NOT_SERVING only in passing, and escapes its own messages.
    def check(request, context):
        if request:
            context.abort(grpc.StatusCode.INTERNAL, "two\nlines")
        return pb.HealthCheckResponse(status="NOT_SERVING").SerializeToString()

    with fake_server(HEALTH_SERVICE, Check=check) as embag.address:
        # On a busy machine, the last try of so short a wait may time out instead.
        wait_for(lambda: "NOT_SERVING" in embag.error("health", "--wait=0.1"))
        assert failure_of(embag.start("health", "--json"))[0] == '{"status": "NOT_SERVING"}\n'
        assert r"INTERNAL: two\nlines" in embag.error("health", "--service=any")


def synth(embag, path, *flags):
    embag("synth", path, *flags)
    return load_file(path)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "int8", "uint8"])
def test_synth_writes_the_workloads_tables(embag, tmp_path, dtype):
    path = tmp_path / "m.safetensors"
    tables = synth(embag, path, "--max-rows=50", f"--dtype={dtype}")
    assert sorted(tables) == [f"table_{i:02}" for i in range(26)]
    assert [len(tables[f"table_{i:02}"]) for i in (0, 5, 12, 25)] == [50, 3, 10, 36]
    table = tables["table_00"]
    assert (table.dtype, table.shape) == (getattr(torch, dtype), (50, 128))
    bound = 1 if table.is_floating_point() else 100
    assert 0.9 * bound < table.double().abs().max() <= bound
    assert list(tmp_path.iterdir()) == [path]


def test_synth_follows_its_seed_and_a_higher_cap_only_adds_rows(embag, tmp_path):
    def first_table(name, *flags):
        return synth(embag, tmp_path / f"{name}.safetensors", *flags)["table_00"]

    long = first_table("long", "--max-rows=600", "--seed=1")
    assert len(long.unique(dim=0)) == 600
    assert torch.equal(first_table("short", "--max-rows=9", "--seed=1"), long[:9])
    assert not torch.equal(first_table("other", "--max-rows=9", f"--seed={2**32 + 1}"), long[:9])


@pytest.mark.parametrize("bits", [8, 4, 2])
def test_synth_packs_rows_as_pytorch_reads_them(embag, serve, tmp_path, bits):
    path = tmp_path / "m.safetensors"
    flags = "--max-rows=4", "--width=13", f"--encoding=rowwise_uint{bits}"
    packed = synth(embag, path, *flags)["table_00"]
    assert metadata_of(path)["table_00.encoding"] == f"rowwise_uint{bits}"
    rows = unpack(bits, packed)[:, :13]
    assert 0.4 < np.abs(rows).max() < 1.01
    serve(f"--listen={embag.address}", path)
    np.testing.assert_allclose(embag.array("gather", "table_00", "0,1,2,3"), rows, atol=1e-6)


def test_a_synth_that_fails_keeps_the_old_file_and_leaves_no_other(embag, tmp_path):
    path = tmp_path / "m.safetensors"
    embag("synth", path, "--max-rows=1")
    old = path.read_bytes()
    small = "--max-rows=50"
    limited = {"launcher": ["prlimit", "--fsize=100000"], "restore_signals": False}
    assert "too large" in embag.error("synth", path, small, **limited)
    huge = "--max-rows=40000000", "--width=1000000"
    assert "its disk has" in embag.error("synth", path, *huge, **limited)
    assert "--dtype" in embag.error(
        "synth", path, small, "--dtype=int8", "--encoding=rowwise_uint4"
    )
    assert "end in .safetensors" in embag.error("synth", tmp_path / "m.bin", small)
    assert "No such file" in embag.error("synth", tmp_path / "absent/m.safetensors", small)

    writing = embag.start("synth", path, "--max-rows=40000000", "--width=1", "--dtype=int8")
    wait_for(lambda: list(tmp_path.glob("*.partial")))
    writing.send_signal(signal.SIGINT)
    assert "interrupted" in failure_of(writing)[1]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == old


@pytest.mark.parametrize(
    "flags", ["--seed=0", "--seed=7 --dtype=bfloat16", "--encoding=rowwise_uint4 --width=13"]
)
def test_synth_replaces_its_own_file(embag, tmp_path, flags):
    path = tmp_path / "m.safetensors"
    path.touch()
    embag("synth", path, "--max-rows=20", *flags.split())
    assert len(synth(embag, path, "--max-rows=5", "--seed=1")["table_00"]) == 5


@pytest.mark.parametrize("kind", ["trained", "trained from synth", "longer", "text", "link"])
def test_synth_replaces_no_other_file(embag, tmp_path, kind):
    path = tmp_path / "m.safetensors"
    embag("synth", path, "--max-rows=5")
    own = path.read_bytes()
    if kind == "trained":
        save_file({"item": torch.ones(2, 2)}, path)
    elif kind == "link":
        path.symlink_to(path.rename(tmp_path / "target"))
    else:
        changed = own[:-1] + bytes([own[-1] ^ 1])
        path.write_bytes({"longer": own + b"\0", "text": b"notes"}.get(kind, changed))
    before = path.read_bytes(), path.lstat().st_ino
    assert "remove it or choose another name" in embag.error("synth", path, "--max-rows=5")
    assert (path.read_bytes(), path.lstat().st_ino) == before


def test_synth_keeps_a_file_that_appears_while_it_writes(embag, tmp_path):
    path = tmp_path / "m.safetensors"
    screen, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)  # It waits when it first shows its progress.
    writing = embag.start("synth", path, "--max-rows=5", stderr=terminal)
    wait_for(lambda: list(tmp_path.glob("*.partial")))
    path.write_text("trained")
    termios.tcflow(terminal, termios.TCOON)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(screen, 4096)
    writing.communicate(timeout=PATIENCE_SECONDS)
    os.close(screen)
    os.close(terminal)
    assert re.search(rb"\rwriting 100%.*embag: ALREADY_EXISTS", shown)
    assert (writing.returncode, path.read_text()) == (1, "trained")
    assert list(tmp_path.iterdir()) == [path]


def test_bench_counts_what_the_server_counts(embag, serve, tmp_path):
    path = tmp_path / "m.safetensors"
    embag("synth", path, "--max-rows=100", "--width=4")
    server = serve(f"--listen={embag.address}", path)
    report = embag.json("bench", "--batch=3", "--connections=2", "--duration=1", "--warm-up=0")
    assert (report["ids_per_call"], report["failed"]) == (3 * 214, {})
    calls = report["succeeded"] + 2  # Each connection is tried first.
    assert server.metric("embag_table_ids_total", table="table_20") == calls * 3 * 100
    assert report["calls_per_second"] == pytest.approx(report["succeeded"] / report["seconds"])
    latency = report["latency_ms"]
    assert report["versions"] == {"1": report["succeeded"]}
    assert report["cpu_seconds"] > 0
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p99.9"] <= latency["max"]


@pytest.mark.parametrize("way", [(), ("--stream", "--concurrency=2")], ids=["unary", "streamed"])
def test_bench_at_a_fixed_rate_makes_exactly_the_calls_that_are_due(embag, server, way):
    flags = "--rate=100", "--table=item", "--bag-size=2", "--batch=5", "--zipf=1.1", *way
    report = embag.json("bench", *flags, "--duration=0.2", "--warm-up=0.1")
    assert (report["succeeded"], report["ids_per_call"]) == (20, 10)
    method = "LookupStream" if way else "Lookup"
    assert server.answered(method) > 30


def test_bench_receives_every_call_that_it_has_sent_ahead_on_a_stream(embag, server):
    before = server.answered("LookupStream")
    flags = "--stream", "--concurrency=7", "--connections=2", "--duration=0.1", "--warm-up=0"
    succeeded = embag.json("bench", "--table=item", *flags)["succeeded"]
    after = server.answered("LookupStream")
    assert after - before == succeeded + 2  # And a trial on each stream.


def test_bench_stops_at_once_if_its_requests_are_refused(embag, serve, model_file):
    serve(f"--listen={embag.address}", "--max-reply-bytes=100", model_file)
    assert "RESOURCE_EXHAUSTED" in embag.error("bench", "--duration=1000")


def test_health_gives_up_on_a_hung_server(embag, server):
    with hung(server):
        assert "no answer from" in embag.error("health", "--timeout=0.1")


# 20 calls, one at a time, after one trial call.
TWENTY_CALLS = (
    "bench",
    "--rate=100",
    "--duration=0.2",
    "--warm-up=0",
    "--concurrency=1",
    "--connections=1",
)


def test_a_stall_shows_in_every_call_that_it_holds_back(embag, server):
    stalls = iter([0, 0.7])
    with proxy_to(server, Lookup=lambda _: time.sleep(next(stalls, 0))) as embag.address:
        printed = embag(*TWENTY_CALLS)
    # Counted from when they were sent, all calls but one would be fast.
    assert float(re.search(r"p50 (\S+) ms", printed)[1]) > 500


def test_bench_counts_failures_by_status_and_fails(embag, server):
    calls, ended = itertools.count(), threading.Event()
    with proxy_to(server, Lookup=lambda _: next(calls) and ended.wait()) as embag.address:
        try:
            out, err = failure_of(embag.start(*TWENTY_CALLS, "--timeout=2"))
        finally:
            ended.set()
    assert re.search(r"failed +20 DEADLINE_EXCEEDED", out)
    assert "20 of 20 calls failed" in err
