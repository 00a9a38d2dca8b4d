"""Usage: python tools/runner/with_peer.py tensorflow|genesis SCRIPT [ARGUMENTS]

Runs a script in the environment that has that peer, and installs that on first use.
"""

from __future__ import annotations

import os
import sys

import environments
from workspace import BUILD, ROOT, RunError, variables_for

# Each peer's environment, and the variables that it runs with.
PEERS = {
    "tensorflow": (
        environments.TENSORFLOW,
        # Without the second, TensorFlow asks a cloud's metadata server for credentials.
        {"TF_CPP_MIN_LOG_LEVEL": "2", "NO_GCE_CHECK": "true"},
    ),
    "genesis": (
        environments.GENESIS,
        # Genesis compiles its kernels for minutes, and keeps them here.
        {"XDG_CACHE_HOME": str(BUILD / "cache/genesis")},
    ),
}


def main(peer: str = "", *arguments: str) -> None:
    if peer not in PEERS or not arguments:
        sys.exit(__doc__)
    environment, own_variables = PEERS[peer]
    try:
        prefix = environments.ensure(environment)
    except RunError as error:
        sys.exit(f"error: {error}")
    variables = {
        **variables_for(prefix),
        **own_variables,
        "PYTHONPATH": str(ROOT / "tools/fixtures"),
        "PYTHONNOUSERSITE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    python = str(prefix / "bin/python")
    os.execve(python, [python, *arguments], variables)


if __name__ == "__main__":
    main(*sys.argv[1:])
