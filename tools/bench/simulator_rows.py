"""The rows for LIBERO, ALOHA and PushT. Both sides play the same actions from the same starts."""

import argparse
import contextlib
import math
import sys
import tempfile
from collections.abc import Callable, Iterator

from harness import Figures, Row, lerobot, sinew

# Steps of one round of the actions.
PERIOD = 50
ACTIONS_PER_CALL = 10
LIBERO_SIZE = 256


def hand_loop(phase: float) -> list[float]:
    """Loops, with the wrist turning and the gripper opening and closing. The hand sinks until it
    rubs on what is below, since motion through the air would flatter Sinew's physics."""
    sine, cosine = math.sin(phase), math.cos(phase)
    return [
        0.6 * cosine,
        0.6 * sine,
        0.2 * sine - 0.5,
        0.05 * sine,
        0.05 * cosine,
        0.1 * sine,
        sine,
    ]


def arms_sway(phase: float) -> list[float]:
    sway = 0.2 * math.sin(phase)
    return [joint + sway for joint in (0, -0.96, 1.16, 0, -0.3, 0, 0.5)] * 2


def figure_of_eight(phase: float) -> list[float]:
    """Through the middle of the table, where it meets the block."""
    return [256 + 150 * math.sin(phase), 256 + 150 * math.sin(2 * phase)]


@contextlib.contextmanager
def actions_flag(action_at: Callable[[float], list[float]]) -> Iterator[str]:
    import numpy
    from safetensors.numpy import save_file

    rows = [action_at(2 * math.pi * step / PERIOD) for step in range(PERIOD)]
    with tempfile.TemporaryDirectory() as folder:
        save_file({"action": numpy.array(rows, numpy.float32)}, f"{folder}/actions")
        yield f"--actions={folder}/actions"


def memory_note(ours: Figures, theirs: Figures) -> str:
    return f"{ours['peak_rss_mb'] / 1000:.1f} GB against {theirs['peak_rss_mb'] / 1000:.1f} GB"


def rate_row(work: str, ours: Figures, theirs: Figures, key: str = "per_s_without_resets") -> Row:
    rate = ours["per_s_without_resets"]
    return Row(
        work=work,
        ours=f"{rate:,.1f} steps/s",
        peer=f"LeRobot {theirs['lerobot']}",
        theirs=f"{theirs[key]:,.1f} steps/s",
        ratio=rate / theirs[key],
        note="without resets",
        cpu=ours["cpu"],
    )


def libero_suite(suite: str, options: argparse.Namespace) -> list[Row]:
    episodes = options.episodes * options.threads
    with actions_flag(hand_loop) as actions:
        work = [f"--episodes={episodes}", f"--length={options.length}", f"--size={LIBERO_SIZE}"]
        theirs = lerobot(
            "env", ["--type=libero", f"--task={suite}", actions, *work], options.threads
        )
        flags = [
            "--env.type=libero",
            f"--env.task={suite}",
            "--env.task_ids=[0]",
            f"--env.assets={theirs['assets']}",
            "--env.renderer=cpu",
            f"--env.episode_length={options.length}",
            f"--env.observation_height={LIBERO_SIZE}",
            f"--env.observation_width={LIBERO_SIZE}",
            actions,
        ]
        physics = sinew("env", [*flags, "--render=false"], options.threads)
        cameras = sinew("env", flags, options.threads)
        calls = [f"--episodes={episodes}", f"--actions_per_call={ACTIONS_PER_CALL}"]
        whole = sinew("env", [*flags, *calls], options.threads)
    if whole["steps"] != theirs["steps"]:
        sys.exit(f"error: Sinew made {whole['steps']} steps, and LeRobot {theirs['steps']}.")
    return [
        rate_row(f"`{suite}`, physics only", physics, theirs, "physics_per_s"),
        rate_row(f"`{suite}`, two {LIBERO_SIZE}x{LIBERO_SIZE} cameras every step", cameras, theirs),
        Row(
            work=f"`{suite}`, {episodes} episodes of {options.length} steps, "
            f"{ACTIONS_PER_CALL} actions per call",
            ours=f"{whole['seconds']:.1f} s",
            peer=f"LeRobot {theirs['lerobot']}",
            theirs=f"{theirs['seconds']:.0f} s",
            ratio=theirs["seconds"] / whole["seconds"],
            note=f"with compiling and resets; {memory_note(whole, theirs)}",
            cpu=whole["cpu"],
        ),
    ]


def libero(options: argparse.Namespace) -> list[Row]:
    """Of the two, only the spatial suite has the stove, whose reflection is a second pass."""
    return [*libero_suite("libero_spatial", options), *libero_suite("libero_object", options)]


def aloha(options: argparse.Namespace) -> list[Row]:
    task = "AlohaTransferCube-v0"
    with actions_flag(arms_sway) as actions:
        work = [f"--task={task}", f"--length={PERIOD}", "--seconds=10"]
        theirs = lerobot("env", ["--type=aloha", actions, *work], options.threads)
        flags = [f"--env.task={task}", f"--env.episode_length={PERIOD}", "--env.renderer=cpu"]
        assets = f"--env.assets={theirs['assets']}"
        ours = sinew("env", ["--env.type=aloha", actions, assets, *flags], options.threads)
    return [rate_row("ALOHA, its 480x640 camera every step", ours, theirs)]


def pusht(options: argparse.Namespace) -> list[Row]:
    with actions_flag(figure_of_eight) as actions:
        theirs = lerobot("env", ["--type=pusht", actions, "--length=300"], options.threads)
        ours = sinew("env", ["--env.type=pusht", actions], options.threads)
    return [rate_row("PushT, 96x96 pixels every step", ours, theirs)]
