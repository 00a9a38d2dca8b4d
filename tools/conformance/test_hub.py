"""One cache, filled and read by Sinew, huggingface_hub and LeRobot in turn."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from mock_hub import COMMIT, MockHub

SINEW = os.environ["SINEW"]
FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
TOKENIZE = [SINEW, "tokenize", "me/words", "pick up"]
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    server = MockHub()
    server.publish(FIXTURES / "tokenizers/gemma")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()


def python(code):
    """In a process of its own, since huggingface_hub reads the environment once."""
    return [sys.executable, "-c", f"import huggingface_hub as hf; {code}"]


def output(words, **variables):
    done = subprocess.run(words, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()


def local_ids():
    return output([SINEW, "tokenize", FIXTURES / "tokenizers/gemma", "pick up"])


def test_huggingface_hub_uses_what_sinew_downloaded(hub):
    assert output(TOKENIZE) == local_ids()
    fetched = list(hub.downloads)
    code = "print(hf.snapshot_download('me/words', allow_patterns='*.json'))"
    snapshot = Path(output(python(code), HF_HUB_OFFLINE="1"))
    assert snapshot.name == COMMIT
    assert output(python(code)) == str(snapshot)
    assert hub.downloads == fetched
    code = "c = hf.scan_cache_dir(); print(c.warnings, [(r.nb_files, *r.refs) for r in c.repos])"
    assert output(python(code)) == "[] [(2, 'main')]"
    code = "print(sorted(file.path for file in hf.get_cached_repo_tree('me/words')))"
    assert output(python(code)) == str(sorted(hub.files))


@pytest.mark.parametrize(
    "code",
    [
        "hf.snapshot_download('me/words')",
        "[hf.hf_hub_download('me/words', f'tokenizer{end}.json') for end in ('', '_config')]",
    ],
)
def test_sinew_uses_what_huggingface_hub_downloaded(hub, code):
    output(python(code))
    fetched = list(hub.downloads)
    assert output(TOKENIZE, HF_HUB_OFFLINE="1") == output(TOKENIZE) == local_ids()
    assert hub.downloads == fetched


@pytest.mark.parametrize("sinew_first", [True, False])
def test_each_waits_for_the_others_lock(hub, sinew_first):
    commands = [TOKENIZE, python("hf.hf_hub_download('me/words', 'tokenizer.json')")]
    hub.flowing.clear()
    first = subprocess.Popen(commands[not sinew_first])
    assert hub.stalled.wait(60)
    second = subprocess.Popen(commands[sinew_first])
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(5)
    hub.flowing.set()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    assert hub.downloads.count(("tokenizer.json", 0)) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_download_goes_on(hub, tmp_path, number):
    half = len(hub.files["tokenizer.json"]) // 2
    hub.flowing.clear()
    process = subprocess.Popen(TOKENIZE, stderr=subprocess.PIPE, text=True)
    deadline = time.monotonic() + 60
    while half not in [path.stat().st_size for path in tmp_path.rglob("?" * 64 + ".incomplete")]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process.send_signal(number)
    assert ("Interrupted" in process.communicate(timeout=10)[1]) == (number == signal.SIGINT)
    hub.flowing.set()
    assert output(TOKENIZE) == local_ids()
    assert ("tokenizer.json", half) in hub.downloads


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_a_private_authority_is_trusted_only_when_named(hub, tmp_path, monkeypatch, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    openssl = Path(sys.executable).with_name("openssl")
    output([openssl, *words.split(), "-keyout", key, "-out", certificate])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("http:", "https:"))
    for name in CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    refused = subprocess.run(TOKENIZE, capture_output=True, text=True, check=False)
    assert refused.returncode == 1
    assert "SSL_CERT_FILE" in refused.stderr
    assert "Trying again" not in refused.stderr
    assert output(TOKENIZE, **{variable: str(certificate)}) == local_ids()


@pytest.mark.parametrize("sinew_first", [True, False])
def test_lerobot_and_sinew_share_a_datasets_download(hub, sinew_first):
    hub.publish(FIXTURES / "data/lerobot")
    hub.tags = ["v2.1", "v3.0"]
    ours = [SINEW, "dataset", "info", "me/set", "--json"]
    theirs = python(
        "import json; from lerobot.datasets import LeRobotDataset; d = LeRobotDataset('me/set'); "
        "print(json.dumps({'path': str(d.root), 'total_frames': len(d)}))"
    )
    first, second = (ours, theirs) if sinew_first else (theirs, ours)
    found = json.loads(output(first))
    fetched = list(hub.downloads)
    assert {name for name, _ in fetched} == set(hub.files)
    again = json.loads(output(second))
    assert (again["path"], again["total_frames"]) == (found["path"], found["total_frames"])
    assert hub.downloads == fetched


def test_a_run_on_the_hub_is_repeated_from_its_name(hub, tmp_path):
    data = f"--dataset.root={tmp_path / 'data'}"
    output([SINEW, "record", "--env.type=tabletop", data, "--dataset.num_episodes=3"])
    flags = ["--policy.type=pi05", "--policy.size=tiny", "--steps=2", "--seed=5", "--threads=1"]
    output([SINEW, "train", data, *flags, f"--output_dir={tmp_path / 'first'}"])
    policy = "checkpoints/last/pretrained_model"
    hub.publish(tmp_path / "first" / policy)
    output([SINEW, "train", "--config_path=me/run", f"--output_dir={tmp_path / 'again'}"])
    assert sorted(hub.downloads) == [("sinew_train_config.json", 0), ("train_config.json", 0)]
    weights = (tmp_path / "again" / policy / "model.safetensors").read_bytes()
    assert weights == hub.files["model.safetensors"]
