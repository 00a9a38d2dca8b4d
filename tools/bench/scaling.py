"""Prints the tables of docs/scaling.md: bytes measured on two ranks, and what follows for many.

Only the first table is measured. It takes about five minutes and 10 GB, and no package.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import SINEW, output_of

MODES = ("ddp", "zero2", "fsdp")
CARDS = (8, 16, 32, 64, 128, 256)
CARDS_IN_A_NODE = 8
PI05 = "pi0.5, all weights"


def pi05(depth: int, vision_depth: int) -> list[str]:
    """At full width, with as large a share of the vocabulary as of the vision tower's 27 layers."""
    vocabulary = 257_152 * vision_depth // 27
    sizes = {"depth": depth, "vision_depth": vision_depth, "vocabulary": vocabulary}
    return ["--policy.type=pi05", f"--policy.sizes={json.dumps(sizes)}"]


# Each model is a sum of multiples of runs. pi0.5 does not fit, so it is the smallest run, 17 times
# what a second layer adds to that, and 26 times what a second vision layer adds.
MODELS = {
    PI05: [(1 - 17 - 26, pi05(1, 1)), (17, pi05(2, 1)), (26, pi05(1, 2))],
    "SmolVLA, the expert": [(1, ["--policy.type=smolvla", "--policy.load_vlm_weights=false"])],
    "ACT": [(1, ["--policy.type=act", "--policy.pretrained_backbone_weights=null"])],
}


@dataclass(frozen=True)
class Traffic:
    """What a rank hands to collectives in a step of one pass, as a profile counts it."""

    all_reduce: float
    reduce_scatter: float
    all_gather: float
    calls: float


def count_traffic(dataset: Path, flags: list[str], mode: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        # The first step, in which the ranks agree on an order, is left out.
        profile = ["--profile", "--profile-wait=1", "--profile-warmup=0", "--profile-active=1"]
        short = ["--steps=2", "--batch_size=1", "--save_checkpoint=false"]
        ranks = ["--nproc=2", f"--parallel={mode}", "--policy.device=cpu", "--precision=fp32"]
        places = [f"--dataset.root={dataset}", f"--output_dir={run}", "--opt.feature_cache=false"]
        output_of([SINEW, "train", *flags, *profile, *short, *ranks, *places])
        return json.loads((run / "profile_summary.json").read_text())["communication"]


def measure(dataset: Path, runs: list[tuple[int, list[str]]], mode: str) -> Traffic:
    terms = [(times, count_traffic(dataset, flags, mode)) for times, flags in runs]
    keys = ("all_reduce_bytes", "reduce_scatter_bytes", "all_gather_bytes", "calls")
    return Traffic(*(sum(times * counted[key] for times, counted in terms) for key in keys))


def ring_seconds(traffic: Traffic, cards: int, bytes_per_s: float, hop_s: float) -> float:
    """An all-reduce goes round the ring twice, and the other two collectives once."""
    carried = 2 * traffic.all_reduce + traffic.reduce_scatter + traffic.all_gather
    rounds = carried / (traffic.all_reduce + traffic.reduce_scatter + traffic.all_gather)
    return (cards - 1) * (carried / cards / bytes_per_s + rounds * traffic.calls * hop_s)


def efficiency(mode: str, compute_s: float, network_s: float) -> tuple[float, float]:
    """With no overlap at all, and with all that the mode attempts."""
    backward_s = compute_s * 2 / 3
    exposed_s = {
        "ddp": max(network_s - backward_s, 0),
        # The weights, which are half of the bytes, travel after the update.
        "zero2": network_s / 2 + max(network_s / 2 - backward_s, 0),
        "fsdp": max(network_s - compute_s, 0),
    }[mode]
    return compute_s / (compute_s + network_s), compute_s / (compute_s + exposed_s)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print()


def print_measured(measured: dict[tuple[str, str], Traffic]) -> None:
    rows = []
    for (model, mode), traffic in measured.items():
        sizes = (traffic.all_reduce, traffic.reduce_scatter, traffic.all_gather)
        cells = [f"{size / 1e9:.2f}" if size > 1e6 else "" for size in sizes]
        rows.append([model, f"`{mode}`", *cells, f"{traffic.calls:.0f}"])
    print_table(
        ["Trained", "Mode", "All-reduce, GB", "Reduce-scatter", "All-gather", "Calls"], rows
    )


def print_expected(by_mode: dict[str, Traffic], options: argparse.Namespace) -> None:
    rows = []
    for samples in options.batch_size:
        for network in options.network_gb_per_s:
            for mode, traffic in by_mode.items():
                row = [str(samples), f"{network:g} GB/s", f"`{mode}`"]
                for cards in CARDS:
                    slowest = options.node_gb_per_s
                    if cards > CARDS_IN_A_NODE:
                        slowest = min(slowest, network)
                    network_s = ring_seconds(traffic, cards, slowest * 1e9, options.hop_us / 1e6)
                    least, most = efficiency(mode, samples / options.samples_per_s, network_s)
                    row.append(f"{100 * least:.0f}-{most:.0%}")
                rows.append(row)
    print_table(["Samples a card", "Between nodes", "Mode", *map(str, CARDS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--samples_per_s", type=float, default=29, help="of pi0.5 on one card")
    add("--batch_size", type=int, nargs="+", default=[32, 4], help="of each card")
    add("--node_gb_per_s", type=float, default=350, help="bus bandwidth within a node")
    add("--network_gb_per_s", type=float, nargs="+", default=[320, 10], help="and between nodes")
    add("--hop_us", type=float, default=4, help="latency from one card to the next")
    options = parser.parse_args()
    rates = [options.samples_per_s, options.node_gb_per_s, *options.network_gb_per_s]
    if min(*rates, *options.batch_size) <= 0 or options.hop_us < 0:
        parser.error("rates and batch sizes must be above 0, and the latency at least 0")

    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder) / "dataset"
        recording = ["--env.type=tabletop", "--dataset.num_episodes=2"]
        output_of([SINEW, "record", *recording, f"--dataset.root={dataset}"])
        measured = {
            (model, mode): measure(dataset, runs, mode)
            for model, runs in MODELS.items()
            for mode in MODES
        }
    print_measured(measured)
    print_expected({mode: measured[PI05, mode] for mode in MODES}, options)


if __name__ == "__main__":
    main()
