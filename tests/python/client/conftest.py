import asyncio

import pytest

import embag
from tests.python.client.shop import METADATA, TENSORS
from tests.support.server import PATIENCE_SECONDS, Server, write_model


class Blocking:
    """An asynchronous client or stream behind the blocking interface, so one test covers both."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __getattr__(self, name):
        method = getattr(self._inner, name)
        return lambda *args, **kwargs: self._loop.run_until_complete(method(*args, **kwargs))

    def __enter__(self):
        self._loop.run_until_complete(self._inner.__aenter__())
        return self

    def __exit__(self, *exception):
        self._loop.run_until_complete(self._inner.__aexit__(*exception))


class Awaited(Blocking):
    def __init__(self, *arguments, **settings):
        client = embag.AsyncClient(*arguments, **settings)  # Outside any loop, on purpose.
        super().__init__(client, asyncio.new_event_loop())

    def lookup_stream(self):
        return Blocking(self._inner.lookup_stream(), self._loop)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._loop.close()


@pytest.fixture(scope="session")
def shop_file(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "shop.safetensors", TENSORS, METADATA)


@pytest.fixture(scope="session")
def shop(shop_file):
    with Server(shop_file) as server:
        yield server


@pytest.fixture(scope="session")
def client(shop):
    with embag.Client(shop.address, timeout=PATIENCE_SECONDS) as client:
        yield client


@pytest.fixture
def closed():
    """A closed client: a call whose arguments pass the checks raises FailedPreconditionError."""
    with embag.Client() as client:
        return client


@pytest.fixture(params=[embag.Client, Awaited], ids=["blocking", "asyncio"])
def either_kind(request):
    return request.param


@pytest.fixture
def either_client(either_kind, shop):
    with either_kind(shop.address, timeout=PATIENCE_SECONDS) as client:
        yield client
