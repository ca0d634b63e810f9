"""example_gpt2 against transformers, on real models."""

import functools
import json
import subprocess

import numpy
import pytest
import torch
from huggingface_hub import snapshot_download
from jobs import DEADLINE
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

DISTILGPT2 = "distilbert/distilgpt2"
PROMPT = (464, 3139, 286, 4881, 318, 50256, 0)


@functools.cache
def folder_of(name):
    return snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])


@functools.cache
def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def reference_logits(folder, prompt, tokens):
    """The logits from which each of `tokens` is chosen, given those before it."""
    with torch.inference_mode():
        return load(folder)(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, len(prompt) - 1 :]


def run(ranks, *arguments):
    command = ["funcol", "run", "-n", ranks, "--", "example_gpt2", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE)


def decode(tmp_path, ranks, folder, prompt, *flags):
    ended = run(ranks, folder, "--logits", tmp_path / "logits", *flags, *prompt)
    assert ended.returncode == 0, ended.stderr
    (line,) = ended.stdout.splitlines()
    tokens = list(map(int, line.split()))
    assert len(tokens) == 20
    return tokens, torch.from_numpy(numpy.fromfile(tmp_path / "logits", "float32")).view(20, -1)


def check_float32(tmp_path, ranks, folder, original, prompt=PROMPT, flags=()):
    tokens, logits = decode(tmp_path, ranks, folder, prompt, *flags)
    expected = reference_logits(original, prompt, tokens)
    assert tokens == expected.argmax(-1).tolist()
    assert (logits - expected).abs().max() < 1e-3


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_float32_gives_the_tokens_and_logits_of_transformers(tmp_path, ranks):
    check_float32(tmp_path, ranks, folder_of(DISTILGPT2), folder_of(DISTILGPT2))


@pytest.mark.slow
def test_the_larger_model(tmp_path):
    folder = folder_of("openai-community/gpt2")
    check_float32(tmp_path, 3, folder, folder)


@pytest.mark.parametrize(("dtype", "bound"), [("bfloat16", 0.003), ("float8", 0.3), ("mxfp8", 0.3)])
def test_low_precision_stays_near_float32_on_any_ranks(tmp_path, dtype, bound):
    folder = folder_of(DISTILGPT2)
    tokens, logits = decode(tmp_path, 1, folder, PROMPT, "--dtype", dtype)
    expected = reference_logits(folder, PROMPT, tokens).log_softmax(-1)
    divergence = (expected.exp() * (expected - logits.log_softmax(-1))).sum(-1).mean()
    assert 1e-6 < divergence < bound
    sharded_tokens, sharded = decode(tmp_path, 5, folder, PROMPT, "--dtype", dtype)
    assert sharded_tokens == tokens
    assert (sharded - logits).abs().max() < 1e-3


@pytest.fixture
def small_model(tmp_path):
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=101, n_positions=24, n_embd=24, n_layer=2, n_head=3, initializer_range=0.3
    )
    GPT2LMHeadModel(config).save_pretrained(tmp_path / "small")
    return tmp_path / "small"


def test_a_saved_model_loads_on_more_ranks_than_it_has_heads(tmp_path, small_model):
    saved = tmp_path / "saved"
    check_float32(tmp_path, 2, small_model, small_model, (5, 100), ("--save", saved))
    check_float32(tmp_path, 5, saved, small_model, (7,))


def test_what_the_model_cannot_do_is_named(small_model):
    def refusal(*arguments):
        ended = run(2, small_model, *arguments)
        assert (ended.returncode, ended.stdout) == (1, "")
        return ended.stderr

    assert "no token 101" in refusal(101)
    assert "n_positions" in refusal("--tokens", 25, 1)
    path = small_model / "config.json"
    config = json.loads(path.read_text())
    for key, value in (
        ("activation_function", "relu"),
        ("n_head", 7),
        ("n_head", 0),
        ("n_layer", "2"),
    ):
        path.write_text(json.dumps(config | {key: value}))
        assert key in refusal(1)


def test_ids_are_decimal(small_model):
    assert (
        run(1, small_model, "--tokens", "010", "0", "019").stdout
        == run(1, small_model, "--tokens", 10, 0, 19).stdout
        != ""
    )
