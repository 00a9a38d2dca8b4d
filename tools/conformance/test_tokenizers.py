"""Sinew's token ids against those of transformers, `tokenizers` and `sentencepiece`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tokenizer_fixtures import (
    FOLDER,
    TEXTS,
    UNLIMITED,
    random_texts,
    reference,
    sentencepiece_ids,
    variants,
    write_variant,
)

SAMPLE = TEXTS + random_texts(seed=1, count=3000, longest=60)


@pytest.fixture
def sinew_ids(tmp_path):
    def run(tokenizer, texts, max_length=UNLIMITED):
        options = tmp_path / "options.json"
        options.write_text(json.dumps({"texts": texts, "max_length": max_length}))
        command = [os.environ["SINEW"], "tokenize", tokenizer, f"--config_path={options}"]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    return run


@pytest.fixture(scope="module")
def smolvlm():
    name = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    return Path(snapshot_download(name, allow_patterns=["tokenizer*", "config.json"]))


def assert_same(texts, actual, expected):
    wrong = [row for row in zip(texts, actual, expected, strict=True) if row[1] != row[2]]
    assert not wrong, f"{len(wrong)} differ, such as {min(wrong, key=lambda row: len(row[0]))!a}"


@pytest.mark.parametrize("max_length", [48, UNLIMITED])
def test_smolvlm2_equals_transformers(sinew_ids, smolvlm, max_length):
    expected = reference(smolvlm, SAMPLE, max_length)["ids"]
    assert_same(SAMPLE, sinew_ids(smolvlm, SAMPLE, max_length), expected)


def test_smolvlm2_file_alone_equals_tokenizers(sinew_ids, smolvlm, tmp_path):
    shutil.copy(smolvlm / "tokenizer.json", tmp_path)
    assert_same(SAMPLE, sinew_ids(tmp_path, SAMPLE), reference(tmp_path, SAMPLE)["ids"])


@pytest.mark.parametrize("name", variants())
def test_each_kind_of_tokenizer_json(sinew_ids, tmp_path, name):
    case = variants()[name]
    write_variant(case, tmp_path)
    expected = reference(tmp_path, SAMPLE, case["max_length"])["ids"]
    assert_same(SAMPLE, sinew_ids(tmp_path, SAMPLE, case["max_length"]), expected)


def test_sentencepiece_model(sinew_ids):
    model = FOLDER / "gemma/tokenizer.model"
    assert_same(SAMPLE, sinew_ids(model, SAMPLE), sentencepiece_ids(model, SAMPLE))
