"""Where things are, and how programs are run."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CMAKE_TREE = BUILD / "cmake"
PROGRAM = BUILD / "bin" / "sinew"

BYTES_PER_JOB = 2 << 30

# An activated environment of the user's must not leak its compilers or libraries into ours.
FOREIGN_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"),
    *("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "CONDA_PREFIX", "PKG_CONFIG_PATH"),
    *("PYTHONHOME", "PYTHONPATH"),
)


class RunError(Exception):
    """A failure whose message says what to do."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def variables_for(prefix: Path) -> dict[str, str]:
    """The process's variables, with the programs of the environment at `prefix` found first."""
    variables = {key: value for key, value in os.environ.items() if key not in FOREIGN_VARIABLES}
    variables["PATH"] = f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}"
    return variables


def call(
    command: Sequence[str | Path], failure: str, variables: Mapping[str, str] | None = None
) -> None:
    """Runs a step whose output goes to stderr, which leaves stdout to the results."""
    if subprocess.run(command, env=variables, stdout=sys.__stderr__, check=False).returncode != 0:
        raise RunError(failure)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs out. The system releases the lock however this process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another ./run, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def numbers_in(path: str) -> list[int]:
    """The whole numbers in a kernel file: none if it is absent."""
    with contextlib.suppress(OSError):
        return [int(word) for word in Path(path).read_text().split() if word.isdigit()]
    return []


def job_count() -> int:
    """How many compilers fit the cores and memory, within a container's limits."""
    chosen = os.environ.get("SINEW_JOBS")
    if chosen:
        if not chosen.isdigit() or int(chosen) < 1:
            raise RunError(f"SINEW_JOBS must be a positive whole number, not {chosen!r}.")
        return int(chosen)
    limits = [len(os.sched_getaffinity(0))]
    cgroup = "/sys/fs/cgroup"
    for quota in (
        numbers_in(f"{cgroup}/cpu.max"),
        numbers_in(f"{cgroup}/cpu/cpu.cfs_quota_us")
        + numbers_in(f"{cgroup}/cpu/cpu.cfs_period_us"),
    ):
        if len(quota) == 2:
            limits.append(-(-quota[0] // quota[1]))
    # /proc/meminfo's third line is MemAvailable, in KiB.
    memory = [kib << 10 for kib in numbers_in("/proc/meminfo")[2:3]]
    memory += numbers_in(f"{cgroup}/memory.max")
    memory += numbers_in(f"{cgroup}/memory/memory.limit_in_bytes")
    return max(1, min(limits + [size // BYTES_PER_JOB for size in memory]))
