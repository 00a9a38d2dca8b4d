"""Two nodes in namespaces of their own, joined by a virtual cable and cut off from all else."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ADDRESSES = ("10.77.0.1", "10.77.0.2")


def wait_until(condition: Callable[[], object], seconds: float = 120) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def can_unshare(flags: str) -> bool:
    return (
        subprocess.run(["unshare", flags, "true"], capture_output=True, check=False).returncode == 0
    )


def name_of(process: int) -> str:
    """Empty for a process that has ended."""
    try:
        stat = Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return ""
    name, _, rest = stat.partition("(")[2].rpartition(")")
    return "" if rest.split()[0] == "Z" else name


class Job:
    """A command on a node, whose output goes to a file."""

    def __init__(self, words: list[str], log: Path, variables: dict[str, str]) -> None:
        self.path = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | variables,
                start_new_session=True,
            )

    @property
    def log(self) -> str:
        return self.path.read_text()

    @property
    def errors(self) -> list[str]:
        return re.findall(r"^ERROR \d\d:\d\d:\d\d (.*)", self.log, re.MULTILINE)

    def wait_for(self, text: str) -> None:
        wait_until(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log, self.log

    def rank_processes(self) -> list[int]:
        return [int(found) for found in re.findall(r"  rank \d+: \S+, process (\d+)", self.log)]

    def wait(self) -> int:
        assert wait_until(lambda: self.process.poll() is not None, 240), self.log
        return self.process.returncode

    def succeed(self) -> None:
        assert self.wait() == 0, self.log


class Network:
    """The nodes are called node0 and node1, and work in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs: list[Job] = []
        self.holders: list[subprocess.Popen[bytes]] = []
        # Anybody else is root only in a namespace of users, and cannot change groups there.
        self.is_root = can_unshare("-num")
        self.hold(["unshare", "-num" if self.is_root else "-rnum"])
        self.hold([*self.enter(0), "unshare", "-num"])
        cable = f"cable0 type veth peer name cable1 netns {self.holders[1].pid}"
        self.shell(0, f"ip link add {cable}")
        for node, address in enumerate(ADDRESSES):
            self.shell(
                node,
                f"hostname node{node} && ip link set lo up && "
                f"ip address add {address}/24 dev cable{node} && ip link set cable{node} up",
            )
            self.write_hosts(node, address)
            self.shell(node, f"mount --bind hosts{node} /etc/hosts")

    def hold(self, words: list[str]) -> None:
        holder = subprocess.Popen([*words, "sleep", "3600"])
        self.holders.append(holder)
        assert wait_until(lambda: name_of(holder.pid) == "sleep", 10)

    def write_hosts(self, node: int, own_address: str) -> None:
        """`own_address` is what the node takes its own name to mean."""
        lines = ["127.0.0.1 localhost", f"{own_address} node{node}"]
        lines.append(f"{ADDRESSES[1 - node]} node{1 - node}")
        (self.folder / f"hosts{node}").write_text("\n".join(lines) + "\n")

    def enter(self, node: int) -> list[str]:
        target = ["nsenter", "-t", str(self.holders[node].pid), "-n", "-u", "-m"]
        user = [] if self.is_root else ["-U", "--preserve-credentials"]
        return [*target, *user, "env", "-C", str(self.folder)]

    def shell(self, node: int, line: str) -> str:
        words = [*self.enter(node), "sh", "-c", line]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start(self, node: int, *words: object, **variables: str) -> Job:
        log = self.folder / f"job{len(self.jobs)}.log"
        self.jobs.append(Job([*self.enter(node), *map(str, words)], log, variables))
        return self.jobs[-1]

    def processes(self) -> list[int]:
        """All that run on either node. Nobody but this object has started any there."""
        spaces = {os.readlink(f"/proc/{holder.pid}/ns/net") for holder in self.holders}
        assert os.readlink("/proc/self/ns/net") not in spaces
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if os.readlink(entry / "ns/net") in spaces:
                    found.append(int(entry.name))
            except OSError:
                continue
        return found

    def close(self) -> None:
        for process in self.processes():
            if name_of(process):
                os.kill(process, signal.SIGKILL)
        for started in [*self.holders, *(job.process for job in self.jobs)]:
            started.wait()
