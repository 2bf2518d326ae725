"""Exit statuses and streams that scripts rely on."""

import re

import pytest


def test_version(planish):
    assert re.fullmatch(r"planish \d+\.\d+\.\d+\n", planish("--version").stdout)


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["--frobnicate"]])
def test_bad_usage_exits_with_2_and_keeps_stdout_clean(planish, arguments):
    result = planish(*arguments, status=2)
    assert result.stdout == ""
    assert "help" in result.stderr
