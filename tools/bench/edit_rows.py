"""`sinew dataset edit` beside `lerobot-edit-dataset`, each as a whole process."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from harness import SINEW, Figures, Row, one_process, output_of, time_and_memory

EPISODES = 20
PEER = [sys.executable, "-m", "lerobot.scripts.lerobot_edit_dataset"]


def repeated(source: Path, episodes: int, root: Path) -> Path:
    """The source's episodes over and over, as one v3.0 dataset."""
    info = json.loads(output_of([SINEW, "dataset", "info", str(source), "--json"]))
    copies = [str(source)] * -(-episodes // info["total_episodes"])
    output_of([SINEW, "dataset", "edit", "--operation.type=merge", *copies, str(root)])
    return root


def operations(root: Path) -> dict[str, list[str]]:
    source = ["--repo_id=local/a", f"--root={root}"]
    sources = ["--operation.repo_ids=[a, b]", f"--operation.roots={json.dumps([str(root)] * 2)}"]
    splits = '--operation.splits={"train": 0.8, "val": 0.2}'
    return {
        "Delete one of {} episodes": [
            *source,
            "--operation.type=delete_episodes",
            "--operation.episode_indices=[7]",
        ],
        "Split {} episodes, 80 to 20": [*source, "--operation.type=split", splits],
        "Merge two sets of {} episodes": [*sources, "--operation.type=merge", "--new_repo_id=a/b"],
    }


def timed(program: list[str], flags: list[str], output: Path) -> Figures:
    figures = one_process([*program, *flags, f"--new_root={output}"])
    shutil.rmtree(output)
    return figures


def edit(options: argparse.Namespace) -> list[Row]:
    own = [SINEW, "dataset", "edit", f"--threads={options.threads}"]
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output_of([SINEW, "dataset", "convert", str(options.dataset), str(folder / "once")])
        usual = repeated(folder / "once", EPISODES, folder / "usual")
        large = repeated(usual, 10 * EPISODES, folder / "large")
        for (work, flags), more in zip(
            operations(usual).items(), operations(large).values(), strict=True
        ):
            ours, theirs = (timed(program, flags, folder / "out") for program in (own, PEER))
            row = Row(
                work=work.format(EPISODES),
                ours=time_and_memory(ours),
                peer="`lerobot-edit-dataset`",
                theirs=time_and_memory(theirs),
                ratio=theirs["median_ms"] / ours["median_ms"],
                note=f"ten times the episodes: {time_and_memory(timed(own, more, folder / 'out'))}",
            )
            rows.append(row)
    return rows
