"""Writes a dataset in BridgeData V2's layout with TensorFlow Datasets, from real pictures.

As in that set, an episode has some 38 steps and four cameras, of which two are black.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from safetensors.numpy import load_file

from tfds_io import write_dataset

STEPS = 38


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="from `sinew dataset export`")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--size", type=int, nargs=2, required=True, metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--episodes", type=int, required=True)
    parser.add_argument("--shards", type=int, required=True)
    options = parser.parse_args()

    frames = next(values for values in load_file(options.pictures).values() if values.ndim == 4)
    scaled = tf.saturate_cast(tf.image.resize(frames, options.size, antialias=True), tf.uint8)
    # Each is encoded once, with the settings that TensorFlow Datasets would use.
    pictures = [tf.io.encode_jpeg(picture).numpy() for picture in scaled]
    black = tf.io.encode_jpeg(tf.zeros_like(scaled[0])).numpy()
    random = np.random.default_rng(0)

    def vector(size: int) -> Any:
        return tfds.features.Tensor(shape=(size,), dtype=np.float32)

    def step() -> dict[str, Any]:
        views = [pictures[i] for i in random.integers(0, len(pictures), 2)] + [black, black]
        seen = {f"image_{i}": view for i, view in enumerate(views)}
        return {
            "observation": {**seen, "state": random.random(7, np.float32)},
            "action": random.random(7, np.float32),
            "language_instruction": "put the banana in the bowl",
            "language_embedding": random.random(512, np.float32),
        }

    camera = tfds.features.Image(shape=(*options.size, 3), encoding_format="jpeg")
    steps = {
        "observation": {**{f"image_{i}": camera for i in range(4)}, "state": vector(7)},
        "action": vector(7),
        "language_instruction": tfds.features.Text(),
        "language_embedding": vector(512),
    }
    episodes = [{"steps": [step() for _ in range(STEPS)]} for _ in range(options.episodes)]
    features = {"steps": tfds.features.Dataset(steps)}
    write_dataset(options.folder, "bridge_like", features, {"train": episodes}, options.shards)


if __name__ == "__main__":
    main()
