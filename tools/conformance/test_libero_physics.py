"""LIBERO with `fast_physics` against LIBERO on MuJoCo's own stages, on the real scenes."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from simulators import prepare

ASSETS = prepare()
SUITES = ["libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90"]


def twins(suite, steps, script):
    """Runs tests/conformance/libero_twins.cpp, and checks what holds under any actions."""
    program = Path(os.environ["SINEW"]).with_name("libero_twins")
    output = subprocess.check_output([program, ASSETS, str(steps), script, suite], text=True)
    rows = [json.loads(line) for line in output.splitlines()]
    assert len(rows) == (90 if suite == "libero_90" else 10)
    for row in rows:
        assert row["fault"] == "", row["task"]
        assert row["position_errors"][0] < 1e-6, row["task"]
        assert row["other_contacts"] == 0, row["task"]
        assert row["substep_error"] < 1e-7, row["task"]
    assert any(row["most_sleepers"] > 0 for row in rows)
    return rows


@pytest.mark.parametrize("suite", SUITES)
def test_every_step_among_the_objects_is_mujocos(suite):
    twins(suite, 100, "rummage")


@pytest.mark.parametrize("suite", ["libero_spatial", "libero_10"])
def test_what_is_left_alone_stays_where_mujoco_leaves_it(suite):
    for row in twins(suite, 520, "idle"):
        assert max(row["position_errors"]) < 1e-6, row["task"]
        assert row["other_verdicts"] == 0, row["task"]
