"""What loading a language model reports, to Python, C and the command's bar."""

import os
import pty
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import planish as package
from support.c_programs import build

STORED = next(Path(__file__).resolve().parents[1].glob(f"compatibility/stored/0.1.0/{os.uname().machine}/llama.so"))
C = r"""
#include <planish/text.h>
#include <stdio.h>
static int print(void* last, const planish_progress* event) {
  printf("%d %s %llu\n", event->stage, event->tensor, (unsigned long long)event->bytes_done);
  return (int)event->stage == *(int*)last;
}
int main(int argc, char** argv) {
  const char* library = argv[argc - 1];
  planish_text_model* model;
  int last = PLANISH_MEMORY_RESERVED;
  if (planish_text_open_with_progress(library, NULL, 1, print, &last, &model) != PLANISH_CANCELLED || model) return 1;
  last = -1;
  if (planish_text_open_with_progress(library, NULL, 1, print, &last, &model) != PLANISH_OK) return 2;
  planish_text_close(model);
}
"""


def test_each_tensor_is_reported_whether_compiled_or_cached(chat_folder, planish_binary, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path))
    sizes = {name: array.nbytes for name, array in load_file(chat_folder / "model.safetensors").items()}
    logits = []
    for is_cached in (False, True):
        events, entries = [], []

        def follow(event, events=events, entries=entries):
            assert threading.current_thread() is threading.main_thread()
            events.append(event)
            entries.append(any(tmp_path.glob("libraries/*.planish")))

        logits.append(package.load_language_model(chat_folder, opt_level=0, progress=follow).logits([1, 2, 3]))
        loaded = events[2:-1]
        stages = ["header_read", "memory_reserved", *["tensor_loaded"] * len(sizes), "done"]
        assert [event.stage for event in events] == stages
        assert [event.tensors_done for event in loaded] == list(range(1, len(sizes) + 1))
        growth = np.diff([event.bytes_done for event in events[1:-1]])
        assert dict(zip([event.tensor for event in loaded], growth, strict=True)) == sizes
        assert (events[-1].bytes_done, events[-1].bytes_total) == (sum(sizes.values()),) * 2
        assert (entries[0], entries[-1]) == (is_cached, True)
    np.testing.assert_array_equal(*logits)

    reader, terminal = pty.openpty()
    command = [planish_binary, "generate", chat_folder, "-p", "a", "--max-tokens", "1", "--opt-level", "0"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(terminal)
    assert shown.startswith("\rloading [")
    assert f"tensor 1 of {len(sizes)}" in shown


@pytest.mark.parametrize("stage", ["header_read", "tensor_loaded"])
def test_cancelling_while_it_compiles(chat_folder, tmp_path, monkeypatch, stage):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path))
    stages = []
    with pytest.raises(package.Cancelled):
        package.load_language_model(
            chat_folder, opt_level=0, progress=lambda e: stages.append(e.stage) or e.stage != stage
        )
    assert stages.index(stage) == len(stages) - 1


def test_a_librarys_weights_are_one_tensor(tmp_path):
    events = []
    package.load_language_model(STORED, progress=events.append)
    size = events[0].bytes_total
    assert 0 < size < STORED.stat().st_size
    expected = [
        ("header_read", None, 0),
        ("memory_reserved", None, 0),
        ("tensor_loaded", "weights", size),
        ("done", None, size),
    ]
    assert [(event.stage, event.tensor, event.bytes_done) for event in events] == expected

    (tmp_path / "open.c").write_text(C)
    printed = subprocess.check_output([build(tmp_path / "open.c", "planish_text", tmp_path), STORED], text=True)
    assert printed.splitlines() == ["0  0", "1  0"] * 2 + [f"3 weights {size}", f"4  {size}"]
