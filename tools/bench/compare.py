"""Times Sinew and its peer one after the other, on the same threads, and prints a Markdown table.

Run it as `./run bench [ROW...]`, on an idle machine. All rows take about 45 minutes on two cores.
`pi05` and `full` need 18 GB of memory, `openvla_train` 11 GB, and `data` a LeRobot dataset with
video cameras. LeRobot fetches SmolVLA's backbone from the Hub: its config for `smolvla` and
`finetune`, and 2 GB of weights for `start`. `libero` needs 3 GB for each thread.
"""

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

import bucket_rows
import edit_rows
import hover_rows
import mirror_rows
import openvla_rows
import rlds_rows
import scale_rows
import serve_rows
import simulator_rows
from harness import (
    HERE,
    SINEW,
    Figures,
    Row,
    bf16_speed,
    lerobot,
    one_process,
    output_of,
    peer_precisions,
    script,
    share_of_rate,
    sinew,
    time_and_memory,
)

SAMPLES = Path(os.environ.get("SINEW_SAMPLES", HERE.parents[2] / "shared/samples"))

# Each policy's name, its chunks to warm up with, and its timed ones. The first of Diffusion
# Policy's 100 steps warms up the others.
POLICIES = {
    "act": ("ACT", 1, 15),
    "diffusion": ("Diffusion Policy", 0, 1),
    "smolvla": ("SmolVLA", 1, 2),
    "pi05": ("pi0.5", 1, 1),
}


def note_on_bf16(threads: int) -> str:
    if "bf16" in peer_precisions(threads):
        return ""
    return f"; LeRobot's bf16 not run: its products are {1 / bf16_speed(threads):.1f}x slower here"


def fastest(runs: Iterable[Figures]) -> Figures:
    return min(runs, key=lambda figures: figures["median_ms"])


def chunk(policy: str, options: argparse.Namespace) -> list[Row]:
    title, warmup, chunks = POLICIES[policy]
    runs = [f"--warmup={warmup}", f"--steps={options.chunks or chunks}"]
    flags = [f"--policy={policy}", *runs] + ["--compile"] * options.compile
    theirs = [
        lerobot("infer", [*flags, f"--precision={precision}"], options.threads)
        for precision in peer_precisions(options.threads)
    ]
    rows = []
    for precision, peer, note in (
        ("fp32", theirs[0], ""),
        (options.precision, fastest(theirs), note_on_bf16(options.threads)),
    ):
        flags = [f"--policy.type={policy}", f"--precision={precision}", *runs]
        ours = sinew("infer", flags, options.threads)
        row = Row(
            work=f"{title}, one chunk, {precision}",
            ours=time_and_memory(ours),
            peer=f"LeRobot {peer['lerobot']}, {peer['precision']}{', compiled' * options.compile}",
            theirs=time_and_memory(peer),
            ratio=ours["per_s"] / peer["per_s"],
            note=share_of_rate(ours) + note,
            cpu=ours["cpu"],
        )
        rows.append(row)
    return rows


def finetune(options: argparse.Namespace) -> list[Row]:
    batch = f"--batch_size={options.batch_size}"
    rows = []
    for precision in peer_precisions(options.threads):
        flags = [batch, f"--precision={precision}"]
        theirs = lerobot("finetune", [*flags, "--steps=1"], options.threads)
        for epoch, name in (("first", "first epoch"), ("later", "features cached")):
            own = ["--policy.type=smolvla", f"--epoch={epoch}", "--steps=1", "--seconds=4"]
            ours = sinew("train", [*flags, *own], options.threads)
            row = Row(
                work=f"SmolVLA fine-tuning, batch {options.batch_size}, {precision}, {name}",
                ours=f"{ours['per_s']:.2f} samples/s",
                peer=f"LeRobot {theirs['lerobot']}, {precision}",
                theirs=f"{theirs['per_s']:.2f} samples/s",
                ratio=ours["per_s"] / theirs["per_s"],
                note=share_of_rate(ours),
                cpu=ours["cpu"],
            )
            rows.append(row)
    return rows


def whole_process(command: list[str]) -> Figures:
    """The median of three runs: whichever side came first would pay for a cold file cache."""
    runs = sorted((one_process(command) for _ in range(3)), key=lambda run: run["median_ms"])
    return runs[1]


def start(options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        files = [f"--folder={folder}/policy", f"--input={folder}/in"]
        output_of([*script("checkpoint"), *files])
        threads = f"--threads={options.threads}"
        predict = [SINEW, "predict", f"--policy.path={folder}/policy", files[1], threads]
        ours = {
            precision: whole_process([*predict, f"--output={folder}/{precision}", *flags])
            for precision, flags in (
                ("default precision", []),
                (options.precision, [f"--precision={options.precision}"]),
            )
        }
        peer = [*script("predict"), *files, f"--expected={folder}/default precision", threads]
        theirs = fastest(
            whole_process([*peer, f"--precision={precision}"]) | {"precision": precision}
            for precision in peer_precisions(options.threads)
        )
    return [
        Row(
            work=f"SmolVLA, process start to first action, {precision}",
            ours=time_and_memory(figures),
            peer=f"LeRobot {version('lerobot')}, {theirs['precision']}",
            theirs=time_and_memory(theirs),
            ratio=theirs["median_ms"] / figures["median_ms"],
            note=f"{figures['peak_rss_mb'] / theirs['peak_rss_mb']:.0%} of its peak memory",
        )
        for precision, figures in ours.items()
    ]


def train(options: argparse.Namespace) -> list[Row]:
    flags = ["--policy.type=pi05", "--policy.size=tiny", "--batch_size=32", "--seconds=3"]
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
    "rlds": rlds_rows.rlds,
    "edit": edit_rows.edit,
    **{policy: functools.partial(chunk, policy) for policy in POLICIES},
    "openvla": openvla_rows.action,
    "openvla_train": openvla_rows.training,
    "finetune": finetune,
    "full": scale_rows.full_finetune,
    "ranks": scale_rows.ranks,
    "start": start,
    "serve": serve_rows.added_latency,
    "bucket": bucket_rows.transfers,
    "mirror": mirror_rows.cost,
    "libero": simulator_rows.libero,
    "aloha": simulator_rows.aloha,
    "pusht": simulator_rows.pusht,
    "hover": hover_rows.genesis_recipe,
    "hover_demo": hover_rows.default_recipe,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(MEASURES)}; all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--chunks", type=int, help="timed runs on each side; by default, few")
    parser.add_argument("--precision", default="int8", help="Sinew's fastest, for inference")
    parser.add_argument("--batch_size", type=int, default=4, help="finetune: samples in a step")
    parser.add_argument(
        "--compile", action="store_true", help="LeRobot's compile_model, for chunks"
    )
    parser.add_argument(
        "--dataset",
        type=Path,
        default=SAMPLES / "cr5-banana-v21-cut",
        help="data, edit: what to load; rlds: where its pictures come from",
    )
    parser.add_argument("--episodes", type=int, default=2, help="libero: episodes for each thread")
    parser.add_argument("--length", type=int, default=150, help="libero: steps in an episode")
    parser.add_argument("--drones", type=int, default=8192, help="hover: drones flown at once")
    options = parser.parse_args()
    options.rows = ["pi05" if row == "infer" else row for row in options.rows]
    if unknown := set(options.rows) - set(MEASURES):
        parser.error(f"{', '.join(sorted(unknown))}: the rows are {', '.join(MEASURES)}")
    for name in ("threads", "chunks", "batch_size", "episodes", "length", "drones"):
        if getattr(options, name) is not None and getattr(options, name) < 1:
            parser.error(f"--{name} must be at least 1")
    with_dataset = {"data", "rlds", "edit"}
    is_data_named = bool(with_dataset & set(options.rows))
    options.rows = options.rows or list(MEASURES)
    if with_dataset & set(options.rows) and not options.dataset.is_dir():
        problem = f"{options.dataset} is not a folder; name a dataset with --dataset"
        if is_data_named:
            parser.error(problem)
        print(f"Skipping data, rlds and edit: {problem}.", file=sys.stderr)
        options.rows = [row for row in options.rows if row not in with_dataset]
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
            print(f"{max(row.cpu for row in rows) or 'This CPU'}, {options.threads} threads:\n")
            print("| Work | Sinew | Peer | Its figure | Ratio | Notes |\n|---|---|---|---|---|---|")
        for row in rows:
            ratio = f"**{row.ratio:.{2 if row.ratio < 3 else 1}f}x**"
            cells = (row.work, row.ours, row.peer, row.theirs, ratio, row.note)
            print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
