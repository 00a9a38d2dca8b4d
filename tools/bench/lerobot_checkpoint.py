"""Writes a SmolVLA checkpoint in the form of the published ones, and an input for `sinew predict`.

The backbone is the real one, from the Hub, and the expert is new.
"""

import argparse
import json
from pathlib import Path

import torch
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from safetensors.torch import save_file

import lerobot_policies as peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--input", type=Path, required=True)
    options = parser.parse_args()
    torch.manual_seed(0)

    config = peer.libero_config("smolvla", load_vlm_weights=True)
    get_policy_class("smolvla")(config).save_pretrained(options.folder)
    sizes = {"observation.state": peer.STATE, "action": peer.ACTION}
    statistics = {name: {"mean": torch.zeros(n), "std": torch.ones(n)} for name, n in sizes.items()}
    for pipeline in make_pre_post_processors(config, dataset_stats=statistics):
        pipeline.save_pretrained(options.folder)

    picture = (1, *peer.PICTURE[1:], 3)
    inputs = {name: torch.randint(256, picture, dtype=torch.uint8) for name in peer.CAMERAS}
    inputs["observation.state"] = torch.randn(1, peer.STATE)
    inputs["noise"] = torch.randn(1, config.chunk_size, config.max_action_dim)
    save_file(inputs, options.input, {"task": json.dumps(["put the black bowl on the plate"])})


if __name__ == "__main__":
    main()
