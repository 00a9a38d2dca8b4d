"""LeRobot's full-size policies with random weights and LIBERO's shapes, as `sinew bench` has."""

import argparse
import contextlib
import json
import resource
import statistics
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from transformers.initialization import no_init_weights

CAMERAS = ("observation.images.image", "observation.images.image2")
PICTURE, STATE, ACTION = (3, 256, 256), 8, 7
PROMPT_TOKENS = {"pi05": 56, "smolvla": 31}
POLICIES = ("pi05", "smolvla", "act", "diffusion")


def libero_config(kind: str, **settings: Any) -> Any:
    cameras = {name: PolicyFeature(FeatureType.VISUAL, PICTURE) for name in CAMERAS}
    state = {"observation.state": PolicyFeature(FeatureType.STATE, (STATE,))}
    return make_policy_config(
        kind,
        input_features=cameras | state,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (ACTION,))},
        device="cpu",
        **settings,
    )


def random_policy(kind: str, precision: str, compile_model: bool = False, **settings: Any) -> Any:
    if compile_model and kind != "act":
        settings["compile_model"] = True
    if kind == "pi05":
        settings |= {"empty_cameras": 1, "dtype": "float32" if precision == "fp32" else "bfloat16"}
    elif kind != "smolvla":
        config = libero_config(kind, pretrained_backbone_weights=None, **settings)
        return get_policy_class(kind)(config)
    with no_init_weights():
        policy = get_policy_class(kind)(libero_config(kind, **settings))
    # Drawing 4 billion values would take longer than the benchmark, so one block repeats.
    values = torch.randn(1_000_003)
    for parameter in policy.parameters():
        deviation = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.1
        for piece in parameter.detach().view(-1).split(len(values)):
            piece.copy_(values[: len(piece)] * deviation)
    if kind == "smolvla" and precision == "bf16":
        # As when it loads the backbone's weights.
        policy.model.vlm_with_expert.vlm.bfloat16()
    return policy.float() if precision == "fp32" else policy


def arithmetic(kind: str, precision: str) -> contextlib.AbstractContextManager[Any]:
    """The VLAs hold their weights in bfloat16. For the others, LeRobot's `use_amp` is this."""
    return torch.autocast("cpu", enabled=precision == "bf16" and kind not in PROMPT_TOKENS)


def random_observation(policy: Any, batch_size: int) -> dict[str, torch.Tensor]:
    kind = policy.config.type
    rows = (batch_size, policy.config.n_obs_steps) if kind == "diffusion" else (batch_size,)
    batch = {name: torch.rand(*rows, *PICTURE) for name in CAMERAS}
    batch["observation.state"] = torch.rand(*rows, STATE)
    if kind in PROMPT_TOKENS:
        # SmolVLA pads to the longest prompt, and pi0.5 to its limit.
        length = policy.config.tokenizer_max_length if kind == "pi05" else PROMPT_TOKENS[kind]
        is_text = torch.arange(length).repeat(batch_size, 1) < PROMPT_TOKENS[kind]
        batch[OBS_LANGUAGE_TOKENS] = torch.randint(3, 1000, is_text.shape) * is_text
        batch[OBS_LANGUAGE_ATTENTION_MASK] = is_text
    return batch


def timing_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--steps", type=int, default=3, help="timed runs")
    parser.add_argument("--warmup", type=int, default=1, help="runs before the timed ones")
    return parser


def print_timing(work: Callable[[], torch.Tensor], options: argparse.Namespace, size: int) -> None:
    """Prints one JSON object, in which `per_s` counts `size` for each run of `work`."""
    times_ms = []
    for _ in range(options.warmup + options.steps):
        start = time.perf_counter()
        result = work()
        times_ms.append(1000 * (time.perf_counter() - start))
        if not result.isfinite().all():
            raise SystemExit("LeRobot's result is not finite, so its time means nothing.")
    median_ms = statistics.median(times_ms[options.warmup :])
    figures = {
        "median_ms": median_ms,
        "per_s": 1000 * size / median_ms,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "times_ms": times_ms,
        "precision": options.precision,
        "lerobot": version("lerobot"),
        "torch": torch.__version__,
    }
    print(json.dumps(figures))
