"""`./run package`: the conda package of packaging/recipe.yaml."""

from __future__ import annotations

import environments
from workspace import ROOT, call, job_count, locked, say, variables_for

RECIPE = ROOT / "packaging/recipe.yaml"


def package(arguments: list[str]) -> int:
    if arguments:
        say("error: ./run package takes no arguments.")
        return 2
    tools = environments.ensure(environments.PACKAGING)
    # Beside the environments, whose path is one that packages can be installed under.
    channel = environments.default_prefix(environments.PACKAGING).with_name("channel")
    command = [str(tools / "bin/rattler-build"), "build", f"--recipe={RECIPE}"]
    command += [f"--channel={environments.CHANNEL}", f"--output-dir={channel}"]
    # With one build folder, which is kept, a later build goes on where this one stopped.
    command += ["--no-build-id", "--keep-build", "--log-style=plain"]
    variables = {**variables_for(tools), "CPU_COUNT": str(job_count())}
    with locked(channel.with_suffix(".lock")):
        call(command, "Packaging failed; the cause is above.", variables)
    say(f"Install it with: conda create -n sinew -c {channel} -c {environments.CHANNEL} sinew")
    print(max(channel.glob("*/sinew-*.conda"), key=lambda file: file.stat().st_mtime))
    return 0
