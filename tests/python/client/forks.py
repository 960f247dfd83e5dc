"""Programs that fork, each run in a process of its own by test_fork.py: forks.py NAME ADDRESS."""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import embag

embag._fork._PATIENCE_SECONDS = 60  # The machine may be busy.


def request(row):
    return [embag.Feature("int32", [[row]])]  # Each row holds its own number.


def read(source, row):
    for _ in range(20):
        assert source.lookup(request(row)).embeddings[0] == row


async def read_async(source, row):
    for _ in range(20):
        assert (await source.lookup(request(row))).embeddings[0] == row


def fork(work):
    """Returns a function that waits for the child, which prints its outcome and exits as usual."""
    if pid := os.fork():
        return lambda: os.waitpid(pid, 0)[1] == 0 or sys.exit("the child failed")
    try:
        work()
        print("works", flush=True)
    except embag.FailedPreconditionError as error:
        print(error, flush=True)
    sys.exit()


def both_sides(address):
    client = embag.Client(address, timeout=60)
    stream = client.lookup_stream()

    def use(row):
        read(client, row)
        read(stream, row)

    def child_and_grandchild():
        use(2)
        fork(lambda: use(3))()
        use(2)
        stream.close()
        client.close()

    use(0)
    waits = [fork(lambda: use(1)), fork(child_and_grandchild), fork(client.close)]
    use(0)
    for wait in waits:
        wait()
    use(0)


def busy_threads(address):
    client = embag.Client(address, timeout=60, retries=0)
    sources, done, started = [client, client.lookup_stream()], [], threading.Barrier(3)

    def keep_reading(source):
        read(source, 0)
        started.wait()
        while not done:
            read(source, 0)

    threads = ThreadPoolExecutor()
    readers = [threads.submit(keep_reading, source) for source in sources]
    started.wait()
    for _ in range(3):
        fork(lambda: [read(source, 1) for source in sources])()
    done.append(True)
    for reader in readers:
        reader.result()


def merging_threads(address):
    """The child must not queue behind a call of the parent's threads, which it does not have."""
    client = embag.Client(address, timeout=60, merge_lookups=True)
    done, started = [], threading.Barrier(5)

    def keep_reading(row):
        read(client, row)
        started.wait()
        while not done:
            read(client, row)

    threads = ThreadPoolExecutor(4)
    readers = [threads.submit(keep_reading, row) for row in range(4)]
    started.wait()
    for _ in range(2):
        fork(lambda: read(client, 5))()
    done.append(True)
    for reader in readers:
        reader.result()


def after_asyncio_run(address):
    client = embag.AsyncClient(address, timeout=60)
    stream = client.lookup_stream()

    async def use(row):
        await read_async(client, row)
        await read_async(stream, row)

    asyncio.run(use(0))
    wait = fork(lambda: asyncio.run(use(1)))
    asyncio.run(use(0))
    wait()


def slow_poller(address):
    """On a busy machine, grpc.aio's thread is still ending when the program forks."""
    run = threading.Thread.run

    def run_and_linger(thread):
        run(thread)
        time.sleep(0.3)

    threading.Thread.run = run_and_linger
    after_asyncio_run(address)


def open_async_client(address):
    client, loop = embag.AsyncClient(address, timeout=60), asyncio.new_event_loop()
    loop.run_until_complete(read_async(client, 0))
    fork(lambda: asyncio.run(read_async(client, 1)))()
    fork(lambda: read(embag.Client(address), 1))()
    loop.run_until_complete(read_async(client, 0))
    loop.run_until_complete(client.close())


def long_call(address):
    """A line on stdin says that the call has arrived. The server answers after the fork."""
    embag._fork._PATIENCE_SECONDS = 0.01
    client = embag.Client(address, timeout=60, retries=0)
    call = ThreadPoolExecutor().submit(client.lookup, request(0))
    input()
    fork(lambda: read(client, 1))()
    print("forked", flush=True)
    assert call.result().version == 7


def one_call(address):
    client = embag.Client(address, timeout=60)
    fork(lambda: read(client, 1))()
    read(client, 0)
    fork(lambda: read(client, 1))()
    read(client, 0)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
