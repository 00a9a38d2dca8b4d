"""`--env.type=aloha` against gym-aloha, as LeRobot wraps it."""

import functools

import numpy as np
import pytest

from simulators import prepare

ASSETS = prepare()

from aloha_scripts import insert, take_with_the_left, transfer, wave  # noqa: E402
from gym_episodes import make_env, play, replay  # noqa: E402

TRANSFER, INSERTION = "AlohaTransferCube-v0", "AlohaInsertion-v0"
STATE, TOP = "observation.state", "observation.images.top"


def play_theirs(task, seed, script, images=()):
    """Draws only the pictures that are kept: gym-aloha would draw three at every step."""
    env = make_env("aloha", task=task)
    physics = env.unwrapped._env.physics
    draw, steps = physics.render, iter(range(1000))

    def render(camera_id, **size):
        wanted = camera_id == "top" and next(steps) in images
        return draw(camera_id=camera_id, **size) if wanted else np.zeros((4, 4, 3), np.uint8)

    physics.render = render
    episode = play(env, seed, script(env.unwrapped), images)
    physics.free()
    return episode


def play_ours(tmp_path, task, seed, actions, images=(), renderer="cpu"):
    flags = [f"--env.task={task}", f"--env.assets={ASSETS}", f"--env.renderer={renderer}"]
    flags += [f"--seed={seed}", f"--images={list(images)}"]
    return replay(tmp_path, actions, "--env.type=aloha", *flags)


def psnr(ours, theirs):
    return 10 * np.log10(255**2 / max(np.mean((ours.astype(float) - theirs) ** 2), 1e-9))


@pytest.mark.parametrize("task", [TRANSFER, INSERTION])
@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_free_motion(tmp_path, task, seed):
    theirs = play_theirs(task, seed, lambda _: wave(seed, 100))
    ours = play_ours(tmp_path, task, seed, theirs["action"])
    assert np.ptp(theirs[STATE], axis=0).min() > 0.01
    np.testing.assert_allclose(ours[STATE], theirs[STATE], rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("task", "script", "seed", "stages"),
    [
        (TRANSFER, transfer, 1000, {0, 1, 2, 4}),
        (TRANSFER, take_with_the_left, 1001, {0, 3, 4}),
        (INSERTION, insert, 1000, {0, 1, 2, 3, 4}),
        (INSERTION, insert, 1001, {0, 1, 2, 4}),
    ],
)
def test_rewards_and_success(tmp_path, task, script, seed, stages):
    """A grasp is chaotic, so this holds only while both builds of MuJoCo round alike."""
    theirs = play_theirs(task, seed, script)
    ours = play_ours(tmp_path, task, seed, theirs["action"])
    assert stages <= set(theirs["reward"])
    grasp = np.argmax(theirs["reward"] > 0)
    np.testing.assert_allclose(ours[STATE][:grasp], theirs[STATE][:grasp], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(ours["reward"], theirs["reward"])
    np.testing.assert_array_equal(ours["success"], theirs["success"])


PICTURED = (0, 60, 110, 200, 270)


@functools.cache
def filmed(task):
    return play_theirs(task, 1000, transfer if task == TRANSFER else insert, PICTURED)


@pytest.mark.parametrize("task", [TRANSFER, INSERTION])
@pytest.mark.parametrize(("renderer", "least"), [("opengl", 40), ("cpu", 30)])
def test_pictures(tmp_path, task, renderer, least):
    theirs = filmed(task)
    ours = play_ours(tmp_path, task, 1000, theirs["action"], PICTURED, renderer)
    assert ours[TOP].shape == theirs[TOP].shape == (len(PICTURED), 480, 640, 3)
    scores = [psnr(*pair) for pair in zip(ours[TOP], theirs[TOP], strict=True)]
    print(f"{task}, {renderer}: {np.round(scores, 1)} dB")
    assert min(scores) >= least


@pytest.mark.parametrize("task", [TRANSFER, INSERTION])
@pytest.mark.parametrize("seed", [0, 7, 1049, 2**32 - 1])
def test_starts(tmp_path, task, seed):
    """Only the picture shows the objects. They are small, so the bound is high."""
    theirs = play_theirs(task, seed, lambda _: wave(seed, 1), images=[0])
    ours = play_ours(tmp_path, task, seed, theirs["action"], [0], "opengl")
    assert psnr(ours[TOP], theirs[TOP]) >= 60
