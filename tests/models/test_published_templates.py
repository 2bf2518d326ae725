"""The chat templates that llama.cpp collects from published models, against transformers."""

import json
import subprocess

import pytest

from support import llama_cpp_files
from support.chats import byte_vocabulary, write_gguf

pytestmark = pytest.mark.models

SYSTEM = {"role": "system", "content": " Be <brief> & 'kind'.\n"}
USER = {"role": "user", "content": 'Gr\u00fc\u00dfe, "{{ 1 }}" \U0001f600 {0} %s\nIt is 3.5 km in 2024.'}
ANSWER = {"role": "assistant", "content": "Yes.\n"}
ARGUMENTS = {"city": "K\u00f6ln <1>", "days": 3, "exact": True, "units": ["C", None], "near": {"x": 1.5, "items": []}}
PARAMETERS = {
    "city": {"type": "string", "description": "A city's name", "enum": ["a", "b"], "default": "a"},
    "days": {"type": "integer", "description": "How many", "minimum": 1},
    "units": {"type": "array", "description": "Units", "items": {"type": "string"}},
    "any": {"type": "array", "description": "No items"},
    "near": {"type": "object", "description": "A place", "properties": {"x": {"type": "number"}}, "required": ["x"]},
}
PARAMETERS["near"]["additionalProperties"] = {"type": "string"}
SCHEMA = {"type": "object", "properties": PARAMETERS, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "It's <wet>", "parameters": SCHEMA}}]
RESULT = {"role": "tool", "name": "weather", "tool_call_id": "call12345", "content": '{"rain": true}'}


def calling(arguments, count=1, **others):
    call = {"id": "call12345", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call] * count} | others


def in_parts(message):
    return message | {"content": [{"type": "text", "text": message["content"]}]}


THOUGHTS = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Let me see.\n")
CHATS = [
    ([USER], {}),
    ([SYSTEM, USER, ANSWER, USER], {}),
    ([USER, ANSWER | {"content": "<think>\nhm\n</think>\n\nYes"}, USER], {"enable_thinking": False}),
    ([SYSTEM, USER, ANSWER | THOUGHTS, USER], {"enable_thinking": True}),
    (list(map(in_parts, [SYSTEM, USER, ANSWER, USER])), {}),
    ([USER, calling(ARGUMENTS), RESULT], {}),
    ([SYSTEM, USER, calling(ARGUMENTS, 2, **THOUGHTS), RESULT, RESULT, ANSWER, USER], {"tools": TOOLS}),
    ([USER, calling(json.dumps(ARGUMENTS), content=None), RESULT], {"tools": TOOLS}),
    # Two templates take only a text in a form of their own.
    ([USER | {"content": "[Tags]\nSlow\n[Lyrics]\n[Verse]\nLa la"}], {}),
    ([USER | {"content": [{"type": "text", "text": "Hi", "source_lang_code": "en", "target_lang_code": "de"}]}], {}),
]
# A chat has no other way to give a template these, so they travel in a last message.
PREAMBLE = (
    "{% set given = messages[-1] %}{% set messages = messages[:-1] %}{% set tools = given.get('tools') %}"
    "{% set enable_thinking = given.enable_thinking %}{% set functions = tools | tojson %}{% set datetime = 'now' %}"
)


def test_each_renders_as_in_transformers(planish):
    from transformers.utils.chat_template_utils import render_jinja_template

    paths = sorted(llama_cpp_files.folder().glob("*.jinja"))
    faults, rendered = [], []
    for path in paths:
        template = PREAMBLE + path.read_text()
        file = write_gguf(planish.folder / "chat.gguf", byte_vocabulary(template))
        for number, (messages, variables) in enumerate(CHATS):
            chat = [*messages, {"role": "", "content": "", **variables}]
            try:
                (expected,), _ = render_jinja_template(
                    [chat], chat_template=template, add_generation_prompt=True, bos_token="<s>", eos_token="</s>"
                )
            except Exception as error:  # The template refuses this chat, or fails on it.
                expected = error
            command = [planish.binary, "tokenize", file, "--chat", "--json", f"--prompt={json.dumps(chat)}"]
            run = subprocess.run(command, capture_output=True, text=True, timeout=600)
            ours = json.loads(run.stdout)["text"] if run.returncode == 0 else run.stderr
            if isinstance(expected, Exception):
                # One template was written for llama.cpp, which also takes what `map` gives for a list.
                if (run.returncode != 1 or "internal error" in ours) and "type generator" not in str(expected):
                    faults.append(f"{path.stem}, chat {number}: not refused for {expected!r}")
                continue
            rendered.append(path.stem)
            if ours != expected:
                same = next((i for i, (a, b) in enumerate(zip(ours, expected, strict=False)) if a != b), 0)
                start = max(same - 20, 0)
                faults.append(f"{path.stem}, chat {number}: {ours[start:][:120]!r}, not {expected[start:][:120]!r}")
    print(f"{len(rendered)} of {len(paths) * len(CHATS)} chats in {len(set(rendered))} of {len(paths)} templates")
    assert not faults, "\n".join(faults)
    # The templates for speech and music need functions that only llama.cpp has, or other input.
    assert rendered
    assert [path.stem for path in paths if path.stem not in rendered and not path.stem.endswith("-tts")] == []
