"""Checkpoints of several ranks: resumed on others, read by LeRobot, and on disks that fail them.

Run it with `-s` to see the figures of docs/resuming.md.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess

import pytest
import torch
from diffusers.training_utils import EMAModel
from lerobot.configs.train import TrainPipelineConfig
from safetensors.torch import load_file, save_file

from act_reference import Reference

SINEW = os.environ["SINEW"]
POLICIES = {
    "pi05": ["--policy.freeze_vision_encoder=true"],
    "smolvla": ["--policy.load_vlm_weights=false"],
    "act": ["--policy.chunk_size=20"],
    "diffusion": [],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resuming") / "data"
    words = ["record", "--env.type=tabletop", "--env.n_objects=1", f"--dataset.root={folder}"]
    subprocess.run([SINEW, *words, "--dataset.num_episodes=4"], check=True)
    return folder


def command(data, output, policy, *more):
    return [
        *(SINEW, "train", f"--dataset.root={data}", f"--output_dir={output}", "--resume=auto"),
        *(f"--policy.type={policy}", "--policy.size=tiny", "--policy.device=cpu"),
        *("--precision=fp32", "--threads=1", "--log_freq=1", "--feature_cache.disk_mb=0"),
        # A large epsilon keeps Adam from magnifying the rounding of gradients that should be zero.
        *("--use_policy_training_preset=false", "--optimizer.eps=0.01", "--scheduler.type=none"),
        *("--ema.enable=true", "--batch_size=3", *POLICIES[policy], *more),
    ]


def losses(run):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return torch.tensor([json.loads(line)["loss"] for line in lines])


def weights(run, folder="pretrained_model", step="last"):
    return load_file(run / "checkpoints" / step / folder / "model.safetensors")


def with_own_disk(folder, size, script):
    """A shell that sees an empty disk of this size at `folder`."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this system allows no mount namespace")
    folder.mkdir(exist_ok=True)
    mount = shlex.join(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", str(folder)])
    return ["unshare", "-rm", "sh", "-c", f"{mount} && {script}"]


@pytest.mark.parametrize(
    ("policy", "first", "second"),
    [
        ("pi05", "fsdp", "ddp"),
        ("smolvla", "fsdp", "zero2"),
        ("act", "zero2", "fsdp"),
        ("diffusion", "ddp", "fsdp"),
    ],
)
def test_three_ranks_continue_the_curve_of_two(data, tmp_path, policy, first, second):
    def train(name, steps, ranks, mode):
        words = [f"--steps={steps}", f"--nproc={ranks}", f"--parallel={mode}"]
        subprocess.run(command(data, tmp_path / name, policy, *words), check=True)
        return tmp_path / name

    straight = train("straight", 6, 2, first)
    train("resumed", 3, 2, first)
    resumed = train("resumed", 6, 3, second)
    error = (losses(resumed) / losses(straight) - 1).abs().max()
    print(f"{policy}, 2 ranks under {first}, then 3 under {second}: loss within {error:.1e}")
    # The inputs of a ReLU that rounding puts on the other side of zero change whole gradients.
    tolerance = 2e-3 if policy in ("act", "diffusion") else 1e-5
    assert error < tolerance
    for folder in ("pretrained_model", "pretrained_model_ema"):
        actual, expected = weights(resumed, folder), weights(straight, folder)
        torch.testing.assert_close(actual, expected, atol=tolerance / 10, rtol=tolerance)


def test_the_average_is_diffusers_and_lerobot_runs_both_folders(data, tmp_path):
    run = tmp_path / "run"
    for steps, ranks in ((3, 2), (6, 3)):
        words = [f"--steps={steps}", f"--nproc={ranks}", "--parallel=fsdp", "--save_freq=1"]
        subprocess.run(command(data, run, "act", "--keep_last=6", *words), check=True)
    history = [weights(run, step=f"{step:06}") for step in range(1, 7)]
    live = [torch.nn.Parameter(values.clone()) for values in history[0].values()]
    ema = EMAModel(live, use_ema_warmup=True, power=0.75)
    for saved in history:
        for parameter, values in zip(live, saved.values(), strict=True):
            parameter.data.copy_(values)
        ema.step(live)
    expected = dict(zip(history[0], ema.shadow_params, strict=True))
    torch.testing.assert_close(weights(run, "pretrained_model_ema"), expected, atol=1e-7, rtol=1e-6)
    assert max((expected[name] - history[-1][name]).abs().max() for name in expected) > 1e-4

    inputs = {
        "observation.images.scene": torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8),
        "observation.images.wrist": torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8),
        "observation.state": 0.1 * torch.randn(2, 4),
    }
    save_file(inputs, tmp_path / "in", {"task": json.dumps([""] * 2)})
    for folder in ("pretrained_model", "pretrained_model_ema"):
        policy = run / "checkpoints/last" / folder
        assert TrainPipelineConfig.from_pretrained(policy).steps == 6
        files = [f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}"]
        subprocess.run(
            [SINEW, "predict", f"--policy.path={policy}", "--precision=fp32", *files], check=True
        )
        theirs = Reference.load(policy).actions(inputs)
        torch.testing.assert_close(load_file(tmp_path / "out")["action"], theirs, atol=2e-5, rtol=0)


def test_a_full_disk_stops_all_ranks_with_one_message(data, tmp_path):
    run = tmp_path / "disk/run"
    words = command(
        data, run, "pi05", "--steps=9", "--save_freq=1", "--nproc=2", "--parallel=zero2"
    )
    keep = shlex.join(["cp", "-a", str(run), str(tmp_path / "copy")])
    script = f"{shlex.join(words)}; status=$?; {keep}; exit $status"
    result = subprocess.run(
        with_own_disk(tmp_path / "disk", "12m", script), capture_output=True, text=True, check=False
    )
    print(result.stderr.splitlines()[-1])
    assert result.returncode == 1
    assert result.stderr.count("the disk is full") == 1
    left = sorted(path.name for path in (tmp_path / "copy/checkpoints").iterdir())
    assert left == ["000001", "000002", "last"]
    subprocess.run(command(data, tmp_path / "copy", "pi05", "--steps=3"), check=True)


def test_nodes_with_disks_of_their_own_save_and_resume(data, tmp_path):
    disk = tmp_path / "disk"

    def train(steps, blind_rank=1):
        """One of two nodes finds an empty disk, as a new machine of a cloud does."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        words = command(data, disk / "run", "pi05", f"--steps={steps}", "--parallel=fsdp")
        blind = with_own_disk(disk, "50m", f"exec {shlex.join(words)}")
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
        ranks = [
            subprocess.Popen(
                blind if rank == blind_rank else words,
                env=os.environ | job | {"RANK": str(rank), "LOCAL_RANK": "0"},
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank in range(2)
        ]
        log = "".join(rank.communicate(timeout=300)[1] for rank in ranks)
        return [rank.returncode for rank in ranks], log

    statuses, log = train(2)
    assert statuses == [0, 0], log
    assert log.index("do not share") < log.index("step:1")
    statuses, log = train(4, blind_rank=0)
    assert statuses == [1, 1], log
    assert "The node of rank 1 has a checkpoint of step 2" in log
    statuses, log = train(4)
    assert statuses == [0, 0], log
    assert "sent a copy" in log

    shared = tmp_path / "shared"
    words = command(data, shared, "pi05", "--steps=4", "--parallel=fsdp", "--nproc=2")
    subprocess.run(words, check=True)
    for folder in ("pretrained_model", "pretrained_model_ema"):
        actual, expected = weights(disk / "run", folder), weights(shared, folder)
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    shutil.rmtree(shared)
