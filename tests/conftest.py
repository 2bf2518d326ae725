"""Fixtures shared by the end-to-end tests, which use Planish as a user does: through its command."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["support.model_folders"]

ROOT = Path(__file__).resolve().parent.parent

# The oracle has no business reporting on our tests.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Planish:
    """Runs the command in `folder`, and fails the test unless it exits with the expected status."""

    def __init__(self, binary, folder):
        self.binary = binary
        self.folder = folder

    def __call__(self, *arguments, status=0, env=None):
        command = [str(self.binary), *map(str, arguments)]
        # A sanitiser's default exit status is 1, which would pass for a clean error.
        sanitisers = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=sanitisers | os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=600,
        )
        transcript = f"{' '.join(command)}\nexited with {result.returncode}\n{result.stdout}{result.stderr}"
        assert result.returncode == status, transcript
        assert "internal error" not in result.stderr, transcript
        return result

    def json(self, *arguments, **options):
        """The command's report under --json."""
        return json.loads(self(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status=1, **options):
        """The message of a command that must fail."""
        return self(*arguments, status=status, **options).stderr


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled code is cached for one run of the tests, and not in the user's home."""
    os.environ["PLANISH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def planish_binary():
    """Set PLANISH_BINARY to test another build, such as build/asan/bin/planish."""
    binary = Path(os.environ.get("PLANISH_BINARY", ROOT / "build/bin/planish")).resolve()
    assert binary.is_file(), f"{binary} does not exist: run make first"
    return binary


@pytest.fixture
def planish(planish_binary, tmp_path):
    """The command, run in the test's own empty folder."""
    return Planish(planish_binary, tmp_path)
