"""Shards, their replicas and a router, as child processes."""

import contextlib
import os
import signal

from tests.support.server import Server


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
        new = self._launch(shard, replica, arguments, f"--listen={old.address}")
        new.await_serving()
        self.shards[shard][replica] = new

    def _launch(self, shard, replica, arguments=None, *more):
        path = self._paths[shard]
        path = path[replica] if isinstance(path, list) else path
        arguments = arguments or (f"--shard={shard}/{len(self._paths)}", path)
        server = Server(*self._flags, *more, *arguments, wait=False, **self._options)
        return self.enter_context(server)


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
