"""SmolVLA checkpoints and runs, moved between Sinew and LeRobot."""

import json
import os
import subprocess
import sys

import pytest
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file, save_file

from shared_runs import fine_tuning_flags, optimizer_state
from tiny_smolvla import (
    TASKS,
    Reference,
    make_config,
    make_inputs,
    save_checkpoint,
    write_backbone,
)

SINEW = os.environ["SINEW"]


def sinew(*words):
    subprocess.run([SINEW, *map(str, words), "--precision=fp32"], check=True)


def assert_same(policy, inputs, tasks, folder, tolerance):
    def predict(tensors):
        save_file(tensors, folder / "in", {"task": json.dumps(tasks)})
        files = [f"--input={folder / 'in'}", f"--output={folder / 'out'}"]
        sinew("predict", f"--policy.path={policy}", *files)
        return load_file(folder / "out")

    reference = Reference(policy)
    observations = {k: v for k, v in inputs.items() if "action" not in k and k != "time"}
    actions, expected = predict(observations)["action"], reference.actions(inputs, tasks)
    print("largest difference in the actions:", (actions - expected).abs().max().item())
    torch.testing.assert_close(actions, expected, atol=tolerance, rtol=0)
    with torch.no_grad():
        expected = reference.loss(inputs, tasks)
    torch.testing.assert_close(predict(inputs)["loss"][0], expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "changes",
    [
        {"num_vlm_layers": 0, "pad_language_to": "max_length", "empty_cameras": 0},
        {"attention_mode": "self_attn"},
        {"self_attn_every_n_layers": -1, "num_expert_layers": 2},
        {"self_attn_every_n_layers": 3, "expert_width_multiplier": 1.5},
        {"num_vlm_layers": 3, "resize_imgs_with_padding": (40, 40)},
    ],
)
def test_other_structures(changes, tmp_path):
    torch.manual_seed(0)
    write_backbone(tmp_path / "backbone")
    save_checkpoint(make_config(str(tmp_path / "backbone"), **changes), tmp_path / "policy")
    assert_same(tmp_path / "policy", make_inputs(), TASKS, tmp_path, 2e-5)


@pytest.mark.parametrize(
    "shape", [{}, {"num_vlm_layers": 0, "expert_width_multiplier": 0.5}], ids=["base", "libero"]
)
def test_both_published_shapes_on_the_real_backbone(shape, tmp_path):
    torch.manual_seed(0)
    cameras = ["observation.images.image", "observation.images.image2"]
    config = SmolVLAConfig(
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (8,))}
        | {name: PolicyFeature(FeatureType.VISUAL, (3, 256, 256)) for name in cameras},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
        device="cpu",
        load_vlm_weights=True,
        **shape,
    )
    save_checkpoint(config, tmp_path / "policy", randomize=False)
    inputs = {
        cameras[0]: torch.randint(256, (1, 256, 256, 3), dtype=torch.uint8),
        cameras[1]: torch.randint(256, (1, 480, 640, 3), dtype=torch.uint8),
        "observation.state": torch.randn(1, 8),
        "action": torch.randn(1, 50, 7),
        "noise": torch.randn(1, 50, 32),
        "time": torch.tensor([0.4]),
    }
    tasks = ["pick up the 2 black bowls and place them on the plate"]
    assert_same(tmp_path / "policy", inputs, tasks, tmp_path, 1e-3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smolvla")
    data = f"--dataset.root={folder / 'data'}"
    sinew("record", "--env.type=tabletop", data, "--dataset.num_episodes=6")
    new = ["--policy.type=smolvla", "--policy.size=tiny"]
    sinew("train", data, *new, "--steps=30", f"--output_dir={folder / 'run'}")
    return folder


def test_lerobot_computes_the_same_with_what_sinew_trained(run):
    torch.manual_seed(1)
    tasks = ["pick up the red cube", "pick up the blue cube", "wörds it has never seen"]
    inputs = {
        "observation.images.scene": torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8),
        "observation.images.wrist": torch.randint(256, (3, 75, 41, 3), dtype=torch.uint8),
        "observation.state": 0.1 * torch.randn(3, 4),
        "action": torch.randn(3, 4, 4),
        "noise": torch.randn(3, 4, 4),
        "time": torch.rand(3),
    }
    assert_same(run / "run/checkpoints/last/pretrained_model", inputs, tasks, run, 2e-5)


def test_lerobot_fine_tunes_it_and_sinew_resumes_that_run(run, monkeypatch):
    flags = fine_tuning_flags(
        run / "data", run / "run/checkpoints/last/pretrained_model", steps=4, save_freq=2
    )
    monkeypatch.setattr(sys, "argv", ["lerobot-train", *flags, f"--output_dir={run / 'theirs'}"])
    lerobot_train.main()
    config = run / "theirs/checkpoints/000002/pretrained_model/train_config.json"
    sinew("train", "--resume=true", f"--config_path={config}", f"--output_dir={run / 'resumed'}")

    before, after = optimizer_state(run / "theirs", 2), optimizer_state(run / "resumed", 4)
    assert {k: v.shape for k, v in before.items()} == {k: v.shape for k, v in after.items()}
