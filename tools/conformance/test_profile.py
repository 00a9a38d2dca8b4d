"""The profiler's traces in a real consumer, and its FLOP count beside PyTorch's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lerobot.policies.factory import get_policy_class
from torch.utils.flop_counter import FlopCounterMode

import old_releases

SINEW = os.environ["SINEW"]
BATCH = 4


def sinew(*words):
    subprocess.run([SINEW, *map(str, words), "--precision=fp32", "--threads=1"], check=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile") / "data"
    sinew("record", "--env.type=tabletop", f"--dataset.root={folder}", "--dataset.num_episodes=4")
    return folder


def train(data, run, policy, *flags):
    model = [f"--policy.type={policy}", "--policy.size=tiny", f"--batch_size={BATCH}"]
    sinew("train", f"--dataset.root={data}", f"--output_dir={run}", *model, "--steps=6", *flags)
    summary = run / "profile_summary.json"
    return json.loads(summary.read_text()) if summary.exists() else None


@pytest.fixture(scope="module", params=["ddp", "fsdp"])
def two_ranks(request, data, tmp_path_factory):
    run = tmp_path_factory.mktemp("ranks") / "run"
    flags = ["--nproc=2", f"--parallel={request.param}", "--policy.gradient_checkpointing=true"]
    return run, flags, train(data, run, "pi05", *flags, "--profile")


def test_holistic_trace_analysis_reads_every_rank_and_finds_the_summarys_times(two_ranks):
    run, _, summary = two_ranks
    sys.path.insert(0, str(old_releases.install("hta", ["holistictraceanalysis==0.5.0"])))
    from hta.common.trace import Trace

    traces = Trace(trace_dir=str(run / "profile"))
    traces.load_traces(include_last_profiler_step=True, use_multiprocessing=False)
    assert sorted(traces.get_ranks()) == [0, 1]
    names = traces.symbol_table.get_sym_table()
    for rank in summary["ranks"]:
        events = traces.get_trace(rank["rank"])
        assert traces.get_iterations(rank["rank"]) == [4, 5, 6]
        ms = events.groupby(events["name"].map(lambda i: names[i]))["dur"].sum() / 3e3
        assert ms.filter(like="ProfilerStep#").sum() == pytest.approx(rank["step_ms"], rel=0.01)
        for name in [
            "data",
            "forward",
            "backward",
            "communication",
            "optimizer",
            "gloo:all_reduce",
        ]:
            assert name in ms
        assert ms["recomputation"] >= 0.99 * rank["phases_ms"]["recomputation"] > 0
        assert ms.filter(like=" backward").sum() > 0


def test_ranges_nest_as_viewers_require(two_ranks):
    run, _, summary = two_ranks
    events = json.loads((run / summary["ranks"][1]["trace"]).read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) > 1000
    ends = {}
    for event in sorted(slices, key=lambda event: (event["ts"], -event["dur"])):
        stack = ends.setdefault((event["pid"], event["tid"]), [])
        start, end = round(1e3 * event["ts"]), round(1e3 * (event["ts"] + event["dur"]))
        # Microseconds in a double are good to about 2 ns.
        while stack and stack[-1] <= start + 4:
            stack.pop()
        assert not stack or end <= stack[-1] + 4, event
        stack.append(end)


def test_profiling_changes_no_bit_of_the_weights(data, two_ranks, tmp_path):
    run, flags, _ = two_ranks
    assert train(data, tmp_path / "run", "pi05", *flags) is None
    weights = Path("checkpoints/last/pretrained_model/model.safetensors")
    assert (run / weights).read_bytes() == (tmp_path / "run" / weights).read_bytes()


def lerobots_flops(folder, policy_type):
    policy = get_policy_class(policy_type).from_pretrained(folder).train()
    config = policy.config
    history = [config.n_obs_steps] if policy_type == "diffusion" else []
    steps = config.horizon if policy_type == "diffusion" else config.chunk_size
    batch = {
        name: torch.rand(BATCH, *history, *feature.shape)
        for name, feature in config.input_features.items()
    }
    batch["action"] = torch.rand(BATCH, steps, *config.action_feature.shape)
    batch["action_is_pad"] = torch.zeros(BATCH, steps, dtype=torch.bool)
    with FlopCounterMode(display=False) as counter:
        policy.forward(batch)[0].backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("policy", ["act", "diffusion"])
def test_the_flops_are_those_that_pytorch_counts_for_lerobots_model(data, tmp_path, policy):
    flags = ["--profile", "--opt.skip_unread_layer=false", "--opt.skip_unused_actions=false"]
    if policy == "act":
        # The tiny preset's pictures are so small that the fast path leaves out most taps.
        flags += ["--opt.fast_convolution=false", "--policy.optimizer_lr_backbone=1e-4"]
        flags += ["--policy.dropout=0.1"]
    ours = train(data, tmp_path / "run", policy, *flags)["compute"]["flops"]
    theirs = lerobots_flops(tmp_path / "run/checkpoints/last/pretrained_model", policy)
    print(f"{policy}: {ours:,.0f} FLOP a step, and {theirs:,} by FlopCounterMode")
    assert ours == pytest.approx(theirs, rel=0.01)
    again = train(data, tmp_path / "again", policy, *flags, "--policy.gradient_checkpointing=true")
    assert again["phases_ms"]["recomputation"] > 0
    assert again["compute"]["flops"] == ours
