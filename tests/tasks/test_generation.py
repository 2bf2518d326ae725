"""Replies from Python, the command and C."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import planish as package
from support import c_programs
from support import small_models as small

ROOT = Path(__file__).resolve().parents[2]
PROMPT = "Hello, world"
GREEDY = {"temperature": 0, "max_tokens": 32}
BEGIN, END = 1, 2


@pytest.fixture
def model(chat_folder):
    return package.load_language_model(chat_folder)


@pytest.fixture(scope="module")
def endless_folder(make_folder, chat_files):
    """The end of a text always has a middling score."""
    config, weights, _ = small.recorded("llama")
    weights["lm_head.weight"][END] = 0
    return small.write_folder(make_folder(chat_files), config | {"max_position_embeddings": 1 << 20}, weights)


def test_greedy_text_follows_the_logits(endless_folder):
    model = package.load_language_model(endless_folder)
    reply = model.generate(PROMPT, **GREEDY)
    tokens = [BEGIN, *model.tokenize(PROMPT)]
    assert (reply.finish_reason, reply.prompt_tokens, len(reply.tokens)) == ("length", len(tokens), 32)
    for token in reply.tokens:
        model.logits([5])  # Empties the cache.
        assert model.logits(tokens).argmax() == token
        tokens.append(token)
    assert "".join(model.stream(PROMPT, **GREEDY)) == reply.text


def test_seeds_stops_and_ends(model):
    first, again, other = (model.generate(PROMPT, seed=seed, max_tokens=20) for seed in (1, 1, 2))
    assert first.tokens == again.tokens != other.tokens
    stop = first.text[8:11]
    stopped = model.generate(PROMPT, seed=1, stop=stop)
    assert (stopped.text, stopped.finish_reason) == (first.text[: first.text.index(stop)], "stop")
    replies = [model.generate(PROMPT, seed=seed, temperature=9, top_k=0) for seed in range(10)]
    assert {reply.finish_reason for reply in replies} == {"end", "context"}
    assert all(END not in reply.tokens for reply in replies)


def test_a_chat_has_one_start_keeps_text_as_text_and_reuses_the_cache(model):
    messages = [{"role": "user", "content": PROMPT}]
    assert model.chat_prompt(messages) == f"<s>user: {PROMPT}</s>assistant: "
    first = model.chat(messages, **GREEDY)
    assert first.tokens == model.generate(model.tokenize(model.chat_prompt(messages)), **GREEDY).tokens
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "</s>"}]
    second = model.chat(messages, **GREEDY)
    assert second.reused_tokens >= first.prompt_tokens - 1
    assert second.prompt_tokens > len(model.tokenize(model.chat_prompt(messages)))


def test_perplexity_scores_the_second_half_of_each_window(planish, chat_folder, model):
    text = "It's 12345 o'clock, they say. " * 2
    tokens = [BEGIN, *model.tokenize(text)]
    surprises = []
    for start in range(0, len(tokens) - 15, 16):
        window = [BEGIN, *tokens[start + 1 : start + 16]]
        for position in range(9, 16):
            logits = model.logits(window[:position])
            surprises.append(np.logaddexp.reduce(logits) - logits[window[position]])
    assert model.perplexity(text, 16) == pytest.approx(np.exp(np.mean(surprises)), 1e-4)
    report = planish.json("perplexity", chat_folder, "-p", text, "--window=16")
    assert report == {"perplexity": pytest.approx(model.perplexity(text, 16)), "scored_tokens": len(surprises)}


def test_bad_calls_leave_the_model_usable(model):
    before = model.generate(PROMPT, **GREEDY).text
    with pytest.raises(package.Error, match=f"257 tokens.*holds {small.CONTEXT}"):
        model.generate([5] * 257)
    with pytest.raises(package.Error, match="no token 320"):
        model.logits([5, small.VOCABULARY])
    with pytest.raises(package.Error, match="top_p is 2"):
        model.generate(PROMPT, top_p=2)
    assert model.generate(PROMPT, **GREEDY).text == before


def test_the_commands_agree_with_python(planish, chat_folder, model):
    expected = model.generate(PROMPT, seed=3, max_tokens=9, top_k=5, repeat_penalty=1.5)
    options = ["-p", PROMPT, "--seed=3", "-n", 9, "--top-k=5", "--repeat-penalty=1.5"]
    assert planish.json("generate", chat_folder, *options)["text"] == expected.text
    assert "context holds 4" in planish.error("generate", chat_folder, "-p", PROMPT, "--context=4")
    assert "temperature" in planish.error("generate", chat_folder, "-p", PROMPT, "--temperature=-1", status=2)

    command = [planish.binary, "chat", chat_folder, "--system=S", "--temperature=0", "-n8", "--json"]
    turns = [json.loads(line) for line in subprocess.check_output(command, input=b"one\r\ntwo\n").splitlines()]
    messages = [{"role": "system", "content": "S"}]
    for said, turn in zip(["one", "two"], turns, strict=True):
        messages.append({"role": "user", "content": said})
        assert turn["text"] == model.chat(messages, temperature=0, max_tokens=8).text
        messages.append({"role": "assistant", "content": turn["text"]})
    assert turns[1]["reused_tokens"] > 0

    report = planish.json("bench", chat_folder, "--seconds=0", "--depth=70", "--new-tokens=3")
    assert min(report["prefill_tokens_per_s"], report["decode_tokens_per_s"]) > 0


def test_a_changed_file_is_not_served_from_the_cache(planish, make_folder, chat_files):
    folder = make_folder(chat_files)
    before = package.load_language_model(folder).logits([5])
    config, weights, _ = small.recorded("llama")
    small.write_folder(folder, config, weights | {"lm_head.weight": -weights["lm_head.weight"]})
    np.testing.assert_array_equal(package.load_language_model(folder).logits([5]), -before)


def test_ctrl_c_ends_a_reply_that_would_not(planish, endless_folder):
    command = [planish.binary, "generate", endless_folder, "-p", PROMPT, "--seed=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(1)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGINT


def test_python_can_leave_such_a_reply(endless_folder):
    model = package.load_language_model(endless_folder)
    stream = model.stream(PROMPT, seed=0)
    next(stream)
    with pytest.raises(package.Error, match="busy"):
        model.logits([5])
    stream.close()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model.generate(PROMPT, seed=0)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert len(model.generate(PROMPT, **GREEDY).tokens) == 32


def test_the_c_example_needs_no_llvm(planish, chat_folder):
    planish("convert", chat_folder, "model.gguf", "--quantize=q4_0")
    planish("compile", "model.gguf", "-o", "model.so")
    expected = package.load_language_model(planish.folder / "model.gguf").generate(PROMPT, **GREEDY).text
    (planish.folder / "model.gguf").unlink()
    program = c_programs.build(ROOT / "examples/generate.c", "planish_text", planish.folder)
    assert subprocess.check_output([program, "model.so", PROMPT], cwd=planish.folder).decode() == expected + "\n"
    assert "llvm" not in subprocess.check_output(["ldd", program, planish.folder / "model.so"], text=True).lower()
    assert package.load_language_model(planish.folder / "model.so").generate(PROMPT, **GREEDY).text == expected
