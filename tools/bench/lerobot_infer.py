"""Times one action chunk of a full-size policy of LeRobot's, as `sinew bench infer` does.

The weights are random and the shapes LIBERO's. The prompt is given as token ids, so LeRobot's
processors, which Sinew's figure includes, are left out of this one. Prints one JSON object.
"""

import torch

import lerobot_policies as peer


def main() -> None:
    parser = peer.timing_parser(__doc__)
    parser.add_argument("--policy", choices=peer.POLICIES, default="pi05")
    parser.add_argument("--compile", action="store_true", help="LeRobot's compile_model")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    policy = peer.random_policy(options.policy, options.precision, options.compile).eval()
    observation = peer.random_observation(policy, 1)
    with torch.inference_mode(), peer.arithmetic(options.policy, options.precision):
        peer.print_timing(lambda: policy.predict_action_chunk(dict(observation)), options, 1)


if __name__ == "__main__":
    main()
