"""A model whose rows tell their version, and callers that keep reading it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.models import item
from tests.support.server import wait_for
from tests.support.wire import pb, to_array

ROWS = 6
ALL_ROWS = pb.LookupRequest(features=[{"table": "item", "ids": range(ROWS), "bag_size": ROWS}])


def filled(value):
    return item(value, ROWS)


def read(router, version=0, **options):
    """Returns the reply, once it is seen that every row had the value of its version."""
    reply = router.stub.Lookup(
        pb.LookupRequest(features=ALL_ROWS.features, version=version), **options
    )
    assert to_array(reply.embeddings[0]).tolist() == [[ROWS * reply.version] * 2]
    return reply


@contextlib.contextmanager
def under_load(router):
    """Yields the versions that the calls have read. A call that fails, fails the test."""
    versions = []
    done = threading.Event()

    def call():
        while not done.is_set():
            versions.append(read(router).version)

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call) for _ in range(3)]

        def wait_for_version(version):
            seen = len(versions)
            wait_for(lambda: versions[seen:].count(version) > 20 or any(c.done() for c in callers))

        try:
            yield wait_for_version
        finally:
            done.set()
        for caller in callers:
            caller.result()
