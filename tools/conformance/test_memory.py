"""The memory that `sinew train` expects against what the system counts, for every policy and mode.

Run it with `-s` to see the figures of docs/memory.md. Full-size pi0.5 is in test_lora.py.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

SINEW = os.environ["SINEW"]
PI05_SIZES = {"backbone_width": 512, "backbone_mlp_width": 4096, "expert_width": 256}
PI05_SIZES |= {"expert_mlp_width": 1024, "depth": 6, "head_dim": 64, "patch_size": 14}
POLICIES = {
    "pi05": [
        "--policy.type=pi05",
        "--policy.size=tiny",
        "--policy.optimizer_type=adamw",
        "--policy.image_resolution=[112,112]",
        *(f"--policy.sizes.{name}={size}" for name, size in PI05_SIZES.items()),
    ],
    "smolvla": [
        "--policy.type=smolvla",
        "--policy.load_vlm_weights=false",
        "--policy.num_vlm_layers=4",
        "--policy.resize_imgs_with_padding=[128,128]",
    ],
    "act": ["--policy.type=act", "--policy.pretrained_backbone_weights=null"],
    "diffusion": [
        "--policy.type=diffusion",
        "--policy.pretrained_backbone_weights=null",
        "--policy.down_dims=[128,256,512]",
    ],
}
RECOMPUTED = "--policy.gradient_checkpointing=true"
MODES = {"one": [], "recomputed": [RECOMPUTED]} | {
    mode: ["--nproc=2", f"--parallel={mode}"] for mode in ("ddp", "zero2", "fsdp")
}
# A child's peak starts at its parent's size, so a small process stands between pytest and the job.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory") / "data"
    size = ["--env.observation_height=96", "--env.observation_width=96"]
    words = ["record", "--env.type=tabletop", f"--dataset.root={folder}", *size]
    subprocess.run([SINEW, *words, "--dataset.num_episodes=3"], check=True)
    return folder


def command(data, run, *flags):
    places = [f"--dataset.root={data}", f"--output_dir={run}", "--feature_cache.disk_mb=0"]
    step = ["--policy.device=cpu", "--precision=fp32", "--threads=1", "--steps=2", "--batch_size=3"]
    return [SINEW, "train", *places, *step, *flags]


def check_estimate(label, data, run, *flags):
    """Trains and saves, and returns the peak of the largest process."""
    measured = [sys.executable, "-S", "-c", MEASURE, *command(data, run, *flags)]
    done = subprocess.run(measured, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    peak = int(done.stdout.split()[-1])
    record = json.loads((run / "memory.json").read_text())
    shutil.rmtree(run)
    expected = record["expected_bytes"]
    figures = f"expected {expected / 1e6:.0f} MB, measured {peak / 1e6:.0f} MB"
    print(f"\n{label}: {figures}, {expected / peak - 1:+.1%}")
    assert expected == pytest.approx(peak, rel=0.15)
    assert record["measured_bytes"] == pytest.approx(peak, rel=0.05)
    return peak


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("policy", POLICIES)
def test_the_estimate_is_within_15_percent(data, tmp_path, policy, mode):
    check_estimate(f"{policy}, {mode}", data, tmp_path / "run", *POLICIES[policy], *MODES[mode])


@pytest.mark.parametrize(
    "flags",
    [
        ["--precision=bf16", "--policy.freeze_vision_encoder=true"],
        ["--gradient_accumulation_steps=2", "--batch_size=1", "--ema.decay=0.99", "--threads=2"],
        ["--policy.optimizer_type=muon", "--policy.train_expert_only=true"],
    ],
    ids=["bf16", "accumulation_ema", "muon_expert"],
)
def test_so_it_is_under_other_flags(data, tmp_path, flags):
    check_estimate(f"pi05, {' '.join(flags)}", data, tmp_path / "run", *POLICIES["pi05"], *flags)


def test_so_it_is_with_lora(data, tmp_path):
    base = tmp_path / "base"
    words = command(data, base, *POLICIES["pi05"], "--steps=1", "--batch_size=1")
    subprocess.run(words, check=True)
    flags = [f"--policy.path={base / 'checkpoints/last/pretrained_model'}"]
    flags.append("--peft.target_modules=all-linear")
    check_estimate("pi05, LoRA", data, tmp_path / "run", *flags)
    shutil.rmtree(base)


def test_the_advice_keeps_a_run_within_its_limit(data, tmp_path):
    limit = 1.2e9
    flags = [*POLICIES["pi05"], "--batch_size=8", "--steps=1", f"--memory.limit_gb={limit / 1e9}"]
    words = command(data, tmp_path / "run", *flags)
    refusal = subprocess.run(words, capture_output=True, text=True, check=False)
    assert refusal.returncode == 1
    lines = [line for line in refusal.stderr.splitlines() if line.startswith("  --")]
    assert len(lines) >= 2
    for advice in (line.split("  (")[0].split() for line in lines):
        peak = check_estimate(" ".join(advice), data, tmp_path / "run", *flags, *advice)
        assert peak < limit
