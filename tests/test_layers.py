"""Packages import only from lower layers, and the module import graph is acyclic."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import truefold

ROOT = Path(truefold.__file__).parent
LAYERS = [
    {"core"}, {"io", "steps"}, {"estimators", "reports"}, {"splits", "metrics", "checker"}, {"engine"},
    {"fast_paths", "search", "presets"}, {"evaluation"}, {"audits", "holdout", "tracing"}, {"api"}, {"cli"},
    {"__init__", "__main__"},
]  # fmt: skip
LAYER_INDEX = {package: index for index, packages in enumerate(LAYERS) for package in packages}
PACKAGES = sorted({path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")})


def list_imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_only_lower_layers(package):
    assert package in LAYER_INDEX, "add the new package to LAYERS"
    for path in [*ROOT.glob(f"{package}.py"), *ROOT.glob(f"{package}/**/*.py")]:
        for name in list_imported_names(path):
            if not name.startswith("truefold.") or name == "truefold.__version__":
                continue
            imported_package = name.split(".")[1]
            imported_layer = LAYER_INDEX.get(imported_package, LAYER_INDEX["api"])  # or else a public name
            assert imported_package == package or imported_layer < LAYER_INDEX[package], (
                f"{path} imports {name}"
            )


def test_module_import_graph_is_acyclic():
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("*/**/*.py")
    }
    dependencies = {
        module: {name if name in paths else name.rpartition(".")[0] for name in list_imported_names(path)}
        for module, path in paths.items()
    }
    assert set(paths) <= set(TopologicalSorter(dependencies).static_order())  # It raises CycleError.


@pytest.mark.parametrize(
    ("subpackage", "forbidden_modules"),
    [
        ("rules", ["interpreter", "loading", "preprocessing", "config"]),
        ("interpreter", ["rules", "leaks", "loading", "preprocessing", "config"]),
    ],
)
def test_rules_and_interpreter_have_no_forbidden_imports(subpackage, forbidden_modules):
    """The rules must be independent of the interpreter, because tracing also uses them."""
    paths = [*ROOT.glob(f"checker/{subpackage}/**/*.py")]
    assert paths
    for path in paths:
        for name in list_imported_names(path):
            assert not name.startswith(tuple(f"truefold.checker.{module}" for module in forbidden_modules)), (
                path
            )
