"""What mirroring a run to a bucket costs it, in time and in memory."""

import argparse
import contextlib
import importlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bucket_rows import timed
from harness import HERE, SINEW, Row

# Wide networks on few samples: much to send for little training.
TRAINING = [
    *("--algorithm=ppo", "--env.type=hover", "--ppo.num_envs=16", "--ppo.num_steps_per_env=8"),
    *("--policy.actor_hidden_dims=[2048,2048]", "--policy.critic_hidden_dims=[2048,2048]"),
    *("--ppo.num_learning_epochs=1", "--steps=12", "--save_freq=5", "--keep_last=1"),
    *("--log_freq=1", "--threads=1"),
]
# Neither side always goes first.
IS_MIRRORED = (False, True, True, False, False, True)


def cost(_: argparse.Namespace) -> list[Row]:
    """Medians of the training loop's time. The mirror and MinIO have the cores that it leaves."""
    sys.path.append(str(HERE.parent / "conformance"))
    s3 = importlib.import_module("s3_server")
    seconds: dict[bool, list[float]] = {False: [], True: []}
    memory_mb = {False: 0.0, True: 0.0}
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.ExitStack() as stack,
        # A real server is on another machine, so this one inherits the lowest priority.
        ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as humble,
    ):
        server = humble.submit(stack.enter_context, s3.s3_server(Path(name) / "server")).result()
        run = Path(name) / "run"
        for index, is_mirrored in enumerate(IS_MIRRORED):
            command = [SINEW, "train", *TRAINING, f"--output_dir={run}"]
            if is_mirrored:
                command += [f"--remote.url={server.url(f'run{index}')}", "--remote.interval_s=1"]
            peak_mb = timed(command, server.variables)[1]
            memory_mb[is_mirrored] = max(memory_mb[is_mirrored], peak_mb)
            last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
            seconds[is_mirrored].append(last["elapsed_s"])
            saved = sum(path.stat().st_size for path in run.glob("checkpoints/last/*/*"))
            shutil.rmtree(run)
    plain, mirrored = (statistics.median(seconds[side]) for side in (False, True))

    def figures(side: bool) -> str:
        times = seconds[side]
        spread = f"{min(times):.2f} to {max(times):.2f}"
        return f"{statistics.median(times):.2f} s ({spread}), {memory_mb[side]:.0f} MB"

    saving = f"{saved / 1e6:.0f} MB saved every {plain * 5 / 12:.0f} s"
    row = Row(
        work=f"Mirrored training on one thread, {saving}",
        ours=figures(True),
        peer="No `--remote.url`",
        theirs=figures(False),
        ratio=plain / mirrored,
        note=f"{mirrored / plain - 1:+.1%} time, {memory_mb[True] - memory_mb[False]:+.0f} MB",
    )
    return [row]
