"""The build trees under sanitizers, and `./run sanitize`. See cmake/sanitizers.cmake."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import building
from workspace import BUILD, CMAKE_TREE, ROOT, say

THREADED_FOLDERS = ("data", "eval", "storage", "serve", "cli")
# Without llvm-symbolizer, the environment's addr2line names the frames of a report.
COMMON_OPTIONS = "allow_addr2line=1"


def build(kind: str, *targets: str) -> Path:
    """Builds `targets` in the tree build/KIND. Returns the environment's folder."""
    building.build("sinew")
    settings = {
        "CMAKE_PROJECT_sinew_INCLUDE": ROOT / "cmake/sanitizers.cmake",
        "CMAKE_RUNTIME_OUTPUT_DIRECTORY": BUILD / kind / "bin",
        "SINEW_PLAIN_TREE": CMAKE_TREE,
        "SINEW_SANITIZE": kind,
    }
    return building.build(*targets, tree=BUILD / kind, settings=settings)


def check_threads(arguments: list[str]) -> int:
    """Reports go to files, so that those of the programs that a test starts count too."""
    prefix = build("threads", "sinew", *(f"{folder}_tests" for folder in THREADED_FOLDERS))
    tree = BUILD / "threads"
    reports = tree / "reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    suppressions = ROOT / "tests/fuzz/thread_suppressions.txt"
    os.environ["TSAN_OPTIONS"] = (
        f'{COMMON_OPTIONS} suppressions="{suppressions}" log_path="{reports}/report" exitcode=0'
    )
    chosen = ["-R", f"^({'|'.join(THREADED_FOLDERS)})$", *arguments]
    status = building.run_ctest(prefix, ["--test-dir", str(tree), *chosen])
    texts = [path.read_text(errors="replace") for path in sorted(reports.iterdir())]
    for text in texts:
        say(text)
    say(f"Processes with reports of the thread sanitizer: {len(texts)}.")
    return 1 if status or texts else 0
