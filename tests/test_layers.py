"""Imports run one way, from each layer to those before it."""

import ast
from pathlib import Path

import lazyt

LAYERS = [
    "core",
    "host rewrite",
    "tensor",
    "ifelse random updates",
    "sandbox scan_module",
    "autodiff",
    "fusion",
    "cpu_gen triton_gen",
    "inspection",
    "runtime",
    "compile distributed graph_tools lazy printing storage user_ops verify",
    "gradient op_from_graph tracing",
    "theano",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
# These only gather names under the paths that users import.
NAMESPACES = {"__init__.py", "tensor/__init__.py", "tensor/shared_randomstreams.py"}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                package, *parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                yield from parts[:1] if package == "lazyt" else ()


def test_imports_run_one_way():
    root, upward = Path(lazyt.__file__).parent, []
    for path in root.rglob("*.py"):
        if (name := path.relative_to(root).as_posix()) not in NAMESPACES:
            own = name.partition("/")[0].removesuffix(".py")
            upward += [(name, part) for part in imported_parts(path) if part != own and LEVELS[part] >= LEVELS[own]]
    assert upward == []
