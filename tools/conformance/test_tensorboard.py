"""TensorBoard reads a run's event files. It comes with rsl_rl, in Genesis's environment."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TOOLS = Path(__file__).resolve().parents[1]


def sinew(*arguments):
    variables = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}
    subprocess.run([os.environ["SINEW"], *map(str, arguments)], check=True, env=variables)


def tensorboard(reader, folder):
    script = TOOLS / "fixtures/tensorboard_io.py"
    words = [sys.executable, TOOLS / "runner/with_peer.py", "genesis", script, reader, folder]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


@pytest.fixture(scope="module", params=["ppo", "imitation"])
def resumed_run(request, tmp_path_factory):
    """It ran to step 6, and then again from step 2 to step 8."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "ppo":
        flags = ["--algorithm=ppo", "--env.type=hover", "--ppo.num_envs=32"]
    else:
        data = f"--dataset.root={folder / 'data'}"
        sinew("record", "--env.type=tabletop", data, "--dataset.num_episodes=2")
        flags = [data, "--env.type=tabletop", "--policy.type=pi05", "--policy.size=tiny"]
    run = folder / "run"
    flags += ["--env.episode_length=12", "--env_eval_freq=4", "--eval.n_episodes=1"]
    sinew("train", *flags, f"--output_dir={run}", "--steps=6", "--log_freq=1", "--save_freq=2")
    config = run / "checkpoints/000002/pretrained_model/train_config.json"
    sinew("train", "--resume=true", f"--config_path={config}", "--steps=8")
    return run


@pytest.mark.parametrize("reader", ["files", "server"])
def test_scalars_equal_the_metrics_and_frames_decode(resumed_run, reader):
    expected = {}
    for line in (resumed_run / "metrics.jsonl").read_text().splitlines():
        row = json.loads(line)
        for name in row.keys() - {"step", "version"}:
            expected.setdefault(name, []).append([row["step"], np.float32(row[name])])
    assert [step for step, _ in expected["loss"]] == list(range(1, 9))

    found = tensorboard(reader, resumed_run / "tensorboard")
    scalars = {t: [[s, np.float32(v)] for s, v in rows] for t, rows in found["scalars"].items()}
    assert scalars == expected
    assert found["images"]
    for tag, pictures in found["images"].items():
        assert tag.startswith("rollout/")
        assert [picture["step"] for picture in pictures] == [4, 8]
        assert all(picture["shape"][2] == 3 and picture["spread"] > 5 for picture in pictures)
