"""Holds the messages that docs/troubleshooting.md quotes to those that the programs print."""

import re
import shutil
import socket
import zipfile

import grpc
import numpy as np
import pytest

from tests.docs.pages import ROOT, project_files, text_of
from tests.docs.shell import Shell
from tests.support.certificates import make_authority
from tests.support.server import SERVICE, Server, wait_for, write_model
from tests.support.wire import pb, stub

ROWS = np.ones((400, 4), np.float32)
TABLES = {"item": ROWS, "word": ROWS[:2], "word.keys": np.int64([5, 6])}
METADATA = {"item.pooling": "unknown", "word.key_type": "int"}

# These depend on the machine or on a race, so they are looked for in the source.
NOT_PROVOKED = [
    "the tables need … bytes of memory",
    "the NVIDIA driver is missing",
    "the GPU has failed",
    "user … may not read",
    "the models are still loading",
    "the token would … in plaintext",
    "gRPC cannot connect in this process, which was forked",
    "wait for a thread",
    "calls in flight hold",
    "wait for the disk",
    "calls wait for shards",
    "this needs … run pip install",
]


def quoted_messages():
    """What stands in backticks in the first column of each table of messages."""
    page = text_of(ROOT / "docs/troubleshooting.md")
    rows = "".join(re.findall(r"^\| Message \|.*\n((?:\|.*\n)+)", page, re.MULTILINE))
    return {quote for row in rows.splitlines() for quote in row.split("|")[1].split("`")[1::2]}


def absent_from(text, quotes):
    """In a quote, an ellipsis stands for any part of a line."""
    return [q for q in quotes if not re.search(".+".join(map(re.escape, q.split(" … "))), text)]


def write(path, tables=TABLES, metadata=METADATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_model(path, tables, metadata)


def bad_files(folder, run):
    write(folder / "typo.safetensors", {"item": ROWS}, {"items.pooling": "mean"})
    (folder / "cut.safetensors").write_bytes((folder / "other.safetensors").read_bytes()[:1000])
    (folder / "lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(folder / "checkpoint.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    for name in ["typo.safetensors", "cut.safetensors", "lfs.safetensors", "checkpoint.pt"]:
        run(f"embag-server {name}")
    run("EMBAG_STATE_DIR= embag-server shop")
    (folder / "shop/current").write_text("9")
    run("embag-server shop")


def bad_connections(folder, run):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        run(f"embag models --address 127.0.0.1:{deaf.getsockname()[1]}")
    with Server(folder / "shop", f"--reader-token-file={folder}/token") as server:
        run(f"embag-server shop --listen {server.address}")
        for options in ["", "--tls", "--token-file <(echo wrong)"]:
            run(f"embag models {options}", server)
    authority = make_authority(folder / "authority")
    misnamed = authority.issue("server", hosts=["embag.example"])
    with Server(folder / "shop", *misnamed.server_flags) as server:
        run(f"embag models --ca-file {authority.cert}", server)
    with Server(folder / "shop", "--shard=0/2") as shard:
        run("embag lookup item 1", shard)
        run(f"embag-server --route {shard.address}")


def bad_calls(folder, run):
    with Server(folder / "shop", folder / "other.safetensors", "--max-reply-bytes=16") as server:
        run("embag lookup item 1", server)
        for call in [
            "lookup item.weight 1",
            "lookup item 400",
            "lookup item 1,2",
            "lookup item cat --text",
            "lookup word cat --text",
            "gather word 0",
            "lookup item 1 --version 1",
            "lookup item 1 --version 2 --min-revision 3",
            "lookup item 1 2",
        ]:
            run(f"embag {call} --model shop", server)


def bad_updates(folder, run):
    update = "embag update item 1=1,2,3,4 --token-file token"
    admin = f"--admin-token-file={folder}/token"
    for flags in [], [admin]:
        with Server(folder / "shop", *flags) as server:
            run(update, server)
    with Server(folder / "shop", admin, f"--state-dir={folder}/state") as server:
        run(update, server)
        run(f"{update} --version 2 --if-revision 4", server)
        run(f"{update} --version 2", server)
        run("embag-server shop --state-dir state")
    run("embag-server store=shop --state-dir state")


def bad_versions(folder, run):
    write(folder / "shop/2/model.safetensors", TABLES | {"item": ROWS[:, :2]})
    run("embag check shop/2")
    delta = {"item": np.ones((1, 8), np.float32), "item.keys": np.int64([3])}
    for number in 2, 1:
        write(folder / f"shop/1/deltas/{number}.safetensors", delta, None)
        run("embag check shop/1")
    (folder / "shop/2").rename(folder / "shop/v3")
    shutil.rmtree(folder / "shop/1/deltas")
    with Server(folder / "shop", "--poll-seconds=0.05") as server:
        wait_for(lambda: server.models()[0].failures)
        run("embag models", server)


def bad_exports(folder, run):
    (folder / "items.csv").write_text('id,title,embedding\n1,a,"[1,2]"\n2,b,"[1,3]"\n')
    (folder / "twice.csv").write_text('id,embedding\n1,"[1,2]"\n1,"[1,3]"\n')
    for arguments in [
        "items.csv -o new.safetensors",
        "twice.csv -o new.safetensors",
        "other.safetensors -o new.safetensors --pooling items=mean",
        "other.safetensors -o shop/1",
        "other.safetensors -o shop/1 --delta",
    ]:
        run(f"embag-export {arguments}")


def errors_of_a_plain_grpc_client(folder):
    over_the_default_limit = {"table": "item", "ids": [0] * 300_000, "bag_size": 1}
    without_bags = {"table": "item", "ids": [0, 1], "pooling": "POOLING_SUM"}
    printed = ""
    with Server(folder / "shop") as server, grpc.insecure_channel(server.address) as channel:
        for feature in over_the_default_limit, without_bags:
            with pytest.raises(grpc.RpcError) as caught:
                stub(channel, SERVICE).Lookup(pb.LookupRequest(features=[feature]))
            printed += caught.value.details() + "\n"
    return printed


def make_models(folder):
    for version in 1, 2:
        write(folder / f"shop/{version}/model.safetensors")
    write(folder / "other.safetensors", {"item": ROWS}, None)
    (folder / "token").write_text("secret")
    return folder


def printed_by(mistakes, folder):
    printed = []
    with Shell(folder) as shell:

        def run(command, server=None):
            address = f"EMBAG_ADDRESS={server.address}" if server else ""
            printed.append(shell.run(f"{address} {command}")[1])

        mistakes(folder, run)
    return "".join(printed)


def test_the_programs_print_the_messages_that_the_page_quotes(tmp_path):
    printed = errors_of_a_plain_grpc_client(make_models(tmp_path))
    for mistakes in bad_files, bad_connections, bad_calls, bad_updates, bad_versions, bad_exports:
        printed += printed_by(mistakes, make_models(tmp_path / mistakes.__name__))
    assert absent_from(printed, quoted_messages() - set(NOT_PROVOKED)) == [], printed


def test_the_source_has_the_messages_that_are_not_provoked():
    folders = {"client", "common", "deploy", "kernels", "server"}
    source = "".join(text_of(f) for f in project_files() if f.relative_to(ROOT).parts[0] in folders)
    code = re.sub(r"^\s*(//|#).*", "", source, flags=re.MULTILINE)
    joined = re.sub(r'"\s*\n\s*f?"', "", code)  # A long string goes on in the next line.
    assert set(NOT_PROVOKED) <= quoted_messages()
    assert absent_from(joined, NOT_PROVOKED) == []
