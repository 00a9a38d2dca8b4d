"""OpenVLA and OFT beside timm's towers, transformers' Llama and tokenizer, and PEFT."""

import json
import os
import subprocess
import sys
import unicodedata

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from make_openvla import TASKS, from_formula, make_inputs, write_settings, write_tokenizer
from tiny_openvla import CAMERAS, CHUNK, END, PAD, SPACE, Reference

SINEW = os.environ["SINEW"]
VARIANTS = pytest.mark.parametrize("is_oft", [False, True], ids=["tokens", "oft"])


def sinew(*words):
    subprocess.run([SINEW, *map(str, words)], check=True)


def predict(policy, tensors, tasks, *flags):
    files = policy.parent / "in", policy.parent / "out"
    save_file(tensors, files[0], {"task": json.dumps(tasks)})
    places = f"--policy.path={policy}", f"--input={files[0]}", f"--output={files[1]}"
    sinew("predict", *places, "--precision=fp32", *flags)
    return load_file(files[1])


def assert_same(policy, reference, inputs, tasks, *flags):
    action = inputs["action"][:, : CHUNK if reference.is_oft else 1].contiguous()
    seen = {name: value for name, value in inputs.items() if name != "action"}
    actions = predict(policy, seen, tasks, *flags)["action"]
    torch.testing.assert_close(actions, reference.actions(seen, tasks), atol=1e-5, rtol=0)
    loss = predict(policy, seen | {"action": action}, tasks, *flags)["loss"][0]
    expected = reference.measure(inputs, tasks)["loss"].detach()
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=0)


def write_checkpoint(folder, is_oft, text_config=None):
    """With a tokenizer of the real size, and weights that no fixture has."""
    folder.mkdir()
    write_tokenizer(folder, is_full_size=True)
    write_settings(folder)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= text_config or {}
    (folder / "config.json").write_text(json.dumps(config))
    reference = from_formula(folder, is_oft)
    torch.manual_seed(0)
    weights = {name: value.detach() for name, value in reference.network.stored().items()}
    for weight in weights.values():
        weight.mul_(1 + 0.3 * torch.randn_like(weight))
    save_file(weights, folder / "model.safetensors")
    return reference


@VARIANTS
@pytest.mark.parametrize(
    "text_config",
    [{}, {"num_key_value_heads": 2, "rope_theta": 500.0, "rms_norm_eps": 1e-2}],
    ids=["published", "other"],
)
def test_a_random_model_computes_the_same(is_oft, text_config, tmp_path):
    policy = tmp_path / "policy"
    reference = write_checkpoint(policy, is_oft, text_config)
    tasks = [task + " the cup" * count for count in range(3) for task in [*TASKS, ""]]
    inputs = make_inputs(len(tasks))
    assert_same(policy, reference, inputs, tasks)
    assert_same(policy, reference, inputs, tasks, "--opt.all=false", "--policy.padding_side=left")


def test_the_lone_space_is_what_precedes_an_action_in_training_text(tmp_path):
    reference = write_checkpoint(tmp_path / "policy", is_oft=False)
    tokenizer = reference.tokenizer
    assert (tokenizer.pad_token_id, tokenizer.convert_tokens_to_ids("▁")) == (PAD, SPACE)
    answer = list(range(31744, 32000))
    text = f"In: What action should the robot take to push?\nOut: {tokenizer.decode(answer)}</s>"
    assert tokenizer(text).input_ids == [*reference.prompt("push"), *answer, END]


def test_every_capital_is_lowered_as_in_python(tmp_path):
    """Both spellings must give the same tokens, and so the same bits."""
    policy = tmp_path / "policy"
    write_checkpoint(policy, is_oft=True)
    capitals = "".join(c for c in map(chr, range(sys.maxunicode)) if c.lower() != c)
    tasks = [capitals[i : i + 100] for i in range(0, len(capitals), 100)]
    # A sigma is final or not by its neighbours, past marks and modifiers.
    between = ["'", ".", "-", " ", "1", "杯", "\N{COMBINING ACUTE ACCENT}"]
    alpha, sigma = (unicodedata.lookup(f"GREEK CAPITAL LETTER {n}") for n in ("ALPHA", "SIGMA"))
    tasks += [f"{alpha}{c}{sigma} {alpha}{sigma}{c}{alpha} {c}{sigma}{c}" for c in between]
    inputs = make_inputs(len(tasks))
    del inputs["action"]
    lowered = predict(policy, inputs, [task.lower() for task in tasks])["action"]
    assert predict(policy, inputs, tasks)["action"].equal(lowered)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    root = tmp_path_factory.mktemp("openvla") / "tabletop"
    sinew("record", "--env.type=tabletop", f"--dataset.root={root}", "--dataset.num_episodes=3")
    return root


@VARIANTS
@pytest.mark.parametrize("has_lora", [False, True], ids=["full", "lora"])
def test_what_sinew_trains_from_a_plain_checkpoint_loads(is_oft, has_lora, recording, tmp_path):
    base = tmp_path / "base"
    write_checkpoint(base, is_oft=False)
    renaming = dict(
        zip(["observation.images.scene", "observation.images.wrist"], CAMERAS, strict=True)
    )
    flags = [f"--dataset.root={recording}", f"--rename_map={json.dumps(renaming)}", "--steps=5"]
    flags += ["--policy.image_aug=false"]
    flags += ["--policy.variant=oft"] * is_oft + ["--peft.method_type=LORA"] * has_lora
    sinew("train", f"--policy.path={base}", f"--output_dir={tmp_path / 'run'}", *flags)
    saved = whole = tmp_path / "run/checkpoints/last/pretrained_model"
    if has_lora:
        whole = tmp_path / "merged"
        sinew("merge", saved, whole)

    inputs = make_inputs()
    inputs["action"] = inputs["action"][..., :4].contiguous()
    inputs["observation.state"] = 0.2 * inputs["observation.state"][:, :4]
    assert_same(whole, Reference(whole, is_oft).load(whole), inputs, TASKS)
    if has_lora and not is_oft:
        reference = Reference(saved, is_oft).load(base)
        peft.PeftModel.from_pretrained(reference.network, saved)
        assert_same(saved, reference, inputs, TASKS)
