"""Real launchers start the ranks, on one node and on two, and every failure ends them all."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from network import ADDRESSES, Network, can_unshare, name_of, wait_until

SINEW = os.environ["SINEW"]
PEER = Path(sys.executable).parent
TORCHRUN = [PEER / "torchrun", "--no-python"]
MPIRUN = [PEER / "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
RECIPES = Path(__file__).parents[2] / "recipes"
STEPS = 4
RANK_TIMEOUT = 4
ENDLESS = ["--steps=100000", f"--rank_timeout={RANK_TIMEOUT}"]
ONE_NODE = {
    "nproc": ([], ["--nproc=2"]),
    "torchrun": ([*TORCHRUN, "--standalone", "--nproc-per-node=2"], []),
    "mpirun": ([*MPIRUN, "-n", "2"], []),
}


@pytest.fixture
def network(tmp_path):
    if not can_unshare("-rnum") and not can_unshare("-num"):
        pytest.skip("this host does not let a user make namespaces")
    nodes = Network(tmp_path)
    yield nodes
    nodes.close()


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    data = tmp_path_factory.mktemp("launching") / "data"
    record = [SINEW, "record", "--env.type=tabletop", "--dataset.num_episodes=3", "--threads=1"]
    subprocess.run([*record, f"--dataset.root={data}"], check=True)
    flags = ["--policy.type=smolvla", "--policy.size=tiny", "--policy.device=cpu", "--threads=1"]
    flags += ["--batch_size=1", "--log_freq=1", f"--steps={STEPS}", "--output_dir=run"]
    return [SINEW, "train", f"--dataset.root={data}", *flags]


def weights(folder):
    return (folder / "run/checkpoints/last/pretrained_model/model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def expected(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    subprocess.run([*train, "--nproc=2"], cwd=folder, check=True)
    return weights(folder)


def assert_trained(network, jobs, launcher, expected, hosts=("node0", "node1")):
    for job in jobs:
        job.succeed()
    log = "".join(job.log for job in jobs)
    assert f"2 ranks, started by {launcher}" in log
    assert tuple(re.findall(r"  rank \d: (\S+),", log)) == hosts
    assert log.count(f"step:{STEPS} ") == 1
    assert weights(network.folder) == expected
    assert not list(network.folder.glob(".sinew*"))


def assert_no_rank_is_left(network, seconds=2):
    assert wait_until(lambda: "sinew" not in map(name_of, network.processes()), seconds)


def by_flags(node):
    return ["--nnodes=2", f"--node_rank={node}", "--master_addr=node0"]


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_one_node(network, train, expected, launcher):
    job = network.start(0, *ONE_NODE[launcher][0], *train)
    assert_trained(network, [job], launcher, expected, ("node0", "node0"))


def test_one_node_listens_on_loopback_only_and_sleeps_through_ctrl_z(network, train):
    job = network.start(0, *train, "--nproc=2", *ENDLESS)
    job.wait_for("step:1 ")
    listening = [line.split()[3] for line in network.shell(0, "ss -Hltn").splitlines()]
    assert listening
    assert all(address.startswith("127.0.0.1:") for address in listening)

    os.killpg(job.process.pid, signal.SIGSTOP)
    time.sleep(RANK_TIMEOUT + 2)
    steps = job.log.count("step:")
    os.killpg(job.process.pid, signal.SIGCONT)
    job.wait_for(f"step:{steps + 2} ")
    os.killpg(job.process.pid, signal.SIGINT)
    job.succeed()
    assert "Stopped after step" in job.log
    assert weights(network.folder)


def test_two_nodes_by_flags_whose_own_names_mean_loopback(network, train, expected):
    for node in (0, 1):
        network.write_hosts(node, "127.0.1.1")
    jobs = [network.start(node, *train, *by_flags(node)) for node in (1, 0)]
    assert_trained(network, jobs, "--nnodes", expected)


@pytest.mark.parametrize(
    "meeting",
    [[f"--master-addr={ADDRESSES[0]}"], ["--rdzv-backend=c10d", "--rdzv-endpoint=node0"]],
    ids=["static", "elastic"],
)
def test_two_nodes_by_torchrun(network, train, expected, meeting):
    words = [*TORCHRUN, "--nnodes=2", *meeting]
    jobs = [network.start(node, *words, f"--node-rank={node}", *train) for node in (0, 1)]
    assert_trained(network, jobs, "torchrun", expected)


def test_two_nodes_by_mpirun_with_no_address_given(network, train, expected):
    ssh = network.folder / "enter"
    ssh.write_text(
        f'#!/bin/sh\nshift\nexec nsenter -t {network.holders[1].pid} -n -u -m sh -c "$*"\n'
    )
    ssh.chmod(0o755)
    hosts = ["--host", "node0,node1", "--prtemca", "plm_ssh_agent", ssh]
    job = network.start(0, *MPIRUN, *hosts, "-n", "2", *train)
    assert_trained(network, [job], "mpirun", expected)


def test_two_nodes_by_the_variables_of_modelarts(network, train, expected):
    job = {"MA_NUM_HOSTS": "2", "MA_NUM_GPUS": "1", "VC_WORKER_HOSTS": "node0,node1"}
    jobs = [network.start(node, *train, VC_TASK_INDEX=str(node), **job) for node in (0, 1)]
    assert_trained(network, jobs, "ModelArts", expected)


@pytest.fixture
def slurm(network):
    """A cluster of the two nodes, and the variables that its commands need."""
    if not all(map(shutil.which, ["slurmctld", "slurmd", "srun", "munged"])):
        pytest.skip("Slurm and MUNGE are not on the PATH; Debian's packages have both")
    if not network.is_root:
        pytest.skip("Slurm's daemons need the real root")
    folder = network.folder
    # The other plugin would ask the host's systemd for a control group.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = ["key-file=munge.key", "pid-file=munge.pid", "seed-file=munge.seed", "socket=munge"]
    network.start(0, "munged", "-F", "-f", *(f"--{x.replace('=', f'={folder}/')}" for x in files))
    assert wait_until((folder / "munge").exists, 20)
    settings = f"""
        ClusterName=test SlurmctldHost=node0 SlurmUser=root MailProg=/bin/true
        AuthInfo=socket={folder}/munge
        ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none ReturnToService=2
        SlurmdParameters=config_overrides StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool-%n SlurmctldPidFile={folder}/control.pid
        SlurmdPidFile={folder}/%n.pid SelectType=select/cons_tres GresTypes=gpu
    """.split()
    settings += ["NodeName=node[0-1] CPUs=2", "PartitionName=all Nodes=ALL Default=YES"]
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    variables = {"SLURM_CONF": str(folder / "slurm.conf")}
    network.start(0, shutil.which("slurmctld"), "-D", **variables)
    for node in (0, 1):
        network.start(node, shutil.which("slurmd"), "-D", **variables)
    return variables


def test_two_nodes_by_srun_and_a_script_that_forgets_it(network, train, expected, slurm):
    job = network.start(0, "srun", "--nodes=2", *train, **slurm)
    assert_trained(network, [job], "srun", expected)

    line = shlex.join([*train, "--output_dir=alone"])
    words = ["sbatch", "--wait", "--ntasks=2", "--output=batch.log", f"--wrap={line}"]
    network.start(0, *words, **slurm).succeed()
    assert "put `srun` before the command" in (network.folder / "batch.log").read_text()


def test_a_slurm_shell_runs_a_command_alone_and_an_srun_as_a_job(network, train, expected, slurm):
    alone = shlex.join([*train, "--output_dir=alone", "--join_timeout=5"])
    line = f"{alone} && srun --overlap --nodes=2 {shlex.join(train)}"
    shell = ["srun", "--nodes=2", "--pty", "sh", "-c", f"test $SLURM_PROCID = 1 || ({line})"]
    terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)"
    job = network.start(0, sys.executable, "-c", terminal, *shell, **slurm)
    job.succeed()
    assert job.log.count("2 ranks, started by srun") == 1
    assert job.log.count(f"step:{STEPS} ") == 2
    assert weights(network.folder) == expected


def test_the_slurm_recipe_saves_when_signalled_and_goes_on(network, train, slurm):
    flags = [word for word in train if word.startswith(("--dataset", "--threads", "--log_freq"))]
    flags += ["--policy.size=tiny", "--env_eval_freq=0"]
    sizes = ["--nodes=2", "--ntasks-per-node=1", "--gpus-per-node=0", "--cpus-per-task=1"]
    words = ["sbatch", "--wait", *sizes, "--output=batch.log", RECIPES / "slurm.sh"]
    words += [RECIPES / "act_aloha.yaml", "run", *flags]
    log = network.folder / "batch.log"
    log.touch()
    for stops, cancel in enumerate([["--signal=TERM"], []]):
        job = network.start(0, *words, **slurm)
        assert wait_until(
            lambda n=stops, job=job: (
                "step:" in "".join(log.read_text().split("started by srun")[n + 1 :])
                or job.process.poll() is not None
            )
        )
        network.start(0, "scancel", *cancel, "--name=sinew", **slurm).succeed()
        job.wait()
        assert_no_rank_is_left(network, 30)
        assert log.read_text().count("Stopped after step") == stops + 1, job.log + log.read_text()
    rows = (network.folder / "run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(row)["step"] for row in rows] == list(range(1, len(rows) + 1))


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("launcher", ONE_NODE)
def test_one_lost_rank_ends_all(network, train, launcher, harm, victim):
    before, flags = ONE_NODE[launcher]
    job = network.start(0, *before, *train, *flags, *ENDLESS)
    job.wait_for("step:2 ")
    ranks = job.rank_processes()
    os.kill(ranks[victim], harm)
    start = time.monotonic()
    assert wait_until(lambda: not any(map(name_of, ranks)), 60), job.log
    seconds = time.monotonic() - start
    print(f"{launcher}: {harm.name} to rank {victim} ended all ranks in {seconds:.1f} s")
    assert seconds < 3 + (RANK_TIMEOUT if harm == signal.SIGSTOP else 0)
    assert job.wait() != 0
    (error,) = job.errors
    assert error.startswith(f"Rank {victim} (on node0, process {ranks[victim]})")
    assert_no_rank_is_left(network)


@pytest.mark.parametrize("harm", ["frozen", "killed", "unplugged"])
def test_each_node_says_which_rank_was_lost(network, train, harm):
    jobs = [network.start(node, *train, *by_flags(node), *ENDLESS) for node in (0, 1)]
    jobs[0].wait_for("step:2 ")
    start = time.monotonic()
    if harm == "unplugged":
        network.shell(1, "ip link set cable1 down")
    else:
        os.kill(jobs[0].rank_processes()[1], signal.SIGSTOP if harm == "frozen" else signal.SIGKILL)
    assert [job.wait() for job in jobs] == [1, 1]
    seconds = time.monotonic() - start
    print(f"two nodes: rank 1 {harm}, and both had ended after {seconds:.1f} s")
    assert seconds < RANK_TIMEOUT + 4
    named = [[error[:6] for error in job.errors] for job in jobs]
    assert named == [["Rank 1"], ["Rank 0" if harm == "unplugged" else "Rank 1"]]
    assert_no_rank_is_left(network)


def test_torchrun_restarts_a_job_from_its_last_checkpoint(network, train):
    flags = ["--steps=40", "--save_freq=2", "--keep_last=2", "--resume=auto"]
    network.start(0, *train, *flags, "--nproc=2").succeed()
    undisturbed = weights(network.folder)
    shutil.rmtree(network.folder / "run")

    job = network.start(0, *TORCHRUN, "--nproc-per-node=2", "--max-restarts=1", *train, *flags)
    job.wait_for("checkpoints/000004")
    os.kill(job.rank_processes()[1], signal.SIGKILL)
    job.succeed()
    assert "torchrun (restart 1)" in job.log
    assert job.log.count("step:4 ") == 1
    assert weights(network.folder) == undisturbed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nproc=2"], "The ranks disagree on their number"),
        (["--seed=1"], "seed is 1000 on rank 0, and 1 on rank 1"),
    ],
)
def test_nodes_that_disagree_both_say_so(network, train, flags, message):
    jobs = [network.start(0, *train, *by_flags(0)), network.start(1, *train, *by_flags(1), *flags)]
    for job in jobs:
        assert job.wait() == 1
        assert len(job.errors) == 1
        assert message in job.log
    assert_no_rank_is_left(network)


def test_other_starting_weights_are_refused(network, train):
    for seed in (0, 1):
        network.start(0, *train, "--steps=1", f"--seed={seed}", f"--output_dir=of{seed}").succeed()
    line = [word for word in train if not word.startswith(("--policy.type", "--policy.size"))]
    path = "--policy.path=of{}/checkpoints/last/pretrained_model"
    jobs = [network.start(node, *line, *by_flags(node), path.format(node)) for node in (0, 1)]
    assert [job.wait() for job in jobs] == [1, 1]
    assert jobs[0].errors == ["The ranks disagree on their weights:"]


def test_a_node_that_is_not_there(network, train):
    job = network.start(1, *train, *by_flags(1), "--master_addr=10.77.0.9", "--join_timeout=1")
    assert job.wait() == 1
    (error,) = job.errors
    assert "has not reached rank 0" in error
    assert "10.77.0.9:29500" in error


def test_an_evaluation_on_two_nodes_equals_one_alone(network, train):
    network.start(0, *train, "--steps=1").succeed()
    line = [SINEW, "eval", "--policy.path=run", "--env.type=tabletop", "--eval.n_episodes=5"]
    line += ["--eval.max_episodes_rendered=2", "--threads=1", "--output_dir=eval"]

    def results():
        info = json.loads((network.folder / "eval/eval_info.json").read_text())
        del info["overall"]["eval_s"], info["overall"]["eval_ep_s"]
        videos = [(network.folder / path).read_bytes() for path in info["overall"]["video_paths"]]
        shutil.rmtree(network.folder / "eval")
        return info, videos

    network.start(0, *line, "--eval.batch_size=1").succeed()
    alone = results()
    for job in [network.start(n, *line, "--eval.batch_size=1", *by_flags(n)) for n in (0, 1)]:
        job.succeed()
    assert results() == alone
