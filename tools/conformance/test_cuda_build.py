"""The core compiles with nvcc, and links, against nothing but the peer's CUDA `torch` wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def programs():
    """Only the first build takes minutes. Its tree stays under build/."""
    if not shutil.which(os.environ.get("CXX", "c++")):
        pytest.skip("nvcc needs the host's own C++ compiler, and c++ is not on the PATH")
    tree = Path(os.environ.get("SINEW_GPU_BUILD", ROOT / "build/gpu"))
    tools = Path(os.environ.get("SINEW_ENV", ROOT / "build/env")) / "bin"
    variables = {**os.environ, "PYTHON": sys.executable, "PATH": f"{os.environ['PATH']}:{tools}"}
    # Batches of unoptimised files prove as much, in a fraction of the time.
    variables["CMAKE_ARGS"] = (
        "-DCMAKE_BUILD_TYPE=None -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16"
    )
    for command in ("stage", "build"):
        result = subprocess.run(
            [ROOT / "bench/gpu", command],
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if "GTEST_SOURCE" in result.stderr:
            pytest.skip(result.stderr)
        assert result.returncode == 0, result.stderr
    return tree / "bin"


def run(*command, **variables):
    return subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=False
    )


def test_the_card_tests_pass_on_the_wheel(programs):
    result = run(programs / "device_tests", "--gtest_brief=1")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_card_that_is_not_there_is_refused(programs):
    flags = ["--policy.type=pi05", "--policy.size=tiny", "--policy.device=cuda"]
    result = run(programs / "sinew", "bench", "infer", *flags, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "NVIDIA" in result.stderr
    assert "--policy.device=cpu" in result.stderr
    assert "SINEW_WITH_CUDA" not in result.stderr
