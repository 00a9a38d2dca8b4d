"""A LeRobot `Robot` that needs no hardware, and writes down what happens to it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig

PICTURE = (12, 12, 3)


@RobotConfig.register_subclass("simulated_arm")
@dataclass(kw_only=True)
class SimulatedArmConfig(RobotConfig):
    diary: Path
    # After this many actions its bus fails.
    lifetime: int = 1_000_000


class SimulatedArm(Robot):
    """Five motors that move halfway to their goals in a step, two more sensors, and two cameras."""

    config_class = SimulatedArmConfig
    name = "simulated_arm"

    def __init__(self, config: SimulatedArmConfig) -> None:
        super().__init__(config)
        self.config = config
        self.positions = dict.fromkeys(self.action_features, 0.0)
        self.connected = False
        self.steps = 0

    def note(self, event: str, **details: Any) -> None:
        with self.config.diary.open("a") as diary:
            print(json.dumps({"event": event, "time": time.monotonic(), **details}), file=diary)

    @property
    def action_features(self) -> dict[str, type]:
        return {f"joint{i}.pos": float for i in range(5)}

    @property
    def observation_features(self) -> dict[str, Any]:
        sensors = {"load": float, "heat": float, "front": PICTURE, "wrist": PICTURE}
        return self.action_features | sensors

    @property
    def is_connected(self) -> bool:
        return self.connected

    @property
    def is_calibrated(self) -> bool:
        return True

    def connect(self, calibrate: bool = True) -> None:
        self.connected = True
        self.note("connect")

    def disconnect(self) -> None:
        self.connected = False
        self.note("disconnect")

    def calibrate(self) -> None:
        pass

    def configure(self) -> None:
        pass

    def get_observation(self) -> dict[str, Any]:
        picture = np.full(PICTURE, self.steps % 256, np.uint8)
        return self.positions | {"load": 0.5, "heat": 0.1, "front": picture, "wrist": picture}

    def send_action(self, action: dict[str, float]) -> dict[str, float]:
        self.steps += 1
        if self.steps > self.config.lifetime:
            raise ConnectionError("The motors do not answer.")
        self.positions = {name: (now + action[name]) / 2 for name, now in self.positions.items()}
        self.note("action", action=action)
        return action
