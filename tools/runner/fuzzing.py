"""`./run fuzz`: runs the targets of tests/fuzz under libFuzzer."""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sanitizing
from workspace import BUILD, RunError, job_count, say, variables_for

TREE = BUILD / "fuzz"
FUZZER = TREE / "bin/sinew-fuzz"
# The largest allocation that a parser's stated limits allow is a picture of 805 MB.
LIMITS = ["-timeout=10", "-malloc_limit_mb=850", "-rss_limit_mb=2000", "-max_len=32768"]
MEMORY_FOLDER = Path("/dev/shm")


def summary(log: str) -> str:
    """The figures of libFuzzer's last line of progress."""
    lines = re.findall(r"^#(\d+)\s.*? cov: (\d+) .*? corp: (\d+)", log, re.MULTILINE)
    runs, edges, kept = map(int, lines[-1] if lines else (0, 0, 0))
    return f"{runs:>10,} runs {edges:>6,} edges {kept:>6,} inputs kept"


def survives(target: str, seconds: int, prefix: Path) -> bool:
    """Goes on from the inputs that earlier runs kept, and stops at the first finding."""
    folder = TREE / "runs" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [str(FUZZER), f"--{target}", *LIMITS, f"-max_total_time={seconds}"]
    command += [f"-artifact_prefix={folder}/", str(folder / "corpus")]
    log = folder / "log.txt"
    in_memory = MEMORY_FOLDER if MEMORY_FOLDER.is_dir() else None
    with tempfile.TemporaryDirectory(dir=in_memory) as scratch, log.open("w") as output:
        variables = {
            **variables_for(prefix),
            "ASAN_OPTIONS": sanitizing.COMMON_OPTIONS,
            "UBSAN_OPTIONS": f"{sanitizing.COMMON_OPTIONS} print_stacktrace=1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "OMP_NUM_THREADS": "1",
            "TMPDIR": scratch,
        }
        status = subprocess.run(command, env=variables, stderr=output, check=False).returncode
    verdict = "no finding" if status == 0 else f"FAILED: see the end of {log}"
    print(f"{target:<12}{summary(log.read_text(errors='replace'))}   {verdict}", flush=True)
    return status == 0


def fuzz(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./run fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=120, metavar="N")
    options = parser.parse_intermixed_args(arguments)
    if options.seconds < 1:
        parser.error("--seconds must be at least 1.")
    prefix = sanitizing.build("fuzz", "sinew-fuzz")
    known = subprocess.run([FUZZER], stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    targets = list(dict.fromkeys(options.targets or known))
    if unknown := [target for target in targets if target not in known]:
        raise RunError(f"{unknown[0]!r} is not a fuzz target. Choose among: {', '.join(known)}.")
    say(f"Fuzzing for {options.seconds} s each: {', '.join(targets)}.")
    pool = ThreadPoolExecutor(job_count())
    runs = [pool.submit(survives, target, options.seconds, prefix) for target in targets]
    try:
        failures = sum(not run.result() for run in runs)
    finally:
        # After Ctrl-C, the targets that are waiting must not start.
        for run in runs:
            run.cancel()
        pool.shutdown()
    return 1 if failures else 0
