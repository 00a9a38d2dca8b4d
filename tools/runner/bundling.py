"""Frees installed programs from the environment that they were built in.

What they load from it is copied to a folder of their own, in the same layout, since those libraries
find each other by relative paths.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from workspace import RunError

# No library lists these: they are opened by name, once the processor or the driver is known.
LOADED_LATER = (
    "lib/libEGL_mesa.so.0",
    "lib/libmkl_avx*.so.*",
    "lib/libmkl_def.so.*",
    "lib/libmkl_mc3.so.*",
    "lib/libmkl_vml_*.so.*",
    "lib/libnvpl_*.so.*",
    "lib/python3.*/site-packages/nvidia/*/lib/*.so*",
    "lib/python3.*/site-packages/torch/lib/*.so*",
)
DATA = ("share/drirc.d/*", "share/glvnd/egl_vendor.d/*", "ssl/*.pem", "ssl/openssl.cnf")


def output_of(*command: str | Path) -> str:
    # With the user's search path, other libraries would be found than the environment's.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("LD_")}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RunError(f"`{' '.join(map(str, command))}` failed: {done.stderr or done.stdout}")
    return done.stdout


def is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def libraries_of(file: Path) -> set[Path]:
    """All that the loader finds for it, under the names by which they are asked for."""
    found = re.findall(r"=> (/.*) \(0x", output_of("ldd", file))
    return {Path(path).parent.resolve() / Path(path).name for path in found}


def other_names_of(libraries: set[Path]) -> set[Path]:
    """ldd lists a file once, though libomp is also asked for as libgomp."""
    files = {library.resolve() for library in libraries}
    beside = (path for folder in {file.parent for file in files} for path in folder.iterdir())
    return {path for path in beside if path.resolve() in files}


def with_path_replaced(content: bytes, old: Path, new: Path) -> bytes:
    """Changes the folder in a library's C strings, such as libcurl's file of certificates.

    A conda package leaves room for a long path after each, so nothing else has to move.
    """
    before, after = os.fsencode(old), os.fsencode(new)

    def replaced(match: re.Match[bytes]) -> bytes:
        text = match[0].rstrip(b"\0").replace(before, after)
        if len(text) >= len(match[0]):
            raise RunError(f"A library has no room for the path {new}. Choose a shorter --prefix.")
        return text.ljust(len(match[0]), b"\0")

    return re.sub(re.escape(before) + rb"[^\0]*\0+", replaced, content)


@dataclass(frozen=True)
class Bundle:
    environment: Path
    # Where the copies are written, and where that folder will be when they are used.
    folder: Path
    final_folder: Path
    patchelf: Path

    def take_in(self, programs: list[Path]) -> set[Path]:
        """Serves these programs and libraries. Returns what they still load from elsewhere."""
        later = self.matching(LOADED_LATER)
        needed = later.union(*map(libraries_of, [*programs, *filter(is_elf, later)]))
        inside = {file for file in needed if self.environment.resolve() in file.parents}
        for file in sorted(inside | other_names_of(inside) | self.matching(DATA)):
            self.copy(file)
        for program in programs:
            self.redirect(program)
        return needed - inside

    def matching(self, patterns: tuple[str, ...]) -> set[Path]:
        found = (file for pattern in patterns for file in self.environment.glob(pattern))
        # The bindings would bring Python along.
        wanted = (file for file in found if file.is_file() and file.name != "libtorch_python.so")
        return {file.parent.resolve() / file.name for file in wanted}

    def place_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.environment.resolve())

    def copy(self, file: Path) -> None:
        """A link stays one, so that a library with two names is still loaded once."""
        copy = self.place_of(file)
        if os.path.lexists(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        real = file.resolve()
        if real != file and self.environment.resolve() in real.parents:
            self.copy(real)
            copy.symlink_to(os.path.relpath(self.place_of(real), copy.parent))
            return
        content = file.read_bytes()
        if is_elf(file):
            content = with_path_replaced(content, self.environment, self.final_folder)
        copy.write_bytes(content)
        shutil.copymode(file, copy)

    def redirect(self, program: Path) -> None:
        """Its search path becomes an RPATH, which LD_LIBRARY_PATH cannot override."""
        folders = []
        for entry in output_of(self.patchelf, "--print-rpath", program).strip().split(":"):
            folder = Path(entry).resolve()
            if self.environment.resolve() in folder.parents:
                folders.append(f"$ORIGIN/{os.path.relpath(self.place_of(folder), program.parent)}")
            elif entry:
                folders.append(entry)
        path = ":".join(dict.fromkeys(folders))
        output_of(self.patchelf, "--force-rpath", "--set-rpath", path, program)
