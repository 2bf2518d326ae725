"""One field of a tokenizer.json is changed, added or removed. We then agree with `tokenizers`, or refuse it by name.

PLANISH_SEEDS=5000 tries more, and PLANISH_SEED=N replays one.
"""

import copy
import functools
import json
import os
import random
import subprocess

import pytest
from tokenizers import Tokenizer, decoders, processors

from support import small_tokenizers as small

SIZE, ROWS = 600, 640
MARK = "\u2581"
SEED = os.environ.get("PLANISH_SEED")
SEEDS = [int(SEED)] if SEED else range(int(os.environ.get("PLANISH_SEEDS", "120")))
STYLES = [*small.BYTE_LEVEL, "prepend", "metaspace", "replace"]
ADDED = ["<|turn|>", "he", "  ", "\n\n", " x", "caf\u00e9", "\u4f60", "<s> ", "Hello"]
PARTS = [*small.SPECIALS, *ADDED, "<tool>", " ", " ", "\t", MARK, "a", "_", "7", "\u180e", "\ufb01", "\U0001f9ff", "<s"]
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]

METASPACE = {"type": "Metaspace", "replacement": MARK}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
STEPS = {
    "normalizer": [
        *({"type": name} for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]),
        *({"type": "Prepend", "prepend": text} for text in [MARK, " ", "a"]),
        *({"type": "Strip", "strip_left": left, "strip_right": not left} for left in [False, True]),
        *({"type": "Replace", "pattern": {"String": "\t"}, "content": text} for text in ["", "  ", MARK]),
        *({"type": "Replace", "pattern": {"Regex": text}, "content": " "} for text in [" {2,}", r"\s+"]),
    ],
    "pre_tokenizer": [
        *({"type": name} for name in ["Whitespace", "WhitespaceSplit", "BertPreTokenizer", "Punctuation"]),
        *({"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS),
        *({"type": "Digits", "individual_digits": flag} for flag in [False, True]),
        *(
            {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
            for pattern in [{"String": " "}, {"String": MARK}, {"Regex": r"\p{N}"}]
            for behavior in BEHAVIORS
            for invert in [False, True]
        ),
        *(METASPACE | {"prepend_scheme": scheme} for scheme in ["always", "first", "never"] * 3),
        *[BYTE_LEVEL] * 3,
    ],
    "decoder": [
        *({"type": name} for name in ["Fuse", "ByteFallback"]),
        *({"type": "Strip", "content": " ", "start": start, "stop": 0} for start in [1, 2]),
        *({"type": "Replace", "pattern": {"String": text}, "content": "_"} for text in [MARK, "ll"]),
        {"type": "BPEDecoder", "suffix": "o"},
        METASPACE,
        BYTE_LEVEL,
    ],
    "post_processor": [BYTE_LEVEL, {"type": "BertProcessing", "sep": ["</s>", 2], "cls": ["<s>", 1]}],
}
LISTS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "decoder": "decoders"}
LISTS |= {"post_processor": "processors"}
VALUES = {
    "behavior": BEHAVIORS,
    "prepend_scheme": ["always", "first", "never"],
    "dropout": [0.0, 0.5],
    "unk_token": [None, "<unk>", "a"],
    "continuing_subword_prefix": ["", "##"],
    "end_of_word_suffix": ["", "</w>"],
    "replacement": ["_", " "],
    "prepend": ["", " ", MARK * 2],
    "content": ["", "_", "a"],
    "String": ["a", "  "],
    "Regex": [r"\p{N}+", r"\w+", "[0-9][0-9][0-9]"],
    "start": [0, 2],
    "stop": [1],
    "id": [3, SIZE + 20],
    "version": ["2.0"],
}


@functools.cache
def published(style):
    """With the decoder, the post-processor and the kinds of added token that such models have."""
    if style in small.BYTE_LEVEL:
        tokenizer = small.byte_level(style, SIZE)
    else:
        tokenizer = small.marked_spaces(style, SIZE)
        strip = [] if style == "replace" else [decoders.Strip(" ", 1)]
        steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
        tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_tokens(["<|turn|>"])
    return tokenizer.to_str()


def objects_in(value):
    """All that have fields to change, the tables of tokens aside."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key not in ("vocab", "merges", "special_tokens", "pair")]
    for inner in value if isinstance(value, list) else []:
        yield from objects_in(inner)


# Each mutation returns words, one of which a refusal must have.


def change_field(whole, generator):
    fields = [(owner, key) for owner in objects_in(whole) for key in owner]
    owner, key = generator.choice([(o, k) for o, k in fields if isinstance(o[k], bool) or k in VALUES])
    owner[key] = not owner[key] if isinstance(owner[key], bool) else generator.choice(VALUES[key])
    return [key]


def remove_field(whole, generator):
    owner, key = generator.choice([(owner, key) for owner in objects_in(whole) for key in owner])
    del owner[key]
    return [key]


def add_field(whole, generator):
    generator.choice(list(objects_in(whole)))["novelty"] = True
    return ["novelty"]


def change_steps(whole, generator):
    stage = generator.choice([*LISTS, "normalizer", "pre_tokenizer"])
    steps = (whole[stage] or {LISTS[stage]: []}).get(LISTS[stage], [whole[stage]])
    if steps and generator.random() < 0.4:
        del steps[generator.randrange(len(steps))]
    if generator.random() < 0.8:
        steps.insert(generator.randint(0, len(steps)), copy.deepcopy(generator.choice(STEPS[stage])))
    whole[stage] = {"type": "Sequence", LISTS[stage]: steps}
    # A new normaliser can also be at odds with where a Metaspace puts its first mark.
    return [stage, "prepend_scheme"]


def add_token(whole, generator):
    flags = {flag: generator.random() < 0.4 for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"]}
    content = generator.choice(ADDED)
    whole["added_tokens"] = [token for token in whole["added_tokens"] if token["content"] != content]
    whole["added_tokens"].append({"id": SIZE + 9, "content": content, **flags})
    return ["added_tokens"]


def change_merges(whole, generator):
    merges = whole["model"]["merges"]
    chosen = generator.sample(merges, 40)
    kept = [merge for merge in merges if merge not in chosen]
    whole["model"]["merges"] = generator.choice([kept, chosen + kept, merges + chosen, list(map(" ".join, merges))])
    return ["merges"]


def texts_for(generator):
    words = [*PARTS, *small.random_texts(generator.random(), 4)]
    mixed = ["".join(generator.choices(words, k=count)) for count in (3, 200)]
    return [generator.choice(PARTS) + " ".join(small.AWKWARD), *mixed]


@pytest.fixture(scope="module")
def folder(make_folder):
    return make_folder({}, ROWS)


@pytest.mark.parametrize("seed", SEEDS)
def test_we_agree_or_refuse_by_name(planish_binary, folder, seed):
    generator = random.Random(seed)
    style = STYLES[seed % len(STYLES)]
    whole = json.loads(published(style))
    mutate = generator.choice([change_field, change_steps, add_token] * 3 + [remove_field, add_field, change_merges])
    names = mutate(whole, generator)
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    replay = f"replay with PLANISH_SEED={seed}: {style}, {mutate.__name__}, {names[0]}"
    for text in texts_for(generator):
        command = [planish_binary, "tokenize", folder, "--json", f"--prompt={text}"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=600)
        if run.returncode != 0:
            assert run.returncode == 1, replay
            assert "internal error" not in run.stderr, replay
            assert any(name in run.stderr for name in names) or oracle_for(whole, text) is None, (replay, run.stderr)
            # Tokens and merges never need anything that is not built.
            assert mutate not in (add_token, change_merges), (replay, run.stderr)
            return
        assert mutate is not add_field, replay
        if (expected := oracle_for(whole, text)) is None:
            continue
        ours, (ids, decoded) = json.loads(run.stdout), expected
        assert ours["ids"] == ids, (replay, ascii(text))
        # The package puts spaces between tokens if there is no decoder, and has its own way with broken characters.
        if whole.get("decoder") and "\ufffd" not in decoded:
            assert ours["text"] == decoded, (replay, ascii(text))


def oracle_for(whole, text):
    """The ids and their text, or None if the package itself fails."""
    try:
        oracle = Tokenizer.from_str(json.dumps(whole))
        ids = oracle.encode(text, add_special_tokens=False).ids
        return ids, oracle.decode(ids, skip_special_tokens=False)
    except BaseException as error:
        if type(error).__name__ not in ("Exception", "PanicException"):
            raise
        return None


@pytest.mark.parametrize("style", STYLES)
def test_no_published_style_is_refused(planish, folder, style):
    (folder / "tokenizer.json").write_text(published(style))
    text = "".join(PARTS + small.AWKWARD)
    ours = planish.json("tokenize", folder, f"--prompt={text}")
    assert (ours["ids"], ours["text"]) == oracle_for(json.loads(published(style)), text)
