"""How the language benchmark picks its peers' settings. Nothing here is timed."""

import argparse
import sys

import pytest

from bench.language_field import Setting
from bench.language_heat import choose_finalists
from bench.language_llama_bench import LlamaBench, find_program
from bench.language_turns import PeerError, Work

# Answers as llama.cpp's program does, with a rate that tells which test was run.
LLAMA_BENCH = """
import json, sys
if "--help" in sys.argv:
    print("-p, --n-prompt <n>\\n-d, --n-depth <n>\\n-fa, --flash-attn <on|off|auto>\\n--repack <0|1>\\n--no-warmup")
    sys.exit()
value = lambda flag: sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else "0"
if value("-m") != "model.gguf":
    sys.exit("failed to load model")
new, depth = int(value("-n")), int(value("-d"))
tests = [{"n_prompt": int(p), "n_gen": new, "n_depth": depth, "avg_ts": int(p) + depth / 100}
         for p in value("-p").split(",")]
print(json.dumps(tests, indent=2))
"""


def test_a_llama_bench_gets_the_flags_of_its_help_and_decodes_after_the_prompt(tmp_path):
    path = tmp_path / "llama-bench"
    path.write_text(f"#!{sys.executable}{LLAMA_BENCH}")
    path.chmod(0o755)
    program = find_program(f"other={path}")
    assert program.label == "other"
    assert program.settings() == [{"--repack": repack, "-fa": flash} for repack in "10" for flash in ("on", "off")]
    assert LlamaBench(program, {}, "model.gguf", 1).take_turn(Work(200, 8)).rates == {"prefill": 200, "decode": 2}
    with pytest.raises(PeerError, match="exited with 1: failed to load model"):
        LlamaBench(program, {}, "other.gguf", 1).take_turn(Work(200, 8))
    with pytest.raises(argparse.ArgumentTypeError, match="cannot run"):
        find_program(str(tmp_path / "absent"))


def test_each_close_engine_enters_the_rounds_of_the_phase_that_it_is_close_in():
    rates = {"a1": (100, 10), "a2": (99, 7), "a3": (98, 7), "b1": (60, 4), "c1": (40, 9)}
    estimates = {
        Setting(name[0], name[1], "", load=None): {"prefill": prefill, "decode": decode}
        for name, (prefill, decode) in rates.items()
    }
    chosen = {setting.name: phases for setting, phases in choose_finalists(estimates, 0.25, 3).items()}
    assert chosen == {"a 1": ("prefill", "decode"), "a 2": ("prefill",), "b 1": ("prefill",), "c 1": ("decode",)}
    assert list(choose_finalists(estimates, 1, 5).values()) == [("prefill", "decode")] * 5
