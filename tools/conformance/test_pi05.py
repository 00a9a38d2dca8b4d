"""pi0.5 checkpoints and runs, moved between Sinew and LeRobot."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file, save_file

from shared_runs import fine_tuning_flags, optimizer_state
from tiny_pi05 import Reference, Sizes, small_constructors

SINEW = os.environ["SINEW"]


def sinew(*words):
    subprocess.run([SINEW, *map(str, words)], check=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pi05")
    data = f"--dataset.root={folder / 'data'}"
    sinew("record", "--env.type=tabletop", data, "--dataset.num_episodes=6")
    sinew(
        "train",
        data,
        "--policy.type=pi05",
        "--policy.size=tiny",
        "--steps=30",
        f"--output_dir={folder / 'run'}",
    )
    return folder


def policy_folder(run: Path) -> Path:
    return run / "run/checkpoints/last/pretrained_model"


@pytest.mark.parametrize("catalogue", ["true", "false"])
def test_lerobot_computes_the_same_with_what_sinew_trained(run, catalogue):
    torch.manual_seed(1)
    tasks = ["pick up the red cube", "pick up the blue cube", "wörds it has never seen"]
    inputs = {
        "observation.images.scene": torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8),
        "observation.images.wrist": torch.randint(256, (3, 75, 41, 3), dtype=torch.uint8),
        "observation.state": 0.1 * torch.randn(3, 4),
        "noise": torch.randn(3, 4, 4),
    }
    reference = Reference(policy_folder(run))

    def predict():
        save_file(inputs, run / "in", {"task": json.dumps(tasks)})
        sinew(
            "predict",
            f"--policy.path={policy_folder(run)}",
            f"--input={run / 'in'}",
            f"--output={run / 'out'}",
            f"--opt.all={catalogue}",
        )
        return load_file(run / "out")

    expected = reference.actions(inputs, tasks)
    torch.testing.assert_close(predict()["action"], expected, atol=2e-5, rtol=0)
    inputs |= {"action": torch.randn(3, 4, 4), "time": torch.rand(3)}
    expected = reference.loss(inputs, tasks)
    torch.testing.assert_close(predict()["loss"][0], expected, atol=2e-5, rtol=0)


def test_lerobot_reads_sinews_train_config(run):
    config = TrainPipelineConfig.from_pretrained(policy_folder(run))
    assert (config.steps, config.policy.chunk_size) == (30, 4)


def test_one_command_line_runs_in_both_and_sinew_resumes_lerobots_run(run, monkeypatch):
    flags = fine_tuning_flags(run / "data", policy_folder(run), steps=4, save_freq=2)
    monkeypatch.setattr(sys, "argv", ["lerobot-train", *flags, f"--output_dir={run / 'theirs'}"])
    with small_constructors(Sizes.of_checkpoint(policy_folder(run))):
        lerobot_train.main()
    sinew("train", *flags, f"--output_dir={run / 'ours'}")

    config = run / "theirs/checkpoints/000002/pretrained_model/train_config.json"
    sinew("train", "--resume=true", f"--config_path={config}", f"--output_dir={run / 'resumed'}")

    before, after = optimizer_state(run / "theirs", 2), optimizer_state(run / "resumed", 4)
    assert before.keys() == after.keys()
    for name, moment in before.items():
        if name.endswith("step"):
            assert after[name] == 4
        elif name.endswith("exp_avg_sq"):
            # Two steps keep 0.95 squared of it and add something, so it was carried over.
            assert (after[name] >= 0.9 * moment).all()
