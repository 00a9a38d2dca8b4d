"""LeRobot reads what `sinew record` writes, and FFmpeg what `sinew eval` films."""

import json
import os
import subprocess
from pathlib import Path

import av
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from safetensors.torch import load_file, save_file

CAMERAS = ["observation.images.scene", "observation.images.wrist"]


def sinew(command, *flags):
    subprocess.run([os.environ["SINEW"], command, "--env.type=tabletop", *flags], check=True)


@pytest.mark.parametrize(("side", "dtype", "tolerance"), [(32, "image", 0), (96, "video", 3)])
def test_lerobot_reads_a_recording_as_it_replays(tmp_path, side, dtype, tolerance):
    shared = [f"--env.observation_height={side}", f"--env.observation_width={side}", "--seed=7"]
    root = tmp_path / "data"
    plain = ["--action_noise=0", "--varied_starts=0"]
    sinew("record", *shared, *plain, f"--dataset.root={root}", "--dataset.num_episodes=3")

    dataset = LeRobotDataset("local/tabletop", root=root, video_backend="pyav")
    assert dataset.num_episodes == 3
    assert dataset.fps == 10
    assert dataset.features[CAMERAS[0]]["dtype"] == dtype
    assert dataset.meta.stats["action"]["q99"].shape == (4,)
    episode = dataset.meta.episodes[2]
    frames = [dataset[i] for i in range(episode["dataset_from_index"], episode["dataset_to_index"])]
    assert frames[0]["task"] == "pick up the red cube"

    def column(name):
        return torch.stack([frame[name] for frame in frames])

    save_file({"action": column("action")}, tmp_path / "in.safetensors")
    files = [f"--input={tmp_path}/in.safetensors", f"--output={tmp_path}/out.safetensors"]
    sinew("replay", *shared, *files, "--episode=2")
    played = load_file(tmp_path / "out.safetensors")
    assert played["success"][-1]
    assert torch.equal(played["success"], column("next.success"))
    assert torch.equal(played["observation.state"][:-1], column("observation.state"))
    for camera in CAMERAS:
        read = (column(camera) * 255).round().permute(0, 2, 3, 1)
        error = (read - played[camera][:-1]).abs().mean()
        assert error <= tolerance
        assert error < (read - played[camera][1:]).abs().mean()


def test_videos_are_of_the_kind_that_browsers_stream(tmp_path):
    sinew("eval", "--expert=true", "--eval.n_episodes=1", f"--output_dir={tmp_path}")
    path = Path(json.loads((tmp_path / "eval_info.json").read_text())["overall"]["video_paths"][0])
    steps = json.loads((tmp_path / "eval_details.json").read_text())["episodes"][0]["steps"]
    with av.open(path) as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert len(list(video.decode(video=0))) == steps + 1
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
