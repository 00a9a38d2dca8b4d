"""Runs clang-tidy cheaply: a folder's files as one batch, on a precompiled header, with a cache."""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import subprocess
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import building
import environments
from workspace import BUILD, CMAKE_TREE, ROOT, call, job_count, locked, say

FOLDER = BUILD / "cache" / "tidy"
PRECOMPILED = ROOT / "cmake" / "precompiled.h"
INCLUDE_ROOTS = (ROOT / "src", ROOT / "tests")
# Flags that the precompiled header and its users must agree on.
LANGUAGE = ["-std=c++20", "-fopenmp", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]
# A stub keeps the signatures of the real thing, though it uses no state.
NOT_FOR_STUBS = (
    "-performance-trivially-destructible,-readability-convert-member-functions-to-static,"
    "-readability-make-member-function-const"
)
NEEDS_VENDOR = re.compile("<c10/cuda/|<hip/|<torch_npu/|ProcessGroupNCCL")


@dataclass(frozen=True)
class Batch:
    name: str
    files: list[Path]
    flags: list[str]
    checks: str = ""


def quoted_includes(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*"([^"]+)"', file.read_text("utf-8"), re.MULTILINE)


def with_includes(files: Iterable[Path]) -> list[Path]:
    """`files`, and every file of the project that they include, however indirectly."""
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file not in found and file.is_file():
            found.add(file)
            roots = (file.parent, *INCLUDE_ROOTS)
            waiting += [root / name for name in quoted_includes(file) for root in roots]
    return sorted(found)


def fingerprint(prefix: Path, flags: list[str], files: list[Path]) -> str:
    """Changes with anything that could change clang-tidy's verdict on `files`."""
    settings = [environments.MAIN.file, environments.LINT.file, Path(__file__), PRECOMPILED]
    digest = hashlib.sha256(repr([prefix, flags, files]).encode())
    for file in settings + with_includes(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


def preprocessor_flags() -> dict[Path, list[str]]:
    """The include folders and macros of each file that the build compiles."""
    flags = {}
    for entry in json.loads((CMAKE_TREE / "compile_commands.json").read_text()):
        words = iter(shlex.split(entry["command"]))
        joined = (word + next(words) if word == "-isystem" else word for word in words)
        wanted = [word for word in joined if word.startswith(("-I", "-isystem", "-D"))]
        flags[Path(entry["file"])] = [word for word in wanted if word != "-DNDEBUG"]
    return flags


def batches(
    files: list[Path], compiled: dict[Path, list[str]], common: list[str]
) -> Iterator[Batch]:
    """The batches that hold any of `files`."""
    tops = sorted({Path(*file.relative_to(ROOT).parts[:2]) for file in files})
    for top in (top for top in tops if top.parts[0] in ("src", "tests")):
        sources = sorted((ROOT / top).rglob("*.cpp"))
        flags = [flag for source in sources for flag in compiled.get(source, [])]
        flags = list(dict.fromkeys(common + flags))
        # Highway compiles a file again for each instruction set, so such files cannot share one.
        alone = [source for source in sources if "HWY_TARGET_INCLUDE" in source.read_text("utf-8")]
        # Nor can a second program's `main`.
        alone += [source for source in sources if source.name.endswith("_main.cpp")]
        shared = [source for source in sources if source not in alone]
        # What the build leaves out stands in for a missing library, and defines the same names.
        stubs = [source for source in shared if source not in compiled]
        # The exception is what needs a vendor's headers, which only a build for its cards has.
        stubs = [source for source in stubs if not NEEDS_VENDOR.search(source.read_text("utf-8"))]
        built = [source for source in shared if source in compiled]
        reached = with_includes(sources)
        headers = [header for header in sorted((ROOT / top).rglob("*.h")) if header not in reached]
        yield Batch(str(top), built + headers, flags)
        yield Batch(f"{top} (stubs)", stubs, flags, NOT_FOR_STUBS)
        for source in alone:
            yield Batch(
                str(source.relative_to(ROOT)), [source], [*flags, "-DHWY_COMPILE_ONLY_STATIC"]
            )


def precompile(prefix: Path, flags: list[str]) -> Path:
    header = FOLDER / f"{fingerprint(prefix, flags, [])}.pch"
    if not header.exists():
        for outdated in FOLDER.glob("*.pch"):
            outdated.unlink()
        options = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-xc++-header"]
        command = [str(prefix / "bin/clang++"), *LANGUAGE, *flags, *options, str(PRECOMPILED)]
        call([*command, "-c", "-o", header], f"Precompiling {PRECOMPILED} failed.")
    return header


def settings_of(batch: Batch) -> list[Path]:
    """The .clang-tidy files that apply to a batch."""
    candidates = {folder / ".clang-tidy" for file in batch.files for folder in file.parents}
    return sorted(file for file in candidates if ROOT in file.parents and file.exists())


def verdict_file(prefix: Path, batch: Batch) -> Path:
    """Exists once this very batch has passed."""
    return FOLDER / f"{fingerprint(prefix, batch.flags, batch.files + settings_of(batch))}.passed"


def check_batch(prefix: Path, header: Path, batch: Batch) -> bool:
    started = time.monotonic()
    verdict = verdict_file(prefix, batch)
    # The files are forced in ahead of the last one, whose folder decides the settings.
    forced = [word for file in batch.files[:-1] for word in ("-include", str(file))]
    command = [str(prefix / "bin/clang-tidy"), "--quiet", f"--checks={batch.checks}"]
    command += [str(batch.files[-1]), "--", "-xc++", *LANGUAGE]
    command += [*batch.flags, "-include-pch", str(header), *forced]
    command += ["-Wno-pragma-once-outside-header", "-fno-caret-diagnostics"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        verdict.touch()
    else:
        print(result.stdout + result.stderr, end="", flush=True)
    say(f"clang-tidy {batch.name}: {time.monotonic() - started:.0f} s")
    return result.returncode == 0


def passes(prefix: Path, files: list[Path]) -> bool:
    if not files:
        return True
    main = building.build("build.ninja")
    compiled = preprocessor_flags()
    # The build's compiler finds its environment's headers unasked. This one has to be told.
    common = ["--no-default-config", f"--gcc-toolchain={main}", f"-isystem{main}/include"]
    common += [f"--sysroot={sysroot}" for sysroot in main.glob("*-conda-*/sysroot")]
    common += compiled[CMAKE_TREE / "precompiled.cpp"]
    with locked(FOLDER / "lock"):
        waiting = [
            batch
            for batch in batches(files, compiled, common)
            if batch.files and not verdict_file(prefix, batch).exists()
        ]
        if not waiting:
            return True
        header = precompile(prefix, common)
        with ThreadPoolExecutor(job_count()) as pool:
            results = list(pool.map(lambda batch: check_batch(prefix, header, batch), waiting))
    return all(results)
