"""Times LeRobot's simulators on the work of `sinew bench env`, at their fastest settings.

Each thread is a process with one simulation, stepped directly: no vector environment, no pipes and
no preprocessing. LIBERO resets softly. Imports are left out of the time.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from threading import Barrier
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "fixtures"))

from simulators import prepare

SEED = 1000
PATIENCE_S = 3600

Figures = dict[str, float]


def make_config(arguments: argparse.Namespace) -> Any:
    from lerobot.envs import configs

    if arguments.type == "aloha":
        import gym_aloha  # noqa: F401

        return configs.AlohaEnv(task=arguments.task)
    if arguments.type == "pusht":
        import gym_pusht  # noqa: F401

        return configs.PushtEnv()
    import lerobot.envs.libero  # noqa: F401

    sizes = {"observation_height": arguments.size, "observation_width": arguments.size}
    return configs.LiberoEnv(task=arguments.task, task_ids=[0], hard_reset=False, **sizes)


def play(env: Any, actions: Any, episode: int, length: int, seconds: float) -> tuple[int, float]:
    """Its steps and their time, without the reset. It stops early after `seconds`."""
    if hasattr(env, "init_state_id"):
        env.init_state_id = episode
    env.reset(seed=SEED + episode)
    began = time.perf_counter()
    steps, is_over = 0, False
    while not is_over:
        terminated = env.step(actions[steps % len(actions)])[2]
        steps += 1
        is_over = terminated or steps == length or time.perf_counter() - began > seconds
    return steps, time.perf_counter() - began


def turn_cameras_off(env: Any) -> None:
    """LeRobot has no setting for that, and robosuite draws whichever observable is enabled."""
    robosuite_env = env._env.env
    for name in env.camera_name:
        robosuite_env.modify_observable(name, "enabled", False)
    env.camera_name = []

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("A camera was drawn in the measure of physics alone.")

    robosuite_env.sim.render = refuse


def measure(arguments: argparse.Namespace, thread: int, barrier: Barrier) -> Figures:
    from safetensors.numpy import load_file

    os.dup2(2, 1)
    actions = load_file(arguments.actions)["action"]
    config = make_config(arguments)
    is_libero = arguments.type == "libero"

    barrier.wait(PATIENCE_S)
    began = time.perf_counter()
    (tasks,) = config.create_envs(1).values()
    env = tasks[0].envs[0]
    if not is_libero:
        play(env, actions, thread, 1, 0)  # Compiles the shaders, as LIBERO's reset does.
    steps, stepping_s, episode = 0, 0.0, thread
    while episode < arguments.episodes if is_libero else stepping_s < arguments.seconds:
        limit_s = float("inf") if is_libero else arguments.seconds - stepping_s
        count, seconds = play(env, actions, episode, arguments.length, limit_s)
        steps, stepping_s = steps + count, stepping_s + seconds
        episode += arguments.threads
    figures = {"steps": steps, "rate": steps / stepping_s, "seconds": time.perf_counter() - began}

    if is_libero:
        turn_cameras_off(env)
        barrier.wait(PATIENCE_S)
        count, seconds = play(env, actions, thread, arguments.length, float("inf"))
        figures["physics_rate"] = count / seconds
    env.close()
    return figures | {
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    }


def measure_or_release(arguments: argparse.Namespace, thread: int, barrier: Barrier) -> Figures:
    try:
        return measure(arguments, thread, barrier)
    except BaseException:
        barrier.abort()
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", choices=["libero", "aloha", "pusht"], required=True)
    parser.add_argument("--task", help="ALOHA's task, or the suite whose first task is timed")
    parser.add_argument("--actions", required=True, help="a safetensors file with `action` [T, A]")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--length", type=int, required=True, help="steps in an episode")
    parser.add_argument("--size", type=int, default=256, help="libero: a picture's side")
    parser.add_argument("--episodes", type=int, default=0, help="libero: how many in all")
    parser.add_argument("--seconds", type=float, default=5, help="aloha, pusht: how long to step")
    arguments = parser.parse_args()
    if arguments.type == "libero" and arguments.episodes < arguments.threads:
        parser.error("--episodes must be at least --threads")

    assets = prepare()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LP_NUM_THREADS="0")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(arguments.threads, context) as pool:
        barrier = manager.Barrier(arguments.threads)
        jobs = [
            pool.submit(measure_or_release, arguments, thread, barrier)
            for thread in range(arguments.threads)
        ]
        threads = [job.result() for job in jobs]

    def total(key: str) -> float:
        return sum(figures.get(key, 0) for figures in threads)

    result = {
        "lerobot": version("lerobot"),
        "assets": str(assets),
        "steps": total("steps"),
        "seconds": max(figures["seconds"] for figures in threads),
        "per_s_without_resets": total("rate"),
        "physics_per_s": total("physics_rate"),
        "peak_rss_mb": total("peak_rss_mb"),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
