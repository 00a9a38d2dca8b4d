"""Times the real Genesis and rsl_rl on the hover task, and prints one JSON object.

Run it through tools/runner/with_peer.py. Genesis is in performance mode, and nothing is timed until
its kernels are compiled. The physics has `--physics_threads`. PyTorch is tried with `--threads` and
with one, and the better counts.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import torch
from rsl_rl.runners import OnPolicyRunner

from genesis_hover import Hover, start_genesis
from rsl_recipes import Algorithm, Recipe

WARMUP_STEPS = 100
VIDEO_FPS = 60


def per_second(work: Callable[[], object], seconds: float) -> float:
    """Calls of `work` in a second, over at least one call."""
    began, calls = time.perf_counter(), 0
    while calls == 0 or time.perf_counter() - began < seconds:
        work()
        calls += 1
    return calls / (time.perf_counter() - began)


def best_per_second(work: Callable[[], object], seconds: float) -> float:
    """The same with the better number of PyTorch's threads. One can win only at small work."""
    threads = torch.get_num_threads()
    rate = per_second(work, seconds)
    if threads > 1 and rate * seconds > 0.5:
        torch.set_num_threads(1)
        rate = max(rate, per_second(work, seconds))
        torch.set_num_threads(threads)
    return rate


def stepping(env: Hover, seconds: float) -> dict[str, float]:
    """With uniform random actions, under which drones crash and restart all the time."""
    actions = 2 * torch.rand(WARMUP_STEPS, env.num_envs, 4) - 1

    @torch.inference_mode()
    def play() -> None:
        for action in actions:
            env.step(action)

    play()
    return {"steps_per_s": WARMUP_STEPS * env.num_envs * best_per_second(play, seconds)}


def learning(env: Hover, recipe: Recipe, seconds: float) -> dict[str, float]:
    """Whole iterations of rsl_rl's own loop, without its logging."""
    runner = OnPolicyRunner(env, recipe.for_runner())
    samples = env.num_envs * recipe.num_steps_per_env
    return {"ppo_steps_per_s": samples * best_per_second(lambda: runner.learn(1), seconds)}


@torch.no_grad()
def filming(env: Hover, frames: int) -> dict[str, float]:
    """As Genesis's evaluation records: an action, a step and a frame, and the video at the end."""
    actor = OnPolicyRunner(env, Recipe().for_runner()).get_inference_policy()

    def one_frame() -> None:
        env.step(actor(env.get_observations()))
        env.camera.render()

    for _ in range(5):
        one_frame()
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        env.camera.start_recording()
        for _ in range(frames):
            one_frame()
        env.camera.stop_recording(save_to_filename=f"{folder}/video.mp4", fps=VIDEO_FPS)
        return {"frames_per_s": frames / (time.perf_counter() - began)}


def recipe_of(text: str) -> Recipe:
    """rsl_rl has no factor on rewards, and takes "linear" as a fixed rate. The work is the same."""
    settings = json.loads(text)

    def fields_of(kind: type) -> dict[str, Any]:
        return {each.name: settings[each.name] for each in fields(kind) if each.name in settings}

    return Recipe(**fields_of(Recipe), algorithm=Algorithm(**fields_of(Algorithm)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("steps", "ppo", "video"))
    parser.add_argument("--recipe", type=recipe_of, default=Recipe(), help="Sinew's, as JSON")
    parser.add_argument("--seconds", type=float, default=6, help="of steps, and of PPO")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--physics_threads", type=int, default=1)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    os.environ["LP_NUM_THREADS"] = str(options.threads)
    if options.physics_threads > 1:
        # On a CPU, Genesis shares no loop among threads unless it is told to.
        os.environ.update(QD_NUM_THREADS=str(options.physics_threads), GS_PARA_LEVEL="2")
    start_genesis(performance_mode=True)
    is_filmed = options.part == "video"
    env = Hover(options.recipe.num_envs, is_filmed)

    figures = filming(env, options.frames) if is_filmed else stepping(env, options.seconds)
    if options.part == "ppo":
        figures |= learning(env, options.recipe, options.seconds)
    figures["peak_rss_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps(figures | {name: version(name) for name in ("genesis-world", "rsl-rl-lib")}))


if __name__ == "__main__":
    main()
