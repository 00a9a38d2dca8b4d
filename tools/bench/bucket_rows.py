"""`sinew sync` beside `aws s3 sync` and rclone, through one MinIO on loopback."""

import argparse
import filecmp
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import HERE, SINEW, Row

# Each load's files and their size.
LOADS = {"3 files of 160 MB": (3, 160_000_000), "1,000 files of 16 kB": (1000, 16_000)}
ROUNDS = 2
AWS_PROFILES = """
[profile classic]
request_checksum_calculation = when_required
response_checksum_validation = when_required
s3 =
  preferred_transfer_client = classic
  max_concurrent_requests = 8
  multipart_chunksize = 32MB
[profile crt]
s3 =
  preferred_transfer_client = crt
  multipart_chunksize = 16MB
"""
RCLONE_FLAGS = (
    "--transfers=16 --fast-list --no-check-dest --s3-no-check-bucket --use-server-modtime "
    "--s3-chunk-size=16M --inplace"
)
# Sinew has no such mode: it hashes whatever it sends or receives.
RCLONE_UNVERIFIED = "--s3-no-head --s3-no-head-object --s3-disable-checksum --ignore-checksum"


@dataclass(frozen=True)
class Client:
    name: str
    setting: str
    command: Callable[[str, str], list[str]]
    variables: dict[str, str]


def clients(program: Callable[[str], str], endpoint: str) -> list[Client]:
    def aws(source: str, destination: str) -> list[str]:
        # Its CRT client learns only from this flag that the server speaks plain HTTP.
        flags = ["--only-show-errors", f"--endpoint-url={endpoint}"]
        return [program("aws"), "s3", "sync", *flags, source, destination]

    def rclone(flags: str) -> Callable[[str, str], list[str]]:
        words = [program("rclone"), "copy", *RCLONE_FLAGS.split(), *flags.split()]
        return lambda *places: words + [place.replace("s3://", "s3:") for place in places]

    return [
        Client("Sinew", "", lambda source, destination: [SINEW, "sync", source, destination], {}),
        Client("`aws s3 sync`", "classic", aws, {"AWS_PROFILE": "classic"}),
        Client("`aws s3 sync`", "CRT", aws, {"AWS_PROFILE": "crt"}),
        Client("rclone", "with checksums", rclone(""), {}),
        Client("rclone, unverified", "no checksums", rclone(RCLONE_UNVERIFIED), {}),
    ]


def timed(command: list[str], variables: dict[str, str]) -> tuple[float, float]:
    """Seconds from start to end, and peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(command, env=variables, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"error: {' '.join(command)} failed with status {process.returncode}.")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def measure(load: str, folder: Path, server: Any, contenders: list[Client]) -> list[Row]:
    count, size = LOADS[load]
    source, copy = folder / f"source-{count}", folder / "copy"
    source.mkdir()
    names = [f"{number:04}" for number in range(count)]
    for name in names:
        with (source / name).open("wb") as file:
            file.writelines(os.urandom(16_000) for _ in range(size // 16_000))
    runs: dict[tuple[str, str], list[tuple[float, float, str]]] = {}
    for turn in range(ROUNDS):
        for number, client in enumerate(contenders):
            url = server.url(f"{count}-{turn}-{number}")
            for way, places in (("up", (str(source), url)), ("down", (url, str(copy)))):
                figures = timed(client.command(*places), server.variables | client.variables)
                print(f"{load}, {way}, {client.name} {client.setting}: {figures}", file=sys.stderr)
                runs.setdefault((way, client.name), []).append((*figures, client.setting))
            if filecmp.cmpfiles(source, copy, names, shallow=False)[0] != names:
                sys.exit(f"error: {client.name} has brought back other files than it sent.")
            shutil.rmtree(copy)
            shutil.rmtree(folder / "server/data" / server.bucket / url.rpartition("/")[2])
    rows = []
    for (way, name), theirs in runs.items():
        if name == "Sinew":
            continue
        ours, (seconds, megabytes, setting) = runs[way, "Sinew"], min(theirs)
        row = Row(
            work=f"Bucket, {way}, {load}",
            ours=f"{min(ours)[0]:.2f} s, {max(run[1] for run in ours):.0f} MB",
            peer=name,
            theirs=f"{seconds:.2f} s, {megabytes:.0f} MB",
            ratio=seconds / min(ours)[0],
            note=setting,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: row.work)


def transfers(_: argparse.Namespace) -> list[Row]:
    """Whole processes, at their best round. Files stay in memory, so no disk sets the pace."""
    sys.path.append(str(HERE.parent / "conformance"))
    s3 = importlib.import_module("s3_server")
    has_room = shutil.disk_usage("/dev/shm").free > 4e9
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm" if has_room else None) as name,
        s3.s3_server(Path(name) / "server") as server,
    ):
        Path(server.variables["AWS_CONFIG_FILE"]).write_text(AWS_PROFILES)
        contenders = clients(s3.program, server.endpoint)
        return [row for load in LOADS for row in measure(load, Path(name), server, contenders)]
