"""The check that keeps each model family's name in its own file."""

import shutil
import subprocess
import sys

import pytest

from support.manual import ROOT


@pytest.mark.parametrize(
    ("line", "family"),
    [
        ("bool is_gemma = false;", "gemma"),
        ("// As GPT-NeoX does.", "gptneox"),
        ("constexpr int kMistralWindow = 4096;", "mistral"),
        ('throw UserError("only Phi-3 has it");', "phi3"),
        ("// llama.cpp reads the prompt.", None),
    ],
)
def test_a_family_s_name_in_shared_code_is_found(tmp_path, line, family):
    shutil.copytree(ROOT / "src/import/models/families", tmp_path / "src/import/models/families")
    (tmp_path / "src/io").mkdir()
    shutil.copy(ROOT / "src/io/known_models.cpp", tmp_path / "src/io")
    (tmp_path / "src/shared.cpp").write_text(line)
    result = subprocess.run(
        [sys.executable, ROOT / "scripts/check_families.py", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == (1 if family else 0)
    assert (f"src/shared.cpp:1: names the family {family}," in result.stderr) == bool(family)
