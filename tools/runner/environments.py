"""Installs the pinned environments, without root and without activating anything."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workspace import BUILD, ROOT, RunError, call, locked, say, variables_for

CHANNEL = "conda-forge"
RATTLER = "py-rattler>=0.9,<0.31"
RETRY = "Check the network and the free disk space, then run the same command again."


@dataclass(frozen=True)
class Environment:
    folder: str
    file: Path
    # Names an existing environment to use instead.
    variable: str
    # A program without which the environment is of no use.
    program: str
    disk_gb: int
    # Another file whose conda packages are installed too, but for those named in `without`.
    base: Path | None = None
    without: tuple[str, ...] = ()
    # pip packages whose own requirements are left out.
    alone: tuple[str, ...] = ()


MAIN = Environment("env", ROOT / "environment.yml", "SINEW_ENV", "cmake", 6)
# The wheel brings a LibTorch, and with it a oneDNN that would clash with another.
CUDA = Environment(
    "cuda-env",
    ROOT / "tools/environments/cuda.yml",
    "SINEW_CUDA_ENV",
    "cmake",
    12,
    base=MAIN.file,
    without=("libtorch", "onednn"),
)
VENDOR = Environment(
    "vendor-env",
    ROOT / "tools/environments/vendor.yml",
    "SINEW_VENDOR_ENV",
    "cmake",
    5,
    base=MAIN.file,
    without=CUDA.without,
)
CROSS = Environment(
    "cross-env", ROOT / "tools/environments/cross.yml", "SINEW_CROSS_ENV", "qemu-execve-aarch64", 1
)
LINT = Environment("lint-env", ROOT / "tools/environments/lint.yml", "SINEW_LINT_ENV", "ruff", 3)
S3 = Environment("s3-env", ROOT / "tools/environments/s3.yml", "SINEW_S3_ENV", "minio", 1)
CLIENT = Environment(
    "client-env", ROOT / "tools/environments/client.yml", "SINEW_CLIENT_ENV", "python", 1
)
S3_CLIENTS = Environment(
    "s3-clients-env",
    ROOT / "tools/environments/s3-clients.yml",
    "SINEW_S3_CLIENTS_ENV",
    "rclone",
    1,
)
PACKAGING = Environment(
    "packaging-env", ROOT / "tools/environments/packaging.yml", "SINEW_PACKAGING_ENV", "patchelf", 1
)
# openpi-client asks for NumPy 1, though it works with the NumPy 2 that LeRobot needs.
PEER = Environment(
    "peer-env",
    ROOT / "tools/environments/peer.yml",
    "SINEW_PEER_ENV",
    "python",
    10,
    alone=("openpi-client",),
)
TENSORFLOW = Environment(
    "tensorflow-env",
    ROOT / "tools/environments/tensorflow.yml",
    "SINEW_TENSORFLOW_ENV",
    "python",
    3,
)
GENESIS = Environment(
    "genesis-env", ROOT / "tools/environments/genesis.yml", "SINEW_GENESIS_ENV", "python", 10
)


def read_packages(file: Path) -> tuple[list[str], list[str]]:
    """The conda and the pip packages of an environment file, in which `pip:` comes last."""
    listed = file.read_text(encoding="utf-8-sig").partition("\ndependencies:")[2]
    conda, _, pip = listed.partition("- pip:")
    item = re.compile(r"^\s*- (\S+)", re.MULTILINE)
    return item.findall(conda), item.findall(pip)


def packages_of(environment: Environment, machine: str = "") -> tuple[list[str], list[str]]:
    conda, pip = read_packages(environment.file)
    replaced = {spec.partition("=")[0] for spec in conda}.union(environment.without)
    inherited = read_packages(environment.base)[0] if environment.base else []
    specs = [spec for spec in inherited if spec.partition("=")[0] not in replaced] + conda
    if (machine or platform.machine()) == "aarch64":
        specs = [spec.replace("_linux-64=", "_linux-aarch64=") for spec in specs]
    return specs, pip


def default_prefix(environment: Environment) -> Path:
    """In build/, unless that path would break the packages' scripts, as a space does."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    checkout = hashlib.sha256(os.fsencode(ROOT)).hexdigest()[:12]
    for parent in (BUILD, cache / "sinew" / checkout):
        if re.fullmatch(r"[\w/.+@-]{1,180}", str(parent), re.ASCII):
            return parent / environment.folder
    raise RunError(
        f"Packages cannot be installed under {BUILD} or {cache}: the path must be short and free "
        "of spaces and special characters. Set XDG_CACHE_HOME to such a folder."
    )


def ensure(environment: Environment) -> Path:
    """Returns the environment's folder, installing it first if need be.

    A stamp beside the folder is emptied before an install and filled after it, so one that was
    interrupted, moved or made from other pins is done again. A folder without a stamp is somebody
    else's work: it is used as it is, and never removed.
    """
    chosen = os.environ.get(environment.variable)
    if chosen:
        return checked(environment, Path(chosen).absolute(), f"Correct {environment.variable}.")
    prefix = default_prefix(environment)
    stamp = prefix.with_suffix(".stamp")
    conda, pip = packages_of(environment)
    wanted = "\n".join([str(prefix), *conda, *pip, ""])
    with locked(prefix.with_suffix(".lock")):
        if prefix.exists() and not stamp.exists():
            return checked(environment, prefix, "Remove that folder to have it installed.")
        if not (prefix / "bin" / environment.program).exists() or stamp.read_text() != wanted:
            stamp.write_text("")
            if prefix.is_symlink():
                prefix.unlink()
            elif prefix.exists():
                shutil.rmtree(prefix)
            install(environment, prefix, conda, pip)
            stamp.write_text(wanted)
    return prefix


def checked(environment: Environment, prefix: Path, remedy: str) -> Path:
    if not (prefix / "bin" / environment.program).exists():
        raise RunError(f"The environment {prefix} has no bin/{environment.program}. {remedy}")
    return prefix


def install(environment: Environment, prefix: Path, conda: list[str], pip: list[str]) -> None:
    free_gb = shutil.disk_usage(prefix.parent).free / 1e9
    if free_gb < environment.disk_gb:
        raise RunError(
            f"Installing {prefix} needs about {environment.disk_gb} GB, but its disk has "
            f"{free_gb:.1f} GB free. Free some space and run the same command again."
        )
    say(f"Installing the packages of {environment.file.name} in {prefix}. This is done once.")
    failure = f"Installing {prefix} failed; the cause is above. {RETRY}"
    manager = find_package_manager()
    if manager:
        channel = ["--override-channels", "--channel", CHANNEL]
        call([manager, "create", "--yes", "--prefix", prefix, *channel, *conda], failure)
    else:
        with tempfile.TemporaryDirectory() as folder:
            install_rattler(Path(folder))
            script = Path(__file__).with_name("rattler_install.py")
            variables = {**os.environ, "PYTHONPATH": folder}
            call([sys.executable, script, prefix, CHANNEL, *conda], failure, variables)
    if pip:
        uv_install = [str(prefix / "bin/uv"), "pip", "install", f"--python={prefix}/bin/python"]
        alone = [spec for spec in pip if spec.partition("=")[0] in environment.alone]
        resolved = [spec for spec in pip if spec not in alone]
        call([*uv_install, *resolved], failure, variables_for(prefix))
        if alone:
            call([*uv_install, "--no-deps", *alone], failure, variables_for(prefix))


def find_package_manager() -> str | None:
    # Where these are shell functions, only the variables lead to the programs.
    variables = [os.environ.get(name) for name in ("MAMBA_EXE", "CONDA_EXE")]
    names = ["micromamba", "mamba", *filter(None, variables), "conda"]
    return next(filter(None, map(shutil.which, names)), None)


def install_rattler(folder: Path) -> None:
    """Puts py-rattler, a conda installer that comes as a wheel, in `folder`."""
    command = [*find_pip(), "install", "--quiet", "--only-binary=:all:", f"--target={folder}"]
    variables = {**os.environ, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    call([*command, RATTLER], f"Fetching {RATTLER} failed; the cause is above. {RETRY}", variables)


def find_pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    # pip also runs straight from the wheel that Python keeps for making virtual environments.
    folders = [Path("/usr/share/python-wheels")]
    ensurepip = importlib.util.find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        folders.insert(0, Path(ensurepip.origin).with_name("_bundled"))
    for folder in folders:
        for wheel in sorted(folder.glob("pip-*.whl")):
            return [sys.executable, str(wheel / "pip")]
    uv = shutil.which("uv")
    if uv:
        return [uv, "pip"]
    raise RunError(
        f"Nothing here can install packages: {sys.executable} has neither pip nor ensurepip, and "
        "micromamba, mamba, conda and uv are not on the PATH. Add any one of them and run the same "
        "command again. micromamba is a single file that needs no root; on Debian and Ubuntu, "
        "pip is the package python3-pip."
    )
