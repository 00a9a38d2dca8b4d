"""Times tf.data on shuffled frames of one camera, the state, the action and the instruction.

It tries several pipelines briefly, times the best one again, and reports that. All of them parse
only those four keys, shuffle pictures while they are still encoded, and take TensorFlow's fast
JPEG transform. The shuffle buffer is small, and filling it is left out of the time.
"""

import argparse
import itertools
import json
import os
import resource
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

SHUFFLE_BUFFER = 1000
KEYS = {
    "picture": ("steps/observation/image_0", [], tf.string),
    "state": ("steps/observation/state", [7], tf.float32),
    "action": ("steps/action", [7], tf.float32),
    "task": ("steps/language_instruction", [], tf.string),
}


def parse(record: Any) -> dict[str, Any]:
    wanted = {
        key: tf.io.FixedLenSequenceFeature(shape, dtype, allow_missing=True)
        for key, shape, dtype in KEYS.values()
    }
    parsed = tf.io.parse_single_example(record, wanted)
    return {name: parsed[key] for name, (key, _, _) in KEYS.items()}


def decode(picture: Any) -> Any:
    return tf.io.decode_jpeg(picture, channels=3, dct_method="INTEGER_FAST")


def decode_batch(pictures: Any) -> Any:
    return tf.stack([decode(picture) for picture in tf.unstack(pictures)])


def pipeline(options: argparse.Namespace, unit: str, calls: int, readers: int | None) -> Any:
    files = sorted(map(str, options.root.glob("*-train.tfrecord-*")))
    records = tf.data.TFRecordDataset(
        tf.data.Dataset.from_tensor_slices(files).repeat(), num_parallel_reads=readers
    )
    episodes = records.map(
        parse, num_parallel_calls=readers, deterministic=False if readers else None
    )
    frames = episodes.unbatch().shuffle(SHUFFLE_BUFFER)
    parallel = {"num_parallel_calls": calls, "deterministic": False}
    if unit == "frame":
        decoded = frames.map(lambda x: {**x, "picture": decode(x["picture"])}, **parallel)
        batches = decoded.batch(options.batch_size, drop_remainder=True)
    else:
        encoded = frames.batch(options.batch_size, drop_remainder=True)
        batches = encoded.map(lambda x: {**x, "picture": decode_batch(x["picture"])}, **parallel)
    settings = tf.data.Options()
    settings.threading.private_threadpool_size = options.threads
    settings.threading.max_intra_op_parallelism = 1
    settings.deterministic = False
    return batches.prefetch(2).with_options(settings)


def rate(dataset: Any, batch_size: int, seconds: float) -> float:
    batches = iter(dataset)
    for _ in range(8):
        next(batches)
    count = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        next(batches)
        count += batch_size
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True, help="a NAME/VERSION folder")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch_size", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    options = parser.parse_args()
    # tf.data has threads beside its pool, so it is held to as many cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    choices = itertools.product(
        ("frame", "batch"), (options.threads, tf.data.AUTOTUNE), (None, options.threads)
    )
    trials = {choice: rate(pipeline(options, *choice), options.batch_size, 1) for choice in choices}
    best = max(trials, key=lambda choice: trials[choice])
    figures = {
        "per_s": rate(pipeline(options, *best), options.batch_size, options.seconds),
        "tensorflow": tf.__version__,
        "trials": {str(choice): round(found) for choice, found in trials.items()},
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
