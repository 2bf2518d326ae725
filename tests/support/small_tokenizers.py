"""Tokenizers with the rules of real models, trained in a moment by the libraries that made those."""

import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

AWKWARD = [
    "Hello, world! It's 12345 o'clock; they'LL say we've DON'T.",
    "  two leading,   three inside and two trailing  ",
    "def f(x):\n\tif x<=3.14:\n        return [x**2, '\\n']  # ok\r\n\r\n\n",
    "\U0001f600 \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5\u2764\ufe0f",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u3053\u3093\u306b\u3061\u306f \uc548\ub155 "
    "\u043c\u0438\u0440 \u0645\u0631\u062d\u0628\u0627",
    "cafe\u0301 caf\u00e9 \u00bd\u00b2 \u0663\u0664 a\u00a0b\u3000c\u2028d\u0085e\x1f\x7f",
    "camelCaseHTTPServer a/b//c\n/ 1,000,000.50$ ((x))...!?",
]
SPECIALS = ["<unk>", "<s>", "</s>"]

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)

# These are spelt as in their models' files, which is seldom as Planish spells them.
WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
)
GPT4O = WORDS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = GPT4O.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
POSSESSIVE = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def random_texts(seed, count):
    generator = random.Random(seed)
    whole = " ".join(AWKWARD)
    starts = [[generator.randrange(len(whole)) for _ in range(12)] for _ in range(count)]
    return ["".join(whole[start : start + generator.randint(1, 6)] for start in each) for each in starts]


CORPUS = AWKWARD * 5 + random_texts(0, 200)


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def as_bytes(use_regex):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


BYTE_LEVEL = {
    "gpt-2": [as_bytes(True)],
    "olmo": [as_bytes(True)],
    "smollm": [pre_tokenizers.Digits(True), as_bytes(True)],
    "llama-bpe": [split(LLAMA3), as_bytes(False)],
    "qwen2": [split(LLAMA3.replace("{1,3}", "")), as_bytes(False)],
    "qwen35": [split(QWEN35), as_bytes(False)],
    "dbrx": [pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True), as_bytes(False)],
    "gpt-4o": [split(GPT4O), as_bytes(False)],
    "tekken": [split(TEKKEN), as_bytes(False)],
    "stablelm2": [split(POSSESSIVE), as_bytes(False)],
    "deepseek-v3": [*map(split, DEEPSEEK3), as_bytes(False)],
    "falcon": [pre_tokenizers.Punctuation("contiguous"), as_bytes(True), pre_tokenizers.Digits(), split("[0-9]" * 3)],
    "bloom": [split(" ?[^(\\s|[.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c])]+"), as_bytes(False)],
}
COMPOSING = ("olmo", "qwen2", "qwen35")


def byte_level(name, size):
    tokenizer = Tokenizer(models.BPE(ignore_merges=name in ("llama-bpe", "gpt-4o", "tekken")))
    if name in COMPOSING:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    # Trained without the rules, tokens span the places where they cut, so a wrong cut shows.
    tokenizer.pre_tokenizer = as_bytes(False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size - 1, special_tokens=SPECIALS, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(BYTE_LEVEL[name])
    tokenizer.add_tokens([AddedToken("<tool>", lstrip=True, rstrip=True, normalized=False)])
    return tokenizer


def marked_spaces(name, size):
    """SentencePiece as tokenizer.json has it, in the ways of Llama 2, of later conversions and of Gemma."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    trained.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=size, special_tokens=reserved, limit_alphabet=50)
    )
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIALS)
    if name == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        prepend = [normalizers.Prepend("\u2581")] if name == "prepend" else []
        tokenizer.normalizer = normalizers.Sequence([*prepend, normalizers.Replace(" ", "\u2581")])
    return tokenizer
