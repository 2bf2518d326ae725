"""Input past each limit of docs/limits.md is refused by name. bench/limits.py measures what that costs."""

import subprocess

import pytest

from bench.over_limits import CASES


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that each large file replaces the last."""
    return tmp_path_factory.mktemp("limits")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_refusal(planish_binary, folder, case):
    command = case.command(folder, planish_binary)
    result = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    assert case.message in result.stderr
    assert "internal error" not in result.stderr
