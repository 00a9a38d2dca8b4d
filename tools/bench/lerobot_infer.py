"""Times one action chunk of LeRobot's full-size pi0.5 in float32, as `sinew bench infer` does.

The weights are random and the shapes LIBERO's. The prompt is given as token ids, so LeRobot's
processors, which Sinew's figure includes, are left out of this one. Prints one JSON object.
"""

import argparse
import json
import resource
import statistics
import time
from importlib.metadata import version

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from lerobot.policies.pi05.modeling_pi05 import PI05Policy
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from transformers.initialization import no_init_weights

CAMERAS = ("observation.images.image", "observation.images.image2")
PICTURE = (3, 256, 256)
PROMPT_TOKENS = 56


def random_policy(compile_model: bool) -> PI05Policy:
    cameras = {name: PolicyFeature(FeatureType.VISUAL, PICTURE) for name in CAMERAS}
    config = PI05Config(
        input_features={**cameras, "observation.state": PolicyFeature(FeatureType.STATE, (8,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
        empty_cameras=1,
        dtype="float32",
        device="cpu",
        compile_model=compile_model,
    )
    with no_init_weights():
        policy = PI05Policy(config)
    # Drawing 4 billion values would take longer than the benchmark, so one block repeats.
    values = torch.randn(1_000_003)
    for parameter in policy.parameters():
        deviation = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.1
        for piece in parameter.detach().view(-1).split(len(values)):
            torch.mul(values[: len(piece)], deviation, out=piece)
    return policy.eval()


def random_observation(padded_length: int) -> dict[str, torch.Tensor]:
    is_text = torch.arange(padded_length)[None] < PROMPT_TOKENS
    return {
        **{name: torch.rand(1, *PICTURE) for name in CAMERAS},
        OBS_LANGUAGE_TOKENS: torch.randint(3, 1000, is_text.shape) * is_text,
        OBS_LANGUAGE_ATTENTION_MASK: is_text,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, default=3, help="timed chunks")
    parser.add_argument("--warmup", type=int, default=1, help="chunks before the timed ones")
    parser.add_argument("--compile", action="store_true", help="LeRobot's compile_model")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    policy = random_policy(options.compile)
    observation = random_observation(policy.config.tokenizer_max_length)
    times_ms = []
    with torch.inference_mode():
        for _ in range(options.warmup + options.steps):
            start = time.perf_counter()
            actions = policy.predict_action_chunk(observation)
            times_ms.append(1000 * (time.perf_counter() - start))
    if not actions.isfinite().all():
        raise SystemExit("LeRobot's actions are not finite, so its time means nothing.")

    median_ms = statistics.median(times_ms[options.warmup :])
    figures = {
        "median_ms": median_ms,
        "per_s": 1000 / median_ms,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "times_ms": times_ms,
        "lerobot": version("lerobot"),
        "torch": torch.__version__,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
