"""Diffusion Policy's checkpoints, samples and runs, moved between Sinew and LeRobot."""

import json
import os
import subprocess
import sys

import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets.factory import make_dataset
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file, save_file

from diffusion_reference import Reference
from shared_runs import fine_tuning_flags, optimizer_state

SINEW = os.environ["SINEW"]
CAMERAS = ("observation.images.scene", "observation.images.wrist")
POLICY = "checkpoints/last/pretrained_model"


def sinew(*words):
    subprocess.run([SINEW, *map(str, words)], check=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    data = f"--dataset.root={folder / 'data'}"
    sinew("record", "--env.type=tabletop", "--env.n_objects=1", data, "--dataset.num_episodes=3")
    sinew(
        "train",
        data,
        "--dataset.repo_id=local/tabletop",
        "--dataset.eval_split=0.3",
        "--policy.type=diffusion",
        "--policy.size=tiny",
        "--policy.scheduler_warmup_steps=1",
        "--precision=fp32",
        "--steps=8",
        "--batch_size=4",
        f"--output_dir={folder / 'run'}",
    )
    return folder


def predict(run, inputs, *flags):
    save_file(inputs, run / "in")
    paths = [f"--policy.path={run / 'run' / POLICY}", f"--input={run / 'in'}"]
    sinew("predict", *paths, f"--output={run / 'out'}", "--precision=fp32", *flags)
    return load_file(run / "out")


@pytest.mark.parametrize("catalogue", ["true", "false"])
def test_lerobot_computes_the_same_with_what_sinew_trained(run, catalogue):
    torch.manual_seed(1)
    inputs = {name: torch.randint(256, (3, 2, 75, 41, 3), dtype=torch.uint8) for name in CAMERAS}
    inputs |= {"observation.state": 0.1 * torch.randn(3, 2, 4), "noise": torch.randn(3, 8, 4)}
    reference = Reference.load(run / "run" / POLICY)
    actions = predict(run, inputs, f"--opt.all={catalogue}")["action"]
    torch.testing.assert_close(actions, reference.actions(inputs), atol=1e-4, rtol=0)

    inputs["action"] = torch.randn(3, 8, 4)
    inputs["action_is_pad"] = torch.zeros(3, 8, dtype=torch.bool)
    inputs["time"] = torch.tensor([0, 40, 99])
    loss = predict(run, inputs, f"--opt.all={catalogue}")["loss"][0]
    torch.testing.assert_close(loss, reference.loss(inputs, training=False), atol=1e-4, rtol=0)


def test_lerobots_windows_are_the_frames_that_sinew_exports(run):
    """The same rule of clamping as tests/data/loader_test.cpp holds Sinew's loader to."""
    dataset = make_dataset(TrainPipelineConfig.from_pretrained(run / "run" / POLICY))
    sinew("dataset", "export", run / "data", "--indices=[0,1,2,3,4,5,6]", f"--output={run / 'out'}")
    frames = load_file(run / "out")
    first = dataset[0]
    torch.testing.assert_close(first["observation.state"], frames["observation.state"][[0, 0]])
    torch.testing.assert_close(first["action"], frames["action"][[0, 0, 1, 2, 3, 4, 5, 6]])
    assert first["action_is_pad"][:2].tolist() == [True, False]


def test_one_command_line_runs_in_both_and_sinew_resumes_lerobots_run(run, monkeypatch, capfd):
    flags = fine_tuning_flags(run / "data", run / "run" / POLICY, steps=3, save_freq=2)
    monkeypatch.setattr(sys, "argv", ["lerobot-train", *flags, f"--output_dir={run / 'theirs'}"])
    lerobot_train.main()
    sinew("train", *flags, f"--output_dir={run / 'ours'}")

    def saved(name):
        config = json.loads((run / name / POLICY / "train_config.json").read_text())
        return config["optimizer"], config["scheduler"]

    assert saved("ours") == saved("theirs")

    config = run / "theirs/checkpoints/000002/pretrained_model/train_config.json"
    capfd.readouterr()
    sinew("train", "--resume=true", f"--config_path={config}", f"--output_dir={run / 'resumed'}")
    assert "replaced by the policy's preset" not in capfd.readouterr().err

    before, after = optimizer_state(run / "theirs", 2), optimizer_state(run / "resumed", 3)
    assert before.keys() == after.keys()
    for name, moment in before.items():
        if name.endswith("step"):
            assert after[name] == 3
        elif name.endswith("exp_avg_sq"):
            # A step keeps 0.999 of it and adds something, so it was carried over.
            assert (after[name] >= 0.99 * moment).all()
