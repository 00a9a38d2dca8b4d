"""The whole demo learns its task from the instruction, whatever the seed."""

import json
import os
import subprocess

import pytest


@pytest.mark.parametrize("seed", [1, 2000, 30000])
def test_the_demo_learns(tmp_path, seed):
    output = tmp_path / "demo"
    command = [os.environ["SINEW"], "demo", f"--output_dir={output}", f"--seed={seed}"]
    subprocess.run(command, check=True)

    def overall(name):
        return json.loads((output / name / "eval_info.json").read_text())["overall"]

    assert overall("eval")["n_episodes"] == 50
    assert overall("eval")["pc_success"] >= 80
    assert overall("eval_swapped")["pc_success"] < 20

    in_fp32 = json.loads((output / "eval/eval_details.json").read_text())["overall"]
    low, high = in_fp32["pc_success_ci95"]
    for precision in ("bf16", "fp16", "int8"):
        flags = [f"--policy.path={output / 'train'}", "--env.type=tabletop", f"--seed={seed}"]
        flags += [f"--precision={precision}", f"--output_dir={output / precision}"]
        subprocess.run([os.environ["SINEW"], "eval", "--eval.n_episodes=50", *flags], check=True)
        assert low <= overall(precision)["pc_success"] <= high
