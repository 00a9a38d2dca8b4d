"""The steps of tests/fixtures/pi05 by DistributedDataParallel, a sample on each rank.

Rank 0 writes the losses, gradient norms, rates and final weights to the file that is named.
"""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch.nn.parallel import DistributedDataParallel

from make_pi05 import FIXTURES, STEPS, TASKS
from tiny_pi05 import Reference, Tensors


class Loss(torch.nn.Module):
    def __init__(self, reference: Reference) -> None:
        super().__init__()
        self.policy = reference.policy
        self.reference = reference

    def forward(self, inputs: Tensors, tasks: list[str]) -> torch.Tensor:
        return self.reference.loss(inputs, tasks)


def train(rank: int, output: str) -> None:
    dist.init_process_group("gloo", f"file://{output}.store", world_size=len(TASKS), rank=rank)
    own = slice(rank, rank + 1)
    inputs = {k: v[own] for k, v in load_file(FIXTURES / "pi05/inputs.safetensors").items()}
    with contextlib.chdir(FIXTURES / "tokenizers"):
        reference = Reference(FIXTURES / "pi05/checkpoint")
    policy, config = reference.policy, reference.policy.config
    # As lerobot-train wraps it.
    model = DistributedDataParallel(Loss(reference), find_unused_parameters=True)
    optimizer = config.get_optimizer_preset().build(policy.get_optim_params())
    scheduler = config.get_scheduler_preset().build(optimizer, STEPS)
    rows = []
    for _ in range(STEPS):
        loss = model(inputs, TASKS[own])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(policy.parameters(), config.optimizer_grad_clip_norm)
        mean = loss.detach() / dist.get_world_size()
        dist.all_reduce(mean)
        rows.append([mean.item(), norm.item(), optimizer.param_groups[0]["lr"]])
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    if rank == 0:
        weights = {f"trained/{name}": p.detach().clone() for name, p in policy.named_parameters()}
        save_file(weights | {"loss_norm_lr": torch.tensor(rows)}, output)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # Forking spares each rank the import of LeRobot.
    torch.multiprocessing.start_processes(
        train, (sys.argv[1],), nprocs=len(TASKS), start_method="fork"
    )
