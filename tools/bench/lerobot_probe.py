"""Prints, as one JSON object, how many times float32's speed PyTorch's bfloat16 has on this CPU."""

import argparse
import json
import timeit

import torch


def seconds(dtype: torch.dtype) -> float:
    x, weight = torch.rand(256, 768, dtype=dtype), torch.rand(768, 768, dtype=dtype)
    return min(timeit.repeat(lambda: torch.nn.functional.linear(x, weight), number=1, repeat=5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    torch.set_num_threads(parser.parse_args().threads)
    print(json.dumps({"bf16_speed": seconds(torch.float32) / seconds(torch.bfloat16)}))


if __name__ == "__main__":
    main()
