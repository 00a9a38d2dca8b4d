"""A headless Chromium, driven through its debugging protocol on loopback."""

import base64
import contextlib
import io
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from websockets.sync.client import ClientConnection, connect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_S = 60


class Tab:
    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket
        self.calls = 0
        self.session: dict[str, str] = {}
        self.faults: list[Any] = []
        self.requests: list[str] = []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method: str, **params: Any) -> Any:
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.socket.send(json.dumps(request))
        while (reply := json.loads(self.socket.recv(PATIENCE_S))).get("id") != self.calls:
            if reply.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.faults.append(reply["params"])
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(reply["params"]["request"]["url"])
        return reply["result"]

    def value(self, expression: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait(self, condition: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not self.value(condition):
            assert time.monotonic() < deadline, f"never true: {condition}; {self.faults}"
            time.sleep(0.02)

    def open(self, page: Path, width: int = 1400, height: int = 900) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=page.as_uri())
        self.wait(f"document.readyState == 'complete' && location.href == '{page.as_uri()}'")

    def press(self, key: str) -> None:
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key)

    def box(self, selector: str, nth: int = 0) -> dict[str, float]:
        element = f"document.querySelectorAll({json.dumps(selector)})[{nth}]"
        return self.value(f"{element}.getBoundingClientRect().toJSON()")

    def click(self, selector: str, nth: int = 0, across: float = 0.5) -> None:
        box = self.box(selector, nth)
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def screenshot(self) -> Image.Image:
        picture = base64.b64decode(self.call("Page.captureScreenshot")["data"])
        return Image.open(io.BytesIO(picture)).convert("RGB")


@contextlib.contextmanager
def open_tab(profile: Path) -> Iterator[Tab]:
    """No name resolves in it, so nothing can reach a network."""
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-port=0"]
    command = [str(CHROMIUM), *flags, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            announcement = profile / "DevToolsActivePort"
            deadline = time.monotonic() + PATIENCE_S
            while not (announcement.exists() and len(announcement.read_text().split()) == 2):
                assert time.monotonic() < deadline, "Chromium did not start"
                time.sleep(0.1)
            port, path = announcement.read_text().split()
            with connect(f"ws://127.0.0.1:{port}{path}", max_size=None, proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
