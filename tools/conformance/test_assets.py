"""With no --env.assets, the publishers' real wheels arrive through pip and give the same worlds."""

import os
import subprocess
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mock_hub import MockHub
from simulators import prepare

SINEW = os.environ["SINEW"]
ASSETS = prepare()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("flags", "action_size"),
    [
        (["--env.type=aloha"], 14),
        (["--env.type=libero", "--env.task=libero_goal", "--env.task_ids=[7]"], 7),
    ],
)
def test_downloaded_files_give_the_same_episode(hub, tmp_path, flags, action_size):
    if "--env.type=libero" in flags:
        hub.publish(ASSETS / "libero/assets")
    save_file({"action": np.full((3, action_size), 0.1, np.float32)}, tmp_path / "actions")

    def replay(name, *more, **variables):
        files = [f"--input={tmp_path / 'actions'}", f"--output={tmp_path / name}"]
        subprocess.run(
            [SINEW, "replay", *flags, *files, *more], check=True, env=os.environ | variables
        )
        return load_file(tmp_path / name)

    expected = replay("given", f"--env.assets={ASSETS}")
    assert not hub.downloads
    assert not (tmp_path / "a cache/sinew/wheels").exists()
    first = replay("first")
    # Neither pip nor the Hub is needed again.
    hub.files.clear()
    second = replay("second", PATH="")
    for name, values in expected.items():
        assert np.array_equal(first[name], values), name
        assert np.array_equal(second[name], values), name
