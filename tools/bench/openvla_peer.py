"""Times OpenVLA in transformers and timm, as `sinew bench infer|train` does, and prints JSON.

The weights are random. The picture comes normalised and the prompt as tokens, so the processor,
which Sinew's figure includes, is left out of this one.
"""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from importlib.metadata import version

import torch

from openvla_model import ACTION, PATCHES, PICTURE, OpenVla, with_random_values

# Runs the work once, and gives the milliseconds of its parts by name.
Work = Callable[[], dict[str, float]]


def milliseconds_since(start: float, result: torch.Tensor) -> float:
    if not result.isfinite().all():
        raise SystemExit("The peer's result is not finite, so its time means nothing.")
    return 1000 * (time.perf_counter() - start)


def one_action(model: OpenVla, pictures: torch.Tensor, prompt: torch.Tensor) -> Work:
    """Greedy decoding with a cache, without the bookkeeping of `generate`."""
    llama = model.eval().language_model

    @torch.inference_mode()
    def work() -> dict[str, float]:
        start = time.perf_counter()
        step = llama(inputs_embeds=model.embed(pictures, prompt), use_cache=True, logits_to_keep=1)
        prefill_ms = milliseconds_since(start, step.logits)
        start = time.perf_counter()
        for _ in range(ACTION - 1):
            step = llama(step.logits.argmax(2), past_key_values=step.past_key_values)
        decoding_ms = milliseconds_since(start, step.logits)
        total_ms = prefill_ms + decoding_ms
        return {"median_ms": total_ms, "prefill_ms": prefill_ms, "decoding_ms": decoding_ms}

    return work


def one_step(model: OpenVla, pictures: torch.Tensor, prompt: torch.Tensor) -> Work:
    """OpenVLA's recipe for all weights, with the fused AdamW and without recomputation."""
    answer = torch.randint(3, 1000, (len(prompt), ACTION + 1))
    text = torch.cat([prompt, answer], 1)
    labels = torch.cat([torch.full((len(prompt), PATCHES + prompt.size(1)), -100), answer], 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0, fused=True)

    def work() -> dict[str, float]:
        start = time.perf_counter()
        tokens = model.embed(pictures, text)
        loss = model.language_model(inputs_embeds=tokens, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return {"median_ms": milliseconds_since(start, loss)}

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("infer", "train"))
    parser.add_argument("--sizes", type=json.loads, required=True, help="as --policy.sizes")
    parser.add_argument("--prompt_tokens", type=int, required=True, help="with the patches")
    parser.add_argument("--precision", choices=("fp32", "bf16", "int8"), default="fp32")
    parser.add_argument("--batch_size", type=int, default=1)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, default=3, help="timed runs")
    parser.add_argument("--warmup", type=int, default=1, help="runs before the timed ones")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    model = with_random_values(**options.sizes)
    pictures = torch.randn(options.batch_size, 3, PICTURE, PICTURE)
    prompt = torch.randint(3, 1000, (options.batch_size, options.prompt_tokens - PATCHES))
    if options.precision == "bf16":
        model, pictures = model.bfloat16(), pictures.bfloat16()
    elif options.precision == "int8":
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    work = (one_action if options.part == "infer" else one_step)(model, pictures, prompt)
    runs = [work() for _ in range(options.warmup + options.steps)][options.warmup :]
    figures = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    peak_rss_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    versions = {name: version(name) for name in ("transformers", "timm", "torch")}
    print(json.dumps({**figures, "peak_rss_mb": peak_rss_mb, **versions}))


if __name__ == "__main__":
    main()
