"""A language model's packed weights, which the cache does not read through."""

import os
import shutil

import numpy as np

import planish as package
from support import small_models as small


def logits(folder):
    return package.load_language_model(folder).logits([1, 5, 9])


def test_changed_weights_are_packed_again(make_folder, chat_folder, chat_files, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path))
    config, weights, _ = small.recorded("llama")
    logits(small.write_folder(make_folder(chat_files), config, {name: 2 * x for name, x in weights.items()}))
    [other] = tmp_path.glob("weights/*")
    expected = logits(chat_folder)
    [path] = set(tmp_path.glob("weights/*")) - {other}
    sound, written = path.read_bytes(), path.stat().st_ino
    np.testing.assert_array_equal(logits(chat_folder), expected)
    assert path.stat().st_ino == written

    middle = len(sound) // 2
    for damage in (
        lambda: path.write_bytes(sound[:middle] + b"\x7f" * 4 + sound[middle + 4 :]),
        lambda: shutil.copy2(other, path),
        lambda: os.truncate(path, 0),
    ):
        damage()
        np.testing.assert_array_equal(logits(chat_folder), expected)
        assert path.read_bytes() == sound
