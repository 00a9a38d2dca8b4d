"""Times LeRobot's loader on the work of `sinew bench data`, and reports its fastest settings.

Each video backend is tried with uint8 pictures, as `lerobot-train` asks for them, and with as many
worker processes as there are threads. Starting the workers is left out of the time.
"""

import argparse
import json
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata


def measure(arguments: argparse.Namespace, backend: str) -> dict[str, Any]:
    meta = LeRobotDatasetMetadata("local/dataset", root=arguments.root)
    chunk = {"action": [step / meta.fps for step in range(arguments.chunk_size)]}
    dataset = LeRobotDataset(
        "local/dataset",
        root=arguments.root,
        delta_timestamps=chunk if "action" in meta.features else None,
        video_backend=backend,
        return_uint8=True,
    )
    # One endless pass, so that the workers never wait at the end of a small dataset.
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=arguments.batch_size,
        sampler=sampler,
        num_workers=arguments.threads,
        prefetch_factor=4,
    )
    batches = iter(loader)
    for _ in range(2 * arguments.threads):
        next(batches)

    batch_ms: list[float] = []
    start = last = time.perf_counter()
    while last - start < arguments.seconds:
        for _ in range(arguments.threads):
            next(batches)
        before, last = last, time.perf_counter()
        batch_ms.append(1000 * (last - before) / arguments.threads)
    samples = len(batch_ms) * arguments.threads * arguments.batch_size
    return {
        "median_ms": statistics.median(batch_ms),
        "per_s": samples / (last - start),
        "video_backend": backend,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True, help="a LeRobot v3.0 dataset")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--chunk_size", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()

    results = [measure(arguments, backend) for backend in ("torchcodec", "pyav")]
    best = max(results, key=lambda result: result["per_s"])
    best["per_s_by_backend"] = {result["video_backend"]: result["per_s"] for result in results}
    # Of the main process alone: each worker holds as much again, partly shared.
    best["peak_rss_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps(best))


if __name__ == "__main__":
    main()
