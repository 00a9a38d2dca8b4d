"""`./run install`: a copy of Sinew that needs neither the checkout nor its environment."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import building
import bundling
import environments
from workspace import BUILD, CMAKE_TREE, ROOT, RunError, call, locked, say, variables_for

# The libraries of others. It also marks the prefix as holding an installation of ours.
PRIVATE = Path("lib/sinew")
# The one record of what an installation consists of. Each release runs the previous one's.
UNINSTALLER = PRIVATE / "uninstall"
# The room that conda packages leave for a path is 255 bytes.
LONGEST_PREFIX = 200


def checked_prefix(given: str) -> Path:
    prefix = Path(given).expanduser().resolve()
    if len(os.fsencode(prefix)) > LONGEST_PREFIX or set(str(prefix)) & set(':;,$"\\\n'):
        raise RunError(
            f"Linkers cannot name {prefix}. Choose a --prefix of at most {LONGEST_PREFIX} "
            'characters, without any of : ; , $ " and \\.'
        )
    try:
        (prefix / "lib").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=prefix / "lib").close()
    except OSError as error:
        raise RunError(
            f"Cannot write to {prefix}: {error.strerror}. Choose a --prefix of your own, such as "
            "~/.local."
        ) from error
    return prefix


def own_entries(tree: Path, folder: Path = Path()) -> Iterator[Path]:
    """The files and folders that bear Sinew's name. The folders around them are shared."""
    for name in sorted(os.listdir(tree / folder)):
        if "sinew" in name or not (tree / folder / name).is_dir():
            yield folder / name
        else:
            yield from own_entries(tree, folder / name)


def write_uninstaller(tree: Path, prefix: Path, entries: list[Path]) -> None:
    """It names its prefix, since `..` leads elsewhere if `lib` is a link to another disk."""
    listed = " \\\n  ".join(shlex.quote(str(entry)) for entry in entries)
    (tree / UNINSTALLER).write_text(
        "#!/bin/sh\n# Removes Sinew from the prefix that holds this file.\nset -eu\n"
        f"prefix={shlex.quote(str(prefix))}\n"
        "# The installation may have been moved.\n"
        f'[ "$0" -ef "$prefix/{UNINSTALLER}" ] || prefix=$(dirname -- "$0")/../..\n'
        f'cd -- "$prefix"\nrm -rf -- \\\n  {listed}\n'
    )
    (tree / UNINSTALLER).chmod(0o755)


def move_in(tree: Path, prefix: Path) -> None:
    """Replaces an earlier installation with `tree`, and touches nothing else."""
    # The uninstaller arrives first and leaves last, so that an interruption can be repaired.
    entries = [entry for entry in own_entries(tree) if entry != PRIVATE]
    write_uninstaller(tree, prefix, [*entries, PRIVATE])
    if (prefix / UNINSTALLER).exists():
        call(["sh", prefix / UNINSTALLER], f"Removing the earlier Sinew from {prefix} failed.")
    refuse_to_replace(prefix, [PRIVATE, *entries])
    for entry in [PRIVATE, *entries]:
        (prefix / entry).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(str(tree / entry), prefix / entry)


def refuse_to_replace(prefix: Path, entries: list[Path]) -> None:
    for path in (prefix / entry for entry in entries):
        if os.path.lexists(path):
            raise RunError(
                f"{path} exists, and ./run install did not put it there. Remove it, or choose "
                "another --prefix."
            )


def stage(environment: Path, tree: Path, prefix: Path) -> None:
    """Fills `tree` with what `prefix` is to hold."""
    patchelf = environments.ensure(environments.PACKAGING) / "bin/patchelf"
    cmake = [str(environment / "bin/cmake"), "--install", str(CMAKE_TREE), "--prefix", str(tree)]
    with locked(BUILD / "cmake.lock"):
        call(cmake, "Installing failed; the cause is above.", variables_for(environment))
    files = [file for file in tree.rglob("*") if file.is_file() and not file.is_symlink()]
    bundle = bundling.Bundle(environment, tree / PRIVATE, prefix / PRIVATE, patchelf)
    say(f"Copying the libraries that Sinew needs to {prefix / PRIVATE}")
    outside = bundle.take_in(list(filter(bundling.is_elf, files)))
    for folder in sorted({file.parent for file in outside if ROOT in file.parents}):
        say(f"warning: the installation loads libraries from {folder}, so keep that folder.")
    config = tree / "lib/cmake/sinew/sinew-config.cmake"
    config.write_text(config.read_text().replace(str(environment.resolve()), str(prefix / PRIVATE)))


def install_built(environment: Path, prefix: Path) -> None:
    """An earlier installation stays until the new one has been seen to start."""
    tree = prefix / "lib/.sinew-unfinished"
    shutil.rmtree(tree, ignore_errors=True)
    try:
        stage(environment, tree, prefix)
        say(bundling.output_of(tree / "bin/sinew", "--version").rstrip())
        move_in(tree, prefix)
    finally:
        shutil.rmtree(tree, ignore_errors=True)


def install(arguments: list[str]) -> int:
    flag, _, given = "=".join(arguments).partition("=")
    if flag != "--prefix" or not given or len(arguments) > (2 if arguments[0] == flag else 1):
        say("error: ./run install takes one argument, such as --prefix=~/.local.")
        return 2
    prefix = checked_prefix(given)
    program = prefix / "bin/sinew"
    if not (prefix / UNINSTALLER).exists():
        refuse_to_replace(prefix, [program.relative_to(prefix), PRIVATE])
    install_built(building.build("sinew_installable"), prefix)
    found = shutil.which("sinew")
    if not found or Path(found).resolve() != program.resolve():
        say(f"To run it as `sinew`, put {program.parent} first on your PATH.")
    say(f"The checkout is no longer needed. To uninstall, run {prefix / UNINSTALLER}")
    print(program)
    return 0
