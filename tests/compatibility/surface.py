"""Lists the public surface, a line for each part of it. As a program, it records that in surface.txt."""

import ast
import json
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RECORD = Path(__file__).with_name("surface.txt")
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl"}


def clang(*options):
    source = "".join(f'#include "{header}"\n' for header in sorted((ROOT / "include/planish").glob("*.h")))
    command = ["clang++-19", "-std=c++20", "-xc++", f"-I{ROOT}/include", *options, "-"]
    return subprocess.check_output(command, input=source, text=True)


def children(node, *kinds):
    return [child for child in node.get("inner", []) if not kinds or child.get("kind") in kinds]


def signature(node, name):
    kind = node["type"]["qualType"]
    parameters = [each["type"]["qualType"] + " = …" * ("init" in each) for each in children(node, "ParmVarDecl")]
    result = "" if node["kind"] == "CXXConstructorDecl" else f" -> {kind.partition('(')[0].strip()}"
    return f"{name}({', '.join(parameters)}){' const' * (') const' in kind)}{result}"


def members(node, name):
    """Fields are numbered, since initialisers and compiled programs rely on their order."""
    bases = "".join(f" : {base['type']['qualType']}" for base in node.get("bases", []))
    yield f"{name} is a {node['tagUsed']}{bases}"
    is_public, fields = node["tagUsed"] != "class", 0
    for member in children(node):
        if member["kind"] == "AccessSpecDecl":
            is_public = member["access"] == "public"
        elif is_public and member["kind"] == "FieldDecl":
            yield f"{name}::{member['name']} is field {fields}: {member['type']['qualType']}"
            fields += 1
        elif is_public:
            yield from declarations(member, f"{name}::")


def declarations(node, scope=""):
    kind, name = node.get("kind"), scope + node.get("name", "")
    if (
        node.get("isImplicit")
        or node.get("name") == "detail"
        or ("parentDeclContextId" in node and kind not in FUNCTIONS)
    ):
        return
    if kind == "NamespaceDecl":
        for child in children(node):
            yield from declarations(child, f"{name}::")
    elif kind == "FriendDecl":
        for child in children(node):
            yield from declarations(child, scope)
    elif kind in ("FunctionTemplateDecl", "ClassTemplateDecl", "TypeAliasTemplateDecl"):
        yield from declarations(children(node, *FUNCTIONS, "CXXRecordDecl", "TypeAliasDecl")[0], scope)
    elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
        yield from members(node, name)
    elif kind == "EnumDecl":
        value = -1
        for constant in children(node, "EnumConstantDecl"):
            given = re.search(r'"value": "(-?\d+)"', json.dumps(constant))
            value = int(given[1]) if given else value + 1
            yield f"{name}::{constant['name']} = {value}"
    elif kind in FUNCTIONS and not node.get("explicitlyDeleted"):
        yield signature(node, name)
    elif kind in ("VarDecl", "TypeAliasDecl", "TypedefDecl"):
        yield f"{name}: {node['type']['qualType']}"


def of_headers():
    for prefix in ("planish", "_data"):  # The second finds TOSA's two functions.
        dump = clang("-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", f"-ast-dump-filter={prefix}")
        for node in json.loads("[" + dump.replace("\n}\n{", "\n},{") + "]"):
            if re.match("planish|tgd_|tvf_", node.get("name", "")):
                yield from (line for line in declarations(node) if "detail::" not in line)
    yield from re.findall(r"^#define PLANISH_\w+ .+", clang("-E", "-dM"), re.MULTILINE)
    yield from (f"#include <planish/{header.name}>" for header in (ROOT / "include/planish").glob("*.h"))


def definitions(node, scope):
    for child in node.body:
        if isinstance(child, ast.ImportFrom) and child.module == "planish_runtime":
            yield from (f"{scope}.{alias.asname}" for alias in child.names if alias.asname)
            continue
        target = getattr(child, "target", None) or getattr(child, "targets", [child])[0]
        name = getattr(target, "name", None) or getattr(target, "id", None)
        if not name or re.fullmatch(r"_(?!_).*|__all__", name):
            continue
        if isinstance(child, ast.FunctionDef):
            for argument in ast.walk(child.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            yield f"{scope}.{name}({ast.unparse(child.args)})"
        else:
            yield f"{scope}.{name}"
        if isinstance(child, ast.ClassDef):
            yield from (f"{scope}.{name} is a {ast.unparse(base)}" for base in child.bases)
            yield from definitions(child, f"{scope}.{name}")


def of_packages():
    packages = ROOT / "build/python"
    for path in (*packages.glob("planish*/**/*.pyi"), *packages.glob("planish*/*.py")):
        module = ".".join(path.relative_to(packages).with_suffix("").parts).removesuffix(".__init__")
        yield from definitions(ast.parse(path.read_text()), module)


def of_command():
    def help_for(*command):
        return subprocess.check_output([ROOT / "build/bin/planish", *command, "--help"], text=True)

    for command in ["", *re.findall(r"^  (\w+) {2,}", help_for(), re.MULTILINE)]:
        text = help_for(*command.split())
        yield re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
        for flags, value in re.findall(r"^  (-\S+)( \S+(?: REQUIRED)?)?", text, re.MULTILINE):
            yield from (" ".join(["planish", *command.split(), flag + value]) for flag in flags.split(","))
        if targets := re.search(r"--target .*One of (.*?);", text):
            yield from (f"planish --target {target}" for target in targets[1].split(", "))


def of_cmake():
    text = (ROOT / "cmake/PlanishConfig.cmake").read_text()
    yield from (
        f"Planish::{name}"
        for name in re.findall(r"^(?:_planish_import\(|add_executable\(Planish::)(\w+)", text, re.MULTILINE)
    )
    yield from re.findall(r"^function\((planish_.*)\)", text, re.MULTILINE)
    yield from (
        f"keyword {word}"
        for line in re.findall(r"PARSE_ARGV \d given (.*)\)", text)
        for word in re.findall(r"\w+", line)
    )


def surface():
    parts = {"c++": of_headers(), "python": of_packages(), "command": of_command(), "cmake": of_cmake()}
    return [f"{part}: {line}" for part, lines in parts.items() for line in sorted(set(lines))]


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
