"""What the server adds to a request with two cameras, around a policy that takes no time.

As a script it times any servers of openpi's protocol on this machine: `serve_rows.py PORT...`.
"""

import argparse
import asyncio
import base64
import contextlib
import functools
import multiprocessing
import os
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import json_numpy
import numpy as np
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from harness import SINEW, Row

LOOPBACK = "127.0.0.1"
WARMUP, REQUESTS = 50, 1000
# A robot does not ask back to back, and a thread that has slept is slower to answer.
PAUSE_S = 0.005

PIXELS = np.random.default_rng(0).integers(256, size=(2, 224, 224, 3), dtype=np.uint8)
OBSERVATION = {
    "observation/image": PIXELS[0],
    "observation/wrist_image": PIXELS[1],
    "observation/state": np.zeros(8),
    "prompt": "put the bowl on the plate",
}
REPLY = {"actions": np.zeros((10, 7), np.float32)}
REQUEST_FRAME = Frame(Opcode.BINARY, msgpack_numpy.packb(OBSERVATION)).serialize(mask=True)

Call = Callable[[], object]


def read_frame(connection: socket.socket) -> bytes:
    kind, size = connection.recv(2, socket.MSG_WAITALL)
    if size == 126:
        (size,) = struct.unpack(">H", connection.recv(2, socket.MSG_WAITALL))
    payload = connection.recv(size, socket.MSG_WAITALL)
    if kind & 15 == Opcode.PING:
        connection.sendall(Frame(Opcode.PONG, payload).serialize(mask=True))
        return read_frame(connection)
    if kind & 15 != Opcode.BINARY:
        sys.exit(f"error: the server answered {payload!r}")
    return payload


def ready_made_call(port: int) -> Call:
    """Sends a frame that was packed beforehand, so that no client's work is in the time."""
    connection = socket.create_connection((LOOPBACK, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(
        f"GET / HTTP/1.1\r\nHost: {LOOPBACK}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
        "Sec-WebSocket-Version: 13\r\n\r\n".encode()
    )
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += connection.recv(1) or sys.exit("error: the server hung up.")
    read_frame(connection)

    def call() -> bytes:
        connection.sendall(REQUEST_FRAME)
        return read_frame(connection)

    return call


def ready_made_post(port: int) -> Call:
    connection = socket.create_connection((LOOPBACK, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    body = json_numpy.dumps(OBSERVATION)
    request = f"POST /act HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    def call() -> None:
        connection.sendall(request)
        reply = b""
        while not reply.endswith(b"}"):
            reply += connection.recv(65536) or sys.exit("error: the server hung up.")
        if b"__numpy__" not in reply:
            sys.exit(f"error: the server answered {reply!r}")

    return call


def client_call(port: int) -> Call:
    return functools.partial(WebsocketClientPolicy(LOOPBACK, port).infer, OBSERVATION)


def percentiles(calls: list[Call]) -> list[tuple[float, float]]:
    """Each call's median and 99th percentile in ms. They take turns, to share any disturbance."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(WARMUP + REQUESTS):
        for call, own in zip(calls, times, strict=True):
            time.sleep(PAUSE_S)
            began = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - began))
    cuts = [statistics.quantiles(own[WARMUP:], n=100) for own in times]
    return [(own[49], own[98]) for own in cuts]


def bare_server(listener: socket.socket) -> None:
    """Takes a request's bytes and sends a reply's, without looking at either."""
    connection, _ = listener.accept()
    reply = Frame(Opcode.BINARY, msgpack_numpy.packb(REPLY)).serialize(mask=False)
    request = bytearray(len(REQUEST_FRAME))
    connection.recv_into(request)
    connection.sendall(b"\r\n\r\n" + reply)
    while connection.recv_into(request, 0, socket.MSG_WAITALL):
        connection.sendall(reply)


def python_server(listener: socket.socket) -> None:
    """The least that a server on openpi's two libraries can do."""

    async def converse(connection: Any) -> None:
        await connection.send(msgpack_numpy.packb({}))
        with contextlib.suppress(ConnectionClosed):
            async for request in connection:
                msgpack_numpy.unpackb(request)
                await connection.send(msgpack_numpy.packb(REPLY))

    async def run() -> None:
        async with serve(converse, sock=listener, compression=None, max_size=None) as server:
            await server.serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def in_process(server: Callable[[socket.socket], None]) -> Iterator[int]:
    with socket.create_server((LOOPBACK, 0)) as listener:
        process = multiprocessing.get_context("fork").Process(target=server, args=[listener])
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()


@contextlib.contextmanager
def echo_server(threads: int) -> Iterator[int]:
    command = [str(Path(SINEW).with_name("echo_server")), f"--threads={threads}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.terminate()


def latency(figures: tuple[float, float]) -> str:
    return f"{figures[0]:.2f} ms, p99 {figures[1]:.2f} ms"


def added_latency(options: argparse.Namespace) -> list[Row]:
    with (
        in_process(bare_server) as bare,
        in_process(python_server) as python,
        echo_server(options.threads) as sinew,
    ):
        frames = [ready_made_call(port) for port in (bare, sinew, python)]
        floor, *ready_made, post = percentiles([*frames, ready_made_post(sinew)])
        through_client = percentiles([client_call(port) for port in (sinew, python)])
    others = f"the same bytes over bare TCP: {latency(floor)}; as `POST /act`: {latency(post)}"
    return [
        Row(
            work=f"Serving a no-op policy, two cameras, {client}",
            ours=latency(ours),
            peer=f"A minimal server on websockets {version('websockets')}",
            theirs=latency(theirs),
            ratio=theirs[0] / ours[0],
            note=note,
        )
        for client, (ours, theirs), note in (
            ("ready-made frames", ready_made, others),
            ("openpi-client", through_client, "the client's own work included"),
        )
    ]


if __name__ == "__main__":
    ports = [int(word) for word in sys.argv[1:]]
    for make_call in (ready_made_call, client_call):
        for number, figures in zip(ports, percentiles(list(map(make_call, ports))), strict=True):
            print(f"port {number}, {make_call.__name__}: {latency(figures)}")
