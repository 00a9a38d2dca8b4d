"""The whole OpenVLA-7B, with random weights in the published layout, through `sinew predict`.

It needs 16 GB of disk and 17 GB of memory. Run it with `-s` to see the figures of docs/openvla.md.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from test_memory import MEASURE

SINEW = os.environ["SINEW"]
GB = 1e9


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openvla-7b")
    if shutil.disk_usage(folder).free < 16 * GB:
        pytest.skip(f"{folder} lacks 16 GB of free space")
    script = Path(__file__).parents[1] / "bench/openvla_checkpoint.py"
    try:
        subprocess.run([sys.executable, script, folder], check=True)
        shards = [shard.stat().st_size for shard in folder.glob("model-*.safetensors")]
        assert len(shards) == 3
        assert sum(shards) == pytest.approx(15.08 * GB, rel=1e-3)
        yield folder
    finally:
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("precision", "limit_gb"), [("auto", 17), ("bf16", 17), ("int8", 10), ("int8_weights", 10)]
)
def test_it_answers_within_its_memory(checkpoint, tmp_path, precision, limit_gb):
    if psutil.virtual_memory().available < limit_gb * GB:
        pytest.skip(f"it needs {limit_gb} GB of free memory")
    torch.manual_seed(0)
    picture = torch.randint(256, (1, 256, 256, 3), dtype=torch.uint8)
    task = {"task": json.dumps(["pick up the red cube"])}
    save_file({"observation.images.image": picture}, tmp_path / "in", task)
    files = [f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}"]
    words = [SINEW, "predict", f"--policy.path={checkpoint}", *files, f"--precision={precision}"]

    start = time.perf_counter()
    measured = [sys.executable, "-S", "-c", MEASURE, *words]
    done = subprocess.run(measured, stdout=subprocess.PIPE, text=True, check=True)
    peak_gb = int(done.stdout.split()[-1]) / GB
    print(f"\n{precision}: {peak_gb:.2f} GB at most, {time.perf_counter() - start:.0f} s")
    action = load_file(tmp_path / "out")["action"]
    assert action.shape == (1, 1, 7)
    assert (action.abs() <= 1).all()
    # The lower limit shows that all the weights were held.
    assert 0.7 * limit_gb < peak_gb < limit_gb
