"""Holds the sources to the table of layers in docs/architecture.md, which is the only copy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

TABLE = "docs/architecture.md"
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)


def read_heights(root: Path) -> dict[str, int]:
    """Each folder's height above the ground. Within a row, every "then" is a step up."""
    table = (root / TABLE).read_text("utf-8").partition("| Layer | Folders |")[2]
    rows = table.partition("\n\n")[0].splitlines()[2:]
    steps = [step for row in reversed(rows) for step in row.split("|")[2].split(" then ")]
    return {
        folder: height
        for height, step in enumerate(steps)
        for folder in re.findall(r"`(\w+)`", step)
    }


def violations(root: Path, files: list[Path]) -> Iterator[str]:
    """A folder of src/ may include only itself and lower ones."""
    heights = read_heights(root)
    for file in files:
        name = file.relative_to(root)
        if name.parts[0] != "src":
            continue
        folder = name.parts[1]
        if folder not in heights:
            yield f"{name}: {folder} is missing from the layers in {TABLE}"
            continue
        for opening, include in INCLUDE.findall(file.read_text("utf-8")):
            used = include.partition("/")[0]
            if opening == "<":
                if (root / "src" / include).is_file():
                    yield f"{name}: write <{include}> in quotes, since it is the project's"
            elif used not in heights or ".." in include:
                yield f'{name}: write "{include}" as a path from src/, or a library\'s in <>'
            elif used != folder and heights[used] >= heights[folder]:
                yield f'{name}: includes "{include}", but {used} is not below {folder} in {TABLE}'
