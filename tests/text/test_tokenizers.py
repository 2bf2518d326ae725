import io
import json
import unicodedata

import gguf
import pytest
import sentencepiece
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

import planish as package
from support import small_tokenizers as small

SIZE = 1000
TEXTS = ["", " ", *small.AWKWARD, *small.random_texts(1, 300)]
WITH_SPECIALS = ["<s>a</s> b <s> <s>", "a <tool> b<tool>", "<s", " </s>\n"]


def converted(planish, folder):
    """By way of GGUF, whose keys must lose nothing."""
    planish("convert", folder, "model.gguf")
    return package.load_language_model(planish.folder / "model.gguf")


@pytest.mark.parametrize("name", [*small.BYTE_LEVEL, "prepend", "metaspace", "replace"])
def test_tokenizer_json(planish, make_folder, name):
    oracle = (small.byte_level if name in small.BYTE_LEVEL else small.marked_spaces)(name, SIZE)
    model = converted(planish, make_folder({"tokenizer.json": oracle.to_str()}, SIZE))
    if name in small.BYTE_LEVEL:
        assert gguf.GGUFReader(planish.folder / "model.gguf").fields["tokenizer.ggml.pre"].contents() == name
    for text in TEXTS + WITH_SPECIALS:
        assert model.tokenize(text) == oracle.encode(text).ids, ascii(text)
    for text in TEXTS:
        kept = unicodedata.normalize("NFC", text) if name in small.COMPOSING else text
        assert model.detokenize(model.tokenize(text)) == (kept.removeprefix(" ") if name == "metaspace" else kept)


def precompiled():
    """SentencePiece's usual normaliser, which is field 2 of the specification that it serialises."""
    serialised = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec()
    start = serialised.index(b"\x12")
    size = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(serialised[start + 1 : start + 4]))
    return normalizers.Precompiled(serialised[start + 4 :][:size])


STEPS = {
    "lowercase": normalizers.Lowercase,
    "accents": lambda: normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()]),
    "nmt": normalizers.Nmt,
    "bert": normalizers.BertNormalizer,
    "precompiled": precompiled,
    "words": pre_tokenizers.Whitespace,
    "spaces": pre_tokenizers.WhitespaceSplit,
    "bert-words": pre_tokenizers.BertPreTokenizer,
    "delimiter": lambda: pre_tokenizers.CharDelimiterSplit("e"),
    "length": lambda: pre_tokenizers.FixedLength(3),
}


@pytest.mark.parametrize("name", STEPS)
def test_other_steps(planish, make_folder, name):
    oracle, step = small.byte_level("gpt-2", SIZE), STEPS[name]()
    if isinstance(step, normalizers.Normalizer):
        oracle.normalizer = step
    else:
        oracle.pre_tokenizer = pre_tokenizers.Sequence([step, small.as_bytes(False)])
    codes = [*range(0x250), *range(0x2000, 0x2065), *range(0xFF01, 0xFFA0), 0x1680, 0x2581, 0xE000, 0xFEFF, 0xFFFD]
    text = "".join([*TEXTS, *map(chr, codes), "\u039f\u03a3 \u0915\u093f \uff45\u0301 \uff76\uff9e\r\n\U000e0fff"])
    (planish.folder / "text").write_bytes(text.encode())
    folder = make_folder({"tokenizer.json": oracle.to_str()}, SIZE)
    assert planish.json("tokenize", folder, "-f", "text")["ids"] == oracle.encode(text).ids


def test_rules_that_llama_cpp_lacks_get_no_name_of_its(planish, make_folder):
    oracle = small.byte_level("llama-bpe", SIZE)
    oracle.pre_tokenizer = pre_tokenizers.Sequence(
        [small.split(small.LLAMA3.replace("1,3", "1,2")), small.as_bytes(False)]
    )
    planish("convert", make_folder({"tokenizer.json": oracle.to_str()}, SIZE), "model.gguf")
    assert gguf.GGUFReader(planish.folder / "model.gguf").fields["tokenizer.ggml.pre"].contents() == "planish"


def test_sentencepiece_model(planish, make_folder):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(small.CORPUS),
        model_writer=file,
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        character_coverage=0.9801,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    oracle = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    model = converted(planish, make_folder({"tokenizer.model": file.getvalue()}, SIZE))
    for text in TEXTS:
        assert model.tokenize(text) == oracle.encode(text), ascii(text)
        assert model.detokenize(oracle.encode(text)) == text


def test_the_command_reads_a_file_with_a_byte_order_mark(planish, make_folder):
    oracle = small.byte_level("gpt-2", SIZE)
    text = "\r\n".join(small.AWKWARD)
    (planish.folder / "text").write_bytes(text.encode("utf-8-sig"))
    folder = make_folder({"tokenizer.json": oracle.to_str()}, SIZE)
    assert planish.json("tokenize", folder, "-f", "text")["ids"] == oracle.encode(text).ids
    (planish.folder / "text").write_bytes("caf\u00e9".encode("latin-1"))
    assert "not UTF-8" in planish.error("tokenize", folder, "-f", "text")


def test_unknown_rules_are_refused(planish, make_folder, chat_files, chat_folder):
    tokenizer = json.loads(chat_files["tokenizer.json"]) | {"pre_tokenizer": {"type": "UnicodeScripts"}}
    folder = make_folder({"tokenizer.json": json.dumps(tokenizer)})
    assert "unknown pre-tokenizer" in planish.error("generate", folder, "-p", "a")
    planish("convert", chat_folder, "model.gguf")
    content = (planish.folder / "model.gguf").read_bytes()
    (planish.folder / "rules.gguf").write_bytes(content.replace(b"gpt-2", b"gpt-9"))
    assert "unknown pre-tokenizer 'gpt-9'" in planish.error("generate", "rules.gguf", "-p", "a")
    (planish.folder / "kind.gguf").write_bytes(content.replace(b"llama", b"mamba"))
    assert "unknown architecture 'mamba'" in planish.error("generate", "kind.gguf", "-p", "a")


def test_a_huge_number_for_a_token_is_refused(planish, make_folder):
    folder = make_folder({"tokenizer.json": json.dumps({"model": {"vocab": {"a": 1e30}, "merges": []}})})
    assert "does not fit 64 bits" in planish.error("tokenize", folder, "-p", "a")


def test_added_tokens_and_split_survive_a_library(planish, make_folder):
    oracle = small.marked_spaces("prepend", SIZE)
    oracle.add_tokens([AddedToken("<|turn|>", normalized=True), AddedToken("He", single_word=True, normalized=False)])
    whole = json.loads(oracle.to_str())
    whole["pre_tokenizer"] = {"type": "Metaspace", "replacement": "\u2581"}
    whole["decoder"] = whole["pre_tokenizer"]
    oracle = Tokenizer.from_str(json.dumps(whole))
    planish("convert", make_folder({"tokenizer.json": json.dumps(whole)}, SIZE + 2), "model.gguf")
    planish("compile", "model.gguf", "-o", "model.so")
    model = package.load_language_model(planish.folder / "model.so")
    for text in ["<|turn|>hi", "a<|turn|> <|turn|>", "He Hello", *TEXTS]:
        ids = oracle.encode(text).ids
        assert model.tokenize(text) == ids, ascii(text)
        assert model.detokenize(ids) == oracle.decode(ids, skip_special_tokens=False), ascii(text)


def test_sentencepiece_follows_its_normaliser_or_refuses_it(planish, make_folder):
    def trained(**options):
        file = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(small.AWKWARD), model_writer=file, model_type="bpe", vocab_size=200, **options
        )
        return file.getvalue()

    file = trained(normalization_rule_name="identity", user_defined_symbols=["<sep>"], minloglevel=2)
    text = "  two   a<sep>b <sep> \u0416\u0416\u0416 "
    expected = sentencepiece.SentencePieceProcessor(model_proto=file).encode(text)
    assert planish.json("tokenize", make_folder({"tokenizer.model": file}), f"--prompt={text}")["ids"] == expected
    folder = make_folder({"tokenizer.model": trained(minloglevel=2)})
    assert "precompiled_charsmap" in planish.error("tokenize", folder, "-p", "a")


def test_a_tokenizer_that_is_too_large_for_its_model_is_refused(planish, make_folder):
    folder = make_folder({"tokenizer.json": small.byte_level("gpt-2", SIZE).to_str()})
    assert "rows for 320" in planish.error("tokenize", folder, "-p", "a")
