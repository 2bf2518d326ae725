"""Short forms of the trials in bench/hard_use.py, and what else a long-lived process relies on."""

import ctypes
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from bench import hard_use_files as files
from bench import hard_use_running as running

EVERY_INTERFACE = pytest.mark.parametrize("interface", running.INTERFACES)
CHILDREN_ARE_RIGHT = {"wrong": 0, "failed children": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return running.prepare(tmp_path_factory.mktemp("hard_use"))


@pytest.fixture(params=files.CALLERS)
def site(request, tmp_path):
    return files.Site(tmp_path / "site", request.param, 300)


def python(program, *arguments, **options):
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, timeout=120, **options)


@EVERY_INTERFACE
@pytest.mark.parametrize(("trial", "count"), [(running.many_runs, 5000), (running.load_cycles, 50)])
def test_nothing_grows(folder, interface, trial, count):
    counts = running.in_new_process(trial, folder, interface, count)
    assert counts["wrong"] == counts["descriptors"] == counts["threads"] == 0
    assert counts["mappings"] < 10
    assert counts["heap kB"] < 50


def test_compiling_keeps_no_memory(folder):
    counts = running.in_new_process(running.compile_cycles, folder, 5)
    assert counts["wrong"] == counts["descriptors"] == counts["threads"] == 0
    assert counts["heap kB"] < 200


@EVERY_INTERFACE
def test_sixteen_threads_share_a_model(folder, interface):
    assert running.many_callers(folder, interface, 20) == {"wrong": 0}


@pytest.mark.parametrize("interface", ["C", "load_module"])
def test_threads_follow_the_mask_and_sleep_when_idle(folder, interface):
    counts = running.in_new_process(running.one_cpu, folder, interface, 5)
    assert counts["wrong"] == counts["threads started"] == 0
    assert running.in_new_process(running.idle, folder, interface, 0.05) == {"workers": 3, "CPU ns": 0}


@EVERY_INTERFACE
def test_a_child_runs_what_other_threads_were_running(folder, interface):
    assert running.in_new_process(running.fork_while_running, folder, interface, 10) == CHILDREN_ARE_RIGHT


@pytest.mark.parametrize("interface", ["load_module", "compile"])
def test_a_child_opens_what_other_threads_were_opening(folder, interface):
    assert running.in_new_process(running.fork_while_opening, folder, interface, 2) == CHILDREN_ARE_RIGHT


def test_a_child_evaluates_while_other_threads_were():
    assert running.in_new_process(running.fork_while_evaluating, 10) == CHILDREN_ARE_RIGHT


def test_compiling_leaves_signals_to_the_program(folder):
    program = """
import os, re, signal, sys, planish
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
def caught():  # glibc keeps the signals from 32 on for itself.
    return int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16) % 2**31
before = caught()
planish.compile(sys.argv[1])
os.kill(os.getpid(), signal.SIGUSR1)
print(caught() == before)
"""
    result = python(program, folder / "model.onnx", env=os.environ | {"PLANISH_CACHE_SIZE": "0"})
    assert result.stdout.split() == [b"handled", b"True"], result.stderr


def test_a_file_that_cannot_grow_is_an_error_and_spoils_nothing(site):
    assert files.size_limits(site, 2) == {"tries": 4, "kept the old": 3, "wrong": 0, "crashed": 0, "left files": 0}


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_a_compile_leaves_nothing(tmp_path, sent):
    counts = files.signals(files.Site(tmp_path / "site", "command", 300), sent, 5)
    assert counts["wrong"] == counts["crashed"] == counts["left files"] == 0


def test_death_while_linking_leaves_nothing(tmp_path):
    site = files.Site(tmp_path / "site", "Python", 300)
    site.reset()
    program = f"""
import resource, signal, sys, planish
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, 2 * ({(site.old / "model.so").stat().st_size - 1},))
planish.compile(sys.argv[1])
"""
    env = os.environ | {"TMPDIR": str(site.places["TMPDIR"]), "PLANISH_CACHE_DIR": str(site.places["cache"])}
    assert python(program, site.model, env=env).returncode == -signal.SIGXFSZ
    assert not any(site.places["TMPDIR"].iterdir())


def test_a_damaged_or_foreign_entry_is_compiled_again(tmp_path):
    assert files.damaged_entries(tmp_path / "damage", 2) == {"tries": 9, "wrong": 0, "not mended": 0}


def obey_permissions():
    """Root's children lose the right to write anywhere."""
    drop_from_bounding_set, override_permissions = 24, 1
    assert os.geteuid() != 0 or ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0) == 0


@pytest.mark.parametrize("cache", ["read-only", "read-only and damaged", "a file", "no home", "absent home"])
def test_a_cache_that_cannot_be_written_only_costs_time(planish, folder, tmp_path, cache):
    x, y = running.sample(2)
    np.savez(tmp_path / "in.npz", x=x)
    command = ["run", folder / "model.onnx", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    env = {"PLANISH_CACHE_DIR": str(tmp_path / ("in.npz" if cache == "a file" else "cache"))}
    if cache.startswith("read-only"):
        planish(*command, env=env)
        (tmp_path / "out.npz").unlink()
        [entry] = tmp_path.glob("cache/libraries/*")
        if "damaged" in cache:
            entry.write_bytes(b"damaged")
        entry.chmod(0o400)
        entry.parent.chmod(0o500)
    elif "home" in cache:
        env = {"HOME": "/proc/absent"} if cache == "absent home" else {}
    subprocess.run([planish.binary, *command], env=env, preexec_fn=obey_permissions, check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], y)
    assert "damaged" not in cache or entry.read_bytes() == b"damaged"
