"""Drives a LeRobot robot with the policy of `sinew serve`, or of any openpi-protocol server.

  python robot_client.py --url=ws://127.0.0.1:8000 --task="pick up the cube" --fps=30 \\
    --robot.type=so101_follower --robot.port=/dev/ttyACM0 --robot.id=my_arm \\
    --robot.cameras="{front: {type: opencv, index_or_path: 0, width: 640, height: 480, fps: 30}}"

The next chunk of actions is computed while the robot executes the present one. On an error, Ctrl-C
or SIGTERM nothing more is sent, and the robot is disconnected. SINEW_API_KEY holds the key.
"""

import importlib
import math
import os
import pkgutil
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

Frame = dict[str, np.ndarray]


@dataclass(kw_only=True)
class Settings:
    url: str = "ws://127.0.0.1:8000"
    # The instruction. Without one, the server uses its default or asks for one.
    task: str = ""
    # The rate of the data that the policy was trained on. A guess could move the arm too fast.
    fps: float
    duration_s: float = math.inf
    # The longest that the robot may be left without an action. The first may take a minute.
    timeout_s: float = 2.0
    # From LeRobot's names, such as observation.images.front, to the keys that the server wants.
    rename_map: dict[str, str] = field(default_factory=dict)


class ActionStream:
    """Gives one action for each frame, and asks for the next chunk while this one lasts."""

    def __init__(self, settings: Settings, action_size: int) -> None:
        self.settings, self.action_size = settings, action_size
        self.client = WebsocketClientPolicy(settings.url, api_key=os.environ.get("SINEW_API_KEY"))
        # Sinew's server describes its policy. Any other gets none of the optional keys.
        self.policy: dict[str, Any] = self.client.get_server_metadata().get("sinew", {})
        self.frames: deque[Frame] = deque(maxlen=self.policy.get("history_steps") or 1)
        self.latencies_s: deque[float] = deque(maxlen=10)
        self.chunk = np.empty((0, action_size))
        self.executed = 0
        self.next_chunk: Future[np.ndarray] | None = None
        self.executed_when_asked = 0

    def next_action(self, frame: Frame) -> np.ndarray:
        self.frames.extend([frame] * (1 if self.frames else self.frames.maxlen or 1))
        if self.next_chunk and self.next_chunk.done():
            self.take(self.next_chunk)
        if not self.next_chunk and self.executed >= self.rows_before_asking():
            self.next_chunk = self.ask()
        if self.next_chunk and self.executed >= len(self.chunk):
            self.take(self.next_chunk)
        self.executed += 1
        return self.chunk[self.executed - 1]

    def rows_before_asking(self) -> int:
        half = math.ceil(len(self.chunk) / 2)
        return min(half, self.policy.get("n_action_steps", half))

    def ask(self) -> Future[np.ndarray]:
        request: dict[str, Any] = {"prompt": self.settings.task} if self.settings.task else {}
        for name in self.frames[0]:
            steps = [frame[name] for frame in self.frames]
            value = np.stack(steps) if self.policy.get("history_steps") else steps[0]
            request[self.settings.rename_map.get(name, name)] = value
        if self.policy.get("chunks_in_real_time") and self.latencies_s:
            request["executed_steps"] = self.executed
            request["inference_delay"] = math.ceil(max(self.latencies_s) * self.settings.fps)
        self.executed_when_asked = self.executed
        reply: Future[np.ndarray] = Future()
        # A daemon, so that a server which never answers cannot keep this program alive.
        threading.Thread(target=self.infer, args=(request, reply), daemon=True).start()
        return reply

    def infer(self, request: dict[str, Any], reply: Future[np.ndarray]) -> None:
        try:
            start = time.monotonic()
            chunk = np.asarray(self.client.infer(request)["actions"], dtype=np.float64)
            self.latencies_s.append(time.monotonic() - start)
            if chunk.ndim != 2 or len(chunk) == 0 or chunk.shape[1] != self.action_size:
                raise ValueError(f"The actions are {chunk.shape}, not (rows, {self.action_size}).")
            if not np.isfinite(chunk).all():
                raise ValueError("The actions are NaN or infinite.")
            # Under a temporal ensemble the server averages the first row alone.
            reply.set_result(
                chunk if self.policy.get("ensemble_coefficient") is None else chunk[:1]
            )
        except Exception as error:
            reply.set_exception(error)

    def take(self, reply: Future[np.ndarray]) -> None:
        timeout_s = self.settings.timeout_s if len(self.chunk) else 60
        try:
            self.chunk = reply.result(timeout_s)
        except TimeoutError:
            raise TimeoutError(f"The server has given no actions for {timeout_s} s.") from None
        # Its first rows are for the steps that have gone by since it was asked for.
        self.executed -= self.executed_when_asked
        self.next_chunk = None


def observe(robot: Any) -> Frame:
    """The robot's joints and cameras, under the names that `lerobot-record` gives them."""
    values, features = robot.get_observation(), robot.observation_features
    cameras = [name for name, kind in features.items() if isinstance(kind, tuple)]
    joints = [values[name] for name in features if name not in cameras]
    pictures = {f"observation.images.{name}": values[name] for name in cameras}
    return {"observation.state": np.array(joints, dtype=np.float32), **pictures}


def drive(robot: Any, settings: Settings) -> None:
    """Connects a `lerobot.robots.Robot`, and disconnects it whatever happens."""
    names = list(robot.action_features)
    stream = ActionStream(settings, len(names))
    with robot:
        due = time.monotonic()
        end = due + settings.duration_s
        while due < end:
            action = stream.next_action(observe(robot))
            robot.send_action(dict(zip(names, action.tolist(), strict=True)))
            # After a wait for the server it does not hurry to catch up.
            now = time.monotonic()
            due = max(due + 1 / settings.fps, now)
            time.sleep(due - now)


def main() -> None:
    # LeRobot is needed only here, so `drive` also serves a robot class of your own.
    import draccus
    from lerobot import cameras, robots
    from lerobot.utils.import_utils import register_third_party_plugins

    # Importing a robot's or a camera's package makes its type known to the flags.
    for package in (robots, cameras):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    register_third_party_plugins()

    @dataclass(kw_only=True)
    class Flags(Settings):
        robot: robots.RobotConfig

    flags = draccus.parse(Flags)
    if not flags.url.startswith(("ws://", "wss://")):
        raise SystemExit(f"--url is {flags.url}, but must begin with ws:// or wss://.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        drive(robots.make_robot_from_config(flags.robot), flags)
    except KeyboardInterrupt:
        print("Stopped.")
    except ConnectionRefusedError:
        raise SystemExit(f"Nothing answers at {flags.url}. Start `sinew serve` first.") from None


if __name__ == "__main__":
    main()
