"""Mirrored runs that are killed and lose their disk, and a server that is away for a minute."""

import contextlib
import filecmp
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from s3_server import SECRET_KEY, Relay, reserved_port, s3_server

SINEW = os.environ["SINEW"]
WEIGHTS = "checkpoints/last/pretrained_model/model.safetensors"
PPO = [
    *("--algorithm=ppo", "--env.type=hover", "--ppo.num_envs=16", "--ppo.num_steps_per_env=8"),
    *("--ppo.num_learning_epochs=1", "--ppo.num_mini_batches=1"),
    # The default depends on --steps, which the tests raise.
    "--ppo.schedule=adaptive",
]
# Its checkpoint has 100 MB, and travels in parts.
WIDE = ["--policy.actor_hidden_dims=[2048,2048]", "--policy.critic_hidden_dims=[2048,2048]"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="module")
def imitation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirroring") / "data"
    words = ["record", "--env.type=tabletop", "--env.n_objects=1", f"--dataset.root={folder}"]
    subprocess.run([SINEW, *words, "--dataset.num_episodes=2"], check=True)
    return [
        *(f"--dataset.root={folder}", "--policy.type=pi05", "--policy.size=tiny"),
        *("--batch_size=2", "--feature_cache.disk_mb=0", "--ema.enable=true"),
    ]


def train(*flags):
    return [SINEW, "train", "--resume=auto", "--threads=1", "--log_freq=1", *flags]


@contextlib.contextmanager
def until_killed(command, variables, log):
    """All its processes get SIGKILL at the end of the block."""
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=variables, stderr=file, start_new_session=True) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def curve(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["loss"]) for row in rows]


def assert_same_run(run, other):
    assert filecmp.cmp(run / WEIGHTS, other / WEIGHTS, shallow=False)
    assert curve(run) == curve(other)


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def assert_read_back(server, prefix, run, copy, foreign=()):
    """The AWS client finds the folder in the bucket, and no more."""
    server.aws("s3", "sync", "--quiet", server.url(prefix + "/"), copy)
    theirs, ours = files_of(copy), files_of(run)
    assert theirs.keys() - ours.keys() == {"checkpoints/links.json", *foreign}
    assert ours.keys() - theirs.keys() == {".sinew-run"}
    differing = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    assert differing <= {".sinew-mirror.json"}
    assert not any(SECRET_KEY.encode() in content for content in theirs.values())


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("algorithm", ["imitation", "ppo"])
def test_a_killed_run_ends_as_an_unbroken_one(server, imitation, tmp_path, algorithm, ranks):
    run, log, prefix = tmp_path / "run", tmp_path / "log", f"{algorithm} 运行 {ranks}"
    flags = [*imitation, "--steps=24", "--save_freq=2"]
    if algorithm == "ppo":
        flags = [*PPO, "--steps=200", "--save_freq=10"]
    flags += [f"--nproc={ranks}", "--keep_last=2"]
    command = train(*flags, f"--output_dir={run}", f"--remote.url={server.url(prefix)}")
    with until_killed(command, server.variables, log) as process:
        wait_for(lambda: log.read_text().count("Mirrored") >= 1)
    assert process.returncode == -signal.SIGKILL
    shutil.rmtree(run)

    resumed = subprocess.run(command, env=server.variables, stderr=subprocess.PIPE, check=True)
    assert b"Resuming after step" in resumed.stderr
    unbroken = tmp_path / "unbroken"
    subprocess.run(train(*flags, f"--output_dir={unbroken}"), env=server.variables, check=True)
    assert_same_run(run, unbroken)
    assert_read_back(server, prefix, run, tmp_path / "copy")


def test_a_kill_between_parts_leaves_nothing_behind(server, tmp_path):
    relay = Relay(server.port)
    variables = server.variables | {"AWS_ENDPOINT_URL": relay.endpoint}
    flags = [*PPO, *WIDE, "--keep_last=1"]
    run = tmp_path / "outputs/train/bucket/parts"
    mirrored = train(*flags, f"--remote.url={server.url('parts')}")

    def uploads():
        words = ["s3api", "list-multipart-uploads", "--bucket", server.bucket, "--output=json"]
        return json.loads(server.aws(*words) or "{}").get("Uploads") or []

    subprocess.run([*mirrored, "--steps=1"], env=variables, cwd=tmp_path, check=True)
    before = relay.bytes_passed
    with until_killed([*mirrored, "--steps=2", f"--output_dir={run}"], variables, tmp_path / "log"):
        wait_for(lambda: relay.bytes_passed > before + 40e6)
    assert uploads()
    shutil.rmtree(run)

    subprocess.run([*mirrored, "--steps=3"], env=variables, cwd=tmp_path, check=True)
    unbroken = tmp_path / "unbroken"
    subprocess.run(
        train(*flags, "--steps=3", f"--output_dir={unbroken}"), env=variables, check=True
    )
    assert_same_run(run, unbroken)
    assert not uploads()
    assert_read_back(server, "parts", run, tmp_path / "copy")
    relay.go_away()


def test_what_others_wrote_survives(server, tmp_path):
    run, note = tmp_path / "run", tmp_path / "note"
    command = train(*PPO, "--keep_last=1", f"--output_dir={run}")
    command.append(f"--remote.url={server.url('run1')}")
    subprocess.run([*command, "--steps=1"], env=server.variables, check=True)
    note.write_text("{}")
    # The last takes the place of one of the old checkpoint's own files.
    inside = ["note", "checkpoints/000001/note", "checkpoints/000001/training_state/ppo.json"]
    beside = ["run1.txt", "run10/checkpoints/000001/checkpoint.json"]
    subprocess.run(
        [*command, "--steps=2", "--remote.keep_last=2"], env=server.variables, check=True
    )
    for key in [*beside, *(f"run1/{name}" for name in inside)]:
        server.aws("s3", "cp", "--quiet", note, server.url(key))
    subprocess.run([*command, "--steps=3"], env=server.variables, check=True)
    assert_read_back(server, "run1", run, tmp_path / "copy", foreign=inside)
    assert [server.aws("s3", "cp", server.url(key), "-") for key in beside] == ["{}", "{}"]


def test_a_copy_by_another_program_is_resumed_and_stays(server, tmp_path):
    first, second, url = tmp_path / "first", tmp_path / "second", server.url("copied")
    flags = [*PPO, "--keep_last=1"]
    subprocess.run(train(*flags, "--steps=2", f"--output_dir={first}"), check=True)
    server.aws("s3", "sync", "--quiet", first, url)
    copied = server.aws("s3", "ls", "--recursive", f"{url}/checkpoints/000002/")
    command = train(*flags, "--steps=4", f"--output_dir={second}", f"--remote.url={url}")
    resumed = subprocess.run(command, env=server.variables, stderr=subprocess.PIPE, check=True)
    assert b"Resuming after step 2" in resumed.stderr
    assert server.aws("s3", "ls", "--recursive", f"{url}/checkpoints/000002/") == copied


def test_the_server_is_away_for_a_minute(server, tmp_path):
    relay, run, log = Relay(server.port), tmp_path / "run", tmp_path / "log"
    command = train(*PPO, "--steps=9999999", "--save_freq=500", "--log_freq=100", "--keep_last=2")
    command += [f"--output_dir={run}", f"--remote.url={server.url('away')}"]
    variables = server.variables | {"AWS_ENDPOINT_URL": relay.endpoint}
    with until_killed([*command, "--remote.keep_last=1"], variables, log) as process:
        wait_for(lambda: "Mirrored" in log.read_text())
        relay.go_away()
        lines = log.read_text().count("step:")
        time.sleep(60)
        assert log.read_text().count("step:") > lines + 10
        relay.come_back()
        wait_for(lambda: "works again" in log.read_text())
        process.terminate()
        assert process.wait() == 0
    assert log.read_text().count("Cannot mirror") == 1
    shutil.rmtree(min(run.glob("checkpoints/0*")))
    assert_read_back(server, "away", run, tmp_path / "copy")
    relay.go_away()


def test_nodes_with_disks_of_their_own(server, tmp_path):
    def job(name, prefix, *flags):
        """Each node works in a folder of its own, which is new."""
        command = train(*PPO, "--output_dir=run", f"--remote.url={server.url(prefix)}", *flags)
        nodes = []
        with reserved_port() as holder:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(holder.getsockname()[1])}
            for rank in "01":
                (tmp_path / name / rank).mkdir(parents=True)
                seat = {"WORLD_SIZE": "2", "RANK": rank, "GROUP_RANK": rank, "LOCAL_RANK": "0"}
                variables = server.variables | meeting | seat
                nodes.append(subprocess.Popen(command, env=variables, cwd=tmp_path / name / rank))
            assert [node.wait(timeout=120) for node in nodes] == [0, 0]

    job("first", "nodes", "--steps=2")
    job("second", "nodes", "--steps=4")
    job("unbroken", "leader", "--steps=4", "--remote.ranks=[0]")
    assert_same_run(tmp_path / "second/0/run", tmp_path / "unbroken/0/run")
    name = "logs/rank-1.0001.log"
    log = server.aws("s3", "cp", server.url(f"nodes/nodes/rank-1/{name}"), "-")
    assert log == (tmp_path / "second/1/run" / name).read_text()
    assert log.startswith((tmp_path / "first/1/run" / name).read_text())
    assert "rank-1" not in server.aws("s3", "ls", "--recursive", server.url("leader/"))


@pytest.mark.parametrize("ranks", [1, 2])
def test_wrong_credentials_stop_every_rank_first(server, tmp_path, ranks):
    command = train(*PPO, f"--nproc={ranks}", f"--output_dir={tmp_path / 'run'}")
    variables = server.variables | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}
    command.append(f"--remote.url={server.url('refused')}")
    result = subprocess.run(command, env=variables, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.count("ERROR") == 1
    assert "secret" in result.stderr
    assert not (tmp_path / "run").exists()
