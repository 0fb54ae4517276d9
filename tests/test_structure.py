"""The direction of imports, and the types that keep static and traced settings apart."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

LAYERS = ["errors", "settings", "fast", "agent", "store", "exact", "loading", "analysis"]
LAYERS += ["running", "views", "jobs"]  # the commands and the API, which are files, come last


def imported(node, package):
    """Whatever can be imported at run time, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    types_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if types_only else ast.iter_child_nodes(node):
        yield from imported(child, package)


def test_imports_go_one_way():
    def rank(dotted):
        layer = [*dotted.split("."), ""][1]
        return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)

    folders = {path.parent.name for path in ROOT.glob("jaxdqn/*/__init__.py")}
    assert folders == set(LAYERS) - {"errors"}
    upwards = []
    for path in ROOT.glob("jaxdqn/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for name in imported(ast.parse(path.read_text("utf-8")), module.rpartition(".")[0]):
            if name.split(".")[0] == "jaxdqn" and rank(name) > rank(module):
                upwards.append(f"{module} imports {name}")
    assert not upwards


MIXED_UP = """
from jaxdqn.settings.config import Hyper, Static

def use(static: Static, hyper: Hyper) -> None:
    print(static.batch_size, hyper.lr)
    print(static.lr)
    print(hyper.batch_size)
"""


@pytest.mark.slow
def test_mypy_catches_a_traced_setting_read_as_static_and_the_reverse(tmp_path):
    (path := tmp_path / "mixed_up.py").write_text(MIXED_UP)
    words = [sys.executable, "-m", "mypy", "--follow-imports=silent", path]
    out = subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout
    assert '"Static" has no attribute "lr"' in out
    assert '"Hyper" has no attribute "batch_size"' in out
    assert "Found 2 errors" in out
