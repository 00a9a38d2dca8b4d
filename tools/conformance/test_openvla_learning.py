"""A tiny OpenVLA learns the built-in task from its instruction, through train and eval."""

import json
import os
import subprocess


def sinew(*words):
    subprocess.run([os.environ["SINEW"], *words], check=True)


def test_it_picks_up_the_cube_that_is_named(tmp_path):
    tabletop, data = "--env.type=tabletop", f"--dataset.root={tmp_path / 'data'}"
    sinew("record", tabletop, data, "--dataset.num_episodes=2000", "--seed=100000")
    model = ["--policy.type=openvla", "--policy.size=tiny", "--threads=1"]
    sinew("train", data, *model, "--steps=3000", "--batch_size=32", f"--output_dir={tmp_path}/run")

    def success(name, *flags):
        places = [f"--policy.path={tmp_path / 'run'}", f"--output_dir={tmp_path / name}"]
        sinew("eval", tabletop, "--eval.n_episodes=50", "--threads=1", *places, *flags)
        return json.loads((tmp_path / name / "eval_info.json").read_text())["overall"]["pc_success"]

    told, misled = success("told"), success("misled", "--env.swap_instruction=true")
    print(f"{told:.0f}% of 50 unseen episodes, and {misled:.0f}% with the instruction swapped")
    # A policy that grasps perfectly but picks a cube at random scores 33% either way.
    assert told >= 70
    assert misled < 20
