"""`sinew eval --policy.url` against a server made of `websockets` and openpi-client's packer."""

import json
import os
import signal
import ssl
import subprocess
import threading
import time

import numpy as np
import pytest
from openpi_client import image_tools
from safetensors.numpy import load_file, save_file

from policy_servers import python_server, sinew_server
from simulators import prepare

SINEW = os.environ["SINEW"]
PUSHT = ["--env.type=pusht", "--env.episode_length=10", "--eval.n_episodes=2"]


def command(url, output, *flags):
    shared = [f"--output_dir={output}", "--eval.max_episodes_rendered=0"]
    return [SINEW, "eval", f"--policy.url={url}", *shared, *flags]


def evaluate(url, output, *flags):
    subprocess.run(command(url, output, *flags), check=True)
    return json.loads((output / "eval_details.json").read_text())


def stand_still(request):
    return np.tile(request["observation/state"], (5, 1))


def requests_and_replay(folder, chunk, rows, flags, replay_flags=()):
    """The requests of an episode of two calls, and the same episode's unscaled observations."""
    requests = []
    flags = [*flags, f"--env.assets={prepare()}", f"--env.episode_length={2 * rows}"]
    with python_server(lambda request: requests.append(request) or chunk) as url:
        details = evaluate(url, folder / "eval", *flags, "--eval.n_episodes=1")
    assert len(requests) == 2
    save_file({"action": chunk[:rows].astype(np.float32)}, folder / "in")
    files = [f"--input={folder}/in", f"--output={folder}/out"]
    subprocess.run([SINEW, "replay", *flags, *replay_flags, *files], check=True)
    return requests, load_file(folder / "out"), details


def test_libero_is_sent_as_by_openpis_example(tmp_path):
    chunk = np.random.default_rng(0).uniform(-1, 1, (10, 7))
    flags = ["--env.type=libero", "--env.task=libero_object", "--env.task_ids=[0]"]
    drawn = ["--env.protocol=openpi", "--env.observation_height=256", "--env.observation_width=256"]
    requests, played, details = requests_and_replay(tmp_path, chunk, 5, flags, drawn)
    cameras = {"observation/image": "image", "observation/wrist_image": "image2"}
    for request, step in zip(requests, (0, 5), strict=True):
        assert set(request) == {*cameras, "observation/state", "prompt"}
        assert request["prompt"] == details["episodes"][0]["instruction"]
        assert request["observation/state"].dtype == np.float64
        assert np.array_equal(request["observation/state"], played["observation.state"][step])
        for key, name in cameras.items():
            picture = played[f"observation.images.{name}"][step]
            assert np.array_equal(request[key], image_tools.resize_with_pad(picture, 224, 224))


def test_aloha_is_sent_as_by_openpis_example(tmp_path):
    chunk = np.random.default_rng(0).uniform(-0.3, 0.3, (50, 14))
    requests, played, _ = requests_and_replay(tmp_path, chunk, 10, ["--env.type=aloha"])
    for request, step in zip(requests, (0, 10), strict=True):
        assert set(request) == {"state", "images"}
        assert set(request["images"]) == {"cam_high"}
        assert np.array_equal(request["state"], played["observation.state"][step])
        picture = image_tools.resize_with_pad(played["observation.images.top"][step], 224, 224)
        assert np.array_equal(request["images"]["cam_high"], picture.transpose(2, 0, 1))


def test_a_slow_servers_pings_are_answered(tmp_path):
    def slow(request):
        time.sleep(4)
        return stand_still(request)

    with python_server(slow, ping_interval=0.5, ping_timeout=2) as url:
        details = evaluate(url, tmp_path / "eval", *PUSHT)
    assert [episode["steps"] for episode in details["episodes"]] == [10, 10]


def test_a_request_of_50_mb_arrives_whole(tmp_path):
    shapes = []

    def measure(request):
        shapes.append(request["observation/image"].shape)
        return stand_still(request)

    with python_server(measure) as url:
        evaluate(url, tmp_path / "eval", *PUSHT, "--policy.image_size=4096")
    assert shapes == [(4096, 4096, 3)] * 4


def test_tls_is_verified(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with python_server(stand_still, ssl=context) as url:
        refused = subprocess.run(
            command(url, tmp_path / "eval", *PUSHT), capture_output=True, text=True, check=False
        )
        assert (refused.returncode, "certificate" in refused.stderr) == (1, True)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        details = evaluate(url, tmp_path / "eval", *PUSHT, "--policy.image_size=1024")
    assert details["overall"]["n_episodes"] == 2


def test_ctrl_c_does_not_wait_for_a_silent_server(tmp_path):
    asked, released = threading.Event(), threading.Event()

    def silent(request):
        asked.set()
        released.wait()
        return stand_still(request)

    with python_server(silent) as url:
        with subprocess.Popen(command(url, tmp_path / "eval", *PUSHT)) as evaluation:
            try:
                assert asked.wait(60)
                evaluation.send_signal(signal.SIGINT)
                assert evaluation.wait(10) == 1
            finally:
                released.set()
        assert not evaluate(url, tmp_path / "eval", *PUSHT)["interrupted"]


@pytest.mark.parametrize("kind", ["pi05", "diffusion"])
def test_a_trained_policy_scores_the_same_through_sinews_server(tmp_path, kind, monkeypatch):
    def sinew(*words):
        subprocess.run([SINEW, *words], check=True)

    data = f"--dataset.root={tmp_path}/data"
    sinew("record", "--env.type=tabletop", data, "--dataset.num_episodes=4")
    tiny = [f"--policy.type={kind}", "--policy.size=tiny", "--steps=5", "--batch_size=2"]
    sinew("train", data, *tiny, f"--output_dir={tmp_path}/run")
    policy = f"--policy.path={tmp_path}/run/checkpoints/last/pretrained_model"
    flags = ["--env.type=tabletop", "--env.episode_length=20", "--threads=1", "--precision=fp32"]

    monkeypatch.setenv("SINEW_API_KEY", "a-key-for-this-test")
    with sinew_server(policy, "--batch_size=1") as url:
        served = evaluate(url, tmp_path / "served", *flags, "--eval.n_episodes=4")
        recording = ["record", *flags, "--dataset.num_episodes=3"]
        sinew(*recording, f"--policy.url={url}", f"--dataset.root={tmp_path}/there")
    sinew(*recording, policy, f"--dataset.root={tmp_path}/here", "--batch_size=1")
    alone = ["--eval.n_episodes=4", "--eval.batch_size=1", "--eval.max_episodes_rendered=0"]
    sinew("eval", policy, *flags, *alone, f"--output_dir={tmp_path}/local")
    local = json.loads((tmp_path / "local/eval_details.json").read_text())
    assert served["episodes"] == local["episodes"]
    tables = [sorted((tmp_path / name / "data").rglob("*.parquet")) for name in ("here", "there")]
    assert tables[0][0].read_bytes() == tables[1][0].read_bytes()
