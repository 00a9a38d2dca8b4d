"""The drone, PPO and the flight's video, beside Genesis and rsl_rl on the CPU."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import HERE, SINEW, Figures, Row, figures_of, one_process, script_with, sinew

GENESIS_RECIPE = HERE.parents[1] / "recipes/hover_genesis.yaml"
HOVER = "--env.type=hover"
EPISODE_STEPS = 1501
STEPS_PER_S, VIDEO_FPS = 100, 60
# Genesis keeps its frames in memory until the end, and draws few in a second.
PEER_FRAMES = 300
VIDEO_RUNS = 5


def genesis(part: str, recipe: Figures, threads: int, physics_threads: int = 1) -> Figures:
    flags = [f"--recipe={json.dumps(recipe)}", f"--physics_threads={physics_threads}"]
    flags.append(f"--frames={PEER_FRAMES}")
    return figures_of([*script_with("genesis", "genesis_speed.py"), part, *flags], threads)


def best_genesis(recipe: Figures, threads: int) -> Figures:
    """Its steps and its PPO, with the physics on one thread or on all, whichever steps faster."""
    stepped = {count: genesis("steps", recipe, threads, count) for count in {1, threads}}
    best = max(stepped, key=lambda count: stepped[count]["steps_per_s"])
    learned = genesis("ppo", recipe, threads, best)
    steps_per_s = max(stepped[best]["steps_per_s"], learned["steps_per_s"])
    return learned | {"steps_per_s": steps_per_s, "physics_threads": best}


def train(folder: Path, flags: list[str], threads: int) -> Figures:
    """One whole `sinew train`, and the settings that it ran with."""
    command = [SINEW, "train", *flags, f"--output_dir={folder}", f"--threads={threads}"]
    whole = one_process(command)
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    policy = folder / "checkpoints/last/pretrained_model"
    ppo = json.loads((policy / "sinew_train_config.json").read_text())["ppo"]
    network = json.loads((policy / "config.json").read_text())
    return {
        "recipe": ppo | network | {"hidden_dims": network["actor_hidden_dims"]},
        "policy": policy,
        "samples": lines[-1]["samples"],
        "steps_per_s": lines[-1]["samples"] / lines[-1]["elapsed_s"],
        "seconds": whole["median_ms"] / 1000,
        "peak_rss_mb": whole["peak_rss_mb"],
    }


def ppo_row(work: str, ours: Figures, theirs: Figures, note: str) -> Row:
    return Row(
        work=work,
        ours=f"{ours['steps_per_s']:,.0f} steps/s, {ours['peak_rss_mb'] / 1000:.1f} GB",
        peer=f"Genesis {theirs['genesis-world']}, rsl_rl {theirs['rsl-rl-lib']}",
        theirs=f"{theirs['ppo_steps_per_s']:,.0f} steps/s, {theirs['peak_rss_mb'] / 1000:.1f} GB",
        ratio=ours["steps_per_s"] / theirs["ppo_steps_per_s"],
        note=note,
    )


def genesis_recipe(options: argparse.Namespace) -> list[Row]:
    stepped = sinew("env", [HOVER, f"--num_envs={options.drones}"], options.threads)
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config_path={GENESIS_RECIPE}", f"--ppo.num_envs={options.drones}", "--steps=2"]
        trained = train(Path(folder) / "train", flags, options.threads)
    theirs = best_genesis(trained["recipe"], options.threads)
    steps = Row(
        work=f"{options.drones} drones with random actions",
        ours=f"{stepped['per_s']:,.0f} steps/s",
        peer=f"Genesis {theirs['genesis-world']}",
        theirs=f"{theirs['steps_per_s']:,.0f} steps/s",
        ratio=stepped["per_s"] / theirs["steps_per_s"],
        note=f"with restarts; its physics is fastest on {theirs['physics_threads']} of the threads",
        cpu=stepped["cpu"],
    )
    work = f"PPO with Genesis's recipe, {options.drones} drones"
    return [steps, ppo_row(work, trained, theirs, "without start-up")]


def film(flags: list[str], threads: int) -> Figures:
    """One filmed episode. The time is the evaluation's own, with the encoder's last frame."""
    with tempfile.TemporaryDirectory() as folder:
        command = [SINEW, "eval", HOVER, "--eval.n_episodes=1", *flags, f"--threads={threads}"]
        whole = one_process([*command, f"--output_dir={folder}"])
        details = json.loads((Path(folder) / "eval_details.json").read_text())
    frames = details["episodes"][0]["steps"] * VIDEO_FPS // STEPS_PER_S + 1
    return whole | {"frames": frames, "frames_per_s": frames / details["eval_s"]}


def median_rate(films: list[Figures]) -> float:
    return statistics.median(figures["frames_per_s"] for figures in films)


def video_speed(policy: Path, threads: int) -> Row:
    ours = median_rate([film([f"--policy.path={policy}"], threads) for _ in range(VIDEO_RUNS)])
    theirs = genesis("video", {"num_envs": 1}, threads)
    rate = theirs["frames_per_s"]
    return Row(
        work="Evaluation with 640x480 video",
        ours=f"{ours:.0f} frames/s",
        peer=f"Genesis {theirs['genesis-world']}",
        theirs=f"{rate:.1f} frames/s",
        ratio=ours / rate,
        note=f"{ours / VIDEO_FPS:.1f} and {rate / VIDEO_FPS:.2f} times real time",
    )


def long_videos(threads: int) -> list[Row]:
    """The expert flies, since a policy might crash before the end. Runs with and without the
    target take turns, so that a drifting machine favours neither."""
    short = film(["--expert=true"], threads)
    flags = ["--expert=true", f"--env.episode_length={10 * EPISODE_STEPS}"]
    shown, bare = [], []
    for _ in range(VIDEO_RUNS):
        shown.append(film(flags, threads))
        bare.append(film([*flags, "--env.visualize_target=false"], threads))
    peak_mb = max(figures["peak_rss_mb"] for figures in shown)
    target = Row(
        work="A frame of video with the target drawn",
        ours=f"{1000 / median_rate(shown):.2f} ms",
        peer="Sinew without it",
        theirs=f"{1000 / median_rate(bare):.2f} ms",
        ratio=median_rate(bare) / median_rate(shown),
        note="1 is free",
    )
    memory = Row(
        work=f"Peak memory, a video of {shown[0]['frames']:,} frames",
        ours=f"{peak_mb:.0f} MB",
        peer=f"Sinew with {short['frames']:,}",
        theirs=f"{short['peak_rss_mb']:.0f} MB",
        ratio=peak_mb / short["peak_rss_mb"],
        note="1 is flat",
    )
    return [target, memory]


def default_recipe(options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        ours = train(Path(folder) / "train", ["--algorithm=ppo", HOVER], options.threads)
        theirs = best_genesis(ours["recipe"], options.threads)
        note = (
            f"the whole command takes {ours['seconds']:.1f} s; at its rate the peer would take "
            f"{ours['samples'] / theirs['ppo_steps_per_s']:,.0f} s"
        )
        work = f"PPO with the default recipe, {ours['samples'] / 1e6:.1f} M steps"
        video = video_speed(ours["policy"], options.threads)
    return [ppo_row(work, ours, theirs, note), video, *long_videos(options.threads)]
