"""What the tests share that move a training run between Sinew and LeRobot."""

from pathlib import Path

import torch
from safetensors.torch import load_file


def fine_tuning_flags(data: Path, policy: Path, steps: int, save_freq: int) -> list[str]:
    """One line for both `lerobot-train` and `sinew train`, less the output folder."""
    return [
        "--dataset.repo_id=local/tabletop",
        f"--dataset.root={data}",
        f"--policy.path={policy}",
        "--policy.device=cpu",
        "--policy.push_to_hub=false",
        "--wandb.enable=false",
        "--num_workers=0",
        "--batch_size=2",
        f"--steps={steps}",
        f"--save_freq={save_freq}",
    ]


def optimizer_state(run: Path, step: int) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = load_file(
        run / "checkpoints" / f"{step:06}" / "training_state/optimizer_state.safetensors"
    )
    return state
