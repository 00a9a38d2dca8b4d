"""LoRA adapters and runs, moved between Sinew and LeRobot with PEFT."""

import contextlib
import json
import math
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Pytorch
from lerobot.scripts import lerobot_train
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

import act_reference
import make_pi05
import tiny_pi05
import tiny_smolvla
from make_lora import intact_saved_tensors
from shared_runs import fine_tuning_flags, optimizer_state

SINEW = os.environ["SINEW"]
CAMERAS = [f"observation.images.{name}" for name in ("scene", "wrist")]
TASKS = ["pick up the red cube", "pick up the blue cube"]
# With neither dropout nor a latent, and all frames in each batch, ACT's steps involve no chance.
BASES = {
    "pi05": [],
    "smolvla": [],
    "act": ["--policy.use_vae=false", "--policy.dropout=0", "--policy.scheduler_type=none"],
}
ADAPTERS = {
    "pi05": ["--peft.target_modules=all-linear", "--peft.r=4", "--peft.init_type=gaussian"],
    "smolvla": ["--peft.method_type=LORA", '--peft.full_training_modules=["state_proj"]'],
    "act": [
        r"--peft.target_modules=.*(encoder.*self_attn|multihead_attn|linear1|img_feat_input_proj)",
        '--peft.full_training_modules=["action_head"]',
        "--peft.lora_alpha=16",
    ],
}


def sinew(*words):
    subprocess.run([SINEW, *map(str, words)], check=True)


def train(*flags):
    sinew("train", *flags, "--precision=fp32")


def policy_of(run: Path, step="last") -> Path:
    return run / "checkpoints" / step / "pretrained_model"


def adapter_of(run: Path):
    return load_file(policy_of(run) / "adapter_model.safetensors")


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("lora") / "data"
    sinew("record", "--env.type=tabletop", f"--dataset.root={root}", "--dataset.num_episodes=1")
    return root


class Runs:
    """A tiny base model, and one command line that trains an adapter on it in either program."""

    def __init__(self, kind, data, folder):
        self.kind, self.data, self.folder = kind, data, folder
        self.base = policy_of(folder / "base")
        model = [f"--policy.type={kind}", "--policy.size=tiny", "--policy.optimizer_type=adamw"]
        places = [f"--dataset.root={data}", f"--output_dir={folder / 'base'}"]
        train(*model, *BASES[kind], *places, "--steps=3")
        self.ours = self.train(train, self.base, "ours")
        self.theirs = self.train(self.lerobot_train, self.base, "theirs")

    def lerobot_train(self, *flags):
        small = contextlib.nullcontext()
        if self.kind == "pi05":
            small = tiny_pi05.small_constructors(tiny_pi05.Sizes.of_checkpoint(self.base))
        with (
            small,
            intact_saved_tensors(),
            mock.patch.object(sys, "argv", ["lerobot-train", *flags]),
        ):
            lerobot_train.main()

    def train(self, program, start, name):
        flags = [*fine_tuning_flags(self.data, start, steps=4, save_freq=2), *ADAPTERS[self.kind]]
        if self.kind == "act":
            frames = json.loads((self.data / "meta/info.json").read_text())["total_frames"]
            flags.append(f"--batch_size={frames}")
        program(*flags, "--policy.optimizer_lr=1e-3", f"--output_dir={self.folder / name}")
        return self.folder / name

    def lerobots_actions(self, whole, adapter, inputs):
        if self.kind == "act":
            reference = act_reference.Reference.load(whole)
        else:
            reference = (tiny_pi05 if self.kind == "pi05" else tiny_smolvla).Reference(whole)
        if adapter:
            PeftModel.from_pretrained(reference.policy, adapter)
        return reference.actions(inputs) if self.kind == "act" else reference.actions(inputs, TASKS)

    def sinews_actions(self, policy, inputs):
        save_file(inputs, self.folder / "in", {"task": json.dumps(TASKS)})
        files = [f"--input={self.folder / 'in'}", f"--output={self.folder / 'out'}"]
        sinew("predict", f"--policy.path={policy}", *files, "--precision=fp32")
        return load_file(self.folder / "out")["action"]


@pytest.fixture(scope="module", params=BASES)
def runs(request, data, tmp_path_factory):
    return Runs(request.param, data, tmp_path_factory.mktemp(request.param))


def test_one_command_line_saves_the_same_tensors_in_both(runs):
    def shapes(tensors):
        return {name: tensor.shape for name, tensor in tensors.items()}

    assert shapes(adapter_of(runs.ours)) == shapes(adapter_of(runs.theirs))
    assert shapes(optimizer_state(runs.ours, 4)) == shapes(optimizer_state(runs.theirs, 4))
    ours, theirs = (
        TrainPipelineConfig.from_pretrained(policy_of(r)) for r in (runs.ours, runs.theirs)
    )
    assert ours.peft == theirs.peft


def test_lerobot_computes_the_same_with_the_adapter_and_the_merged_policy(runs):
    torch.manual_seed(0)
    inputs = {name: torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8) for name in CAMERAS}
    inputs["observation.state"] = 0.1 * torch.randn(2, 4)
    if runs.kind != "act":
        config = json.loads((runs.base / "config.json").read_text())
        inputs["noise"] = torch.randn(2, config["chunk_size"], config["max_action_dim"])
    ours = runs.sinews_actions(policy_of(runs.ours), inputs)
    sinew("merge", runs.ours, runs.folder / "merged")
    adapted = runs.lerobots_actions(runs.base, policy_of(runs.ours), inputs)
    merged = runs.lerobots_actions(runs.folder / "merged", None, inputs)
    effect = (runs.sinews_actions(runs.base, inputs) - ours).abs().max().item()
    errors = [(theirs - ours).abs().max().item() for theirs in (adapted, merged)]
    print(f"{runs.kind}: the adapter moves actions by {effect:.1e}; LeRobot's differ by {errors}")
    assert max(errors) < min(2e-5, effect / 10)

    if runs.kind == "act":
        earlier = shutil.copytree(policy_of(runs.ours), runs.folder / "earlier")
        config = earlier / "adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"peft_version": "0.20.0"}))
        doubled = runs.lerobots_actions(runs.base, earlier, inputs)
        assert (doubled - ours).abs().max() > 1e-4
        torch.testing.assert_close(runs.sinews_actions(earlier, inputs), doubled, atol=2e-5, rtol=0)


def test_lerobot_goes_on_from_sinews_adapter(runs):
    theirs = adapter_of(runs.train(runs.lerobot_train, policy_of(runs.ours), "theirs_further"))
    # Four steps of Adam move no value by much more than four times the rate.
    assert 0 < largest_difference(theirs, adapter_of(runs.ours)) < 5e-3
    if runs.kind == "act":
        ours = adapter_of(runs.train(train, policy_of(runs.ours), "ours_further"))
        # Under an L1 loss its gradient can cancel to mere rounding, which Adam scales up.
        for adapter in (ours, theirs):
            del adapter["base_model.model.model.action_head.bias"]
        print("going on in both, the adapters differ by", largest_difference(ours, theirs))
        assert largest_difference(ours, theirs) < 1e-4


def test_sinew_resumes_lerobots_run(runs):
    config = policy_of(runs.theirs, "000002") / "train_config.json"
    resumed = runs.folder / "resumed"
    train("--resume=true", f"--config_path={config}", f"--output_dir={resumed}")
    before, after = optimizer_state(runs.theirs, 2), optimizer_state(resumed, 4)
    assert before.keys() == after.keys()
    for name, moment in before.items():
        if name.endswith("step"):
            assert after[name] == 4
        elif name.endswith("exp_avg_sq"):
            assert (after[name] >= 0.89 * moment).all()
    if runs.kind == "act":
        difference = largest_difference(adapter_of(resumed), adapter_of(runs.theirs))
        print("resumed here and run through there, the adapters differ by", difference)
        assert difference < 1e-4


def test_pefts_attention_needs_intact_saved_tensors_for_the_gradient_of_its_loss():
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"attention": torch.nn.MultiheadAttention(4, 1)})
    get_peft_model(model, LoraConfig(r=2, target_modules=["attention"], init_lora_weights=False))
    model.double()
    x, direction = torch.randn(2, 3, 4, dtype=torch.double)
    distance = torch.zeros((), dtype=torch.double, requires_grad=True)

    def loss(distance):
        moved = x + distance * direction
        return model["attention"](moved, moved, moved)[0].sum()

    slope = pytest.approx((loss(1e-6) - loss(-1e-6)).item() / 2e-6, rel=1e-6)
    assert torch.autograd.grad(loss(distance), distance)[0].item() != slope
    with intact_saved_tensors():
        assert torch.autograd.grad(loss(distance), distance)[0].item() == slope


def write_hollow_pi05(folder: Path, dtype: str) -> None:
    """LeRobot's full-size pi0.5 with weights of zero, which take memory but no room on the disk."""
    cameras = {name: PolicyFeature(FeatureType.VISUAL, (3, 224, 224)) for name in CAMERAS}
    config = PI05Config(
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (4,)), **cameras},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (4,))},
        device="cpu",
    )
    config.save_pretrained(folder)
    statistics = {name: make_pi05.make_statistics(4) for name in ("observation.state", "action")}
    with contextlib.chdir(make_pi05.FIXTURES / "tokenizers"):
        make_pi05.save_processors(config, statistics, folder)
        shutil.copytree("gemma", folder / "gemma")
    with torch.device("meta"):
        tensors = PI05Pytorch(config).state_dict()
    header, end = {}, 0
    for name, tensor in tensors.items():
        span = [end, end := end + tensor.numel() * {"F32": 4, "BF16": 2}[dtype]]
        header[f"model.{name}"] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


@pytest.mark.parametrize(
    ("dtype", "flag"),
    [("F32", "--peft.r=16"), ("BF16", "--peft.target_modules=all-linear")],
    ids=["fp32_default", "bf16_all_linear"],
)
def test_full_size_pi05_takes_a_step_within_20_gb(data, tmp_path, dtype, flag):
    write_hollow_pi05(tmp_path / "base", dtype)
    places = [f"--dataset.root={data}", f"--policy.path={tmp_path / 'base'}"]
    step = ["--steps=1", "--batch_size=1", "--precision=fp32", "--feature_cache.disk_mb=0"]
    words = [SINEW, "train", *places, *step, flag, f"--output_dir={tmp_path / 'run'}"]
    _, status, usage = os.wait4(os.posix_spawn(SINEW, words, os.environ), 0)
    assert status == 0
    peak = usage.ru_maxrss * 1024 / 1e9
    print(f"full-size pi0.5 stored in {dtype}, {flag}: at most {peak:.1f} GB")
    assert math.isfinite(json.loads((tmp_path / "run/metrics.jsonl").read_text())["grad_norm"])
    assert 6 < peak < 20
    expected = json.loads((tmp_path / "run/memory.json").read_text())["expected_bytes"] / 1e9
    print(f"expected {expected:.1f} GB")
    assert expected == pytest.approx(peak, rel=0.15)
