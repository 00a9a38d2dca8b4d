"""`--env.type=hover` against Genesis, and policies passed to and from rsl_rl."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from gym_episodes import replay

TOOLS = Path(__file__).resolve().parents[1]
STATE = "observation.state"
# The observation's first values, the only ones that depend on the target.
OFFSET = 3
EPISODES = 256
SEEDS = (1, 2, 3, 4, 5)
# Of a median policy, and the fewest targets of one that has not stalled.
TARGETS, PC_CRASH, STALLED = 15, 2, 10


def genesis(script, *arguments):
    command = [TOOLS / "runner/with_peer.py", "genesis", TOOLS / "fixtures" / script, *arguments]
    words = [sys.executable, *map(str, command)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def sinew(*arguments):
    subprocess.run([os.environ["SINEW"], *map(str, arguments)], check=True)


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    """Others than those of the offline tests."""
    path = tmp_path_factory.mktemp("hover") / "flights.safetensors"
    genesis("make_hover.py", f"--output={path}", "--seed=2", "--time_out")
    return load_file(path)


@pytest.fixture
def fly_both(flights, tmp_path):
    def fly(case):
        theirs = {key.split(".")[1]: v for key, v in flights.items() if key.split(".")[0] == case}
        # A spare action after an ending shows that Sinew's episode ends there too.
        spare = np.zeros((int(theirs["ended"][-1]), 4), np.float32)
        actions = np.concatenate([theirs["actions"], spare])
        target = f"--env.target={theirs['target'].tolist()}"
        return replay(tmp_path, actions, "--env.type=hover", target), theirs

    return fly


@pytest.mark.parametrize("case", ["gentle", "tumble"])
def test_a_hundred_steps(fly_both, case):
    ours, theirs = fly_both(case)
    assert len(theirs["rewards"]) == 100
    assert_close(ours[STATE], theirs["observations"])
    assert_close(ours["reward"], theirs["rewards"])


@pytest.mark.parametrize("case", ["crash", "stray"])
def test_a_crash_comes_at_the_same_step(fly_both, case):
    ours, theirs = fly_both(case)
    assert theirs["rewards"][-1] < -0.09
    assert_close(ours["reward"], theirs["rewards"])
    # Genesis's last observation is the first of its next episode.
    assert_close(ours[STATE][:-1], theirs["observations"][:-1])


def test_the_time_runs_out_at_the_same_step(fly_both):
    ours, theirs = fly_both("time_out")
    assert len(theirs["rewards"]) == 1501
    assert_close(ours["reward"], theirs["rewards"])
    assert_close(ours[STATE][:101], theirs["observations"][:101])


def test_a_new_target_comes_at_the_same_step(fly_both):
    ours, theirs = fly_both("arrival")
    steps = theirs["arrived"].argmax() + 1
    assert_close(ours["reward"][:steps], theirs["rewards"][:steps])
    assert_close(ours[STATE][: steps + 1], theirs["observations"][: steps + 1])
    assert_close(ours[STATE][:, OFFSET:], theirs["observations"][:, OFFSET:])
    # Each side draws its own next target, which then stays.
    apart = 3 * (ours[STATE] - theirs["observations"])[steps + 1 :, :OFFSET]
    drawn = theirs["targets"][-1] + apart
    assert np.ptp(drawn, axis=0).max() < 1e-4
    assert np.abs(drawn[0, :2]).max() <= 1
    assert drawn[0, 2] == pytest.approx(1, abs=1e-4)


@pytest.fixture(scope="module")
def rsl_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rsl_rl")
    genesis("rsl_in_genesis.py", "train", f"--folder={folder}", "--iterations=3")
    return folder


@pytest.mark.parametrize("run", ["genesis", "normalised"])
def test_a_checkpoint_of_rsl_rl_gives_the_same_actions(rsl_runs, tmp_path, run):
    expected = load_file(rsl_runs / run / "expected.safetensors")
    save_file({STATE: expected["observations"]}, tmp_path / "in")
    policy = [f"--policy.path={rsl_runs / run / 'model_2.pt'}", "--policy.activation=tanh"]
    sinew("predict", *policy, f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}")
    assert expected["actions"].std(axis=0).min() > 0.01
    assert_close(load_file(tmp_path / "out")["action"][:, 0], expected["actions"], 1e-5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For a seed: the default recipe's policy, and its figures in episodes that it never saw."""
    runs = {}

    def train(seed):
        if seed not in runs:
            folder = tmp_path_factory.mktemp(f"seed_{seed}")
            flags = ["--algorithm=ppo", "--env.type=hover", f"--seed={seed}"]
            sinew("train", *flags, f"--output_dir={folder / 'train'}")
            policy = folder / "train/checkpoints/last/pretrained_model"
            flags = [f"--eval.n_episodes={EPISODES}", "--eval.max_episodes_rendered=0"]
            flags += [f"--policy.path={policy}", f"--output_dir={folder / 'eval'}"]
            sinew("eval", "--env.type=hover", f"--seed={1000 * seed}", *flags)
            details = json.loads((folder / "eval/eval_details.json").read_text())
            runs[seed] = policy, details["overall"]
        return runs[seed]

    return train


def test_a_policy_from_here_flies_as_well_in_genesis(trained, tmp_path):
    policy, ours = trained(SEEDS[0])
    actor = tmp_path / "actor.safetensors"
    sinew("export", f"--policy.path={policy}", f"--output={actor}")
    printed = genesis("rsl_in_genesis.py", "fly", f"--actor={actor}", f"--drones={EPISODES}")
    theirs = json.loads(printed.splitlines()[-1])
    print("Sinew:", {name: ours[name] for name in theirs}, "Genesis:", theirs)
    assert theirs["avg_targets_reached"] >= STALLED
    # The targets differ. At 2% crashes, each bound is three standard errors or more.
    assert theirs["avg_targets_reached"] == pytest.approx(ours["avg_targets_reached"], abs=1)
    assert theirs["pc_crash"] == pytest.approx(ours["pc_crash"], abs=4)


def test_the_default_recipe_learns_to_fly(trained):
    targets = [trained(seed)[1]["avg_targets_reached"] for seed in SEEDS]
    pc_crash = [trained(seed)[1]["pc_crash"] for seed in SEEDS]
    print("targets:", targets, "crashes in %:", pc_crash)
    assert statistics.median(targets) >= TARGETS
    assert statistics.median(pc_crash) <= PC_CRASH
    assert min(targets) >= STALLED
