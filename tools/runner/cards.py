"""Chooses between the CPU's environment and CUDA's."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
from pathlib import Path

import environments
from workspace import RunError, say

# What CUDA 13, which the pinned wheel is built with, asks for.
OLDEST_DRIVER = 580
OLDEST_CAPABILITY = 7.5


def list_cards() -> list[tuple[int, float]]:
    """Each NVIDIA card's driver version and compute capability."""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
        rows = [line.split(",") for line in listed.stdout.splitlines()]
        return [(int(driver.partition(".")[0]), float(capability)) for driver, capability in rows]
    return []


def build_environment() -> environments.Environment:
    """CUDA's if the host has a card that it supports, unless a variable decides."""
    chosen = os.environ.get("SINEW_CUDA", "")
    if chosen not in ("", "0", "1"):
        raise RunError(f"SINEW_CUDA must be 0 or 1, not {chosen!r}.")
    if chosen:
        return environments.CUDA if chosen == "1" else environments.MAIN
    for environment in (environments.CUDA, environments.MAIN):
        if os.environ.get(environment.variable):
            return environment
    cards = list_cards()
    if any(driver >= OLDEST_DRIVER and level >= OLDEST_CAPABILITY for driver, level in cards):
        return environments.CUDA
    if cards:
        say(
            f"warning: building for the CPU alone. A card needs driver {OLDEST_DRIVER} and compute "
            f"capability {OLDEST_CAPABILITY}, and this host has {cards[0][0]} and {cards[0][1]}. "
            "Update the driver, or set SINEW_CUDA=0 to silence this."
        )
    return environments.MAIN


def cuda_settings(prefix: Path) -> dict[str, str | Path]:
    """What CMake needs to know of CUDA's environment."""
    torch = next(prefix.glob("lib/python3.*/site-packages/torch"), None)
    nvcc = next(prefix.glob("lib/python3.*/site-packages/nvidia/*/bin/nvcc"), None)
    if not torch or not nvcc:
        raise RunError(f"The environment {prefix} lacks the wheels of {environments.CUDA.file}.")
    return {
        "SINEW_WITH_CUDA": "ON",
        "SINEW_WITH_ONEDNN": "OFF",
        "CMAKE_INCLUDE_PATH": torch.resolve() / "include",
        "CMAKE_LIBRARY_PATH": torch.resolve() / "lib",
        "CMAKE_CUDA_COMPILER": nvcc.resolve(),
        "CMAKE_CUDA_HOST_COMPILER": prefix / f"bin/{platform.machine()}-conda-linux-gnu-g++",
    }
