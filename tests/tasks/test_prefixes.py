"""Models with recurrent layers or sliding windows go back to a prefix from checkpoints."""

import json

import numpy as np
import pytest

import planish as package
from support import small_models as small

# As templates for reasoning do, this one opens a reply with tokens that it leaves out of past ones.
TEMPLATE = "{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}assistant: <t>"
TOKENS = [int(token) for token in np.random.RandomState(3).randint(3, small.VOCABULARY, 3000)]


@pytest.fixture(scope="module", params=["qwen3_5_moe_text", "gemma4-shared"])
def load(request, tmp_path_factory, chat_files):
    config, weights, _ = small.recorded(request.param)
    folder = small.write_folder(tmp_path_factory.mktemp("model"), config, weights)
    (folder / "tokenizer.json").write_text(chat_files["tokenizer.json"])
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return lambda: package.load_language_model(folder, context=4096, threads=1)


def test_a_new_question_reads_little_of_a_long_prefix_again(load):
    model = load()
    for kept in (2990, 2500, 1000):
        model.generate(TOKENS, max_tokens=3, temperature=0)
        prompt = [*TOKENS[:kept], 5, 6, 7]
        reply = model.generate(prompt, max_tokens=5, temperature=0)
        assert kept - (256 if kept > 2900 else len(TOKENS) // 4) <= reply.reused_tokens <= kept + 2
        assert reply.tokens == load().generate(prompt, max_tokens=5, temperature=0).tokens


@pytest.mark.parametrize(("shared", "own"), [(240, 40), (100, 2500)])
def test_a_shared_start_is_not_read_a_third_time(load, shared, own):
    model = load()
    replies = [model.generate(TOKENS[:shared] + [turn] * own, max_tokens=2, temperature=0) for turn in (3, 4, 5, 6)]
    assert [reply.reused_tokens for reply in replies[2:]] == [shared, shared]


def test_a_chat_goes_back_only_to_the_end_of_its_last_prompt(load):
    model, messages, last_prompt = load(), [], 0
    for turn in range(12):
        messages.append({"role": "user", "content": f"question {turn} " * 9})
        reply = model.chat(messages, max_tokens=150, temperature=0)
        assert reply.reused_tokens >= last_prompt - 8
        last_prompt = reply.prompt_tokens
        messages.append({"role": "assistant", "content": "without the reasoning"})
    assert reply.tokens == load().chat(messages[:-1], max_tokens=150, temperature=0).tokens
