"""What `sinew predict` does, with LeRobot's SmolVLA. The caller times the whole process.

It fails unless its actions are those that Sinew wrote, so that both have done the same work.
"""

import argparse
import json

import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from safetensors import safe_open
from safetensors.torch import load_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--precision", choices=("fp32", "bf16"), required=True)
    for name in ("--folder", "--input", "--expected"):
        parser.add_argument(name, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    policy = SmolVLAPolicy.from_pretrained(options.folder)
    if options.precision == "fp32":
        policy.float()
    before, after = make_pre_post_processors(policy.config, options.folder)
    batch = load_file(options.input)
    noise = batch.pop("noise")
    for name in policy.config.image_features:
        batch[name] = batch[name].movedim(-1, 1) / 255
    with safe_open(options.input, "pt") as file:
        batch["task"] = json.loads(file.metadata()["task"])
    with torch.inference_mode():
        actions = after(policy.predict_action_chunk(before(batch), noise=noise))

    expected = load_file(options.expected)["action"]
    cosine = torch.cosine_similarity(actions.float().flatten(), expected.flatten(), dim=0).item()
    if not cosine > 0.99:
        raise SystemExit(f"LeRobot's actions have a cosine of only {cosine} to Sinew's.")


if __name__ == "__main__":
    main()
