"""gRPC servers in the test's own process, for what the real server does not do on demand."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.server import PATIENCE_SECONDS, SERVICE


@contextlib.contextmanager
def serving(*handlers):
    """Yields the address of a server with these generic handlers."""
    with ThreadPoolExecutor(128) as threads:
        server = grpc.server(threads, handlers)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def fake_server(service=SERVICE, **methods):
    """A context that gives its address. The methods take and return bytes."""
    handlers = {
        name: grpc.stream_stream_rpc_method_handler(method)
        if name == "LookupStream"
        else grpc.unary_unary_rpc_method_handler(method)
        for name, method in methods.items()
    }
    return serving(grpc.method_handlers_generic_handler(service, handlers))


def proxy_to(server, **hooks):
    """A context that gives the address of a proxy for unary calls to a real server.

    With Lookup=hook, it calls hook(context) before it passes each Lookup on.
    """

    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            def forward(request, context):
                if hook := hooks.get(call.method.rpartition("/")[2]):
                    hook(context)
                return server.channel.unary_unary(call.method)(request)

            return grpc.unary_unary_rpc_method_handler(forward)

    return serving(Handler())


@contextlib.contextmanager
def slow_link_to(target):
    """Gives the address of a relay for one connection to (host, port), and a function.

    After that function is called, the server's bytes wait until the caller has sent some.
    """
    flowing = threading.Event()
    flowing.set()

    def copy(source, to, before_send, after_send):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                before_send()
                to.sendall(data)
                after_send()
        after_send()
        with contextlib.suppress(OSError):
            to.shutdown(socket.SHUT_RDWR)

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection(target) as far:
            threads.submit(copy, far, near, flowing.wait, lambda: None)
            copy(near, far, lambda: None, flowing.set)

    with ThreadPoolExecutor(2) as threads, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        threads.submit(relay, listener)
        yield f"127.0.0.1:{listener.getsockname()[1]}", flowing.clear
