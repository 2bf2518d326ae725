"""A language model's packed weights, which the cache does not read through."""

import os
import shutil

import numpy as np
import pytest

import planish as package
from language import small_models as small


def logits(folder):
    return package.load_language_model(folder).logits([1, 5, 9])


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\x7f" * 4)


@pytest.mark.parametrize("damage", ["header", "middle", "short", "empty", "absent", "foreign"])
def test_changed_weights_are_packed_again(make_folder, chat_folder, chat_files, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path))
    expected = logits(chat_folder)
    [path] = tmp_path.glob("weights/*")
    sound, written = path.read_bytes(), path.stat().st_ino
    np.testing.assert_array_equal(logits(chat_folder), expected)
    assert path.stat().st_ino == written

    if damage == "foreign":
        config, weights, _ = small.recorded("llama")
        logits(small.write_folder(make_folder(chat_files), config, {name: 2 * x for name, x in weights.items()}))
        [other] = set(tmp_path.glob("weights/*")) - {path}
        shutil.copy2(other, path)
    elif damage == "absent":
        path.unlink()
    elif damage in ("header", "middle"):
        overwrite(path, 16 if damage == "header" else len(sound) // 2)
    else:
        os.truncate(path, len(sound) - 1 if damage == "short" else 0)
    np.testing.assert_array_equal(logits(chat_folder), expected)
    assert path.read_bytes() == sound
