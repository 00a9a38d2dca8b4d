"""Sinew as a user installs it, from a git URL and as a conda package, with the checkout deleted.

Each way compiles the last commit from the start. SINEW_INSTALL_TRIAL names a folder to work in,
in which an interrupted trial goes on, and which keeps the installations.
"""

import http.server
import json
import os
import re
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
# What a site's network may need in order to reach packages.
NETWORK = re.compile(r"SSL_CERT_\w+|\w+_CA_BUNDLE|PIP_(CERT|INDEX_URL)|\w+_PROXY", re.IGNORECASE)
C_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|nss_\w+))\.so\.\d")


class Account:
    """Has an empty home, and only the system's programs."""

    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.home = home

    def run(self, *command, check=True, **more):
        variables = {"HOME": self.home, "PATH": "/usr/bin:/bin", **more}
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "CUDA_VISIBLE_DEVICES": "-1"}
        done = subprocess.run(
            command, cwd=self.home, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0 or not check, (done.stdout + done.stderr)[-4000:]
        return done

    def run_online(self, *command, **more):
        network = {name: value for name, value in os.environ.items() if NETWORK.fullmatch(name)}
        return self.run(*command, SINEW_JOBS=os.getenv("SINEW_JOBS", ""), **network, **more)

    def clone(self):
        checkout = self.home / "sinew"
        if checkout.exists():
            self.run("git", "-C", checkout, "pull", "--ff-only")
        else:
            self.run("git", "clone", ROOT.as_uri(), checkout)
        return checkout


def install_from_git(work):
    builder = Account(work / "git-home")
    prefix = work / "prefix"
    builder.run_online(builder.clone() / "run", "install", f"--prefix={prefix}", SINEW_CUDA="0")
    shutil.rmtree(builder.home)
    return prefix


def install_package(work):
    manager = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not manager:
        pytest.skip("needs micromamba, mamba or conda")
    builder = Account(work / "package-home")
    package = Path(builder.run_online(builder.clone() / "run", "package").stdout.strip())
    channel, prefix = work / "channel", work / "conda-prefix"
    for earlier in (channel, prefix):
        shutil.rmtree(earlier, ignore_errors=True)
    shutil.copytree(package.parents[1], channel, ignore=shutil.ignore_patterns("bld", "test"))
    channels = ["--override-channels", "-c", channel, "-c", "conda-forge"]
    subprocess.run([manager, "create", "--yes", "-p", prefix, *channels, "sinew"], check=True)
    shutil.rmtree(builder.home)
    return prefix


@pytest.fixture(scope="module", params=[install_from_git, install_package], ids=["git", "package"])
def prefix(request, tmp_path_factory):
    work = os.getenv("SINEW_INSTALL_TRIAL") or tmp_path_factory.mktemp("install")
    return request.param(Path(work).resolve())


@pytest.fixture
def user(tmp_path):
    return Account(tmp_path)


@pytest.fixture(scope="module")
def demo(prefix, tmp_path_factory):
    account = Account(tmp_path_factory.mktemp("demo"))
    account.run(prefix / "bin/sinew", "demo", "--output_dir=demo")
    return account.home / "demo"


def test_the_demo_runs(demo):
    assert json.loads((demo / "eval/eval_info.json").read_text())["overall"]["pc_success"] >= 80
    assert list(demo.glob("eval/videos/**/*.mp4"))
    assert "<video" in (demo / "report.html").read_text()


def test_the_example_builds_and_gives_the_actions_of_predict(prefix, demo, user):
    cmake = Path(os.environ["SINEW_ENV"]) / "bin/cmake"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=/usr/bin/g++"]
    user.run(cmake, "-S", prefix / "share/sinew/examples/embed", "-B", "build", *settings)
    user.run(cmake, "--build", "build")
    policy = demo / "train/checkpoints/last/pretrained_model"
    printed = np.loadtxt(user.run(user.home / "build/embed", policy).stdout.splitlines())

    config = json.loads((policy / "config.json").read_text())
    inputs = {
        name: np.full((1, *feature["shape"][1:], 3), 128, np.uint8)
        if feature["type"] == "VISUAL"
        else np.zeros((1, *feature["shape"]), np.float32)
        for name, feature in config["input_features"].items()
    }
    save_file(inputs, user.home / "in", {"task": '["pick up the red cube"]'})
    flags = [f"--policy.path={policy}", "--input=in", "--output=out"]
    user.run(prefix / "bin/sinew", "predict", *flags)
    rows = min(config["n_action_steps"], len(printed))
    expected = load_file(user.home / "out")["action"][0, :rows]
    np.testing.assert_allclose(printed[:rows], expected, rtol=1e-5, atol=1e-6)


def test_it_loads_only_the_c_library_from_the_system(prefix, user):
    flags = ["--env.type=tabletop", "--env.renderer=opengl", "--dataset.num_episodes=1"]
    done = user.run(prefix / "bin/sinew", "record", *flags, "--dataset.root=data", LD_DEBUG="libs")
    loaded = [Path(file).resolve() for file in re.findall(r"calling init: (/.*)", done.stderr)]
    assert any(file.name.startswith("libgallium") for file in loaded)
    foreign = [file.name for file in loaded if prefix not in file.parents]
    assert [name for name in foreign if not C_LIBRARY.fullmatch(name)] == []


def test_sync_starts_without_libtorch(prefix, user):
    done = user.run(prefix / "bin/sinew", "sync", "--help", LD_DEBUG="libs")
    assert "sinew sync" in done.stdout
    assert not re.search("calling init: .*libtorch", done.stderr)


def test_https_trusts_the_installations_certificates(prefix, user):
    openssl = [Path(os.environ["SINEW_ENV"]) / "bin/openssl", "req", "-x509", "-noenc"]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    user.run(*openssl, *names, "-newkey", "rsa:2048", "-keyout", "key", "-out", "certificate")
    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(user.home / "certificate", user.home / "key")
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def ask():
        command = [prefix / "bin/sinew", "dataset", "info", "me/data"]
        return user.run(
            *command, check=False, HF_ENDPOINT=f"https://127.0.0.1:{server.server_port}"
        )

    assert "certificate" in ask().stderr
    assert not asked
    (trusted,) = [*prefix.glob("ssl/cacert.pem"), *prefix.glob("lib/sinew/ssl/cacert.pem")]
    # It may be a hard link into conda's cache, so it is set aside and not written to.
    kept = trusted.rename(trusted.with_suffix(".kept"))
    try:
        trusted.write_bytes(kept.read_bytes() + (user.home / "certificate").read_bytes())
        ask()
    finally:
        kept.replace(trusted)
        server.shutdown()
    assert asked
