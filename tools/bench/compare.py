"""Times Sinew and its peer one after the other, on the same threads, and prints a Markdown table.

Run it as `./run bench [ROW...]`, on an idle machine. `infer` needs 18 GB of memory and some
minutes. `data` needs a LeRobot dataset with video cameras.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SINEW = os.environ.get("SINEW", str(HERE.parents[1] / "build/bin/sinew"))
SAMPLES = Path(os.environ.get("SINEW_SAMPLES", HERE.parents[2] / "shared/samples"))

Figures = dict[str, Any]


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float
    note: str
    cpu: str


def output_of(command: list[str]) -> str:
    print("$", *command, file=sys.stderr)
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode < 0:
        sys.exit(f"error: signal {-result.returncode} ended that command. Is there enough memory?")
    if result.returncode != 0:
        sys.exit(f"error: that command failed with status {result.returncode}.")
    return result.stdout


def figures_of(command: list[str], threads: int) -> Figures:
    line = output_of([*command, f"--threads={threads}"]).splitlines()[-1]
    print(line, file=sys.stderr)
    return json.loads(line)


def sinew(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([SINEW, "bench", part, "--json", *flags], threads)


def lerobot(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([sys.executable, str(HERE / f"lerobot_{part}.py"), *flags], threads)


def share_of_rate(figures: Figures) -> str:
    rate = figures["matrix_rate_gflop_per_s"]
    return f"{figures['share_of_matrix_rate']:.0%} of the matrix rate, {rate:.0f} GFLOP/s"


def infer(options: argparse.Namespace) -> list[Row]:
    runs = [f"--steps={options.chunks}"]
    ours = sinew("infer", ["--policy.type=pi05", *runs], options.threads)
    theirs = lerobot("infer", runs + ["--compile"] * options.compile, options.threads)

    def time_and_memory(figures: Figures) -> str:
        return f"{figures['median_ms'] / 1000:.1f} s, {figures['peak_rss_mb'] / 1000:.1f} GB"

    row = Row(
        work="pi0.5, one chunk, fp32",
        ours=time_and_memory(ours),
        peer=f"LeRobot {theirs['lerobot']}{', compiled' * options.compile}",
        theirs=time_and_memory(theirs),
        ratio=ours["per_s"] / theirs["per_s"],
        note=f"{share_of_rate(ours)}; weights {ours['weights_mb'] / 1000:.1f} GB",
        cpu=ours["cpu"],
    )
    return [row]


def train(options: argparse.Namespace) -> list[Row]:
    flags = ["--policy.type=pi05", "--policy.size=tiny", "--batch_size=32", "--seconds=5"]
    ours = sinew("train", flags, options.threads)
    plain = sinew("train", [*flags, "--opt.all=false"], options.threads)
    row = Row(
        work="Tiny pi0.5, one training step, batch 32",
        ours=f"{ours['median_ms']:.1f} ms",
        peer="`--opt.all=false`",
        theirs=f"{plain['median_ms']:.1f} ms",
        ratio=ours["per_s"] / plain["per_s"],
        note=share_of_rate(ours),
        cpu=ours["cpu"],
    )
    return [row]


def data(options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        # LeRobot opens only v3.0. Converting copies the video packets as they are.
        root = str(Path(folder) / "dataset")
        output_of([SINEW, "dataset", "convert", str(options.dataset), root])
        ours = sinew("data", [f"--dataset.root={root}"], options.threads)
        theirs = lerobot("data", [f"--root={root}"], options.threads)
    return [
        Row(
            work=f"Shuffled video samples, {cache}",
            ours=f"{ours[rate]:.0f} /s",
            peer="LeRobot's loader",
            theirs=f"{theirs['per_s']:.0f} /s",
            ratio=ours[rate] / theirs["per_s"],
            note=f"`{options.dataset.name}`",
            cpu=ours["cpu"],
        )
        for cache, rate in (("frame cache off", "uncached_per_s"), ("frame cache on", "per_s"))
    ]


MEASURES: dict[str, Callable[[argparse.Namespace], list[Row]]] = {
    "train": train,
    "data": data,
    "infer": infer,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(MEASURES)}; all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chunks", type=int, default=3, help="infer: timed chunks on each side")
    parser.add_argument("--compile", action="store_true", help="infer: LeRobot's compile_model")
    parser.add_argument(
        "--dataset", type=Path, default=SAMPLES / "cr5-banana-v21-cut", help="data: what to load"
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(MEASURES):
        parser.error(f"{', '.join(sorted(unknown))}: the rows are {', '.join(MEASURES)}")
    if min(options.threads, options.chunks) < 1:
        parser.error("--threads and --chunks must be at least 1")
    is_data_named = "data" in options.rows
    options.rows = options.rows or list(MEASURES)
    if "data" in options.rows and not options.dataset.is_dir():
        problem = f"{options.dataset} is not a folder; name a dataset with --dataset"
        if is_data_named:
            parser.error(problem)
        print(f"Skipping data: {problem}.", file=sys.stderr)
        options.rows.remove("data")
    return options


def main() -> None:
    options = parse_arguments()
    rows: list[Row] = []
    try:
        for name in options.rows:
            rows += MEASURES[name](options)
    finally:
        # A row that fails does not lose the earlier ones.
        if rows:
            print(f"{rows[0].cpu}, {options.threads} threads:\n")
            print("| Work | Sinew | Peer | Its figure | Ratio | Notes |\n|---|---|---|---|---|---|")
        for row in rows:
            cells = (row.work, row.ours, row.peer, row.theirs, f"**{row.ratio:.1f}x**", row.note)
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
