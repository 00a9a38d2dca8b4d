"""Checkpoints that earlier releases of LeRobot, PEFT and huggingface_hub really wrote."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import peft
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import old_releases
import tiny_pi05
import tiny_smolvla

SINEW = os.environ["SINEW"]
FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"


def predict(policy, inputs, *flags):
    output = policy.parent / "output.safetensors"
    words = [f"--policy.path={policy}", f"--input={inputs}", f"--output={output}", *flags]
    subprocess.run([SINEW, "predict", "--precision=fp32", *words], check=True)
    return load_file(output)


@pytest.fixture(scope="module", params=["0.3.3", "0.4.4"])
def old(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    old_releases.run_in(request.param, "old_lerobot_policies.py", folder)
    return folder


@pytest.mark.parametrize("kind", ["act", "diffusion", "smolvla"])
def test_an_old_release_and_sinew_give_the_same_actions(old, kind):
    actions = predict(old / kind / "policy", old / kind / "inputs.safetensors")["action"]
    expected = load_file(old / kind / "expected.safetensors")["action"]
    torch.testing.assert_close(actions, expected, atol=1e-4, rtol=0)


def test_smolvlas_old_loss_is_a_switch(old):
    case = old / "smolvla"
    expected = load_file(case / "expected.safetensors")["loss"]
    arguments = case / "policy", case / "labelled.safetensors"
    loss = predict(*arguments, "--policy.loss_counts_padding=true")["loss"]
    torch.testing.assert_close(loss, expected, atol=1e-4, rtol=0)
    assert abs(predict(*arguments)["loss"] - expected) > 1e-2


def reference_for(kind, tmp_path, monkeypatch):
    """A tiny policy in tmp_path/base, and a function that gives its actions."""
    base = shutil.copytree(FIXTURES / kind / "checkpoint", tmp_path / "base")
    monkeypatch.chdir(FIXTURES / ("tokenizers" if kind == "pi05" else kind))
    reference = (tiny_pi05 if kind == "pi05" else tiny_smolvla).Reference(base)
    with safe_open(FIXTURES / kind / "inputs.safetensors", "pt") as file:
        tasks = json.loads(file.metadata()["task"])
    inputs = load_file(FIXTURES / kind / "inputs.safetensors")
    inputs = {name: v for name, v in inputs.items() if "action" not in name and name != "time"}
    save_file(inputs, tmp_path / "inputs.safetensors", {"task": json.dumps(tasks)})
    return reference, lambda: reference.actions(inputs, tasks)


def copy_without_weights(tmp_path):
    ignored = shutil.ignore_patterns("model.safetensors")
    return shutil.copytree(tmp_path / "base", tmp_path / "policy", ignore=ignored)


LINEAR = r".*(_proj|fc1|fc2|dense)"
ADAPTERS = {
    "lerobots_default": {},
    "rslora_with_patterns": {
        "target_modules": LINEAR,
        "use_rslora": True,
        "rank_pattern": {"v_proj": 3},
        "alpha_pattern": {r"layers\.1\..*q_proj": 2, "action_in_proj": 20},
    },
    "dora": {"target_modules": r".*(_proj|patch_embedding)", "use_dora": True},
    "saved_modules_and_biases": {
        "target_modules": r".*(mlp\.fc1|up_proj|patch_embedding)",
        "modules_to_save": ["action_out_proj", "post_layernorm"],
        "bias": "lora_only",
    },
    "lora_bias": {"target_modules": r".*mlp\.fc1", "lora_bias": True},
    "embedding": {"target_modules": r".*embed_tokens"},
}


@pytest.mark.parametrize("kind", ["pi05", "smolvla"])
@pytest.mark.parametrize("variant", ADAPTERS)
def test_an_adapter_gives_the_actions_that_it_gives_in_peft(kind, variant, tmp_path, monkeypatch):
    torch.manual_seed(0)
    reference, actions = reference_for(kind, tmp_path, monkeypatch)
    unadapted = actions()
    policy = reference.policy
    policy.config.pretrained_path = tmp_path / "base"
    settings = policy._get_default_peft_targets() | {"r": 4} | ADAPTERS[variant]
    monkeypatch.setattr("lerobot.policies.pretrained.require_package", lambda *_, **__: None)
    monkeypatch.setattr("lerobot.policies.pretrained.get_peft_model", peft.get_peft_model)
    adapted = policy.wrap_with_peft(peft.LoraConfig(**settings))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    folder = copy_without_weights(tmp_path)
    adapted.save_pretrained(folder)
    adapted.config.save_pretrained(folder)

    expected = actions()
    assert (expected - unadapted).abs().max() > 3e-3
    ours = predict(folder, tmp_path / "inputs.safetensors")["action"]
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_shards_give_the_actions_of_the_whole_file(tmp_path, monkeypatch):
    _, actions = reference_for("pi05", tmp_path, monkeypatch)
    folder = copy_without_weights(tmp_path)
    weights = load_file(tmp_path / "base/model.safetensors")
    save_torch_state_dict(weights, folder, max_shard_size=60_000)
    assert len(list(folder.glob("model-*"))) > 2
    ours = predict(folder, tmp_path / "inputs.safetensors")["action"]
    torch.testing.assert_close(ours, actions(), atol=1e-4, rtol=0)
