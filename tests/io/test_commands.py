"""What inspect, convert and diff do whatever the format."""

import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.tensor_files import assert_same_bits

EXTENSIONS = [".npy", ".npz", ".safetensors", ".gguf", ".params"]


def sparse_npy(path, count):
    np.lib.format.open_memmap(path, "w+", "f4", (count // 1024, 1024))


def test_inspect_table(planish, tmp_path):
    save_file({"größe\x1b[2J": np.zeros((20, 30), "f2"), "b": np.zeros((), "i8")}, tmp_path / "in", {"note": "x" * 99})
    assert planish("inspect", "in").stdout.splitlines() == [
        "file        in",
        "container   safetensors",
        "file type   f16",
        "tensors     2",
        "elements    601",
        "total size  1.2 kB",
        "",
        "KEY   TYPE    VALUE",
        'note  string  "' + "x" * 68 + "...",
        "",
        "TENSOR        TYPE  SHAPE     SIZE",
        "b             i64   []        8 B",
        "größe\\x1b[2J  f16   [20, 30]  1.2 kB",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "in: the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "in: this is a Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "in: this is an HTML page"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "in: bad magic: a file that starts with 89 50 4e 47"),
        (b"\x1c\0\0\0TFL3\x14\0\x20\0", "in: this is a TensorFlow Lite (TFLite, LiteRT) model, not npy"),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", "in: this is an HDF5 file"),
        (b'<?xml version="1.0"?>\n<net name="m" version="11">', "in: this is an OpenVINO model"),
        (b'{"error": "not found"}', "in: unknown file type: JSON"),
        (b"\x93NUMPY\4\0", "unknown version: npy 4.0"),
    ],
)
def test_files_that_are_something_else(planish, tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    assert message in planish.error("convert", "in", "out.npz")


def test_paths_that_cannot_be_opened(planish, tmp_path):
    assert "absent: cannot open: No such file" in planish.error("convert", "absent", "out.npz")
    assert "this is a folder" in planish.error("convert", ".", "out.npz")
    np.save(tmp_path / "in.npy", np.ones(1))
    assert "absent/out.npz: cannot write: No such file" in planish.error("convert", "in.npy", "absent/out.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.txt"], ".npy, .npz, .safetensors, .gguf, .params"),
        (["out.npz", "--dtype", "i8"], "--dtype takes one of f64, f32"),
        (["out.npz", "--dtype", "f8e4m3"], "npz cannot hold f8e4m3"),
        (["out.gguf", "--quantize", "q7"], "--quantize takes one of q4_0"),
        (["out.npz", "--quantize", "q4_0"], "needs a .gguf output"),
        (["out.gguf", "--compress"], "needs an .npz output"),
        (["out.safetensors", "--shard-size", "lots"], "such as 500MB"),
    ],
)
def test_bad_usage_of_convert(planish, arguments, message):
    assert message in planish.error("convert", "in", *arguments, status=2)


def test_tensors_can_be_picked_by_name(planish, tmp_path):
    np.savez(tmp_path / "in.npz", weight=np.ones(2), bias=np.zeros(3))
    assert "npy holds one tensor, not 2" in planish.error("convert", "in.npz", "out.npy")
    assert "the nearest name is 'bias'" in planish.error("convert", "in.npz", "out.npy", "--tensor", "bais")
    planish("convert", "in.npz", "out.npy", "--tensor", "bias")
    assert_same_bits({"": np.load(tmp_path / "out.npy")}, {"": np.zeros(3)})


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_through_a_pipe(planish, tmp_path, extension):
    array = np.arange(600_000, dtype="f4")
    np.save(tmp_path / "in.npy", array)
    file = tmp_path / f"file{extension}"
    planish("convert", "in.npy", file, "--dtype", "f64")
    subprocess.run([planish.binary, "convert", "/dev/stdin", tmp_path / "out.npy"], input=file.read_bytes(), check=True)
    assert_same_bits({"": np.load(tmp_path / "out.npy")}, {"": array.astype("f8")})


@pytest.mark.parametrize("flags", [[], ["--shard-size", "9kB"]])
def test_a_failed_write_leaves_the_old_files(planish, tmp_path, flags):
    np.savez(tmp_path / "in.npz", a=np.zeros(1000), b=np.zeros(1000))
    planish("convert", "in.npz", "out.safetensors", *flags)
    np.savez(tmp_path / "in.npz", a=np.ones(1000), b=np.ones(100_000))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    command = [planish.binary, "convert", "in.npz", "out.safetensors", *flags]
    result = subprocess.run(command, cwd=tmp_path, preexec_fn=fill_the_disk, capture_output=True, text=True)
    assert (result.returncode, "cannot write: File too large" in result.stderr) == (1, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_killed_write_leaves_the_old_file(planish, tmp_path):
    sparse_npy(tmp_path / "in.npy", 1 << 29)
    (tmp_path / "out.gguf").write_text("old")
    with subprocess.Popen(
        [planish.binary, "convert", "in.npy", "out.gguf", "--quantize", "q8_0"], cwd=tmp_path
    ) as process:
        while "wchar: 0\n" in Path(f"/proc/{process.pid}/io").read_text() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert (tmp_path / "out.gguf").read_text() == "old"


def test_progress_shows_on_a_terminal_only(planish, tmp_path):
    np.save(tmp_path / "in.npy", np.ones(1000))
    assert planish("convert", "in.npy", "out.npz").stderr == ""
    reader, terminal = pty.openpty()
    command = [planish.binary, "convert", "in.npy", "out.npz"]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"of 8.0 kB, tensor 1 of 1" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_diff_reports_each_kind_of_difference(planish, tmp_path):
    values = np.array([[1, 2, np.nan], [4, 5, np.inf]])
    np.savez(tmp_path / "a.npz", same=values, near=values, shaped=values, left=values)
    np.savez(
        tmp_path / "b.npz",
        same=values.astype("f2"),
        near=values + np.array([[0], [0.5]]),
        shaped=values.T,
        right=values,
    )
    found = {entry["name"]: entry for entry in planish.json("diff", "a.npz", "b.npz", status=1)["differences"]}
    assert {name: entry["kind"] for name, entry in found.items()} == {
        "near": "values",
        "shaped": "shape",
        "left": "only_in_a",
        "right": "only_in_b",
    }
    assert [found["near"][key] for key in ("mismatches", "first_mismatch", "max_error")] == [2, [1, 0], 0.5]
    assert (
        "same: types differ: f64[2,3] against f16[2,3]"
        in planish("diff", "a.npz", "b.npz", "--strict", status=1).stdout
    )


@pytest.mark.parametrize(
    ("a", "b", "flags", "status"),
    [
        (0.0, -0.0, [], 0),
        (100.0, 100.5, ["--atol", "0.4"], 1),
        (100.0, 100.5, ["--atol", "0.4", "--rtol", "0.001"], 0),
        (np.nan, 1.0, ["--atol", "inf"], 1),
        (1.0, np.inf, ["--rtol", "1"], 1),
        ((1 << 62) + 1, 1 << 62, [], 1),
        (np.uint64((1 << 64) - 1), -1, [], 1),
        (1 + 0j, 1, [], 0),
        (1 + 1j, 1, [], 1),
    ],
)
def test_diff_of_single_values(planish, tmp_path, a, b, flags, status):
    np.save(tmp_path / "a.npy", a)
    np.savez(tmp_path / "b.npz", named=b)
    assert planish.json("diff", "a.npy", "b.npz", *flags, status=status)["equal"] == (status == 0)
