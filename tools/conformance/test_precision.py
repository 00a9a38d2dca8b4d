"""What reduced precision does to SmolVLA's actions, at full size on the real backbone.

Run it with `-s` to see the figures of docs/precision.md.
"""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

SINEW = os.environ["SINEW"]
SAMPLES = Path(os.environ.get("SINEW_SAMPLES", "missing"))
CAMERAS = {
    "observation.images.image": ("cr5-banana-v21-cut", "observation.images.top"),
    "observation.images.image2": ("droid-v30-cut", "observation.image.exterior_image_2_left"),
}


def run(*words):
    subprocess.run(list(map(str, words)), check=True)


def two_frames(folder, dataset, camera):
    if not (SAMPLES / dataset).exists():
        print(f"There is no {dataset} under $SINEW_SAMPLES, so its pictures are random.")
        return torch.randint(256, (2, 256, 256, 3), dtype=torch.uint8)
    frames = folder / dataset
    run(SINEW, "dataset", "export", SAMPLES / dataset, "--indices=[10,150]", f"--output={frames}")
    return load_file(frames)[camera]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smolvla")
    script = Path(__file__).parents[1] / "bench/lerobot_checkpoint.py"
    run(sys.executable, script, f"--folder={folder}", f"--input={folder / 'unused'}")
    yield folder
    (folder / "model.safetensors").unlink()


@pytest.fixture(scope="module")
def predict(checkpoint, tmp_path_factory):
    """The actions, which are not rescaled, for two observations that differ in their pictures."""
    folder = tmp_path_factory.mktemp("precision")
    torch.manual_seed(0)
    inputs = {name: two_frames(folder, *source) for name, source in CAMERAS.items()}
    inputs["observation.state"] = torch.randn(1, 8).repeat(2, 1)
    inputs["noise"] = torch.randn(1, 50, 32).repeat(2, 1, 1)
    save_file(inputs, folder / "in", {"task": json.dumps(2 * ["put the banana on the plate"])})

    @functools.cache
    def actions(*flags):
        files = (f"--input={folder / 'in'}", f"--output={folder / 'out'}")
        run(SINEW, "predict", f"--policy.path={checkpoint}", *files, *flags)
        return load_file(folder / "out")["action"].flatten(1).double()

    return actions


@pytest.mark.parametrize(
    ("precision", "least_cosine"), [("bf16", 0.999), ("fp16", 0.999), ("int8", 0.995)]
)
def test_actions_stay_close_to_those_in_fp32(predict, precision, least_cosine):
    exact = predict("--precision=fp32")
    reduced = predict(f"--precision={precision}")
    cosine = torch.cosine_similarity(exact, reduced).min().item()
    # Much of a new expert's output is the noise, which flatters the cosine. So the error must also
    # be small beside what the pictures contribute.
    error = (reduced - exact).norm(dim=1).max().item()
    effect = (exact[0] - exact[1]).norm().item()
    print(f"{precision}: cosine {cosine:.7f}, error {error / effect:.1%} of other pictures' effect")
    assert cosine >= least_cosine
    assert 0 < error < 0.5 * effect


def test_compact_weights_change_no_bit(predict):
    wide = predict("--precision=fp32", "--opt.compact_weights=false")
    assert torch.equal(wide, predict("--precision=fp32"))
