"""Exit statuses and streams that scripts rely on."""

import re
import subprocess

import pytest


def test_version(planish):
    assert re.fullmatch(r"planish \d+\.\d+\.\d+\n", planish("--version").stdout)


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["--frobnicate"]])
def test_bad_usage_exits_with_2_and_keeps_stdout_clean(planish, arguments):
    result = planish(*arguments, status=2)
    assert result.stdout == ""
    assert "help" in result.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("comp", ["compile", "completion"]),
        ("compile model.onnx --pre", ["--precision"]),
        ("tune --precision ", ["f32", "bf16", "int8"]),
        ("run --target x86-64-v4-", ["x86-64-v4-vnni", "x86-64-v4-bf16"]),
        ("chat --quantize q4_k", ["q4_k", "q4_k_s", "q4_k_m"]),
        ("compile mod", []),
    ],
)
def test_bash_completes_commands_flags_and_values(planish, line, offered):
    call = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _planish planish "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", planish("completion").stdout + call, "bash", "planish", *line.split(" ")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == offered


def test_every_command_has_an_example(planish):
    commands = re.findall(r"^  (\w+) {2,}", planish("--help").stdout, re.MULTILINE)
    assert "tune" in commands
    for command in commands:
        assert re.search(rf"Example:\n.*planish {command}", planish(command, "--help").stdout)
