"""Where the build keeps CUDA's tools, and the stand-ins for drivers."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STAND_INS = ROOT / "build/tests/stand_ins"
NVRTC, NVDISASM = (STAND_INS / "tools.txt").read_text().splitlines()
# The whole of some lists takes ten minutes where the device is a CPU.
RUNS_ALL_CASES = "PLANISH_ALL_CASES" in os.environ
LIBRARIES = {
    "cuda": ["device", "cuda", "cublas", "cudnn"],
    "metal": ["device", "objc", "metal", "mps"],
    "opencl": ["device", "opencl"],
}


def stand_in(kind, folder, **settings):
    """The environment of a process that finds a stand-in for this kind of GPU. Its calls go to `folder`/log."""
    return os.environ | {
        "LD_LIBRARY_PATH": str(STAND_INS),
        "LD_PRELOAD": " ".join(f"libstand_in_{name}.so" for name in LIBRARIES[kind]),
        "PLANISH_DUMP": str(folder / "dump"),
        "STAND_IN_LOG": str(folder / "log"),
        **{f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()},
    }


def instructions(cubin):
    """The names of those that it holds, without their modifiers."""
    listing = subprocess.check_output([NVDISASM, "-c", cubin], text=True)
    return set(re.findall(r"\*/\s+(?:@!?\w+\s+)?([A-Z0-9]+)", listing))
