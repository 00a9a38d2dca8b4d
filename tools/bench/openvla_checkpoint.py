"""Writes OpenVLA-7B with random weights in the published layout: three bf16 shards, 15 GB in all.

The names and shapes are timm's and transformers'. Only one tensor is in memory at a time.
"""

import argparse
import itertools
import json
import math
import shutil
import struct
from pathlib import Path

import torch

from openvla_model import ACTION, TOWERS, fill_at_random, without_values

SHARD_BYTES = 7_000_000_000
# Llama's own is gated.
TOKENIZER = Path(__file__).parents[2] / "tests/fixtures/tokenizers/gemma/tokenizer.json"

Shapes = dict[str, list[int]]


def bytes_of(shape: list[int]) -> int:
    return 2 * math.prod(shape)


def divide(shapes: Shapes) -> list[Shapes]:
    shards: list[Shapes] = [{}]
    for name, shape in shapes.items():
        if sum(map(bytes_of, [*shards[-1].values(), shape])) > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = shape
    return shards


def write_shard(path: Path, shapes: Shapes) -> None:
    edges = itertools.pairwise(itertools.accumulate(map(bytes_of, shapes.values()), initial=0))
    entries = {
        name: {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        for (name, shape), offsets in zip(shapes.items(), edges, strict=True)
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for name, shape in shapes.items():
            tensor = fill_at_random(torch.empty(shape, dtype=torch.bfloat16), name)
            file.write(tensor.view(torch.uint8).numpy().data)


def write_weights(folder: Path) -> None:
    tensors = without_values().state_dict()
    shapes = {name.replace(".gamma", ".scale_factor"): [*x.shape] for name, x in tensors.items()}
    shards = divide(shapes)
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / name, shard)
        places |= dict.fromkeys(shard, name)
    index = {"metadata": {"total_size": sum(map(bytes_of, shapes.values()))}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_settings(folder: Path) -> None:
    config = {
        "model_type": "openvla",
        "timm_model_ids": list(TOWERS.values()),
        "text_config": {"model_type": "llama", "vocab_size": 32064, "pad_token_id": 32000},
        "norm_stats": {"random": {"action": {"q01": [-1] * ACTION, "q99": [1] * ACTION}}},
    }
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(TOKENIZER, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    write_settings(folder)
    write_weights(folder)


if __name__ == "__main__":
    main()
