"""A real S3 server on loopback, a relay that can take it away, and two independent clients."""

import contextlib
import functools
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

ACCESS_KEY = "sinew-test-access"
SECRET_KEY = "sinew-test-secret-4f9c2b7e"
LOOPBACK = "127.0.0.1"


@functools.cache
def program(name: str) -> str:
    """`minio`, `aws` or `rclone`, installed on first use."""
    environment = "S3" if name == "minio" else "S3_CLIENTS"
    code = f"import environments as e; print(e.ensure(e.{environment}))"
    runner = Path(__file__).resolve().parents[1] / "runner"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=runner, text=True)
    return f"{printed.splitlines()[-1]}/bin/{name}"


def reserved_port() -> socket.socket:
    """Nobody else gets its port, but a listener of ours may take and leave it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return holder


class Relay:
    """Passes connections on to a port of loopback."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.holder = reserved_port()
        self.endpoint = f"http://{LOOPBACK}:{self.holder.getsockname()[1]}"
        self.bytes_passed = 0
        self.sockets: list[socket.socket] = []
        self.come_back()

    def go_away(self) -> None:
        """Refuses new connections, and cuts the open ones."""
        while self.sockets:
            with contextlib.suppress(OSError), self.sockets.pop(0) as each:
                each.shutdown(socket.SHUT_RDWR)

    def come_back(self) -> None:
        listener = socket.create_server(self.holder.getsockname(), backlog=128)
        self.sockets.append(listener)
        threading.Thread(target=self.accept, args=[listener], daemon=True).start()

    def accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection((LOOPBACK, self.target))]
                self.sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self.pass_on, args=pair, daemon=True).start()

    def pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
                self.bytes_passed += len(data)
            sink.shutdown(socket.SHUT_WR)


class S3Server:
    """MinIO with one bucket. `variables` is a whole environment that leads any client to it."""

    bucket = "bucket"

    def __init__(self, folder: Path, port: int, certificate: Path | None) -> None:
        self.port = port
        self.endpoint = f"{'https' if certificate else 'http'}://{LOOPBACK}:{port}"
        foreign = ("AWS_", "OBS_", "S3_", "HUAWEICLOUD_", "RCLONE_", "MINIO_")
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(foreign) and not name.upper().endswith("_PROXY")
        } | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": str(folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
            "HOME": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "RCLONE_CONFIG": str(folder / "rclone.conf"),
        }
        (folder / "rclone.conf").write_text(
            f"[s3]\ntype = s3\nprovider = Minio\nendpoint = {self.endpoint}\nregion = us-east-1\n"
            f"access_key_id = {ACCESS_KEY}\nsecret_access_key = {SECRET_KEY}\n"
        )
        self.trust = [f"--ca-bundle={certificate}"] if certificate else []

    def url(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{key}"

    def aws(self, *words: object) -> str:
        command = [program("aws"), *self.trust, *map(str, words)]
        return subprocess.check_output(command, env=self.variables, text=True)

    def rclone(self, *words: object) -> str:
        """The server is `s3:` to it."""
        command = [program("rclone"), *map(str, words)]
        return subprocess.check_output(command, env=self.variables, text=True)


def wait_until_ready(endpoint: str, certificate: Path | None) -> None:
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    for _ in range(1200):
        with contextlib.suppress(urllib.error.URLError):
            opener.open(f"{endpoint}/minio/health/cluster").close()
            return
        time.sleep(0.05)
    raise TimeoutError(f"MinIO has not started at {endpoint}.")


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[S3Server]:
    """It speaks HTTPS if `folder` has certs/public.crt and certs/private.key."""
    folder.mkdir(parents=True, exist_ok=True)
    certificate = next(folder.glob("certs/public.crt"), None)
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_CI_CD": "1",
        "MINIO_API_ODIRECT": "off",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with reserved_port() as holder, (folder / "minio.log").open("w") as log:
        server = S3Server(folder, holder.getsockname()[1], certificate)
        flags = [f"--address={LOOPBACK}:{server.port}", f"--certs-dir={folder / 'certs'}"]
        command = [program("minio"), "server", "--quiet", *flags, str(folder / "data")]
        with subprocess.Popen(command, env=settings, stdout=log, stderr=log) as process:
            try:
                wait_until_ready(server.endpoint, certificate)
                server.aws("s3", "mb", server.url())
                yield server
            finally:
                process.kill()
