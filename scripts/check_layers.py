"""Checks that each folder includes only from the layers that docs/architecture.md puts before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Folders that share a row may not include each other.
LAYERS = [
    ["runtime"],
    ["base"],
    ["target"],
    ["loader"],
    ["module", "formats"],
    ["text"],
    ["language"],
    ["loop"],
    ["graph"],
    ["tosa"],
    ["frontend"],
    ["passes"],
    ["kernels"],
    ["codegen"],
    ["compiler"],
    ["verify", "model"],
    ["array", "te"],
    ["cli"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}
LLVM_FOLDERS = {"llvm", "llvm-c", "lld"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def objection(folder: str, header: str) -> str | None:
    """Says why `folder` may not include `header`, if it may not."""
    if ".." in header.split("/"):
        return "name headers from src/ down, without '..'"
    owner = header.removeprefix("src/").rpartition("/")[0].partition("/")[0]
    if owner in LLVM_FOLDERS and folder != "codegen":
        return "only codegen may include LLVM"
    if owner in DEPTH and owner != folder and DEPTH[owner] >= DEPTH[folder]:
        return f"{owner} does not come before {folder}"
    return None


def violations(folder: Path) -> Iterator[str]:
    if folder.name not in DEPTH:
        yield f"{folder.relative_to(ROOT)}: give this folder a place in scripts/check_layers.py"
        return
    for path in sorted(folder.rglob("*")):
        if path.suffix not in {".c", ".cpp", ".h"}:
            continue
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            if (include := INCLUDE.match(line)) and (reason := objection(folder.name, include[1])):
                yield f"{path.relative_to(ROOT)}:{number}: includes {include[1]}: {reason}"


def main() -> int:
    folders = [path for path in [ROOT / "runtime", *sorted((ROOT / "src").iterdir())] if path.is_dir()]
    found = [violation for folder in folders for violation in violations(folder)]
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
