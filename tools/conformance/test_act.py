"""ACT checkpoints and runs, moved between Sinew and LeRobot."""

import json
import os
import subprocess
import sys

import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.modeling_act import ACTTemporalEnsembler
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file, save_file

from act_reference import Reference
from shared_runs import fine_tuning_flags, optimizer_state

SINEW = os.environ["SINEW"]
ONE_CUBE = ("--env.type=tabletop", "--env.n_objects=1")


def sinew(*words):
    subprocess.run([SINEW, *map(str, words), "--precision=fp32"], check=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("act")
    data = f"--dataset.root={folder / 'data'}"
    sinew("record", *ONE_CUBE, data, "--dataset.num_episodes=4")
    sinew(
        "train",
        data,
        "--policy.type=act",
        "--policy.size=tiny",
        "--policy.optimizer_lr_backbone=1e-4",
        "--steps=8",
        f"--output_dir={folder / 'run'}",
    )
    return folder


@pytest.fixture
def policy(run):
    return run / "run/checkpoints/last/pretrained_model"


@pytest.mark.parametrize("catalogue", ["true", "false"])
def test_lerobot_computes_the_same_with_what_sinew_trained(run, policy, catalogue):
    torch.manual_seed(1)
    inputs = {
        "observation.images.scene": torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8),
        "observation.images.wrist": torch.randint(256, (3, 235, 170, 3), dtype=torch.uint8),
        "observation.state": 0.1 * torch.randn(3, 4),
    }
    reference = Reference.load(policy)

    def predict():
        save_file(inputs, run / "in", {"task": json.dumps([""] * 3)})
        sinew(
            "predict",
            f"--policy.path={policy}",
            f"--input={run / 'in'}",
            f"--output={run / 'out'}",
            f"--opt.all={catalogue}",
        )
        return load_file(run / "out")

    torch.testing.assert_close(predict()["action"], reference.actions(inputs), atol=2e-5, rtol=0)
    inputs |= {"action": torch.randn(3, 4, 4), "action_is_pad": torch.rand(3, 4) < 0.3}
    expected = reference.loss(inputs, training=False).detach()
    torch.testing.assert_close(predict()["loss"][0], expected, atol=2e-5, rtol=0)


def test_a_rollouts_ensembled_actions_are_lerobots(run, policy):
    sinew(
        "record",
        *ONE_CUBE,
        "--env.episode_length=9",
        f"--policy.path={policy}",
        "--policy.temporal_ensemble_coeff=0.3",
        f"--dataset.root={run / 'ensembled'}",
        "--dataset.num_episodes=2",
        "--batch_size=1",
    )
    reference = Reference.load(policy)
    config = reference.policy.config
    config.temporal_ensemble_coeff = 0.3
    reference.policy.temporal_ensembler = ACTTemporalEnsembler(0.3, config.chunk_size)
    frames = LeRobotDataset("local/ensembled", root=run / "ensembled")
    assert len(frames) == 18
    for index in range(len(frames)):
        frame = frames[index]
        if frame["frame_index"] == 0:
            reference.policy.reset()
        action = reference.next_action({name: frame[name][None] for name in config.input_features})
        torch.testing.assert_close(frame["action"], action[0], atol=2e-5, rtol=0)


def test_lerobot_trains_what_sinew_saved_and_sinew_resumes_that_run(run, policy, monkeypatch):
    assert TrainPipelineConfig.from_pretrained(policy).policy.chunk_size == 4
    flags = fine_tuning_flags(run / "data", policy, steps=2, save_freq=1)
    monkeypatch.setattr(sys, "argv", ["lerobot-train", *flags, f"--output_dir={run / 'theirs'}"])
    lerobot_train.main()
    config = run / "theirs/checkpoints/000001/pretrained_model/train_config.json"
    sinew("train", "--resume=true", f"--config_path={config}", f"--output_dir={run / 'resumed'}")

    before = optimizer_state(run / "theirs", 1)
    after = optimizer_state(run / "resumed", 2)
    assert before.keys() == after.keys()
    for name, moment in before.items():
        if name.endswith("exp_avg_sq"):
            # A step keeps 0.999 of it and adds something, so it was carried over.
            assert (after[name] >= 0.99 * moment).all()
