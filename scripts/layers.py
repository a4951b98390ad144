"""Checks that includes and imports point one way, and that each library stays in its folders.

Usage: layers.py [ROOT]
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CPP = "client/cpp/src/"
PYTHON = "client/python/gpuferry/"
RPC = "server/rpc/"

# Each stack lists its layers from the bottom up. A file is in the layer whose prefix fits it best,
# and may use that layer and lower ones. Prefixes that share a tuple cannot use each other.
STACKS = [
    [
        ("proto/",),
        ("server/expr/",),
        ("server/device/",),
        ("server/device/cpu/", "server/device/cuda/"),
        ("server/engine/",),
        ("proto/gpuferry/v1/",),
        ("proto/gpuferry/wire/",),
        ("server/logging",),
        (RPC + "call_metadata",),
        (RPC + "auth/",),
        (RPC,),
        (RPC + "handlers/",),
        (RPC + "method_table", RPC + "monitoring/"),
        (RPC + "dispatched_call",),
        (RPC + "direct/", RPC + "grpc/", RPC + "shm/"),
        (RPC + "server",),
        ("server/",),
    ],
    [
        ("proto/",),
        ("client/cpp/include/",),
        (CPP + "transport/",),
        (CPP + "transport/direct/", CPP + "transport/grpc/", CPP + "transport/shm/"),
        (CPP + "transport/carrier.cc",),  # chooses a carrier
        (CPP + "routing/",),
        (CPP + "ops/",),
        (CPP,),
        ("client/cli/shell",),
        ("client/cli/io/",),
        ("client/cli/report/",),
        ("client/cli/commands/",),
        ("client/cli/",),
    ],
    [
        (PYTHON + "v1/", PYTHON + "errors"),
        (PYTHON + "_memory/",),
        (PYTHON + "_transport/",),
        (PYTHON + "_routing/",),
        (PYTHON + "_ops/",),
        (PYTHON,),
        (PYTHON + "numpy/_core/",),
        (PYTHON + "numpy/_functions/",),
        (PYTHON + "numpy/",),
    ],
]

# The only places that may use these.
LIBRARIES = {
    r"grpc(pp)?(/|$)": (
        "proto/gpuferry/wire/grpc_types",
        "proto/gpuferry/wire/transport",
        RPC + "auth/",
        RPC + "grpc/",
        CPP + "transport/grpc/",
        PYTHON + "_transport/grpc",
        PYTHON + "errors",
    ),
    r"proto/gpuferry/wire/grpc_types": (
        "proto/gpuferry/wire/grpc_types",
        RPC + "grpc/",
        CPP + "transport/grpc/",
    ),
    r"cub/|cuda|cublas|cufft|cusolver|nvrtc": ("server/device/cuda/",),
    r"server/device/(cpu|cuda)/": ("server/device/c", "server/main"),
}


def includes_of(root: Path, file: Path) -> Iterator[str]:
    for name in re.findall(r'^#include ["<](.*)[">]', file.read_text(), re.MULTILINE):
        if not name.startswith("gpuferry/"):
            yield name
        elif (root / "client/cpp/include" / name).exists():
            yield f"client/cpp/include/{name}"
        else:
            yield f"proto/{name}"


def imports_of(root: Path, file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield module_file(root, (base + alias.name).split("."))


def module_file(root: Path, parts: list[str]) -> str:
    """The file that has a dotted name, or the top package if it is not ours."""
    if parts[0] != "gpuferry":
        return parts[0]
    stem = PYTHON + "/".join(parts[1:])
    for name in [f"{stem}.py", f"{stem.rstrip('/')}/__init__.py"]:
        if (root / name).exists():
            return name
    return module_file(root, parts[:-1])


def place(stack: list[tuple[str, ...]], path: str) -> tuple[str, int] | None:
    fits = [(p, height) for height, layer in enumerate(stack) for p in layer if path.startswith(p)]
    return max(fits, key=lambda fit: len(fit[0]), default=None)


def may_use(user: str, used: str) -> bool:
    for pattern, places in LIBRARIES.items():
        if re.match(pattern, used) and not user.startswith(places):
            return False
    if not used.startswith(("client/", "proto/", "server/", "tests/")):
        return True
    stack = next(stack for stack in STACKS if place(stack, user))
    ours, theirs = place(stack, user), place(stack, used)
    return bool(ours and theirs and (theirs == ours or theirs[1] < ours[1]))


def complaints(root: Path) -> Iterator[str]:
    uses: dict[str, set[str]] = {}
    for folder in ["proto", "server", "client/cpp", "client/cli", PYTHON]:
        for file in sorted((root / folder).rglob("*")):
            name = str(file.relative_to(root))
            if file.suffix in {".h", ".cc", ".cu"}:
                uses[name] = set(includes_of(root, file))
            elif file.suffix == ".py" and file.parent.name != "v1":
                uses[name] = set(imports_of(root, file))
    for user, all_used in uses.items():
        yield from (f"{user} must not use {u}" for u in sorted(all_used) if not may_use(user, u))
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "a cycle: " + " <- ".join(error.args[1])


if __name__ == "__main__":
    found = list(complaints(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    sys.exit("\n".join(found) or 0)
