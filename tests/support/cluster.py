"""Shards, their replicas and a router, as child processes."""

import contextlib
import os
import random
import signal
from ipaddress import IPv4Address

from tests.support.server import ON_GPU, Server


class Cluster(contextlib.ExitStack):
    """Its servers stop when this context is left."""

    def start(self, *paths, replicas=1, flags=(), router_flags=(), **options):
        """Starts shard i on paths[i], or its replica r on paths[i][r], and then a router.

        `flags` go to all of them, and `options` to each shard's Server.
        """
        self._paths, self._flags, self._options = paths, flags, options
        self.shards = [[self._launch(i, r) for r in range(replicas)] for i in range(len(paths))]
        for server in self.replicas:
            server.await_serving()
        self.router = self.enter_context(Server(*self.routes, *flags, *router_flags))
        return self

    @property
    def replicas(self):
        return [server for replicas in self.shards for server in replicas]

    @property
    def routes(self):
        return [f"--route=ipv4:{','.join(s.address for s in replicas)}" for replicas in self.shards]

    def replace(self, shard, replica=0, arguments=None):
        """Stops a replica, and starts another at its address: the same, or one with `arguments`."""
        old = self.shards[shard][replica]
        old.stop()
        new = self._launch(shard, replica, arguments, old.address)
        new.await_serving()
        self.shards[shard][replica] = new

    def _launch(self, shard, replica, arguments=None, address=None):
        path = self._paths[shard]
        path = path[replica] if isinstance(path, list) else path
        arguments = arguments or (f"--shard={shard}/{len(self._paths)}", path)
        # On a loopback address of its own, no other test can take its port during a restart.
        host = IPv4Address("127.1.0.0") + random.SystemRandom().randrange(1 << 23)
        listen = f"--listen={address or f'{host}:0'}"
        server = Server(listen, *self._flags, *arguments, wait=False, **self._options)
        return self.enter_context(server)


@contextlib.contextmanager
def serving_on(kind, path):
    """Yields a server of the model: on the "cpu", on the "gpu", or a "router" over two shards."""
    with Cluster() as cluster:
        if kind == "router":
            yield cluster.start(path, path).router
        else:
            yield cluster.enter_context(Server(path, **(ON_GPU if kind == "gpu" else {})))


def kill(server):
    server.exit_status = -signal.SIGKILL
    server.process.kill()
    server.process.wait()


@contextlib.contextmanager
def hung(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(server.process.pid, os.WUNTRACED)
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)
