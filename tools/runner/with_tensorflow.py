"""Usage: python tools/runner/with_tensorflow.py SCRIPT [ARGUMENTS]

Runs a script in the environment that has TensorFlow, and installs that on first use.
"""

from __future__ import annotations

import os
import sys

import environments
from workspace import ROOT, RunError, variables_for


def main(arguments: list[str]) -> None:
    try:
        prefix = environments.ensure(environments.TENSORFLOW)
    except RunError as error:
        sys.exit(f"error: {error}")
    variables = {
        **variables_for(prefix),
        "PYTHONPATH": str(ROOT / "tools/fixtures"),
        "PYTHONNOUSERSITE": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # Otherwise TensorFlow asks a cloud's metadata server for credentials.
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    python = str(prefix / "bin/python")
    os.execve(python, [python, *arguments], variables)


if __name__ == "__main__":
    main(sys.argv[1:])
