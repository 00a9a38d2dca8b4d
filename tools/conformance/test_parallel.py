"""`sinew train` on several ranks: the same numbers in every mode, and fsdp's memory.

Run it with `-s` to see the figures of docs/parallel.md.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

SINEW = os.environ["SINEW"]
ROOT = Path(__file__).resolve().parents[2]
MODES = ["ddp", "zero2", "fsdp"]
# A large epsilon keeps Adam from magnifying the rounding of gradients that should be zero.
RECIPE = [
    "--use_policy_training_preset=false",
    "--optimizer.lr=0.001",
    "--optimizer.eps=0.01",
    "--scheduler.type=none",
]
POLICIES = {
    "pi05": ["--policy.freeze_vision_encoder=true", "--policy.gradient_checkpointing=true"],
    "smolvla": ["--policy.load_vlm_weights=false"],
    "act": [
        "--policy.dropout=0.1",
        "--policy.chunk_size=20",
        "--policy.optimizer_lr_backbone=1e-3",
    ],
    "diffusion": ["--policy.do_mask_loss_for_padding=true", "--policy.use_group_norm=true"],
    # Over so few samples a batch norm magnifies rounding: by the second step, two of one rank's
    # ways to convolve differ by 0.3% in the gradient's norm.
    "diffusion with batch norm": ["--policy.use_group_norm=false", "--steps=1"],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel") / "data"
    words = ["record", "--env.type=tabletop", f"--dataset.root={folder}"]
    subprocess.run([SINEW, *words, "--dataset.num_episodes=5"], check=True)
    return folder


def command(data, output, policy, ranks, mode):
    return [
        SINEW,
        "train",
        f"--dataset.root={data}",
        f"--output_dir={output}",
        f"--policy.type={policy}",
        "--policy.size=tiny",
        "--policy.device=cpu",
        "--precision=fp32",
        "--threads=1",
        "--log_freq=1",
        "--feature_cache.disk_mb=0",
        f"--nproc={ranks}",
        f"--parallel={mode}",
        *RECIPE,
    ]


def results(output):
    """The logged figures and the saved weights of a run, which is then deleted."""
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    figures = [[line["loss"], line["grad_norm"], line["samples"]] for line in lines]
    weights = load_file(output / "checkpoints/last/pretrained_model/model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    shutil.rmtree(output)
    return torch.tensor(figures), weights


@pytest.mark.parametrize("policy", POLICIES)
def test_ranks_and_modes_change_only_rounding(data, tmp_path, policy):
    def train(ranks, mode):
        # Passes of 6 and 5 samples on any number of ranks, as a batch norm would notice others.
        words = ["--steps=3", "--global_batch_size=11", f"--batch_size={6 // ranks}"]
        run = tmp_path / "run"
        start = command(data, run, policy.split()[0], ranks, mode)
        subprocess.run(start + words + POLICIES[policy], check=True)
        return results(run)

    figures, weights = train(1, "ddp")
    # The inputs of a ReLU that rounding puts on the other side of zero change whole gradients.
    tolerance = 1e-5 if policy in ("pi05", "smolvla") else 2e-3
    for ranks, mode in [(ranks, mode) for ranks in (2, 3) for mode in MODES]:
        other_figures, other_weights = train(ranks, mode)
        error = ((other_figures - figures) / figures).abs().amax(0)
        worst = max((other_weights[name] - weights[name]).abs().max() for name in weights)
        print(
            f"{policy}, {ranks} ranks, {mode}: "
            f"loss {error[0]:.1e}, gradient norm {error[1]:.1e}, weights {worst:.1e}"
        )
        torch.testing.assert_close(other_figures, figures, atol=0, rtol=tolerance)
        torch.testing.assert_close(other_weights, weights, atol=tolerance / 10, rtol=tolerance)
    torch.testing.assert_close(train(3, "fsdp"), (other_figures, other_weights), atol=0, rtol=0)


def test_validation_and_rollouts_work_under_fsdp(data, tmp_path):
    def last_line(ranks, mode):
        run = tmp_path / mode
        words = [
            *("--steps=2", "--global_batch_size=2", "--batch_size=4", "--dataset.eval_split=0.3"),
            *("--env.type=tabletop", "--eval.n_episodes=2", "--env.episode_length=6"),
        ]
        subprocess.run(command(data, run, "pi05", ranks, mode) + words, check=True)
        line = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
        return [line["loss"], line["eval_loss"], line["avg_sum_reward"]]

    # The third rank has neither a sample nor an episode.
    assert last_line(3, "fsdp") == pytest.approx(last_line(1, "ddp"), rel=1e-4)


def test_pytorchs_ddp_takes_the_steps_that_our_ranks_are_tested_against(tmp_path):
    paths = [str(ROOT / "tools/fixtures"), *os.environ.get("PYTHONPATH", "").split(":")]
    subprocess.run(
        [sys.executable, Path(__file__).with_name("lerobot_ddp.py"), tmp_path / "steps"],
        check=True,
        env=os.environ | {"PYTHONPATH": ":".join(filter(None, paths))},
    )
    found = load_file(tmp_path / "steps")
    expected = load_file(ROOT / "tests/fixtures/pi05/expected.safetensors")
    torch.testing.assert_close(found["loss_norm_lr"], expected["loss_norm_lr"], atol=0, rtol=2e-5)
    for name, weight in expected.items():
        # A bias on the keys has a gradient of rounding alone.
        if name.startswith("trained/") and not name.endswith("k_proj.bias"):
            torch.testing.assert_close(found[name], weight, atol=5e-6, rtol=0)


def peak_of_a_rank(words, log):
    """The largest resident size, in bytes, of any process of the job."""
    with log.open("w") as errors:
        process = subprocess.Popen(words, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, log.read_text()
    return usage.ru_maxrss * 1024


def test_fsdp_needs_at_most_60_percent_of_ddps_memory(data, tmp_path):
    """From a checkpoint, so that loading counts as well as saving. It takes 11 GB in all."""
    sizes = {"backbone_width": 1024, "backbone_mlp_width": 4096, "expert_width": 512}
    sizes |= {"expert_mlp_width": 2048, "depth": 17, "head_dim": 64}
    base = tmp_path / "base"
    words = ["--steps=1", "--batch_size=1", *(f"--policy.sizes.{k}={v}" for k, v in sizes.items())]
    peak_of_a_rank(command(data, base, "pi05", 1, "ddp") + words, tmp_path / "log")
    millions = float(re.search(r"Training ([\d.]+) M", (tmp_path / "log").read_text())[1])
    assert millions >= 300
    shutil.rmtree(base / "checkpoints/last/training_state")

    peaks = {}
    for mode in MODES:
        words = [*command(data, tmp_path / mode, "pi05", 2, mode), "--steps=3", "--batch_size=1"]
        words = [word for word in words if not word.startswith(("--policy.type", "--policy.size"))]
        words.append(f"--policy.path={base / 'checkpoints/last/pretrained_model'}")
        peaks[mode] = peak_of_a_rank(words, tmp_path / "log")
        assert (tmp_path / mode / "checkpoints/last/pretrained_model/model.safetensors").exists()
        shutil.rmtree(tmp_path / mode)
        print(
            f"{mode}, 2 ranks, {millions:.0f} M parameters: {peaks[mode] / 1e9:.2f} GB a rank, "
            f"{peaks[mode] / peaks['ddp']:.1%} of ddp's"
        )
    shutil.rmtree(base)
    assert peaks["ddp"] > 16e6 * millions
    assert peaks["fsdp"] < peaks["zero2"] < peaks["ddp"]
    assert peaks["fsdp"] <= 0.6 * peaks["ddp"]
