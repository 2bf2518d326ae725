"""A tokenizer.json's regular expressions against Oniguruma, which the tokenizers package runs them with.

PLANISH_SEEDS=5000 tries more, and PLANISH_SEED=N replays one.
"""

import json
import os
import random
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from support import small_tokenizers as small

SIZE = 600
SEED = os.environ.get("PLANISH_SEED")
SEEDS = [int(SEED)] if SEED else range(int(os.environ.get("PLANISH_SEEDS", "60")))
TEXT = "".join([*small.AWKWARD, *small.random_texts(4, 20), "aab{1,]^\u017f\u212a\u180e\u3001\u30fc\u01c5_\n"])

PROPERTIES = ["L", "^N", "Lu", "Ll", "M", "P", "S", "Han", "Hiragana", "Katakana", "Latin", "letter"]
PROPERTIES += ["Alpha", "Alnum", "Punct", "Word", "Upper", "Space"]
SETS = [*(f"\\{letter}" for letter in "sSdDwWhH"), r"\P{L}", *(rf"\p{{{name}}}" for name in PROPERTIES)]
POSIX = [f"[:{name}:]" for name in ("alpha", "^digit", "alnum", "upper", "lower", "space", "blank", "punct", "word")]
CHARACTERS = [*"aeostk1 ',\u00e9\u4f60\n", r"\n", r"\r", r"\t", r"\.", r"\x20", r"\u00bd", r"\x{1f600}", r"\-", r"\["]
ANCHORS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", r"(?<=\d)", r"(?<![a-z])", r"(?<=a|, )"]
QUANTIFIERS = ["?", "*", "+", "??", "*?", "+?", "?+", "*+", "++", "{2}", "{1,3}", "{,2}", "{2,}"]
QUANTIFIERS += ["{1,2}?", "{2}+", "{2}?"]


def random_class(generator, depth=0):
    def item():
        if depth < 2 and generator.random() < 0.15:
            return random_class(generator, depth + 1)
        return generator.choice([*SETS, *POSIX, *CHARACTERS, "a-z", "A-Z", "0-9", "\u4e00-\u9fa5", "(|)"])

    parts = ["".join(item() for _ in range(generator.randint(1, 3))) for _ in range(generator.choice([1, 1, 1, 2]))]
    return f"[{generator.choice(['', '', '^'])}{'&&'.join(parts)}]"


def random_expression(generator, depth=0):
    def part():
        roll = generator.random()
        if roll < 0.1:
            return generator.choice(ANCHORS)
        if roll < 0.15:
            return generator.choice(["(?i:'s|k|[a-e]+)", "(?m:.)", r"\R", "{a", "]"])
        if roll < 0.3 and depth < 2:
            opener = generator.choice(["(", "(?:", "(?>", "(?=", "(?!", "(?<name>", "(?m)("])
            # A group that is repeated starts with a character, as the engines differ on loops that match nothing.
            if opener in ("(", "(?:") and generator.random() < 0.5:
                return rf"{opener}\S(?:{random_expression(generator, 2)})){generator.choice(['?', '{1,2}'])}"
            return f"{opener}{random_expression(generator, depth + 1)})"
        atom = generator.choice([".", *CHARACTERS, *SETS]) if roll < 0.7 else random_class(generator)
        return atom + (generator.choice(QUANTIFIERS) if generator.random() < 0.6 else "")

    return "|".join("".join(part() for _ in range(generator.randint(1, 3))) for _ in range(generator.randint(1, 3)))


@pytest.fixture(scope="module")
def base():
    return small.byte_level("gpt-2", SIZE).to_str()


@pytest.fixture
def tokenize(planish, make_folder):
    folder = make_folder({}, SIZE)

    def run(whole, text, call=planish.json):
        (folder / "tokenizer.json").write_text(whole)
        (planish.folder / "text").write_bytes(text.encode())
        return call("tokenize", folder, "-f", "text")

    return run


def splitting(base, expression):
    whole = json.loads(base)
    split = {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}
    whole["pre_tokenizer"]["pretokenizers"].insert(0, split)
    return json.dumps(whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_expression_splits_and_replaces_alike(tokenize, base, seed):
    generator = random.Random(seed)
    expression = random_expression(generator)
    oracle = Tokenizer.from_str(base)
    behavior = generator.choice(["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
    split = pre_tokenizers.Split(Regex(expression), behavior, invert=generator.random() < 0.3)
    oracle.pre_tokenizer = pre_tokenizers.Sequence([split, small.as_bytes(False)])
    assert tokenize(oracle.to_str(), TEXT)["ids"] == oracle.encode(TEXT).ids, (seed, expression, behavior)
    oracle = Tokenizer.from_str(base)
    oracle.normalizer = normalizers.Replace(Regex(expression), "#")
    assert tokenize(oracle.to_str(), TEXT)["text"] == oracle.normalizer.normalize_str(TEXT), (seed, expression)


@pytest.mark.parametrize(
    "expression", [r"\w", r"[\w]", r"\s|\d|\h", r"\p{Han}", "[[:punct:]]", r"\p{Alnum}", "(?i)[a-z]"]
)
def test_a_class_has_the_same_characters(tokenize, base, expression):
    # The two engines may know different versions of Unicode, so these are characters that both have long known.
    codes = [*range(1, 0x300), *range(0x370, 0xC00), *range(0x2000, 0x3400, 3), 0x180E, 0x200C, 0x212A]
    text = "".join(chr(code) for code in codes if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn")
    oracle = Tokenizer.from_str(base)
    oracle.normalizer = normalizers.Replace(Regex(expression), "#")
    assert tokenize(oracle.to_str(), text)["text"] == oracle.normalizer.normalize_str(text)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (r"(a)\1", r"the escape \1"),
        (r"\X", r"the escape \X"),
        ("(?x) a", "the option 'x'"),
        (r"\p{InCyrillic}", "the property 'InCyrillic'"),
        ("(?i)ss", "ligature"),
        ("(a", "never closed"),
        ("(?<=a+)b", "lookbehind"),
        ("(" * 1000 + ")" * 1000, "too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_followed_is_refused_by_name(planish, tokenize, base, expression, cause):
    assert cause in tokenize(splitting(base, expression), "a", planish.error)


@pytest.mark.parametrize("expression", [r"(a+)+\d", r"(?=a*+\d)|a"], ids=["exponential", "quadratic"])
def test_work_is_bounded(planish, tokenize, base, expression):
    text = "a" * 100_000
    assert "too much work" in tokenize(splitting(base, expression), text, planish.error)


def test_long_runs_are_no_fault(tokenize, base):
    expression = r"\d{1,3}(?=(?:\d{3})*\b)|" + small.LLAMA3
    text = "7" * 3000 + " " * 50_000 + "a" * 50_000 + "\n" * 50_000
    whole = splitting(base, expression)
    assert tokenize(whole, text)["ids"] == Tokenizer.from_str(whole).encode(text).ids
