"""Builds a C program against one of the libraries, as strictly as a user might."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(source, library, folder):
    program, libraries = folder / Path(source).stem, ROOT / "build/lib"
    flags = [
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I",
        ROOT / "include",
        "-L",
        libraries,
        f"-Wl,-rpath,{libraries}",
    ]
    subprocess.run(["cc", source, *flags, f"-l{library}", "-o", program], check=True)
    return program
