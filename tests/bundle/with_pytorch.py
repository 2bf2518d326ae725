"""with_pytorch.py DEVICE hands tensors between PyTorch and the package planish_runtime, through DLPack.

The package is built here, from the sources in the bundle, since this machine's Python may be of another version.
"""

import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "sources"


def start_build(folder):
    """Returns a function that waits for the build, and gives the package."""
    nanobind = SOURCES / "nanobind"
    headers = [SOURCES, SOURCES / "include", nanobind / "include", nanobind / "ext/robin_map/include"]
    headers += [sysconfig.get_path("include"), np.get_include()]
    flags = ["-std=c++20", "-w", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", *(f"-I{h}" for h in headers)]
    sources = [*SOURCES.glob("python/*.cpp"), nanobind / "src/nb_combined.cpp"]
    compilers = [subprocess.Popen(["c++", *flags, "-c", source], cwd=folder) for source in sources]

    def finish():
        assert [compiler.wait() for compiler in compilers] == [0] * len(sources), "the package does not compile"
        link = ["c++", "-shared", *folder.glob("*.o"), f"-L{HERE}", "-lplanish_runtime", "-o", "planish_runtime.so"]
        subprocess.run(link, cwd=folder, check=True)
        sys.path.insert(0, str(folder))
        return importlib.import_module("planish_runtime")

    return finish


def check(planish, torch, device):
    model = planish.load_module(HERE / "cuda/pytorch/0.so", device=torch.device(device).index)
    x = torch.zeros(1 << 20, device=device)
    out = torch.zeros_like(x)

    def expect(result, value, what):
        assert (result == 2 * value + 1).all(), f"{what}: expected {2 * value + 1}, got {result}"

    # The first rounds load kernels, which waits for the whole device and would hide a race.
    streams = {"the default stream": torch.cuda.default_stream(device), "a side stream": torch.cuda.Stream(device)}
    for value, (name, stream) in enumerate(3 * list(streams.items())):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            x.fill_(value)
            model(x, out)
            expect(out, value, f"into a tensor, on {name}")
            torch.cuda._sleep(50_000_000)
            x.fill_(-value)
            expect(torch.from_dlpack(model(x)), -value, f"into a new array, on {name}")
    ours = planish.to_device(np.full(1 << 20, 7, "f"), device)
    torch.from_dlpack(ours).add_(1)
    torch.cuda.synchronize(device)
    expect(model(ours).numpy(), 8, "an array that PyTorch changed in place")


def main(device):
    with tempfile.TemporaryDirectory() as folder:
        finish_build = start_build(Path(folder))
        import torch

        check(finish_build(), torch, device)
    print(f"with PyTorch {torch.__version__}")


if __name__ == "__main__":
    main(sys.argv[1])
