"""Real-time chunking through `sinew serve` and openpi-client, against that of LeRobot."""

import json
from pathlib import Path

import pytest
import torch
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from safetensors.torch import load_file

import tiny_pi05
import tiny_smolvla
from lerobot_real_time import guided_actions
from policy_servers import sinew_server

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures"
TASK = "pick up the red cube"
# The rows of the previous chunk that are used, and the delay. The fourth call has no leftover.
CALLS = [(0, 0), (2, 1), (1, 3), (6, 2), (4, 5), (0, 0)]


@pytest.mark.parametrize("schedule", ["LINEAR", "EXP", "ONES", "ZEROS"])
@pytest.mark.parametrize("kind", ["pi05", "smolvla"])
def test_an_episode_of_chunks_equals_lerobots(kind, schedule, monkeypatch):
    # Both find a tokenizer or a backbone from the current folder.
    monkeypatch.chdir(FIXTURES / ("tokenizers" if kind == "pi05" else "smolvla"))
    checkpoint = FIXTURES / kind / "checkpoint"
    reference = (tiny_pi05 if kind == "pi05" else tiny_smolvla).Reference(checkpoint)
    config = {"prefix_attention_schedule": schedule, "execution_horizon": 4}
    inputs = load_file(FIXTURES / kind / "inputs.safetensors")
    inputs = {key: value for key, value in inputs.items() if "observation" in key or key == "noise"}

    worst = 0.0
    flags = [f"--policy.path={checkpoint}", f"--policy.rtc_config={json.dumps(config)}"]
    with sinew_server(*flags) as url:
        client = WebsocketClientPolicy(url)
        expected = None
        for call, (executed, delay) in enumerate(CALLS):
            row = {key: value[call % 3][None] for key, value in inputs.items()}
            request = {key: value[0].numpy() for key, value in row.items()}
            request |= {"prompt": TASK, "executed_steps": executed, "inference_delay": delay}
            actions = torch.tensor(client.infer(request)["actions"])
            leftover = actions[:0] if expected is None else expected[executed:]
            expected = guided_actions(
                reference, row, TASK, leftover=leftover, delay=delay, config=config
            )
            worst = max(worst, (actions - expected).abs().max().item())
    print(f"{kind} {schedule}: the largest difference is {worst:.1e}")
    assert worst < 1e-4
