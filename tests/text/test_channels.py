"""Replies that hold both reasoning and an answer, from a model whose weights make it follow a script."""

import json
import subprocess

import gguf
import numpy as np
import pytest

import planish as package
from support import c_programs
from support import small_models as small
from support.chats import ALPHABET, byte_vocabulary, write_gguf

HARMONY = (
    "{% for each in messages %}<|start|>{{ each.role }}{{ '<|channel|>final' if each.role == 'assistant' }}"
    "<|message|>{{ each.content }}<|end|>{% endfor %}<|start|>assistant"
)
TURNS = "{% for each in messages %}<|turn>{{ each.content }}<turn|>{% endfor %}<|turn>"
MARKERS = ["<|start|>", "<|channel|>", "<|message|>", "<|turn>", "<|channel>", "<channel|>", "[THINK]"]
# These are not in MARKERS, since of two tokens with one spelling only the last is known to end a reply.
ENDS = ["<|end|>", "<|call|>", "<|return|>", "<turn|>"]
ANALYSIS = ["<|channel|>", "analysis", "<|message|>", "Let me", " see.", "<|end|>", "<|start|>", "assistant"]
FINAL = ["<|channel|>", "final", "<|message|>", "It is", " 4.", "<|return|>"]
PREAMBLE = ["<|channel|>", "comment", "ary", "<|message|>", "Adding.", "<|end|>", "<|start|>", "assistant"]
CALL = ["<|channel|>", "commentary", " to=functions.add ", "<|constrain|>", "json", "<|message|>", "{}", "<|call|>"]
QUESTION = [{"role": "user", "content": "2+2?"}]

READ_REASONING = r"""
#include <planish/text.h>
#include <stdio.h>
static int show(void* user, const char* piece, size_t length) { return fwrite(piece, 1, length, user) != length; }
int main(int count, char** arguments) {
  planish_text_model* model;
  planish_text_message message = {"user", "2+2?"};
  if (count != 2 || planish_text_open(arguments[1], NULL, 1, &model)) return 1;
  if (planish_text_chat(model, &message, 1, NULL, show, stdout)) return 1;
  printf("|%s", planish_text_reasoning(model));
  planish_text_close(model);
}
"""


@pytest.fixture
def scripted(planish):
    """A GGUF file whose model answers any prompt with `script`.

    Each step is a token of its own, even if its spelling repeats, and its embedding picks the next. Layers add nothing.
    """

    def make(template, script, keys=None):
        controls = [*MARKERS, *ENDS]
        steps = range(len(controls), len(controls) + len(script))
        config, weights, _ = small.recorded("llama")
        weights = {name: np.full_like(value, "norm" in name) for name, value in weights.items()}
        weights["model.embed_tokens.weight"][:, 0] = 1
        for step, token in enumerate(steps):
            weights["lm_head.weight"][token, step] = 10
            weights["model.embed_tokens.weight"][token] = np.eye(small.WIDTH)[step + 1]
        planish("convert", small.write_folder(planish.folder / "bare", config, weights), "bare.gguf")
        bare = gguf.GGUFReader(planish.folder / "bare.gguf")
        sizes = {name: field.contents() for name, field in bare.fields.items() if name.startswith("llama.")}
        tokens = [*controls, *(piece.replace(" ", "\u0120").replace("\n", "\u010a") for piece in script), *ALPHABET]
        tokens += [f"t{token}" for token in range(len(tokens), small.VOCABULARY)]
        kinds = [3 if len(token) > 2 and token[0] in "<[" else 1 for token in tokens]
        table = byte_vocabulary(template) | {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds}
        return write_gguf(planish.folder / "model.gguf", sizes | table | (keys or {}), bare.tensors)

    return make


@pytest.mark.parametrize(
    ("template", "script", "reasoning", "text"),
    [
        (HARMONY, ANALYSIS + FINAL, "Let me see.", "It is 4."),
        (HARMONY, ANALYSIS + PREAMBLE + CALL, "Let me see.", "Adding.\n\nto=functions.add {}"),
        (HARMONY, [" No", " header", "<|return|>"], "", "No header"),
        (TURNS, ["<|channel>", "thought", "\nHm", "<channel|>", "Four", "<turn|>"], "Hm", "Four"),
        (TURNS + "<|channel>thought\n<channel|>", ["Four", "<turn|>"], "", "Four"),
        (TURNS + "[THINK]", ["Hm", "[/THINK]", "Four", "<turn|>"], "Hm", "Four"),
    ],
    ids=["harmony", "call", "no-header", "named", "closed-by-template", "opened-by-template"],
)
def test_the_answer_and_the_reasoning_are_apart(scripted, template, script, reasoning, text):
    model = package.load_language_model(scripted(template, script))
    reply = model.chat(QUESTION, max_tokens=50)
    assert (reply.reasoning, reply.text, reply.finish_reason) == (reasoning, text, "end")
    assert len(reply.tokens) == len(script) - 1
    assert "".join(model.stream(QUESTION)) == text


def test_harmony_from_the_command_and_from_c(planish, scripted):
    # Some files name the end of a message as the end of a turn.
    file = scripted(HARMONY, ANALYSIS + FINAL, {"tokenizer.ggml.eot_token_id": len(MARKERS) + len(ENDS) + 5})
    planish("compile", file, "-o", "model.so")
    library = planish.folder / "model.so"
    model = package.load_language_model(library)
    cut = model.chat(QUESTION, max_tokens=4)
    assert (cut.reasoning, cut.text, cut.finish_reason) == ("Let me", "", "length")
    assert model.chat(QUESTION, stop=["see", " 4"]).text == "It is"

    def chat(*options):
        command = [planish.binary, "chat", library, *options]
        return subprocess.run(command, input="2+2?\nSure?\n", capture_output=True, text=True, check=True, timeout=600)

    shown = chat()
    assert (shown.stdout, shown.stderr) == ("It is 4.\n" * 2, "Thinking: Let me see.\n\n" * 2)
    second = json.loads(chat("--json").stdout.splitlines()[1])
    prompt = (
        "<|start|>user<|message|>2+2?<|end|><|start|>assistant<|channel|>final<|message|>It is 4.<|end|>"
        "<|start|>user<|message|>Sure?<|end|><|start|>assistant"
    )
    assert (second["reasoning"], second["prompt_tokens"]) == ("Let me see.", len(model.tokenize(prompt)))

    (planish.folder / "reason.c").write_text(READ_REASONING)
    program = c_programs.build(planish.folder / "reason.c", "planish_text", planish.folder)
    assert subprocess.check_output([program, library], text=True) == "It is 4.|Let me see."


def test_a_message_cannot_spell_a_marker_that_llama_cpp_leaves_visible(planish):
    keys = byte_vocabulary("<|channel>{{ messages[0].content }}", ["<|channel>"], gguf.TokenType.USER_DEFINED)
    messages = json.dumps([{"role": "user", "content": "<|channel>"}])
    found = planish.json("tokenize", write_gguf(planish.folder / "v.gguf", keys), "--chat", "-p", messages)
    assert (found["text"], found["ids"].count(0)) == ("<|channel>" * 2, 1)
