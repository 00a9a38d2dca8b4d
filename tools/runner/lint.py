"""The checks of `./run lint`, and `./run format`."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import environments
import layers
import tidy
from workspace import ROOT, RunError, say, variables_for

CHECKED = ("run", ".ci", "bench", "cmake", "examples", "packaging", "src", "tests", "tools")
CPP_SUFFIXES = (".cpp", ".h", ".cu")


def select_files(arguments: list[str]) -> list[Path]:
    """The files at or under the given paths, or all of the project's."""
    paths = [Path(argument).resolve() for argument in arguments]
    for path in paths:
        if not path.exists() or ROOT not in path.parents:
            raise RunError(f"{path} is not a file or folder inside {ROOT}.")
    paths = paths or [ROOT / name for name in CHECKED]
    return sorted({file for path in paths for file in (path, *path.rglob("*")) if file.is_file()})


def with_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix in suffixes]


def shell_scripts(files: list[Path]) -> list[Path]:
    shebang = re.compile(rb"#!.*\b(ba)?sh\b")
    return [file for file in with_suffix(files, "", ".sh") if shebang.match(file.read_bytes())]


def passes(prefix: Path, command: Sequence[str], files: list[Path]) -> bool:
    """Runs one of the lint environment's programs on `files`, if there are any."""
    if not files:
        return True
    line = [str(prefix / "bin" / command[0]), *command[1:], *map(str, files)]
    return subprocess.run(line, cwd=ROOT, env=variables_for(prefix), check=False).returncode == 0


def types_pass(prefix: Path, files: list[Path]) -> bool:
    """Each folder of scripts is its own namespace, so mypy sees one at a time."""
    typed = [file for file in files if not file.name.startswith(("test_", "conftest"))]
    results = [
        passes(prefix, ["mypy", "--no-error-summary"], [f for f in typed if f.parent == folder])
        for folder in sorted({file.parent for file in typed})
    ]
    return all(results)


def check(arguments: list[str]) -> int:
    files = select_files(arguments)
    cpp, python = with_suffix(files, *CPP_SUFFIXES), with_suffix(files, ".py")
    prefix = environments.ensure(environments.LINT)
    violations = list(layers.violations(ROOT, cpp))
    for violation in violations:
        print(violation, flush=True)
    results = {
        "layer order": not violations,
        "clang-format (try ./run format)": passes(prefix, ["clang-format", "-n", "-Werror"], cpp),
        "ruff format (try ./run format)": passes(
            prefix, ["ruff", "format", "--check", "-q"], python
        ),
        "ruff": passes(prefix, ["ruff", "check", "-q"], python),
        "mypy": types_pass(prefix, python),
        "shellcheck": passes(prefix, ["shellcheck"], shell_scripts(files)),
        "clang-tidy": tidy.passes(prefix, cpp),
    }
    failed = [name for name, passed in results.items() if not passed]
    say(f"Lint failed: {', '.join(failed)}." if failed else "Lint passed.")
    return 1 if failed else 0


def reformat(arguments: list[str]) -> int:
    files = select_files(arguments)
    python = with_suffix(files, ".py")
    prefix = environments.ensure(environments.LINT)
    results = [
        passes(prefix, ["clang-format", "-i"], with_suffix(files, *CPP_SUFFIXES)),
        passes(prefix, ["ruff", "check", "-q", "--select=I", "--fix"], python),
        passes(prefix, ["ruff", "format", "-q"], python),
    ]
    return 0 if all(results) else 1
