"""Policy servers on loopback: Sinew's, and one made of `websockets` and openpi-client's packer."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from openpi_client import msgpack_numpy
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve


@contextmanager
def sinew_server(*flags: str) -> Iterator[str]:
    """Gives its URL."""
    command = [os.environ["SINEW"], "serve", "--port=0", "--threads=1", "--precision=fp32", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            url = server.stdout.readline().strip()
            assert url, "The server did not start."
            yield url
        finally:
            server.terminate()


@contextmanager
def python_server(infer: Callable[[Any], Any], **options: Any) -> Iterator[str]:
    """Gives its URL. `infer` takes a request to actions, and `options` go to `websockets`."""

    def converse(socket: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            socket.send(msgpack_numpy.packb({}))
            for message in socket:
                actions = infer(msgpack_numpy.unpackb(message))
                socket.send(msgpack_numpy.packb({"actions": actions}))

    with serve(converse, "127.0.0.1", 0, compression=None, max_size=None, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        scheme = "wss" if "ssl" in options else "ws"
        yield f"{scheme}://127.0.0.1:{server.socket.getsockname()[1]}"
