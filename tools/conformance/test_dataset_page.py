"""In a real browser, the page of `sinew dataset view` shows the frame that its cursor names."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image

from browser import CHROMIUM, open_tab
from test_datasets import SAMPLES, export, sample_root, sinew

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")

LENGTHS = [21, 40, 4, 30]
TASK = '</script><img src=x onerror="document.title=1"> & <b>é红</b>'
SETTLED = "episode && players.every(p => p.ready && !p.video.seeking && p.video.readyState > 1)"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def view(root, output, *flags):
    return Path(sinew("view", root, f"--output={output}", *flags).strip())


def bars(number):
    """A picture of the number's eight bits."""
    bits = np.unpackbits(np.uint8([number])) * np.uint8(255)
    return np.broadcast_to(bits.repeat(16)[None, :, None], (96, 128, 3)).copy()


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """Recorded by LeRobot with each codec. A frame's pictures and state are its index."""
    roots = {}
    for codec in ("libsvtav1", "h264", "hevc"):
        camera = {"dtype": "video", "shape": (96, 128, 3), "names": ["height", "width", "channels"]}
        features = {
            "observation.images.video": camera,
            "observation.images.png": {**camera, "dtype": "image"},
            "observation.state": {"dtype": "float32", "shape": (2,), "names": ["<i>", "b"]},
        }
        roots[codec] = tmp_path_factory.mktemp(codec) / "a set #1?"
        encoder = RGBEncoderConfig(vcodec=codec)
        dataset = LeRobotDataset.create("a/b", 30, features, root=roots[codec], rgb_encoder=encoder)
        for numbers in np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1]):
            for number in numbers:
                frame = dict.fromkeys(list(features)[:2], bars(number))
                state = np.float32([number, 0])
                dataset.add_frame({**frame, "observation.state": state, "task": TASK})
            dataset.save_episode()
        dataset.finalize()
    return roots


def shown_pictures(tab, height, width):
    """What each video element shows, without the bars beside it."""
    tab.wait(SETTLED)
    tab.screenshot()
    screen = tab.screenshot()
    pictures = []
    for nth in range(tab.value("players.length")):
        box = tab.box("video", nth)
        scale = min(box["width"] / width, box["height"] / height)
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        across, down = scale * width / 2, scale * height / 2
        area = (x - across, y - down, x + across, y + down)
        pictures.append(np.array(screen.resize((width, height), Image.Resampling.BOX, area)))
    return pictures


def assert_shows(tab, number):
    for picture in shown_pictures(tab, 96, 128):
        assert np.packbits(picture[48, 8::16, 0] > 128)[0] == number
    assert float(tab.value("document.querySelector('#curves output').value")) == number


@pytest.mark.parametrize(
    ("codec", "output"),
    [("libsvtav1", "view"), ("h264", "view"), ("hevc", "view"), ("libsvtav1", "page.html")],
)
def test_keys_clicks_and_playing_stay_within_the_episode(tab, counted, codec, output, tmp_path):
    tab.open(view(counted[codec], tmp_path / output))
    assert_shows(tab, 0)
    tab.press("ArrowDown")
    assert_shows(tab, 21)
    for number in (22, 23, 24):
        tab.press("ArrowRight")
        assert_shows(tab, number)
    tab.click(".trace", across=30 / 39)
    assert_shows(tab, 51)
    tab.press("Home")
    tab.wait(SETTLED)
    tab.press(" ")
    tab.wait("position > 3 && players.every(player => !player.video.paused) || position == 39")
    tab.wait("!playing")
    assert_shows(tab, 60)
    tab.press("ArrowDown")
    assert_shows(tab, 61)
    tab.click("#list a", 3)
    tab.wait("episode?.index == 3")
    tab.press("End")
    assert_shows(tab, 94)
    assert tab.value("byId('task').textContent") == TASK
    assert tab.value("document.querySelectorAll('img, #curves figcaption i').length") == 0
    assert tab.faults == []
    assert all(url.startswith(("file:", "blob:", "data:")) for url in tab.requests)


def test_the_command_for_marked_episodes_runs(tab, counted, tmp_path):
    tab.open(view(counted["h264"], tmp_path / "view"))
    for key in ("x", "ArrowDown", "ArrowDown", "x"):
        tab.press(key)
    command = tab.value("byId('command').textContent").replace("sinew", '"$SINEW"', 1)
    subprocess.run(["sh", "-c", command], check=True, cwd=tmp_path)
    assert LeRobotDataset("a/b", root=tmp_path / "NEW_DIR").meta.episodes["length"] == [40, 30]


@pytest.mark.parametrize("name", [*SAMPLES, "bridge-rlds/bridge_dataset/1.0.0"])
def test_a_samples_last_episode_shows_its_own_pictures(tab, name, tmp_path):
    root = sample_root(name)
    tab.open(view(root, tmp_path / "view"))
    lengths = [length for _, length, _ in tab.value("page.episodes")]
    for _ in lengths:
        tab.press("ArrowDown")
    tab.wait(f"episode?.index == {len(lengths) - 1}")
    tab.press("End")
    camera = tab.value("page.cameras[0]")
    shown = shown_pictures(tab, camera["height"], camera["width"])[0].astype(float)
    tensors, _ = export(root, [sum(lengths) - 1, 0], tmp_path)
    last, first = (np.abs(shown - picture).mean() for picture in tensors[camera["name"]])
    assert last < 6
    assert last <= first
    assert tab.faults == []
