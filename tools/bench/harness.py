"""A row of the table, and how either side is run for its figures."""

import functools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SINEW = os.environ.get("SINEW", str(HERE.parents[1] / "build/bin/sinew"))

# Two ninths of pi0.5's layers and of its vocabulary, so that every part keeps its share of a step.
SHALLOW_PI05 = {"depth": 4, "vision_depth": 6, "vocabulary": 57_145}
STDOUT_TO_STDERR = (os.POSIX_SPAWN_DUP2, 2, 1)

Figures = dict[str, Any]


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    theirs: str
    ratio: float
    note: str
    cpu: str = ""


def output_of(command: list[str]) -> str:
    print("$", *command, file=sys.stderr)
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode < 0:
        sys.exit(f"error: signal {-result.returncode} ended that command. Is there enough memory?")
    if result.returncode != 0:
        sys.exit(f"error: that command failed with status {result.returncode}.")
    return result.stdout


def one_process(command: list[str]) -> Figures:
    """Its time from start to end, offline, and its peak memory."""
    print("$", *command, file=sys.stderr)
    began = time.perf_counter()
    variables = {**os.environ, "HF_HUB_OFFLINE": "1"}
    process = os.posix_spawnp(command[0], command, variables, file_actions=[STDOUT_TO_STDERR])
    _, status, usage = os.wait4(process, 0)
    if status != 0:
        sys.exit(f"error: that command failed with status {os.waitstatus_to_exitcode(status)}.")
    milliseconds = 1000 * (time.perf_counter() - began)
    return {"median_ms": milliseconds, "peak_rss_mb": usage.ru_maxrss * 1024 / 1e6}


def figures_of(command: list[str], threads: int) -> Figures:
    line = output_of([*command, f"--threads={threads}"]).splitlines()[-1]
    print(line, file=sys.stderr)
    return json.loads(line)


def sinew(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([SINEW, "bench", part, "--json", *flags], threads)


def script(part: str) -> list[str]:
    return [sys.executable, str(HERE / f"lerobot_{part}.py")]


def script_with(peer: str, name: str) -> list[str]:
    """For a peer that has an environment of its own."""
    return [sys.executable, str(HERE.parent / "runner/with_peer.py"), peer, str(HERE / name)]


def lerobot(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([*script(part), *flags], threads)


def share_of_rate(figures: Figures) -> str:
    rate = figures["matrix_rate_gflop_per_s"]
    return f"{figures['share_of_matrix_rate']:.0%} of the matrix rate, {rate:.0f} GFLOP/s"


def time_and_memory(figures: Figures) -> str:
    ms = figures["median_ms"]
    duration = f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms:.0f} ms"
    return f"{duration}, {figures['peak_rss_mb'] / 1000:.1f} GB"


@functools.cache
def bf16_speed(threads: int) -> float:
    return lerobot("probe", [], threads)["bf16_speed"]


def peer_precisions(threads: int) -> list[str]:
    """Where the CPU has to emulate bfloat16, LeRobot's would only take minutes to lose."""
    return ["fp32", "bf16"] if bf16_speed(threads) > 0.75 else ["fp32"]
