"""Call metadata, and OpenTelemetry's own instrumentation of gRPC."""

import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.grpc import GrpcAioInstrumentorClient, GrpcInstrumentorClient
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import embag
from tests.python.client.shop import ITEM
from tests.support.fakes import fake_server
from tests.support.server import Server

ROW = [embag.Feature("item", [[1]])]
NO_ROW = [embag.Feature("item", [[-1]])]


@pytest.fixture
def logged(shop_file):
    with Server("--log-level=debug", shop_file) as server:
        yield server


@pytest.fixture(scope="module")
def provider():
    trace.set_tracer_provider(TracerProvider())  # The blocking instrumentation uses no other.
    return trace.get_tracer_provider()


@pytest.fixture
def tracing(provider):
    """A tracer, and the exporter that gets its spans and those of gRPC."""
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instruments = [GrpcInstrumentorClient(), GrpcAioInstrumentorClient()]
    for instrument in instruments:
        instrument.instrument()
    yield provider.get_tracer("test"), exporter
    for instrument in instruments:
        instrument.uninstrument()


def test_opentelemetry_traces_calls_and_streams_into_the_log(either_kind, logged, tracing):
    tracer, exporter = tracing
    with either_kind(logged.address) as client, tracer.start_as_current_span("rank") as parent:
        assert (client.lookup(ROW, metadata={"arm": "b"}).embeddings[0] == ITEM[1]).all()
        with pytest.raises(embag.OutOfRangeError, match="-1"):
            client.lookup(NO_ROW)
        with client.lookup_stream() as stream:
            stream.lookup(ROW)
            with pytest.raises(embag.OutOfRangeError):
                stream.lookup(NO_ROW)
            assert (stream.lookup(ROW).embeddings[0] == ITEM[1]).all()
    trace_id = f"{parent.get_span_context().trace_id:032x}"
    spans = [span for span in exporter.get_finished_spans() if span.name.endswith("/Lookup")]
    assert [span.status.is_ok for span in spans] == [True, False, False]
    for span in spans:
        logged.wait_for_log(
            f"method=Lookup .* traceparent=00-{trace_id}-{span.context.span_id:016x}-"
        )
    logged.wait_for_log(f"method=LookupStream code=OK .* traceparent=00-{trace_id}-")


def test_metadata_goes_beside_the_token_also_from_a_stream(either_kind):
    seen = []

    def lookup(request, context):
        seen.append(dict(context.invocation_metadata()))
        return b""

    with fake_server(Lookup=lookup) as address, either_kind(address, token="t") as client:
        client.lookup(ROW, metadata={"X-Arm": "b", "raw-bin": b"\0"})
        with client.lookup_stream() as stream:
            stream.lookup(ROW, metadata=[("x-arm", "c")])
    assert {"authorization": "Bearer t", "x-arm": "b", "raw-bin": b"\0"}.items() < seen[0].items()
    assert seen[1]["x-arm"] == "c"


@pytest.mark.parametrize(
    "metadata",
    [
        {"a b": "secret"},
        {"grpc-timeout": "secret"},
        {"Authorization": "secret"},
        {"a": "secret\n"},
        {"a": 1},
        {"a-bin": "secret"},
        {1: "secret"},
        "secret",
    ],
)
def test_unfit_metadata_is_refused_without_its_value(client, metadata):
    with pytest.raises(embag.InvalidArgumentError, match="metadata") as caught:
        client.list_models(metadata=metadata)
    assert "secret" not in str(caught.value)
