"""`sinew eval` and `lerobot-eval` score one checkpoint alike in PushT and ALOHA."""

import json
import os
import subprocess
import sys

import pytest
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors

from simulators import prepare

# The camera and sizes of LeRobot's datasets for these tasks, typical values, and the step limit.
LAYOUTS = {
    "pusht": ("observation.image", (3, 96, 96), 2, (256.0, 150.0), 30),
    "aloha": ("observation.images.top", (3, 480, 640), 14, (0.0, 0.1), 2),
}


def save_untrained_policy(folder, camera, shape, width, typical):
    config = ACTConfig(
        input_features={
            camera: PolicyFeature(FeatureType.VISUAL, shape),
            "observation.state": PolicyFeature(FeatureType.STATE, (width,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (width,))},
        pretrained_backbone_weights=None,
        chunk_size=10,
        n_action_steps=10,
        dim_model=32,
        dim_feedforward=32,
        n_encoder_layers=1,
        use_vae=False,
        device="cpu",
    )
    torch.manual_seed(0)
    ACTPolicy(config).save_pretrained(folder)
    values = {"mean": torch.full((width,), typical[0]), "std": torch.full((width,), typical[1])}
    pixels = {"mean": torch.full((3, 1, 1), 0.5), "std": torch.full((3, 1, 1), 0.25)}
    stats = {camera: pixels, "observation.state": values, "action": values}
    for processor in make_pre_post_processors(config, dataset_stats=stats):
        processor.save_pretrained(folder)


@pytest.mark.parametrize(("kind", "episodes"), [("pusht", 6), ("aloha", 1)])
def test_the_same_command_gives_the_same_results(tmp_path, kind, episodes):
    assets = prepare()
    *layout, steps = LAYOUTS[kind]
    save_untrained_policy(tmp_path / "policy", *layout)

    def evaluate(name, *command):
        flags = [f"--policy.path={tmp_path}/policy", f"--output_dir={tmp_path / name}"]
        flags += [f"--env.type={kind}", f"--env.episode_length={steps}"]
        flags += [f"--eval.n_episodes={episodes}", "--eval.batch_size=1"]
        subprocess.run([*command, *flags], check=True)
        text = (tmp_path / name / "eval_info.json").read_text()
        (task,) = json.loads(text.replace(str(tmp_path / name), ""))["per_task"]
        return task

    theirs = evaluate("theirs", sys.executable, "-m", "lerobot.scripts.lerobot_eval")
    ours = evaluate("ours", os.environ["SINEW"], "eval", f"--env.assets={assets}")
    assert (ours["task_group"], ours["task_id"]) == (theirs["task_group"], theirs["task_id"])
    for name in ("successes", "video_paths"):
        assert ours["metrics"][name] == theirs["metrics"][name]
    for name in ("sum_rewards", "max_rewards"):
        assert ours["metrics"][name] == pytest.approx(theirs["metrics"][name], abs=1e-3)
    assert kind == "aloha" or max(theirs["metrics"]["max_rewards"]) > 0
