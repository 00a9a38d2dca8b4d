"""A Hub on loopback, with the routes and headers that huggingface_hub itself needs."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "0123456789abcdef0123456789abcdef01234567"
PAGE_ENTRIES = 4
LARGE_FILE = 5000


def entry(path: str, content: bytes) -> dict[str, Any]:
    listed: dict[str, Any] = {"type": "file", "path": path, "size": len(content)}
    if len(content) >= LARGE_FILE:
        digest = hashlib.sha256(content).hexdigest()
        listed["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
        content = digest.encode()
    return listed | {"oid": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()}


class MockHub(ThreadingHTTPServer):
    """Serves `files` as the one commit of a repository of any name."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.tags: list[str] = []
        # Each download's path, and the first byte asked for.
        self.downloads: list[tuple[str, int]] = []
        # While `flowing` is clear, a download stalls halfway and sets `stalled`.
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()

    def publish(self, folder: Path) -> None:
        paths = (path for path in folder.rglob("*") if path.is_file())
        self.files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    server: MockHub
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass

    def begin(self, status: int, size: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(size), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, value: Any, headers: dict[str, str] | None = None) -> None:
        body = json.dumps(value).encode()
        self.begin(200, len(body), headers or {})
        self.wfile.write(body)

    def send_page(self, path: str, first: int) -> None:
        files = sorted(self.server.files.items())
        end = first + PAGE_ENTRIES
        link = {"Link": f'<{self.server.url}{path}?cursor={end}>; rel="next"'}
        entries = [entry(*file) for file in files[first:end]]
        self.send_json(entries, link if end < len(files) else {})

    def send_file(self, name: str) -> None:
        if name not in self.server.files:
            self.begin(404, 0, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
            return
        content = self.server.files[name]
        listed = entry(name, content)
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{listed.get("lfs", listed)["oid"]}"'}
        first = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        self.begin(206 if first else 200, len(content) - first, headers)
        if self.command == "HEAD":
            return
        self.server.downloads.append((name, first))
        half = max(first, len(content) // 2)
        self.wfile.write(content[first:half])
        if len(content) >= LARGE_FILE and not self.server.flowing.is_set():
            self.server.stalled.set()
            self.server.flowing.wait()
        self.wfile.write(content[half:])

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if "/resolve/" in url.path:
            self.send_file(unquote(url.path.split("/resolve/")[1].split("/", 1)[1]))
        elif "/tree/" in url.path:
            self.send_page(url.path, int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif url.path.endswith("/refs"):
            refs = [
                {"name": n, "ref": n, "targetCommit": COMMIT} for n in ["main", *self.server.tags]
            ]
            self.send_json({"branches": refs[:1], "tags": refs[1:], "converts": []})
        else:
            self.send_json({"id": "/".join(url.path.split("/")[3:5]), "sha": COMMIT})

    def do_HEAD(self) -> None:
        self.do_GET()
