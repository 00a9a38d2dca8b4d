"""ACT learns a LIBERO task from Sinew's own recording, and scores alike in the Python LIBERO.

This takes about half an hour, nearly all of it in `lerobot-eval`.
"""

import json
import os
import subprocess
import sys

from simulators import prepare

SINEW = os.environ["SINEW"]
TASK = [
    "--env.type=libero",
    "--env.task=libero_object",
    "--env.task_ids=[2]",
    "--env.observation_height=64",
    "--env.observation_width=64",
]


def test_act_learns_a_task_and_scores_alike_in_python(tmp_path):
    def run(*words):
        subprocess.run(words, check=True, cwd=tmp_path)

    def overall(file):
        return json.loads((tmp_path / file).read_text())["overall"]

    assets = f"--env.assets={prepare()}"
    # Newly sampled starts, so that none of the benchmark's own is trained on.
    recording = ["--env.init_states=false", "--dataset.num_episodes=100", "--only_successful=true"]
    run(SINEW, "record", *TASK, assets, "--dataset.root=data", *recording)
    policy = ["--policy.type=act", "--policy.size=tiny"]
    policy += ["--policy.chunk_size=10", "--policy.n_action_steps=5"]
    schedule = ["--batch_size=32", "--steps=2000", "--feature_cache.disk_mb=0"]
    run(SINEW, "train", "--dataset.root=data", "--output_dir=run", *policy, *schedule)

    flags = [*TASK, "--policy.path=run/checkpoints/last/pretrained_model", "--eval.n_episodes=50"]
    run(SINEW, "eval", *flags, assets, "--output_dir=ours")
    ours = overall("ours/eval_details.json")
    assert ours["pc_success"] >= 40

    flags += ["--policy.device=cpu", "--eval.batch_size=1", "--eval.use_async_envs=false"]
    run(sys.executable, "-m", "lerobot.scripts.lerobot_eval", *flags, "--output_dir=theirs")
    low, high = ours["pc_success_ci95"]
    assert low <= overall("theirs/eval_info.json")["pc_success"] <= high
