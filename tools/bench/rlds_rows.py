"""RLDS frames beside tf.data, and memory when the dataset is ten times larger."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from harness import SINEW, Figures, Row, figures_of, output_of, script_with, sinew

# Each size of picture, and the episodes to make. BridgeData V2 is published in the last two.
SIZES = {(64, 64): 64, (256, 256): 48, (480, 640): 32}
SHARDS = 8
LOADING = ["--batch_size=32", "--seconds=3"]


def ours(root: Path, threads: int) -> Figures:
    mapping = json.dumps({"cameras": {"image_0": "image_0"}})
    flags = [f"--dataset.root={root}", f"--dataset.index_dir={root.parent / 'index'}"]
    return sinew(
        "data", [*flags, f"--dataset.mapping={mapping}", "--chunk_size=1", *LOADING], threads
    )


def enlarged(root: Path, times: int) -> Path:
    """The same shards several times over, as hard links."""
    larger = root.parents[1] / f"times_{times}/1.0.0"
    larger.mkdir(parents=True)
    os.link(root / "features.json", larger / "features.json")
    info = json.loads((root / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] *= times
    (larger / "dataset_info.json").write_text(json.dumps(info))
    shards = sorted(root.glob("*.tfrecord-*")) * times
    for number, shard in enumerate(shards):
        os.link(shard, larger / f"{info['name']}-train.tfrecord-{number:05}-of-{len(shards):05}")
    return larger


def speed(root: Path, size: tuple[int, int], threads: int) -> Row:
    """Sinew runs before and after its peer, so that a drifting machine favours neither."""
    before = ours(root, threads)
    peer = [*script_with("tensorflow", "tfdata_loading.py"), f"--root={root}", *LOADING]
    theirs = figures_of(peer, threads)
    rate = (before["uncached_per_s"] + ours(root, threads)["uncached_per_s"]) / 2
    return Row(
        work=f"Shuffled RLDS frames, {size[1]}x{size[0]} JPEG",
        ours=f"{rate:.0f} /s",
        peer=f"tf.data {theirs['tensorflow']}",
        theirs=f"{theirs['per_s']:.0f} /s",
        ratio=rate / theirs["per_s"],
        note="no frame cache",
        cpu=before["cpu"],
    )


def memory(root: Path, threads: int) -> Row:
    small, large = (ours(enlarged(root, times), threads) for times in (2, 20))
    return Row(
        work="Peak memory, indexing and loading ten times the RLDS episodes",
        ours=f"{large['peak_rss_mb']:.0f} MB",
        peer="Sinew on a tenth",
        theirs=f"{small['peak_rss_mb']:.0f} MB",
        ratio=large["peak_rss_mb"] / small["peak_rss_mb"],
        note="1 is flat",
    )


def rlds(options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dataset = [SINEW, "dataset"]
        info = json.loads(output_of([*dataset, "info", str(options.dataset), "--json"]))
        frames = list(range(0, info["total_frames"], max(1, info["total_frames"] // 32)))
        pictures = folder / "pictures.safetensors"
        export = ["export", str(options.dataset), f"--indices={frames}", f"--output={pictures}"]
        output_of([*dataset, *export])
        rows = []
        for size, episodes in SIZES.items():
            writer = [*script_with("tensorflow", "tfdata_dataset.py"), f"--pictures={pictures}"]
            shape = ["--size", *map(str, size), f"--episodes={episodes}", f"--shards={SHARDS}"]
            output_of([*writer, f"--folder={folder / str(size[0])}", *shape])
            rows.append(speed(folder / f"{size[0]}/1.0.0", size, options.threads))
        return [*rows, memory(folder / "256/1.0.0", options.threads)]
