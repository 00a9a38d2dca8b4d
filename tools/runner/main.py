"""Usage: ./run COMMAND [ARGUMENTS]

Each command first installs and builds whatever it needs, under build/.

  demo [FLAGS]         record, train, evaluate and report on the built-in task
  build                build the program, build/bin/sinew
    --torch=DIR        against this PyTorch from now on, or with `pinned` against Sinew's own
    --torch_npu=DIR    and for Ascend's cards, with this libtorch_npu
  install --prefix=DIR copy it to DIR/bin, with all that it needs, and the C++ library
  package              build a conda package
  test [CTEST FLAGS]   run the tests; `-R data` runs one folder's
  fuzz [TARGET...]     fuzz the parsers under the address and undefined-behaviour sanitizers
    --seconds=N        for so long each; by default 120
  sanitize [FLAGS]     run the tests of threaded code under the thread sanitizer; flags as for test
  lint [PATH...]       check layout, layer order, clang-tidy, ruff, mypy and shellcheck
  format [PATH...]     lay out C++ and Python files in place
  conformance [FLAGS]  compare Sinew's results with LeRobot's, through pytest
  bench [FLAGS]        time Sinew beside LeRobot

Variables:
  SINEW_JOBS           compilers at once; by default, what the cores and memory allow
  SINEW_CUDA           1 or 0: build for NVIDIA cards or not; by default, if the host has one
  SINEW_ENV, SINEW_CUDA_ENV, SINEW_VENDOR_ENV, SINEW_LINT_ENV, SINEW_PEER_ENV, SINEW_TENSORFLOW_ENV,
  SINEW_S3_ENV, SINEW_S3_CLIENTS_ENV, SINEW_CROSS_ENV, SINEW_PACKAGING_ENV, SINEW_CLIENT_ENV,
  SINEW_GENESIS_ENV    an existing environment to use instead of installing one
  SINEW_SAMPLES        a folder of public datasets for the tests that read them
  SINEW_ASSETS         LIBERO's and ALOHA's files for conformance and bench, as for --env.assets
"""

from __future__ import annotations

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import building
import environments
import fuzzing
import installing
import lint
import packaging_conda
import sanitizing
import vendors
from workspace import PROGRAM, ROOT, RunError, say, variables_for


def become(command: list[str], variables: dict[str, str]) -> NoReturn:
    """Replaces this process, so that signals and the exit status are the command's own."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, variables)


def become_peer(arguments: list[str]) -> NoReturn:
    built_with = building.build("sinew")
    prefix = environments.ensure(environments.PEER)
    variables = {**variables_for(prefix), "SINEW": str(PROGRAM), "PYTHONNOUSERSITE": "1"}
    variables["SINEW_ENV"] = str(built_with)
    # Both sides are compared on the CPU.
    variables["CUDA_VISIBLE_DEVICES"] = "-1"
    variables["AWS_EC2_METADATA_DISABLED"] = "true"
    variables["PYTHONPATH"] = str(ROOT / "tools/environments/peer_site")
    variables.setdefault("SINEW_SAMPLES", str(ROOT.parent / "shared/samples"))
    become([str(prefix / "bin/python"), *arguments], variables)


def demo(arguments: list[str]) -> int:
    building.build("sinew")
    become([str(PROGRAM), "demo", *arguments], dict(os.environ))


def build(arguments: list[str]) -> int:
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    if flags and (set(flags) - {"--torch_npu"} != {"--torch"} or not all(flags.values())):
        say("error: ./run build takes no arguments but --torch=DIR and, with it, --torch_npu=DIR.")
        return 2
    if flags:
        vendors.choose(flags["--torch"], flags.get("--torch_npu"))
    building.build("sinew")
    print(PROGRAM)
    return 0


def test(arguments: list[str]) -> int:
    prefix = building.build("all")
    own_tests = [sys.executable, "-B", "-m", "unittest", "--quiet", "--buffer"]
    own_status = subprocess.run(own_tests, cwd=Path(__file__).parent, check=False).returncode
    return 1 if building.run_ctest(prefix, arguments) or own_status else 0


def conformance(arguments: list[str]) -> int:
    named_files = any(Path(argument.partition("::")[0]).suffix == ".py" for argument in arguments)
    folder = [] if named_files else [str(ROOT / "tools/conformance")]
    building.build("libero_probe")
    building.build("libero_twins")
    building.build("echo_server")
    become_peer(["-m", "pytest", *folder, *arguments])


def bench(arguments: list[str]) -> int:
    building.build("echo_server")
    become_peer([str(ROOT / "tools/bench/compare.py"), *arguments])


COMMANDS = {
    "demo": demo,
    "build": build,
    "install": installing.install,
    "package": packaging_conda.package,
    "test": test,
    "fuzz": fuzzing.fuzz,
    "sanitize": sanitizing.check_threads,
    "lint": lint.check,
    "format": lint.reformat,
    "conformance": conformance,
    "bench": bench,
}


def main(name: str = "", *arguments: str) -> int:
    passes_flags_on = name in ("demo", "conformance", "bench")
    if name == "help" or (not passes_flags_on and {"--help", "-h"} & {name, *arguments}):
        print(__doc__, end="")
        return 0
    if name not in COMMANDS:
        say(f"error: {name!r} is not a command.\n\n{__doc__}" if name else __doc__)
        return 2
    try:
        is_pinned = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
        if not is_pinned and not os.getenv("SINEW_ENV"):
            raise RunError(
                "environment.yml is pinned for Linux on x86-64 and Arm. Elsewhere, install its "
                "packages yourself and build with CMake."
            )
        return COMMANDS[name](list(arguments))
    except (RunError, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("Interrupted. Run the same command again to go on.")
        return 130


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
