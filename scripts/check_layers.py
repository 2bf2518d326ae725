"""Checks that each folder includes only from the layers that docs/architecture.md puts before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# A file belongs to the deepest of these folders that holds it. Folders that share a row may not include each other.
LAYERS = [
    ["runtime"],
    ["base"],
    ["target", "io"],
    ["io/quant"],
    ["io/tensors", "io/media"],
    ["io/hub", "text", "tosa"],
    ["ir/loop"],
    ["ir/graph"],
    ["ir/layers"],
    ["import", "run"],
    ["run/module", "loader", "tasks"],
    ["compiler/passes"],
    ["compiler/kernels"],
    ["compiler/codegen"],
    ["compiler/driver"],
    ["verify"],
    ["api"],
    ["api/array", "api/te"],
    ["cli"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}
# The runtime's modules, each a header and the C file of its name. One may include only those before it.
RUNTIME = [
    *["os/linux", "os/macos", "os/libc", "os/cgroup", "os/cpu", "os/platform"],
    *["core/error", "core/pool", "core/dnnl", "gpu/driver", "core/program", "core/objects"],
    *["gpu/loading", "gpu/vendors", "gpu/cuda", "gpu/opencl", "gpu/metal", "gpu/resident", "gpu/session"],
    *["gpu/cublas", "gpu/cudnn", "gpu/clblast", "gpu/mps", "gpu/timing"],
    *["core/memory", "core/steps", "gpu/staging", "gpu/checks", "gpu/ports", "gpu/replay"],
    *["core/holders", "core/window", "core/checkpoints", "core/state", "core/sequence", "core/batch"],
    *["core/plan", "core/growing", "core/arena", "core/tensors", "core/run", "core/session", "core/model"],
]
LLVM_FOLDERS = {"llvm", "llvm-c", "lld"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(name: str) -> str | None:
    """The layer of a file that is named as an include would name it."""
    return next((str(folder) for folder in Path(name).parents if str(folder) in DEPTH), None)


def objection(layer: str, header: str) -> str | None:
    """Says why `layer` may not include `header`, if it may not."""
    if ".." in header.split("/") or header.startswith("src/"):
        return "name headers from under src/, without '..'"
    if header.partition("/")[0] in LLVM_FOLDERS and layer != "compiler/codegen":
        return "only compiler/codegen may include LLVM"
    owner = layer_of(header)
    if owner and owner != layer and DEPTH[owner] >= DEPTH[layer]:
        return f"{owner} does not come before {layer}"
    return None


def runtime_module(name: str) -> str:
    return str(Path(name).with_suffix("")).removeprefix("runtime/")


def runtime_objection(name: str, header: str) -> str | None:
    """Says why the runtime's file `name` may not include `header`, if it may not."""
    if not name.startswith("runtime/") or not header.startswith("runtime/"):
        return None
    # A platform's C file implements the headers that all platforms share.
    own = "os/platform" if name.startswith("runtime/os/") and name.endswith(".c") else runtime_module(name)
    other = runtime_module(header)
    if own not in RUNTIME or other not in RUNTIME:
        return "give both files a place in RUNTIME of scripts/check_layers.py"
    return f"{other} does not come before {own}" if RUNTIME.index(other) > RUNTIME.index(own) else None


def violations(path: Path) -> Iterator[str]:
    name = str(path.relative_to(ROOT))
    layer = layer_of(name.removeprefix("src/"))
    if layer is None:
        yield f"{name}: give this folder a place in scripts/check_layers.py"
        return
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        include = INCLUDE.match(line)
        if include and (reason := objection(layer, include[1]) or runtime_objection(name, include[1])):
            yield f"{name}:{number}: includes {include[1]}: {reason}"


def main() -> int:
    paths = sorted(path for top in ("runtime", "src") for path in (ROOT / top).rglob("*"))
    found = [violation for path in paths if path.suffix in {".c", ".cpp", ".h"} for violation in violations(path)]
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
