"""The rows for OpenVLA, at full width and less deep, so that the peer fits in memory."""

import argparse
import json
import sys

from harness import (
    HERE,
    Figures,
    Row,
    figures_of,
    peer_precisions,
    share_of_rate,
    sinew,
    time_and_memory,
)

# An eighth, and a sixteenth, of the layers that run and of the vocabulary. A tower also has a last
# block that does not run. Only the projector stays whole.
INFERENCE_SIZES = {"depth": 4, "vision_depth": 4, "vocabulary": 4008}
TRAINING_SIZES = {"depth": 2, "vision_depth": 3, "vocabulary": 2004}
PEER_PRECISIONS = {"fp32": "fp32", "bf16": "bf16", "int8": "dynamic int8"}


def ours(part: str, sizes: dict[str, int], flags: list[str], threads: int) -> Figures:
    model = ["--policy.type=openvla", f"--policy.sizes={json.dumps(sizes)}"]
    # Skipping most of one layer would count for far more here than among 32.
    return sinew(part, [*model, "--opt.skip_unread_layer=false", "--seconds=0", *flags], threads)


def theirs(part: str, sizes: dict[str, int], flags: list[str], threads: int) -> Figures:
    script = [sys.executable, str(HERE / "openvla_peer.py"), part]
    return figures_of([*script, f"--sizes={json.dumps(sizes)}", *flags], threads)


def in_parts(figures: Figures) -> str:
    parts = (figures[name] / 1000 for name in ("prefill_ms", "decoding_ms", "median_ms"))
    return "{:.2f} + {:.2f} = {:.2f} s".format(*parts)


def action_row(own: Figures, peer: Figures, peer_precision: str) -> Row:
    prefill, decoding = (peer[name] / own[name] for name in ("prefill_ms", "decoding_ms"))
    return Row(
        work=f"OpenVLA, an eighth as deep, prefill + decoding, {own['precision']}",
        ours=in_parts(own),
        peer=f"transformers {peer['transformers']}, {peer_precision}",
        theirs=in_parts(peer),
        ratio=peer["median_ms"] / own["median_ms"],
        note=f"{prefill:.2f}x and {decoding:.2f}x; decoding with right guesses "
        f"{own['best_decoding_ms'] / 1000:.2f} s; {share_of_rate(own)}",
        cpu=own["cpu"],
    )


def fastest_parts(runs: dict[str, Figures]) -> tuple[Figures, str]:
    """As if the peer could take each part in the precision that is quickest for it."""
    prefill = min(runs, key=lambda name: runs[name]["prefill_ms"])
    decoding = min(runs, key=lambda name: runs[name]["decoding_ms"])
    figures = runs[prefill] | {"decoding_ms": runs[decoding]["decoding_ms"]}
    figures["median_ms"] = figures["prefill_ms"] + figures["decoding_ms"]
    return figures, prefill if prefill == decoding else f"{prefill} + {decoding}"


def action(options: argparse.Namespace) -> list[Row]:
    steps = [f"--steps={options.chunks or 3}"]
    own: dict[str, Figures] = {}
    peer: dict[str, Figures] = {}
    # Each pair runs back to back, as a shared host's speed drifts.
    for precision, title in PEER_PRECISIONS.items():
        flags = [f"--precision={precision}"]
        if precision != "bf16":
            own[precision] = ours("infer", INFERENCE_SIZES, [*flags, *steps], options.threads)
        flags.append(f"--prompt_tokens={own['fp32']['prompt_tokens']}")
        is_emulated = precision == "bf16" and "bf16" not in peer_precisions(options.threads)
        flags += ["--warmup=0", "--steps=1"] if is_emulated else steps
        peer[title] = theirs("infer", INFERENCE_SIZES, flags, options.threads)
    if options.precision not in own:
        flags = [f"--precision={options.precision}", *steps]
        own[options.precision] = ours("infer", INFERENCE_SIZES, flags, options.threads)
    unquantized = {name: peer[name] for name in ("fp32", "bf16")}
    return [
        action_row(own["fp32"], peer["fp32"], "fp32"),
        action_row(own[options.precision], *fastest_parts(unquantized)),
        action_row(own[options.precision], *fastest_parts(peer)),
    ]


def training(options: argparse.Namespace) -> list[Row]:
    once = ["--warmup=0", "--steps=1"]
    # A narrow model tells at once how long the prompt is.
    narrow = TRAINING_SIZES | {"width": 64, "mlp_width": 64, "vision_width": 16}
    prompt = f"--prompt_tokens={ours('infer', narrow, once, options.threads)['prompt_tokens']}"
    flags = ["--precision=fp32", "--batch_size=2", f"--steps={options.chunks or 3}"]
    own = ours("train", TRAINING_SIZES, flags, options.threads)
    peer = theirs("train", TRAINING_SIZES, [*flags, prompt], options.threads)
    row = Row(
        work="OpenVLA, a sixteenth as deep, one step of all weights, batch 2, fp32",
        ours=time_and_memory(own),
        peer=f"transformers {peer['transformers']}, fp32",
        theirs=time_and_memory(peer),
        ratio=peer["median_ms"] / own["median_ms"],
        note=share_of_rate(own),
        cpu=own["cpu"],
    )
    return [row]
