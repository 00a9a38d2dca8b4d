"""Composed features against pyarrow, and policies trained on several robots against LeRobot."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from safetensors.torch import load_file, save_file

import tiny_pi05
import tiny_smolvla

STATE = "observation.state"
TOP, WRIST = "observation.images.top", "observation.images.wrist"
ALL = slice(None)
FRANKA, DROID, CR5 = "franka-sim-v21-cut", "droid-v30-cut", "cr5-banana-v21-cut"
ROBOTS = {FRANKA: "franka_robotiq", DROID: "panda", CR5: "cr5"}
COLUMNS = {
    FRANKA: {
        "state": [("state.joints", ALL), ("state.gripper_width", slice(0, 1))],
        "action": [("action.joints", ALL), ("action.gripper_close", ALL)],
    },
    DROID: {
        "state": [(f"{STATE}.cartesian_position", slice(0, 3)), (f"{STATE}.gripper_position", ALL)],
        "action": [("action.joint_position", ALL), ("action.gripper_position", ALL)],
    },
    CR5: {"state": [(STATE, ALL)], "action": [("action", ALL)]},
}
CAMERAS = {
    FRANKA: {"video.ego_view": WRIST},
    DROID: {"observation.image.exterior_image_2_left": TOP},
    CR5: {},
}


def sinew(*words):
    subprocess.run([os.environ["SINEW"], *map(str, words), "--threads=1"], check=True)


def sample_root(name):
    root = Path(os.environ.get("SINEW_SAMPLES", "")) / name
    if not root.is_dir():
        pytest.skip(f"the sample {name} is not here")
    return root


def spelled(name, key):
    return ",".join(c if s == ALL else f"{c}[{s.start}:{s.stop}]" for c, s in COLUMNS[name][key])


def composing(name):
    return [f"--dataset.{key}={spelled(name, key)}" for key in ["state", "action"]]


def by_pyarrow(name, key):
    wanted = ["episode_index", *(column for column, _ in COLUMNS[name][key])]
    files = sorted(sample_root(name).glob("data/*/*.parquet"))
    table = pa.concat_tables(pq.read_table(file, columns=wanted) for file in files).to_pydict()
    episodes = np.array(table["episode_index"])
    parts = [np.array(table[c]).reshape(len(episodes), -1)[:, s] for c, s in COLUMNS[name][key]]
    return np.concatenate(parts, 1).astype("float32"), episodes


def export(name, frames, folder, *flags):
    output = folder / "export.safetensors"
    files = [sample_root(name), f"--indices={frames}", f"--output={output}"]
    sinew("dataset", "export", *files, *composing(name), *flags)
    return load_file(output)


@pytest.mark.parametrize("name", [FRANKA, DROID])
def test_composed_values_are_pyarrows(name, tmp_path):
    (state, episodes), (action, _) = by_pyarrow(name, "state"), by_pyarrow(name, "action")
    frames = np.arange(len(state))
    got = export(name, frames.tolist(), tmp_path, f"--features=[{STATE}]", "--chunk_size=5")
    np.testing.assert_array_equal(got[STATE], state)
    last = np.searchsorted(episodes, episodes, side="right")[:, None] - 1
    window = frames[:, None] + np.arange(5)
    np.testing.assert_array_equal(got["action"], action[np.minimum(window, last)])
    np.testing.assert_array_equal(got["action_is_pad"], window > last)

    sinew("dataset", "convert", sample_root(name), tmp_path / "v3", *composing(name))
    converted = LeRobotDataset("local/a", root=tmp_path / "v3")
    np.testing.assert_array_equal(converted[7][STATE], state[7])
    np.testing.assert_array_equal(converted[7]["action"], action[7])


@pytest.fixture(scope="module", params=["pi05", "smolvla"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    mixture = [
        {"root": str(sample_root(name)), "name": robot, "weight": 1, "rename_map": CAMERAS[name]}
        | {key: spelled(name, key) for key in ["state", "action"]}
        | {"eval_split": 0.5 if name == CR5 else 0}
        for name, robot in ROBOTS.items()
    ]
    config = {
        "dataset": {"mixture": mixture, "recompute_stats": True},
        "policy": {"type": request.param, "size": "tiny"},
        "steps": 1500,
        "batch_size": 6,
        "log_freq": 50,
        "max_eval_samples": 24,
    }
    (folder / "run.json").write_text(json.dumps(config))
    sinew("train", f"--config_path={folder / 'run.json'}", f"--output_dir={folder / 'run'}")
    return request.param, folder / "run", folder / "run/checkpoints/last/pretrained_model"


def predict(policy, inputs, task, folder, *flags):
    save_file(inputs, folder / "in", {"task": json.dumps([task] * len(inputs[STATE]))})
    files = [f"--input={folder / 'in'}", f"--output={folder / 'out'}"]
    sinew("predict", f"--policy.path={policy}", *files, "--precision=fp32", *flags)
    return load_file(folder / "out")["action"]


def observations(name, frames, folder):
    camera = next(iter(CAMERAS[name]), TOP)
    return export(name, frames, folder, f"--features=[{STATE},{camera}]")


def first_task(name):
    command = [os.environ["SINEW"], "dataset", "info", sample_root(name), "--json"]
    return json.loads(subprocess.check_output(command))["tasks"][0]


def test_the_policy_learns_each_robots_actions(run, tmp_path):
    kind, output, policy = run
    losses = [json.loads(line)["loss"] for line in (output / "metrics.jsonl").open()]
    print(f"{kind}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    assert losses[-1] < 0.6 * losses[0]
    for name, robot in ROBOTS.items():
        frames = list(range(0, 190, 12))
        truth = torch.from_numpy(by_pyarrow(name, "action")[0])
        inputs = observations(name, frames, tmp_path)
        got = predict(policy, inputs, first_task(name), tmp_path, f"--policy.unnorm_key={robot}")
        assert got.shape[2] == truth.shape[1]
        # Tiny policies normalise by the range. A blind guess is off by a fifth of it or more.
        spread = truth.amax(0) - truth.amin(0)
        error = ((got[:, 0] - truth[frames]).abs() / (spread + 1e-3)).mean()
        print(f"{kind}, {robot}: actions are off by {error:.1%} of their range")
        assert error < 0.15


def test_the_checkpoint_has_numpys_statistics_of_each_robot(run):
    stored = load_file(next(run[2].glob("policy_preprocessor_*.safetensors")))
    for name, robot in ROBOTS.items():
        for key, feature in [("state", STATE), ("action", "action")]:
            values = by_pyarrow(name, key)[0].astype("float64")
            expected = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0)}
            expected |= {f"q{q:02}": np.quantile(values, q / 100, axis=0) for q in [1, 50, 99]}
            for statistic, numbers in expected.items():
                got = stored[f"{robot}.buffer.{feature}.{statistic}"]
                np.testing.assert_allclose(got, numbers, rtol=1e-5, atol=1e-6)


def test_lerobot_loads_it_as_the_first_robots_policy(run, tmp_path):
    kind, _, policy = run
    assert TrainPipelineConfig.from_pretrained(policy).dataset.root == str(sample_root(FRANKA))
    config = json.loads((policy / "config.json").read_text())
    seen = observations(FRANKA, [0, 300], tmp_path)
    torch.manual_seed(0)
    noise = torch.randn(2, config["chunk_size"], config["max_action_dim"])
    task = first_task(FRANKA)
    got = predict(policy, seen | {"noise": noise}, task, tmp_path)
    # LeRobot passes on only features whose names begin with `observation.`.
    inputs = {STATE: seen[STATE], WRIST: seen["video.ego_view"], "noise": noise}
    reference = (tiny_pi05 if kind == "pi05" else tiny_smolvla).Reference(policy)
    expected = reference.actions(inputs, [task] * 2)
    print(f"{kind}: LeRobot's actions differ by {(got - expected).abs().max():.1e}")
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)


def test_fifty_datasets_share_their_caches(tmp_path):
    def cost(count):
        roots = json.dumps([str(sample_root(CR5))] * count)
        command = [os.environ["SINEW"], "train", f"--dataset.root={roots}", "--dataset.cache_mb=50"]
        command += ["--policy.type=pi05", "--policy.size=tiny", "--steps=15", "--batch_size=8"]
        command += ["--threads=1", f"--output_dir={tmp_path / str(count)}"]
        limited = ["sh", "-c", 'ulimit -n 32 && exec "$@"', "sh", *command]
        with subprocess.Popen(limited, stderr=subprocess.PIPE, text=True) as process:
            log = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, log
        peak = float(log.split("Peak memory: ")[1].split(" MB")[0])
        print(f"{count} datasets: {usage.ru_utime + usage.ru_stime:.2f} s of CPU, {peak} MB")
        return peak

    assert cost(50) < cost(1) + 50
