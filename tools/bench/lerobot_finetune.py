"""Times one step of LeRobot's fine-tuning, as `sinew bench train` does.

The weights are random, the shapes LIBERO's, and the batch is already loaded and tokenised. SmolVLA
trains its expert, and pi0.5 everything, at full width but less deep. Prints one JSON object.
"""

import argparse
import sys
from typing import Any

import torch

import lerobot_policies as peer
from harness import HERE, SHALLOW_PI05


def shallow_pi05(options: argparse.Namespace) -> Any:
    sys.path.append(str(HERE.parent / "fixtures"))
    from tiny_pi05 import Sizes, small_constructors

    sizes = Sizes(
        patch=14,
        vision_width=1152,
        vision_mlp=4304,
        backbone_width=2048,
        backbone_mlp=16384,
        expert_width=1024,
        expert_mlp=4096,
        head_dim=256,
        **SHALLOW_PI05,
    )
    with small_constructors(sizes):
        return peer.random_policy(
            "pi05", options.precision, gradient_checkpointing=options.gradient_checkpointing
        )


def main() -> None:
    parser = peer.timing_parser(__doc__)
    parser.add_argument("--policy", choices=("smolvla", "pi05"), default="smolvla")
    parser.add_argument("--batch_size", type=int, required=True)
    parser.add_argument("--gradient_checkpointing", action="store_true", help="for pi0.5")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    is_pi05 = options.policy == "pi05"
    policy = shallow_pi05(options) if is_pi05 else peer.random_policy("smolvla", options.precision)
    policy.train()
    batch = peer.random_observation(policy, options.batch_size)
    batch["action"] = torch.randn(options.batch_size, policy.config.chunk_size, peer.ACTION)
    preset = policy.config.get_optimizer_preset()
    optimizer = preset.build(policy.get_optim_params())

    def step() -> torch.Tensor:
        loss = policy.forward(dict(batch))[0]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), preset.grad_clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    peer.print_timing(step, options, options.batch_size)


if __name__ == "__main__":
    main()
