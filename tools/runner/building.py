"""Configures, builds and tests the C++ tree."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import cards
import environments
import vendors
from workspace import CMAKE_TREE, PROGRAM, ROOT, call, job_count, locked, say, variables_for


def is_configured_for(tree: Path, prefix: Path, torch: vendors.Torch | None) -> bool:
    """False after the checkout has moved, or the environment or PyTorch has been replaced."""
    cache = tree / "CMakeCache.txt"
    if not cache.exists() or not (tree / "build.ninja").exists():
        return False
    # Installed headers keep their packages' dates, so Ninja would not see them change.
    for stamp in [prefix.with_suffix(".stamp"), *(torch.stamps() if torch else [])]:
        if stamp.exists() and stamp.stat().st_mtime > cache.stat().st_mtime:
            return False
    values = {line.partition("=")[2] for line in cache.read_text().splitlines()}
    return {str(ROOT), str(prefix)} <= values


def configure(
    tree: Path, prefix: Path, torch: vendors.Torch | None, extra: Mapping[str, object]
) -> None:
    if is_configured_for(tree, prefix, torch):
        return
    shutil.rmtree(tree, ignore_errors=True)
    settings = {
        "CMAKE_C_COMPILER": prefix / "bin/clang",
        "CMAKE_CXX_COMPILER": prefix / "bin/clang++",
        "CMAKE_LINKER_TYPE": "MOLD",
        "CMAKE_PREFIX_PATH": prefix,
        "CMAKE_RUNTIME_OUTPUT_DIRECTORY": PROGRAM.parent,
        **extra,
        **(torch.settings() if torch else {}),
    }
    command = [str(prefix / "bin/cmake"), f"-S{ROOT}", f"-B{tree}", "-GNinja"]
    command += ["--log-level=WARNING", *(f"-D{key}={value}" for key, value in settings.items())]
    call(command, "Configuring failed; the cause is above.", variables_for(prefix))


def build(
    *targets: str, tree: Path = CMAKE_TREE, settings: Mapping[str, object] | None = None
) -> Path:
    """Installs, configures and builds as needed. Returns the environment's folder."""
    torch = vendors.chosen()
    environment = environments.VENDOR if torch else cards.build_environment()
    prefix = environments.ensure(environment)
    for_cards = cards.cuda_settings(prefix) if environment is environments.CUDA else {}
    with locked(tree.with_suffix(".lock")):
        configure(tree, prefix, torch, {**for_cards, **(settings or {})})
        call(
            [prefix / "bin/ninja", "-C", tree, f"-j{job_count()}", *targets],
            "The build failed; the cause is above. If a compiler ran out of memory, set "
            "SINEW_JOBS=1.",
            variables_for(prefix),
        )
    return prefix


def run_ctest(prefix: Path, arguments: list[str]) -> int:
    """Runs the test programs, and then names every test that skipped, which ctest would hide."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {**variables_for(prefix), "GTEST_OUTPUT": f"json:{folder}/"}
        variables["SINEW_S3_ENV"] = str(environments.ensure(environments.S3))
        variables["SINEW_CLIENT_ENV"] = str(environments.ensure(environments.CLIENT))
        command = [str(prefix / "bin/ctest"), "--output-on-failure", "--no-tests=error", *arguments]
        status = subprocess.run(command, cwd=CMAKE_TREE, env=variables, check=False).returncode
        reports = [path.read_text(errors="replace") for path in sorted(Path(folder).iterdir())]
    suites = [suite for report in reports for suite in json.loads(report)["testsuites"]]
    tests = [test for suite in suites for test in suite["testsuite"]]
    skipped = [test for test in tests if test.get("result") == "SKIPPED"]
    for test in skipped:
        reason = " ".join(" ".join(note["message"].split()) for note in test.get("skipped", []))
        say(f"Skipped {test['classname']}.{test['name']}: {reason}")
    failed = sum("failures" in test for test in tests)
    passed = len(tests) - len(skipped) - failed
    say(f"Test cases: {passed} passed, {failed} failed, {len(skipped)} skipped.")
    return status
