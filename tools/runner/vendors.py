"""A PyTorch of the user's choosing, such as a card vendor's, in place of the pinned one."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import cards
import environments
from workspace import BUILD, RunError, say

# Later commands build against the same PyTorch.
CHOICE = BUILD / "torch.json"
CHOICE_VERSION = 1


@dataclass(frozen=True)
class Torch:
    # Holds include/ and lib/.
    folder: Path
    npu: Path | None = None

    def kind(self) -> str:
        if self.npu:
            return "Ascend"
        if (self.folder / "lib/libtorch_hip.so").exists():
            return "ROCm"
        return "CUDA" if (self.folder / "lib/libtorch_cuda.so").exists() else "CPU"

    def stamps(self) -> list[Path]:
        """Files that change with the choice, or when another release is installed in its place."""
        return [CHOICE, *(folder / "lib" for folder in (self.folder, self.npu) if folder)]

    def settings(self) -> dict[str, str | Path]:
        """What CMake needs to know of it."""
        settings: dict[str, str | Path] = {
            "SINEW_WITH_ONEDNN": "OFF",
            "CMAKE_INCLUDE_PATH": self.folder / "include",
            "CMAKE_LIBRARY_PATH": self.folder / "lib",
        }
        if self.npu:
            settings["SINEW_TORCH_NPU"] = self.npu
        elif self.kind() == "ROCm":
            settings["SINEW_WITH_ROCM"] = "ON"
        elif self.kind() == "CUDA" and cards.build_environment() is environments.CUDA:
            settings.update(SINEW_WITH_CUDA="ON", CMAKE_CUDA_COMPILER=self.nvcc())
        return settings

    def nvcc(self) -> str | Path:
        found = next(self.folder.parent.glob("nvidia/*/bin/nvcc"), None) or shutil.which("nvcc")
        if not found:
            raise RunError(
                f"The PyTorch in {self.folder} is for CUDA, and nvcc is neither beside it nor on "
                "the PATH. Install the nvcc of its CUDA release, or set SINEW_CUDA=0."
            )
        return found


def find_folder(given: str, inner: str, library: str, what: str) -> Path:
    """`given`, or the folder named `inner` in it: whichever has the library."""
    root = Path(given).expanduser().resolve()
    for folder in (root, root / inner):
        if (folder / "lib" / library).is_file() and (folder / "include").is_dir():
            return folder
    raise RunError(f"{root} has no lib/{library} with include/ beside it. Name {what}.")


def locate(torch: str, npu: str | None) -> Torch:
    folder = find_folder(
        torch, "torch", "libtorch_cpu.so", "a wheel's torch folder, its site-packages or a LibTorch"
    )
    if npu:
        made = "the libtorch_npu folder that build_libtorch_npu.py makes (docs/ascend.md)"
        return Torch(folder, find_folder(npu, "libtorch_npu", "libtorch_npu.so", made))
    if (folder.parent / "torch_npu").is_dir():
        say(
            "warning: building without Ascend's cards. The torch_npu package serves Python alone: "
            "build libtorch_npu as docs/ascend.md says, and add --torch_npu=DIR."
        )
    return Torch(folder)


def choose(torch: str, npu: str | None) -> None:
    if torch == "pinned":
        if npu:
            raise RunError("--torch_npu needs --torch=DIR: the PyTorch that it was built against.")
        CHOICE.unlink(missing_ok=True)
        return
    found = locate(torch, npu)
    say(f"Using the {found.kind()} PyTorch in {found.folder}, until --torch=pinned.")
    paths = {"torch": str(found.folder), "torch_npu": found.npu and str(found.npu)}
    text = json.dumps({"version": CHOICE_VERSION, **paths})
    # Its date decides whether everything is built anew.
    if not CHOICE.exists() or CHOICE.read_text() != text:
        CHOICE.parent.mkdir(exist_ok=True)
        CHOICE.write_text(text)


def chosen() -> Torch | None:
    """None for the pinned one."""
    if not CHOICE.exists():
        return None
    try:
        saved = json.loads(CHOICE.read_text())
        return locate(saved["torch"], saved["torch_npu"])
    except (RunError, ValueError, KeyError, TypeError) as error:
        raise RunError(
            f"The PyTorch that {CHOICE} names cannot be used: {error} Run ./run build with "
            "--torch=DIR or --torch=pinned."
        ) from error
