"""examples/robot_client.py as a program, with LeRobot's flags and a subclass of its `Robot`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from policy_servers import python_server, sinew_server

ROOT = Path(__file__).resolve().parents[2]
CLIENT = [sys.executable, str(ROOT / "examples/robot_client.py"), "--fps=30"]
PI05 = [
    f"--policy.path={ROOT}/tests/fixtures/pi05/checkpoint",
    f"--policy.tokenizer={ROOT}/tests/fixtures/tokenizers/gemma",
]


class Arm:
    """The client, with simulated_arm.py installed as a LeRobot plugin."""

    def __init__(self, folder, url, *flags):
        plugin = "lerobot_robot_simulated"
        shutil.copy(Path(__file__).with_name("simulated_arm.py"), folder / f"{plugin}.py")
        (folder / f"{plugin}-1.dist-info").mkdir()
        (folder / f"{plugin}-1.dist-info/METADATA").write_text(f"Name: {plugin}\nVersion: 1\n")
        self.diary = folder / "diary.jsonl"
        self.diary.touch()
        robot = ["--robot.type=simulated_arm", f"--robot.diary={self.diary}"]
        self.process = subprocess.Popen(
            [*CLIENT, f"--url={url}", *robot, f"--robot.calibration_dir={folder}", *flags],
            env=os.environ | {"PYTHONPATH": str(folder)},
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait_until_moving(self):
        while self.diary.read_text().count("\n") < 5:
            assert self.process.poll() is None, self.process.stderr.read()
            time.sleep(0.02)

    def finish(self):
        """Its status, its errors and its actions. It must have disconnected, and once."""
        try:
            errors = self.process.communicate(timeout=90)[1]
        finally:
            self.process.kill()
        notes = [json.loads(line) for line in self.diary.read_text().splitlines()]
        events = [note["event"] for note in notes]
        assert events == ["connect", *["action"] * (len(notes) - 2), "disconnect"], errors
        return self.process.returncode, errors, notes[1:-1]


def test_it_keeps_its_rate_with_sinews_server(tmp_path, monkeypatch):
    monkeypatch.setenv("SINEW_API_KEY", "a-key-for-this-test")
    with sinew_server(*PI05) as url:
        flags = ["--task=pick up the cube", "--fps=20", "--duration_s=3"]
        status, errors, actions = Arm(tmp_path, url, *flags).finish()
    assert status == 0, errors
    periods = np.diff([action["time"] for action in actions])
    print(
        f"{len(actions)} actions, every {np.median(periods):.4f} s; at most {periods.max():.4f} s"
    )
    assert np.median(periods) == pytest.approx(0.05, abs=0.002)
    assert len({action["action"]["joint0.pos"] for action in actions}) == len(actions) > 50


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_disconnects_the_robot(tmp_path, stop):
    with python_server(lambda _: np.zeros((10, 5))) as url:
        arm = Arm(tmp_path, url)
        arm.wait_until_moving()
        arm.process.send_signal(stop)
        status, errors, _ = arm.finish()
    assert status == 0, errors


def test_a_server_that_goes_away_disconnects_the_robot(tmp_path):
    with sinew_server(*PI05) as url:
        arm = Arm(tmp_path, url)
        arm.wait_until_moving()
    status, errors, _ = arm.finish()
    assert (status, "ConnectionClosed" in errors) == (1, True), errors


def test_a_robot_that_fails_is_disconnected(tmp_path):
    with python_server(lambda _: np.zeros((10, 5))) as url:
        status, errors, actions = Arm(tmp_path, url, "--robot.lifetime=7").finish()
    assert (status, len(actions), "The motors do not answer" in errors) == (1, 7, True)


def test_the_flags_of_an_so101_reach_lerobots_own_class(tmp_path):
    camera = "{front: {type: opencv, index_or_path: none, width: 640, height: 480, fps: 30}}"
    flags = ["--robot.type=so101_follower", f"--robot.port={tmp_path}/no-such-port"]
    flags += [f"--robot.cameras={camera}", f"--robot.calibration_dir={tmp_path}"]
    with python_server(lambda _: np.zeros((10, 6))) as url:
        ended = subprocess.run(
            [*CLIENT, f"--url={url}", *flags], capture_output=True, text=True, check=False
        )
    # It stops at the motors' SDK where that is not installed, and otherwise at the port.
    assert (ended.returncode, "so_follower.py" in ended.stderr) == (1, True), ended.stderr


def test_a_url_of_another_kind_gets_one_sentence():
    flags = ["--url=http://127.0.0.1:8000", "--robot.type=so101_follower", "--robot.port=none"]
    ended = subprocess.run([*CLIENT, *flags], capture_output=True, text=True, check=False)
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False), ended.stderr
    assert "must begin with ws://" in ended.stderr
