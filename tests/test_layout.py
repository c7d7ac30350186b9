"""The rules of docs/architecture.md that the import contracts in pyproject.toml cannot state."""

import ast

from launchers.config.catalogue import choices
from tests.support.data import ROOT

PACKAGES = ("opmix", "launchers", "recipes", "framework", "data_tools")
TREES = {path: ast.parse(path.read_text()) for package in PACKAGES for path in (ROOT / package).rglob("*.py")}


def public_definitions(body):
    for node in body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            yield node
            yield from public_definitions(node.body) if isinstance(node, ast.ClassDef) else ()


def test_public_functions_and_classes_have_docstrings():
    definitions = [(path, node) for path, tree in TREES.items() for node in public_definitions(tree.body)]
    assert [f"{path.name}: {node.name}" for path, node in definitions if not ast.get_docstring(node)] == []


def test_no_code_branches_on_a_recipes_name():
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Compare):
                parts = list(ast.walk(node))
                reads_the_name = any(isinstance(part, ast.Attribute) and part.attr == "recipe" for part in parts)
                names = {part.value for part in parts if isinstance(part, ast.Constant)} & set(choices("recipe"))
                assert not (reads_the_name and names), f"{path}:{node.lineno}"


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (ROOT / folder).is_dir()] == []
