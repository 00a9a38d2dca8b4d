"""Sinew reads the public samples as pyarrow, PyAV and Pillow do, and LeRobot what Sinew writes."""

import io
import json
import math
import os
import subprocess
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image
from safetensors import safe_open

SAMPLES = [
    "cr5-banana-v21-cut",
    "droid-v30-cut",
    "franka-sim-v21-cut",
    "gr1-sim-v20",
    "pusht-png-v30",
    "studio-png-v21",
    "studio-v30",
]
FIXTURE = Path(__file__).resolve().parents[2] / "tests/fixtures/data/lerobot"
CHUNK = 4


def sinew(*arguments):
    command = [os.environ["SINEW"], "dataset", *map(str, arguments), "--threads=1"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def export(root, indices, folder, *flags):
    output = folder / "export.safetensors"
    sinew("export", root, f"--indices={indices}", f"--output={output}", *flags)
    with safe_open(output, "np") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["task"])


def sample_root(name):
    root = Path(os.environ.get("SINEW_SAMPLES", "")) / name
    if not root.is_dir():
        pytest.skip(f"the sample {name} is not here")
    return root


def some_frames(count):
    chosen = np.random.default_rng(0).permutation(count)[:24].tolist()
    return sorted({0, 1, count - 1, *chosen})


def video_frames(root, camera, wanted):
    """In every sample the videos, in the order of their names, have one frame per row."""
    frames = {}
    number = 0
    for path in sorted(path for path in root.glob("videos/**/*.mp4") if camera in path.parts):
        with av.open(path) as container:
            for frame in container.decode(video=0):
                if number in wanted:
                    frames[number] = frame.to_ndarray(format="rgb24")
                number += 1
    return np.stack([frames[index] for index in wanted])


def tasks_of(root):
    if (root / "meta/tasks.parquet").exists():
        rows = pq.read_table(root / "meta/tasks.parquet").to_pylist()
    else:
        rows = map(json.loads, (root / "meta/tasks.jsonl").read_text().splitlines())
    return {int(row["task_index"]): row["task"] for row in rows}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_has_the_values_of_an_independent_reader(name, tmp_path):
    root = sample_root(name)
    table = pa.concat_tables(map(pq.read_table, sorted(root.glob("data/*/*.parquet"))))
    info = json.loads(sinew("info", root, "--json"))
    assert info["total_frames"] == table.num_rows
    assert info["total_episodes"] == len(table["episode_index"].unique())

    indices = some_frames(table.num_rows)
    tensors, tasks = export(root, indices, tmp_path)
    rows = table.take(indices).to_pydict()
    assert tasks == [tasks_of(root)[int(index)] for index in rows["task_index"]]
    for key, feature in json.loads((root / "meta/info.json").read_text())["features"].items():
        if feature["dtype"] == "binary" or key == "observation.images.egoview":
            assert key not in tensors
        elif feature["dtype"] == "video":
            np.testing.assert_array_equal(tensors[key], video_frames(root, key, indices))
        elif feature["dtype"] == "image":
            files = [row["bytes"] if isinstance(row, dict) else row for row in rows[key]]
            pictures = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
            np.testing.assert_array_equal(tensors[key], np.stack(pictures))
        else:
            expected = np.array(rows[key]).astype(feature["dtype"])
            assert tensors[key].dtype == expected.dtype
            np.testing.assert_array_equal(tensors[key].ravel(), expected.ravel())


def assert_lerobot_reads(root, source, folder, backend, changed=()):
    """LeRobot gets from `root` what Sinew gets from `source`."""
    info = json.loads(sinew("info", source, "--json"))
    chunked = "action" in info["features"]
    window = {"action": [step / info["fps"] for step in range(CHUNK)]} if chunked else None
    dataset = LeRobotDataset("local/a", root=root, delta_timestamps=window, video_backend=backend)
    assert len(dataset) == info["total_frames"]
    indices = some_frames(len(dataset))
    tensors, tasks = export(source, indices, folder, f"--chunk_size={CHUNK if chunked else 0}")
    for row, index in enumerate(indices):
        sample = dataset[index]
        assert sample["task"] == tasks[row]
        for key in tensors.keys() - set(changed):
            read = sample[key]
            if key in dataset.meta.camera_keys:
                read = (read * 255).round().to(torch.uint8).permute(1, 2, 0)
            expected = tensors[key][row].astype(read.numpy().dtype)
            np.testing.assert_array_equal(read.numpy().ravel(), expected.ravel(), err_msg=key)
    return dataset


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize("name", SAMPLES)
def test_lerobot_reads_a_converted_sample(name, backend, tmp_path):
    source = sample_root(name)
    sinew("convert", source, tmp_path / "v3")
    dataset = assert_lerobot_reads(tmp_path / "v3", source, tmp_path, backend, ["timestamp"])
    key = next(key for key in dataset.features if key.startswith("action"))
    values = np.array(pq.read_table(tmp_path / "v3/data/chunk-000")[key].to_pylist())
    quantile = np.quantile(values.reshape(len(values), -1), 0.99, axis=0)
    np.testing.assert_allclose(dataset.meta.stats[key]["q99"], quantile, rtol=1e-6, atol=1e-9)


def test_lerobot_reads_a_dataset_with_every_kind_of_feature(tmp_path):
    sinew("convert", FIXTURE, tmp_path / "copy")
    dataset = assert_lerobot_reads(tmp_path / "copy", FIXTURE, tmp_path, "torchcodec")
    assert dataset[7]["note"] == "frame 7"
    assert dataset[7]["observation.touch"].shape == (2, 3)


@pytest.mark.parametrize(("name", "left"), [("pusht-png-v30", 302), ("studio-v30", 3)])
def test_lerobots_tools_edit_what_sinew_writes(name, left, tmp_path):
    sinew("convert", sample_root(name), tmp_path / "v3")
    dataset = LeRobotDataset("local/a", root=tmp_path / "v3")
    shorter = delete_episodes(dataset, [1], output_dir=tmp_path / "shorter", repo_id="local/b")
    assert len(shorter) == left
    assert math.isfinite(shorter.meta.stats["action"]["q01"][0])


@pytest.mark.parametrize("codec", ["libsvtav1", "h264", "hevc"])
def test_sinew_reads_what_lerobot_records(codec, tmp_path):
    camera = {"dtype": "video", "shape": (70, 90, 3), "names": ["height", "width", "channels"]}
    png = {**camera, "dtype": "image"}
    action = {"dtype": "float32", "shape": (2,), "names": None}
    root = tmp_path / "recorded"
    dataset = LeRobotDataset.create(
        "local/a",
        30,
        {"observation.images.top": camera, "observation.images.png": png, "action": action},
        root=root,
        rgb_encoder=RGBEncoderConfig(vcodec=codec),
    )
    random = np.random.default_rng(0)
    for episode, length in enumerate([7, 12, 5]):
        for _ in range(length):
            coarse = random.integers(0, 256, (7, 9, 3), dtype=np.uint8)
            frame = {
                "observation.images.top": coarse.repeat(10, axis=0).repeat(10, axis=1),
                "observation.images.png": random.integers(0, 256, (70, 90, 3), dtype=np.uint8),
                "action": random.normal(size=2).astype(np.float32),
            }
            dataset.add_frame({**frame, "task": f"task {episode % 2}"})
        dataset.save_episode()
    dataset.finalize()
    assert_lerobot_reads(root, root, tmp_path, "pyav")
    sinew("convert", root, tmp_path / "copy")
    assert_lerobot_reads(tmp_path / "copy", root, tmp_path, "pyav")
