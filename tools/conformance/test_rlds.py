"""Sinew reads RLDS as TensorFlow Datasets does, and LeRobot opens what Sinew makes of it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from safetensors import safe_open

TOOLS = Path(__file__).resolve().parents[1]


def tensorflow(script, *arguments):
    command = [TOOLS / "runner/with_peer.py", "tensorflow", TOOLS / "fixtures" / script, *arguments]
    subprocess.run([sys.executable, *map(str, command)], check=True)


def load(path):
    with safe_open(path, "np") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["task"])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rlds")
    tensorflow("make_rlds.py", f"--folder={folder}", "--seed=1", "--stretch=4")
    return folder


@pytest.fixture
def sinew(tmp_path):
    def run(*arguments):
        command = [os.environ["SINEW"], "dataset", *map(str, arguments)]
        command.append(f"--dataset.index_dir={tmp_path / 'indices'}")
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run


@pytest.fixture
def bridge():
    root = Path(os.environ.get("SINEW_SAMPLES", "")) / "bridge-rlds/bridge_dataset/1.0.0"
    if not root.is_dir():
        pytest.skip("the sample bridge-rlds is not here")
    return root


def exported(sinew, root, folder, *flags):
    count = json.loads(sinew("info", root, "--json", *flags))["total_frames"]
    output = folder / "export.safetensors"
    sinew("export", root, f"--indices={list(range(count))}", f"--output={output}", *flags)
    return load(output)


def assert_same(ours, theirs):
    assert ours[1] == theirs[1]
    assert ours[0].keys() == theirs[0].keys()
    for name, values in theirs[0].items():
        np.testing.assert_array_equal(ours[0][name], values, err_msg=name, strict=True)


def test_every_kind_of_feature_reads_back(sinew, written, tmp_path):
    ours = exported(sinew, written / "every_kind/1.0.0", tmp_path)
    assert len(ours[0]) > 45
    assert_same(ours, load(written / "every_kind.safetensors"))


@pytest.mark.parametrize("split", ["val+train[-3:]", "train[12%:93%]", "all"])
def test_splits_choose_the_same_episodes(sinew, written, tmp_path, split):
    root = written / "every_kind/1.0.0"
    tensorflow("tfds_io.py", root, split, tmp_path / "theirs.safetensors")
    ours = exported(sinew, root, tmp_path, f"--dataset.split={split}")
    assert_same(ours, load(tmp_path / "theirs.safetensors"))


def test_real_bridge_episodes_read_back(sinew, bridge, tmp_path):
    tensorflow("tfds_io.py", bridge, "train", tmp_path / "theirs.safetensors")
    assert_same(exported(sinew, bridge, tmp_path), load(tmp_path / "theirs.safetensors"))


def assert_lerobot_reads(sinew, root, folder, *flags):
    expected, tasks = exported(sinew, root, folder, *flags)
    sinew("convert", root, folder / "copy", "--fps=5", *flags)
    copy = LeRobotDataset("local/copy", root=folder / "copy")
    assert (len(copy), copy.fps) == (len(tasks), 5)
    for frame in range(0, len(copy), 7):
        sample = copy[frame]
        assert sample["task"] == tasks[frame]
        for name, values in expected.items():
            value = sample[name]
            if name in copy.meta.camera_keys:
                value = (value * 255).round().to(torch.uint8).permute(1, 2, 0)
            # LeRobot's loader makes every real number a float32.
            wanted = values[frame].astype(value.numpy().dtype)
            np.testing.assert_array_equal(value.numpy().squeeze(), wanted.squeeze(), err_msg=name)
    quantile = np.quantile(expected["action"].astype(np.float64), 0.99, axis=0)
    np.testing.assert_allclose(copy.meta.stats["action"]["q99"], quantile, rtol=1e-6)


def test_lerobot_reads_a_copy_of_every_kind(sinew, written, tmp_path):
    assert_lerobot_reads(sinew, written / "every_kind/1.0.0", tmp_path)


@pytest.mark.parametrize("mapping", ["stored", "auto"])
def test_lerobot_reads_a_copy_of_bridge(sinew, bridge, tmp_path, mapping):
    assert_lerobot_reads(sinew, bridge, tmp_path, f"--dataset.mapping={mapping}")
