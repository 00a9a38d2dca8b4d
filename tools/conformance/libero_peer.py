"""Plays scripted episodes in LeRobot's LIBERO. The scripts read the simulator's own state."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from simulators import prepare

ASSETS = prepare()

from lerobot.envs.configs import LiberoEnv  # noqa: E402
from lerobot.envs.utils import preprocess_observation  # noqa: E402
from libero.libero.envs.env_wrapper import ControlEnv  # noqa: E402
from robosuite.utils.binding_utils import MjSim  # noqa: E402

Vector = NDArray[np.float64]
Actions = Iterator[Vector]
OPEN, SHUT = -1.0, 1.0
POINTING_DOWN = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])


class Hand:
    """Turns waypoints into relative actions."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.rotation = POINTING_DOWN

    def body(self, name: str) -> Vector:
        return np.array(self.data.body(name).xpos)

    def site(self, name: str) -> Vector:
        return np.array(self.data.site(name).xpos)

    def position(self) -> Vector:
        return self.site("gripper0_grip_site")

    def present_rotation(self) -> Rotation:
        return Rotation.from_matrix(self.data.site("gripper0_grip_site").xmat.reshape(3, 3))

    def turn(self, axis: str, degrees: float) -> None:
        self.rotation = Rotation.from_euler(axis, degrees, degrees=True) * self.rotation

    def go(self, target: ArrayLike, grip: float, steps: int, speed: float = 1) -> Actions:
        for _ in range(steps):
            shift = (np.asarray(target) - self.position()) / 0.03
            shift /= max(1, np.abs(shift).max() / speed)
            turn = (self.rotation * self.present_rotation().inv()).as_rotvec() / 0.3
            yield np.concatenate([shift, turn.clip(-0.6, 0.6), [grip]])


Script = Callable[[Hand], Actions]


def wave(_: Hand) -> Actions:
    """Free motion, with inputs beyond their range, no turn at times, and every sign of grip."""
    random = np.random.default_rng(0)
    for step in range(100):
        action = np.sin(step * np.array([0.31, 0.23, 0.4, 0.35, 0.27, 0.19, 0.17]))
        action = action * [0.6, 1.3, 0.7, 0.4, 0.4, 0.6, 1] + random.normal(0, 0.05, 7)
        action[2] += 0.5 * (step < 10)
        if step % 20 >= 15:
            action[3:] = 0
        yield action


def wave_absolutely(hand: Hand) -> Actions:
    position, rotation = hand.position(), hand.present_rotation()
    for action in wave(hand):
        goal = position + 0.06 * action[:3] + np.array([0, 0, 0.05])
        turned = Rotation.from_rotvec(0.6 * action[3:6]) * rotation
        yield np.concatenate([goal, turned.as_rotvec(), action[6:]])


def move(thing: str, hold: ArrayLike, to: str, above: float, hand: Hand) -> Actions:
    """Grasps `thing` at the offset `hold`, and lets it go `above` the body or site `to`."""
    up = np.array([0, 0, 1.0])
    grasp = hand.body(f"{thing}_main") + hold
    yield from hand.go(grasp + 0.09 * up, OPEN, 28)
    yield from hand.go(grasp, OPEN, 15)
    yield from hand.go(grasp, SHUT, 10)
    yield from hand.go(grasp + 0.19 * up, SHUT, 16)
    place = hand.site(to) if to.endswith("region") else hand.body(f"{to}_main")
    place += hand.position() - hand.body(f"{thing}_main") + above * up
    yield from hand.go([*place[:2], hand.position()[2]], SHUT, 45)
    yield from hand.go(place, SHUT, 25, speed=0.7)
    yield from hand.go(place, OPEN, 15)


def pull_drawer(cabinet: str, hand: Hand) -> Actions:
    """Grasps the top drawer's handle from above and in front."""
    out = -hand.data.body(f"{cabinet}_main").xmat.reshape(3, 3)[:, 1]
    handle = hand.body(f"{cabinet}_main") + 0.103 * out + [0, 0, 0.184]
    hand.turn("x", -65 * out[1])
    yield from hand.go(handle + 0.06 * out + [0, 0, 0.03], OPEN, 40)
    yield from hand.go(handle, OPEN, 15)
    yield from hand.go(handle, SHUT, 10)
    yield from hand.go(handle + 0.2 * out, SHUT, 50, speed=0.7)


def push_drawer(cabinet: str, hand: Hand) -> Actions:
    out = -hand.data.body(f"{cabinet}_main").xmat.reshape(3, 3)[:, 1]
    front = hand.body(f"{cabinet}_main") + 0.31 * out + [0, 0, 0.19]
    hand.turn("x", -35 * out[1])
    yield from hand.go(front + [0, 0, 0.08], SHUT, 25)
    yield from hand.go(front, SHUT, 12)
    yield from hand.go(front - 0.25 * out, SHUT, 50, speed=0.7)


def turn_knob(degrees: float, hand: Hand) -> Actions:
    knob = hand.body("flat_stove_1_button") + [0, 0, 0.03]
    hand.turn("z", np.degrees(hand.data.joint("flat_stove_1_button").qpos[0]))
    yield from hand.go(knob + [0, 0, 0.1], OPEN, 35)
    yield from hand.go(knob, OPEN, 15)
    yield from hand.go(knob, SHUT, 10)
    for _ in range(20):
        hand.turn("z", degrees / 20)
        yield from hand.go(knob, SHUT, 2)
    yield from hand.go(knob, SHUT, 10)


@dataclass
class Episode:
    """`observations` and `success` are laid out as `sinew replay` writes them."""

    instruction: str
    actions: torch.Tensor
    observations: dict[str, torch.Tensor]
    success: list[bool]


def play(script: Script, episode: int, images: tuple[int, ...], **settings: Any) -> Episode:
    """Plays evaluation episode `episode`, and draws only the steps in `images`."""
    config = LiberoEnv(**settings)
    vector = config.create_envs(1)[config.task][config.task_ids[0]]
    env = vector.envs[0]
    env.init_state_id = episode
    process = config.get_env_processors()[0]
    seen: list[dict[str, torch.Tensor]] = []
    actions: list[NDArray[np.float32]] = []
    success: list[bool] = []
    render = MjSim.render

    def render_if_wanted(sim: Any, **view: Any) -> Any:
        # Before the first action, all but the last of the ten settling steps go unseen.
        settling = not actions and (env._env is None or env._env.env.timestep < 10)
        if len(actions) in images and not settling:
            return render(sim, **view)
        return np.zeros((view["height"], view["width"], 3), np.uint8)

    def keep(observation: dict[str, Any]) -> None:
        if not images:
            del observation["pixels"]
        seen.append(process(preprocess_observation(batched(observation))))

    if images:
        quicker: Any = mock.patch.object(MjSim, "render", render_if_wanted)
    else:
        env.camera_name = []
        blind = partial(ControlEnv, use_camera_obs=False, has_offscreen_renderer=False)
        quicker = mock.patch("lerobot.envs.libero.OffScreenRenderEnv", blind)
    with quicker:
        keep(env.reset(seed=1000 + episode)[0])
        for action in script(Hand(env._env.sim.data._data)):
            actions.append(action.astype(np.float32))
            observation, _, over, _, info = env.step(actions[-1])
            keep(observation)
            success.append(bool(info["is_success"]))
            if over:
                break
    instruction = env.task_description
    vector.close()
    gc.collect()

    observations = {"observation.state": torch.cat([step["observation.state"] for step in seen])}
    for name in seen[0]:
        if name.startswith("observation.images."):
            pictures = torch.cat([seen[step][name] for step in images])
            observations[name] = (255 * pictures).round().byte().permute(0, 2, 3, 1)
    return Episode(instruction, torch.from_numpy(np.stack(actions)), observations, success)


def batched(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: batched(member) for key, member in value.items()}
    return np.array(value)[None]
