"""`--env.type=pusht` against gym-pusht, as LeRobot wraps it."""

import numpy as np
import pytest

from gym_episodes import make_env, play, replay
from pusht_scripts import harass, solve
from simulators import prepare

KEYPOINTS = "environment_state_agent_pos"
IMAGE = "observation.image"


@pytest.fixture(autouse=True)
def headless():
    prepare()


def compare(tmp_path, seed, script, obs_type, steps=300):
    env = make_env("pusht", obs_type=obs_type, episode_length=steps)
    theirs = play(env, seed, script(env.unwrapped), images=range(steps + 1))
    flags = [f"--env.obs_type={obs_type}", f"--env.episode_length={steps}", f"--seed={seed}"]
    ours = replay(tmp_path, theirs.pop("action"), "--env.type=pusht", *flags)
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=0, atol=1e-4, err_msg=name, strict=True)
    return ours


@pytest.mark.parametrize("seed", [*range(1000, 1020), 2**32 + 5, 2**63 - 1])
def test_starts(tmp_path, seed):
    compare(tmp_path, seed, lambda _: [np.array([256, 256])], KEYPOINTS)


@pytest.mark.parametrize("obs_type", [KEYPOINTS, "pixels_agent_pos"])
@pytest.mark.parametrize("seed", range(1000, 1004))
def test_success_comes_at_the_same_step(tmp_path, seed, obs_type):
    assert compare(tmp_path, seed, solve, obs_type)["success"][-1]


@pytest.mark.parametrize("seed", range(8))
def test_a_block_that_is_driven_into_walls(tmp_path, seed):
    played = compare(tmp_path, seed, lambda task: harass(task, seed), KEYPOINTS, steps=1000)
    assert np.abs(played["observation.environment_state"] - 255.5).max() > 249


@pytest.mark.parametrize("seed", range(4))
def test_pictures_of_a_block_in_and_beyond_walls(tmp_path, seed):
    played = compare(tmp_path, seed, lambda task: harass(task, seed), "pixels_agent_pos")
    assert played[IMAGE].shape == (301, 96, 96, 3)


def test_the_five_value_state(tmp_path):
    """LeRobot cannot read this kind of observation, so it comes from the task itself."""
    env = make_env("pusht", obs_type="state")
    states, actions = [env.reset(seed=3)[0]], []
    for _, action in zip(range(100), harass(env.unwrapped, 3), strict=False):
        actions.append(action.astype(np.float32))
        states.append(env.step(actions[-1])[0])
    flags = ["--env.type=pusht", "--env.obs_type=state", "--seed=3"]
    ours = replay(tmp_path, np.stack(actions), *flags)
    np.testing.assert_allclose(ours["observation.state"], states, rtol=0, atol=1e-4)
