"""The recipes' simulators start, and the torchrun example trains under the real torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import simulators

RECIPES = Path(__file__).parents[2] / "recipes"
SIMULATED = [p for p in sorted(RECIPES.glob("*.yaml")) if "env" in yaml.safe_load(p.read_text())]
SINEW = os.environ["SINEW"]


@pytest.mark.parametrize("recipe", SIMULATED, ids=lambda path: path.stem)
def test_its_simulator_starts(recipe, tmp_path):
    env = yaml.safe_load(recipe.read_text())["env"]
    if env["type"] != "pusht":
        env["assets"] = str(simulators.prepare())
    (tmp_path / "env.json").write_text(json.dumps({"env": env}))
    flags = [f"--config_path={tmp_path / 'env.json'}", "--render=false", "--seconds=0.1", "--json"]
    result = subprocess.run(
        [SINEW, "bench", "env", *flags], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["per_s"] > 0


def test_the_torchrun_example_trains_and_goes_on(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    recording = ["--env.type=tabletop", f"--dataset.root={data}", "--dataset.num_episodes=2"]
    subprocess.run([SINEW, "record", *recording], check=True)
    small = [f"--dataset.root={data}", "--policy.size=tiny", "--env_eval_freq=0", "--log_freq=1"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for ranks, steps in ((2, 2), (1, 4)):
        command = [RECIPES / "torchrun.sh", RECIPES / "act_aloha.yaml", run, *small]
        variables = {**os.environ, "PATH": path, "NPROC": str(ranks)}
        subprocess.run([*command, f"--steps={steps}"], env=variables, check=True, timeout=300)
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [(line["step"], line["samples"]) for line in lines] == [(i, 8 * i) for i in range(1, 5)]
