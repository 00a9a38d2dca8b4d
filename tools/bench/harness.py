"""A row of the table, and how either side is run for its figures."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SINEW = os.environ.get("SINEW", str(HERE.parents[1] / "build/bin/sinew"))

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


def figures_of(command: list[str], threads: int) -> Figures:
    line = output_of([*command, f"--threads={threads}"]).splitlines()[-1]
    print(line, file=sys.stderr)
    return json.loads(line)


def sinew(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([SINEW, "bench", part, "--json", *flags], threads)


def script(part: str) -> list[str]:
    return [sys.executable, str(HERE / f"lerobot_{part}.py")]


def lerobot(part: str, flags: list[str], threads: int) -> Figures:
    return figures_of([*script(part), *flags], threads)
