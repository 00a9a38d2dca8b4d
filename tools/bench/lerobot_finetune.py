"""Times one step of LeRobot's default SmolVLA fine-tuning, as `sinew bench train` does.

The weights are random, the shapes LIBERO's, and the batch is already loaded and tokenised. Prints
one JSON object.
"""

import torch

import lerobot_policies as peer


def main() -> None:
    parser = peer.timing_parser(__doc__)
    parser.add_argument("--batch_size", type=int, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    policy = peer.random_policy("smolvla", options.precision).train()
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
