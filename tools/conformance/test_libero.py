"""`sinew replay` follows LeRobot's LIBERO: the same states, successes and pictures."""

import json
import os
import subprocess
from functools import partial

import numpy as np
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import libero_peer as peer

STATE = "observation.state"
CAMERAS = ["observation.images.image", "observation.images.image2"]
SMALL = {"observation_height": 256, "observation_width": 256}
LEAST_PSNR = {"opengl": 40, "cpu": 30}
BOWL_RIM = (0, 0.05, 0.035)


def task(suite, task_id, **settings):
    return {"task": suite, "task_ids": [task_id], **settings}


def sinew(command, settings, *flags):
    text = {name: v if isinstance(v, str) else json.dumps(v) for name, v in settings.items()}
    env = [f"--env.{name}={value}" for name, value in text.items()]
    shared = ["--env.type=libero", f"--env.assets={peer.ASSETS}", "--threads=1"]
    subprocess.run([os.environ["SINEW"], command, *shared, *env, *flags], check=True)


def replay(folder, reference, episode, images, *flags, **settings):
    source, target = folder / "in.safetensors", folder / "out.safetensors"
    save_file({"action": reference.actions}, source)
    target.unlink(missing_ok=True)
    files = [f"--input={source}", f"--output={target}"]
    sinew("replay", settings, *files, f"--episode={episode}", f"--images={list(images)}", *flags)
    with safe_open(target, "pt") as file:
        assert json.loads(file.metadata()["task"]) == [reference.instruction]
    played = {name: value.clone() for name, value in load_file(target).items()}
    assert played["success"].tolist() == reference.success
    assert played["reward"].tolist() == [float(success) for success in reference.success]
    return played


def state_error(played, reference):
    error = (played[STATE] - reference.observations[STATE]).abs().max().item()
    print(f"largest error of the state over {len(reference.success)} steps: {error:.1e}")
    return error


def psnr(ours, theirs):
    assert ours.shape == theirs.shape
    error = (ours.double() - theirs.double()).square().mean().clamp(min=1e-10)
    return 10 * torch.log10(255**2 / error).item()


def check_pictures(folder, reference, episode, images, **settings):
    for renderer, least in LEAST_PSNR.items():
        played = replay(folder, reference, episode, images, renderer=renderer, **settings)
        assert state_error(played, reference) < 1e-4
        for camera in CAMERAS:
            pairs = list(zip(played[camera], reference.observations[camera], strict=True))
            sheet = torch.cat([torch.cat(pair, dim=1) for pair in pairs])
            Image.fromarray(sheet.numpy()).save(folder / f"{renderer}.{camera}.png")
            worst = min(psnr(*pair) for pair in pairs)
            print(f"{renderer}, {camera}: {worst:.1f} dB")
            assert worst >= least
            assert all(psnr(ours.flip(1), theirs) < 25 for ours, theirs in pairs)


ARENAS = {
    "tabletop": task("libero_spatial", 5),
    "floor": task("libero_object", 0, **SMALL),
    "kitchen": task("libero_10", 9, **SMALL),
    "living_room": task("libero_10", 4, **SMALL),
    "study": task("libero_10", 5, observation_height=192, observation_width=256),
}


@pytest.mark.parametrize("arena", ARENAS)
def test_free_motion_and_pictures(tmp_path, arena):
    images = (0, 37, 100)
    reference = peer.play(peer.wave, 3, images, **ARENAS[arena])
    assert len(reference.success) == 100
    check_pictures(tmp_path, reference, 3, images, **ARENAS[arena])


def test_the_burner_lights_at_the_same_step(tmp_path):
    # The goal is not yet met when this stove is turned on, so the episode goes on.
    settings = task("libero_10", 2, **SMALL)
    images = tuple(range(70, 92))
    reference = peer.play(partial(peer.turn_knob, 60), 0, images, **settings)

    def is_lit(picture):
        red, green, blue = picture.int().unbind(-1)
        return bool(((red > 150) & (green < 40) & (blue < 40)).sum() > 100)

    lit = [is_lit(picture) for picture in reference.observations[CAMERAS[0]]]
    assert not lit[0]
    assert lit[-1]
    change = slice(lit.index(True) - 1, lit.index(True) + 1)
    for camera in CAMERAS:
        reference.observations[camera] = reference.observations[camera][change]
    check_pictures(tmp_path, reference, 0, images[change], **settings)


VARIANTS = {
    "absolute_on_the_floor": (
        peer.wave_absolutely,
        task("libero_object", 3, control_mode="absolute"),
    ),
    "absolute_in_the_kitchen": (
        peer.wave_absolutely,
        task("libero_90", 9, control_mode="absolute"),
    ),
    "sampled_start": (peer.wave, task("libero_goal", 2, init_states=False)),
    "30_actions_a_second": (peer.wave, task("libero_object", 9, fps=30)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_free_motion_with_other_flags(tmp_path, variant):
    script, settings = VARIANTS[variant]
    reference = peer.play(script, 51, (), **settings)
    assert len(reference.success) == 100
    assert state_error(replay(tmp_path, reference, 51, (), **settings), reference) < 1e-4


SOLUTIONS = {
    "on_object": (
        partial(peer.move, "akita_black_bowl_1", BOWL_RIM, "plate_1", 0.01),
        task("libero_goal", 8),
    ),
    "on_fixture_site": (
        partial(peer.move, "akita_black_bowl_1", BOWL_RIM, "flat_stove_1_cook_region", 0.03),
        task("libero_goal", 1),
    ),
    "on_table_site": (
        partial(
            peer.move, "chocolate_pudding_1", (0, 0, 0), "living_room_table_plate_left_region", 0.01
        ),
        task("libero_90", 69),
    ),
    "in": (
        partial(peer.move, "milk_1", (0, 0, 0.035), "basket_1_contain_region", 0.03),
        task("libero_object", 7),
    ),
    "open": (partial(peer.pull_drawer, "wooden_cabinet_1"), task("libero_90", 7)),
    "close": (partial(peer.push_drawer, "wooden_cabinet_1"), task("libero_90", 0)),
    "turn_on": (partial(peer.turn_knob, 60), task("libero_goal", 7)),
    "turn_off": (partial(peer.turn_knob, -150), task("libero_90", 39)),
}


@pytest.mark.parametrize("predicate", SOLUTIONS)
def test_success_comes_at_the_same_step(tmp_path, predicate):
    script, settings = SOLUTIONS[predicate]
    reference = peer.play(script, 1, (), **settings)
    assert reference.success[-1]
    assert len(reference.success) > 30
    for fast in ("true", "false"):
        played = replay(tmp_path, reference, 1, (), f"--opt.fast_physics={fast}", **settings)
        assert state_error(played, reference) < 1e-3


def test_moving_the_wrong_bowl_fails_in_both(tmp_path):
    settings = task("libero_spatial", 0)
    script = partial(peer.move, "akita_black_bowl_2", BOWL_RIM, "plate_1", 0.01)
    reference = peer.play(script, 2, (), **settings)
    assert not any(reference.success)
    assert state_error(replay(tmp_path, reference, 2, (), **settings), reference) < 1e-3


def test_the_experts_episode_succeeds_in_python(tmp_path):
    settings = task("libero_object", 1, observation_height=32, observation_width=32)
    plain = ["--action_noise=0", "--varied_starts=0", "--seed=1000", "--dataset.num_episodes=1"]
    sinew("record", settings, *plain, f"--dataset.root={tmp_path}/data")
    table = pyarrow.parquet.read_table(next(tmp_path.glob("data/data/*/*.parquet")))
    actions = np.array(table["action"].to_pylist())
    reference = peer.play(lambda _: iter(actions), 0, (), **settings)
    assert reference.success == [False] * (len(actions) - 1) + [True]


def test_openpis_pictures_are_shrunk_as_pillow_does_it(tmp_path):
    save_file({"action": torch.zeros(1, 7)}, tmp_path / "in.safetensors")

    def first_picture(name, **settings):
        files = [f"--input={tmp_path}/in.safetensors", f"--output={tmp_path}/{name}"]
        sinew("replay", task("libero_object", 0, **settings), *files, "--images=[0]")
        return load_file(tmp_path / name)[CAMERAS[0]][0].numpy()

    large = Image.fromarray(first_picture("large", **SMALL))
    expected = np.array(large.resize((224, 224), Image.Resampling.BILINEAR))
    assert np.array_equal(first_picture("small", protocol="openpi"), expected)
