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
]
# A chat has no other way to give a template these, so they travel in a last message.
PREAMBLE = (
    "{% set given = messages[-1] %}{% set messages = messages[:-1] %}{% set tools = given.get('tools') %}"
    "{% set enable_thinking = given.enable_thinking %}"
)


def test_each_renders_as_in_transformers(planish):
    from transformers.utils.chat_template_utils import render_jinja_template

    paths = sorted(llama_cpp_files.folder().glob("*.jinja"))
    faults, rendered = [], 0
    for path in paths:
        template = PREAMBLE + path.read_text()
        file = write_gguf(planish.folder / "chat.gguf", byte_vocabulary(template))
        for number, (messages, variables) in enumerate(CHATS):
            chat = [*messages, {"role": "", "content": "", **variables}]
            try:
                (expected,), _ = render_jinja_template(
                    [chat], chat_template=template, add_generation_prompt=True, bos_token="<s>", eos_token="</s>"
                )
            except Exception:  # The template refuses this chat, or fails on it.
                continue
            command = [planish.binary, "tokenize", file, "--chat", "--json", f"--prompt={json.dumps(chat)}"]
            run = subprocess.run(command, capture_output=True, text=True, timeout=600)
            ours = json.loads(run.stdout)["text"] if run.returncode == 0 else run.stderr
            rendered += 1
            if ours != expected:
                same = next((i for i, (a, b) in enumerate(zip(ours, expected, strict=False)) if a != b), 0)
                start = max(same - 20, 0)
                faults.append(f"{path.stem}, chat {number}: {ours[start:][:120]!r}, not {expected[start:][:120]!r}")
    print(f"{rendered} chats in {len(paths)} templates")
    assert not faults, "\n".join(faults)
    assert rendered > 5 * len(paths) > 0
