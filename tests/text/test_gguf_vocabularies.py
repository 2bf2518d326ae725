"""The keys "tokenizer." and "general.sampling." as other converters write them, with what llama.cpp makes of them."""

import gguf
import pytest
from gguf import TokenType

import planish as package
from support import small_models as small
from support.chats import ALPHABET, byte_vocabulary, write_gguf

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = ["\u2581", "a", "b", "c", "bc", "ab"]
PROMPT = [1, 5, 6]


def vocabulary(pieces):
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", *BYTES, *pieces],
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, *[1] * len(pieces)],
    }


@pytest.mark.parametrize(
    ("scores", "expected"), [([0.0] * 6, ["a", "bc"]), ([-1000.0] * 6, ["a", "bc"]), ([0.0] * 5 + [1.0], ["ab", "c"])]
)
def test_merges_stand_in_for_scores_that_say_nothing(planish, scores, expected):
    keys = {"tokenizer.ggml.scores": [0.0] * 259 + scores, "tokenizer.ggml.merges": ["b c", "a b"]}
    path = write_gguf(planish.folder / "v.gguf", vocabulary(PIECES) | keys)
    assert planish.json("tokenize", path, "-p", "abc")["pieces"] == [" ", *expected]


@pytest.mark.parametrize("key", ["tokenizer.ggml.novelty", "tokenizer.ggml.normalizer.lowercase"])
def test_a_key_that_is_not_followed_is_refused(planish, key):
    path = write_gguf(planish.folder / "v.gguf", vocabulary(PIECES) | {key: True})
    assert key in planish.error("tokenize", path, "-p", "a")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gpt-2", ["hi", " 1", "2"]), ("deepseek-coder", ["hi", " ", "1", "2"]), ("deepseek-llm", ["hi", " ", "12"])],
)
def test_a_name_says_how_words_are_cut(planish, name, expected):
    keys = byte_vocabulary("-") | {"tokenizer.ggml.pre": name, "tokenizer.ggml.merges": ["h i", "\u0120 1", "1 2"]}
    keys["tokenizer.ggml.tokens"] += ["\u01201", "12"]
    keys["tokenizer.ggml.token_type"] += [1, 1]
    assert planish.json("tokenize", write_gguf(planish.folder / "v.gguf", keys), "-p", "hi 12")["pieces"] == expected


def test_a_key_turns_nfc_on(planish):
    for keys, expected in [({}, "e\u0301"), ({"tokenizer.ggml.normalizer.nfc": True}, "\u00e9")]:
        file = write_gguf(planish.folder / "v.gguf", byte_vocabulary("-") | {"tokenizer.ggml.pre": "qwen35"} | keys)
        assert planish.json("tokenize", file, "-p", "e\u0301")["text"] == expected


def test_the_default_pre_tokenizer_serves_only_tokens_that_fit_it(planish):
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": [*ALPHABET, "hi"],
        "tokenizer.ggml.merges": ["h i"],
    }
    assert planish.json("tokenize", write_gguf(planish.folder / "v.gguf", keys), "-p", "hi")["pieces"] == ["hi"]
    keys["tokenizer.ggml.tokens"] += [f".{letter}" for letter in "abcdefghijklmnop"]
    assert "names no pre-tokenizer" in planish.error(
        "tokenize", write_gguf(planish.folder / "v.gguf", keys), "-p", "hi"
    )


def test_characters_merge_by_rank_and_line_feeds_apart(planish):
    keys = vocabulary([*PIECES, "\n", "\n\n", "c\n"]) | {"tokenizer.ggml.model": "gemma4"}
    keys |= {"tokenizer.ggml.merges": ["c \n", "b c", "a b"], "tokenizer.ggml.scores": [0.0] * 264 + [1.0] * 4}
    found = planish.json("tokenize", write_gguf(planish.folder / "v.gguf", keys), "-p", "abc\n\n \u00e9")
    assert found["pieces"][:4] == ["a", "bc", "\n\n", " "]
    assert (found["ids"][4:], found["text"]) == ([3 + 0xC3, 3 + 0xA9], "abc\n\n \u00e9")


@pytest.fixture
def make_model(planish, make_folder):
    """A model whose every token is called normal, with spellings for some."""
    planish("convert", make_folder({}), "bare.gguf")
    bare = gguf.GGUFReader(planish.folder / "bare.gguf")
    sizes = {name: field.contents() for name, field in bare.fields.items() if name.startswith("llama.")}

    def make(keys, spellings=None):
        tokens = [(spellings or {}).get(token, f"t{token}") for token in range(small.VOCABULARY)]
        table = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens}
        table |= {"tokenizer.ggml.token_type": [int(TokenType.NORMAL)] * len(tokens)}
        return package.load_language_model(write_gguf(planish.folder / "m.gguf", sizes | table | keys, bare.tensors))

    return make


def test_a_reply_ends_where_llama_cpp_ends_it(make_model):
    plain = make_model({})
    prompts = {int(plain.logits([token]).argmax()): [token] for token in range(3, 100)}
    ends = ["<eos>", "</s>", "<|im_end|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<EOT>"]
    others = ["<|fim_prefix|>", "<|im_start|>"]
    spellings = dict(zip(prompts, ends + others, strict=False))
    model = make_model({"tokenizer.ggml.eos_token_id": min(set(range(3, 200)) - set(prompts))}, spellings)
    reasons = [model.generate(prompts[token], temperature=0, max_tokens=1).finish_reason for token in spellings]
    assert reasons == ["end"] * len(ends) + ["length"] * len(others)
    assert [model.tokenize(spelling) for spelling in ends] == [[token] for token in spellings][: len(ends)]


def test_sampling_keys_are_the_defaults(make_model):
    plain = make_model({})
    best = int(plain.logits(PROMPT).argmax())
    options = {"temperature": 1.7, "top_k": 9, "top_p": 0.9, "min_p": 0.1, "repeat_penalty": 1.3, "repeat_window": 4}
    names = ["temp", "top_k", "top_p", "min_p", "penalty_repeat", "penalty_last_n"]
    keys = {f"general.sampling.{name}": value for name, value in zip(names, options.values(), strict=True)}
    model = make_model(keys)
    call = {"max_tokens": 40, "seed": 1}
    assert model.generate(PROMPT, **call).tokens == plain.generate(PROMPT, **call, **options).tokens
    assert model.generate(PROMPT, **call).tokens != plain.generate(PROMPT, **call).tokens

    model = make_model({"tokenizer.ggml.suppress_tokens": [best, 9999], "general.sampling.mirostat": 2})
    assert model.generate(PROMPT, temperature=0, max_tokens=1).tokens == [plain.logits(PROMPT).argsort()[-2]]
    with pytest.raises(package.Error, match=r"general\.sampling\.mirostat = 2"):
        model.generate(PROMPT)
