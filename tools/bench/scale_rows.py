"""The rows for training at scale: all of pi0.5's weights, and two ranks against one."""

import argparse
import functools
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import (
    SHALLOW_PI05,
    SINEW,
    Row,
    lerobot,
    output_of,
    peer_precisions,
    share_of_rate,
    sinew,
    time_and_memory,
)

MODES = ("ddp", "zero2", "fsdp")
ROUNDS = 3


@dataclass(frozen=True)
class RankWork:
    title: str
    recording: list[str]
    training: list[str]
    # Steps in a line of metrics.jsonl. The first line holds the warm-up, the second the figure.
    window: int


RANK_WORKS = (
    RankWork(
        title="ACT, batch 8",
        recording=[
            "--dataset.num_episodes=4",
            "--env.observation_height=256",
            "--env.observation_width=256",
        ],
        training=[
            "--policy.type=act",
            "--policy.pretrained_backbone_weights=null",
            "--batch_size=8",
        ],
        window=1,
    ),
    RankWork(
        title="Tiny pi0.5, batch 32",
        recording=["--dataset.num_episodes=40"],
        training=[
            "--policy.type=pi05",
            "--policy.size=tiny",
            "--policy.optimizer_type=adamw",
            "--batch_size=32",
        ],
        window=60,
    ),
)


def full_finetune(options: argparse.Namespace) -> list[Row]:
    own = ["--policy.type=pi05", f"--policy.sizes={json.dumps(SHALLOW_PI05)}"]
    # Skipping most of one layer would count for far more here than among 18.
    own.append("--opt.skip_unread_layer=false")
    rows = []
    for precision in peer_precisions(options.threads):
        flags = ["--batch_size=2", f"--precision={precision}", f"--steps={options.chunks or 1}"]
        for recomputes in (False, True):
            peer = ["--policy=pi05"] + ["--gradient_checkpointing"] * recomputes
            theirs = lerobot("finetune", [*flags, *peer], options.threads)
            choice = f"--policy.gradient_checkpointing={json.dumps(recomputes)}"
            ours = sinew("train", [*flags, *own, choice], options.threads)
            row = Row(
                work=f"pi0.5 at full width, one step of all weights, batch 2, {precision}"
                + ", with activation checkpointing" * recomputes,
                ours=time_and_memory(ours),
                peer=f"LeRobot {theirs['lerobot']}, {precision}",
                theirs=time_and_memory(theirs),
                ratio=ours["per_s"] / theirs["per_s"],
                note=share_of_rate(ours),
                cpu=ours["cpu"],
            )
            rows.append(row)
    return rows


def samples_per_s(work: RankWork, dataset: Path, *flags: str) -> float:
    """Of a whole `sinew train`, loader included, with one thread for each rank."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        length = [f"--steps={2 * work.window}", f"--log_freq={work.window}"]
        places = [f"--dataset.root={dataset}", f"--output_dir={run}", "--save_checkpoint=false"]
        output_of([SINEW, "train", *work.training, *length, *places, "--threads=1", *flags])
        lines = (run / "metrics.jsonl").read_text().splitlines()
    return float(json.loads(lines[-1])["samples_per_s"])


def rows_on_ranks(work: RankWork) -> list[Row]:
    """Two runs that share nothing show what the machine's second core is worth."""
    rates: dict[str, list[float]] = {name: [] for name in ("one", "apart", *MODES)}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        dataset = Path(folder) / "dataset"
        recording = ["--env.type=tabletop", f"--dataset.root={dataset}", *work.recording]
        output_of([SINEW, "record", *recording])
        measure = functools.partial(samples_per_s, work)
        for _ in range(ROUNDS):
            rates["one"].append(measure(dataset))
            rates["apart"].append(sum(pool.map(measure, [dataset] * 2)))
            for mode in MODES:
                rates[mode].append(measure(dataset, "--nproc=2", f"--parallel={mode}"))
    median = {name: statistics.median(values) for name, values in rates.items()}
    return [
        Row(
            work=f"{work.title}, two ranks of one thread, {mode}",
            ours=f"{median[mode]:.4g} samples/s",
            peer="One rank of one thread",
            theirs=f"{median['one']:.4g} samples/s",
            ratio=median[mode] / median["one"],
            note=f"two separate runs reach {median['apart'] / median['one']:.2f}x",
        )
        for mode in MODES
    ]


def ranks(_options: argparse.Namespace) -> list[Row]:
    return [row for work in RANK_WORKS for row in rows_on_ranks(work)]
