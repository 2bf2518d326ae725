"""`planish chat` on a pseudo-terminal."""

import contextlib
import json
import os
import select
import signal
import subprocess
import termios

import pytest

import planish as package

# Each is longer than the 4,096 bytes that a terminal's own line editing keeps.
LINES = ["caf\u00e9\t\u4f60" + " " * 5000 + "<tool>end", "two" + " " * 5000 + "<tool>!"]


@contextlib.contextmanager
def chat(planish, folder):
    """Gives the process, once it has prompted, and both ends of its terminal."""
    keyboard, terminal = os.openpty()
    command = [planish.binary, "chat", folder, "--json", "-n1", "--temperature=0"]
    environment = os.environ | {"LC_ALL": "C", "TERM": "xterm"}
    process = subprocess.Popen(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, env=environment)
    try:
        shown = b""
        while b"> " not in shown:
            assert select.select([keyboard], [], [], 120)[0], shown
            shown += os.read(keyboard, 1 << 16)
        yield process, keyboard, terminal
    finally:
        process.kill()
        process.communicate()
        os.close(keyboard)
        os.close(terminal)


def edits_lines(terminal):
    wanted = termios.ICANON | termios.ECHO
    return termios.tcgetattr(terminal)[3] & wanted == wanted


def test_pasted_lines_arrive_whole(planish, chat_folder):
    with chat(planish, chat_folder) as (process, keyboard, terminal):
        os.set_blocking(keyboard, False)
        pasted = "\n".join([LINES[0], LINES[1] + "x\x7f", "\x04"]).encode()
        while process.poll() is None:
            shown, ready, _ = select.select([keyboard], [keyboard] if pasted else [], [], 0.05)
            if shown:
                os.read(keyboard, 1 << 16)
            if ready:
                pasted = pasted[os.write(keyboard, pasted) :]
        turns = [json.loads(line) for line in process.stdout]
        assert process.returncode == 0
        assert edits_lines(terminal)
    model, messages = package.load_language_model(chat_folder), []
    for line, turn in zip(LINES, turns, strict=True):
        messages.append({"role": "user", "content": line})
        reply = model.chat(messages, max_tokens=1, temperature=0)
        assert (turn["prompt_tokens"], turn["ids"]) == (reply.prompt_tokens, reply.tokens)
        messages.append({"role": "assistant", "content": reply.text})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_terminal_as_it_was(planish, chat_folder, ending):
    with chat(planish, chat_folder) as (process, _, terminal):
        assert not edits_lines(terminal)
        process.send_signal(ending)
        assert process.wait(120) == -ending
        assert edits_lines(terminal)


@pytest.mark.parametrize("command", ["chat", "generate", "perplexity"])
def test_the_help_lists_nothing_that_is_refused(planish, command):
    text = planish(command, "--help").stdout
    assert "--threads" in text
    assert not any(word in text for word in ["int8", "--calibrate", "--shape", "ONNX", "zoo:"])
