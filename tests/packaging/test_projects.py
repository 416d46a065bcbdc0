"""The two pyproject.toml files agree with each other and with the client's imports."""

import ast
import sys
import tomllib

from packaging.requirements import Requirement

from tests.support.installing import REPOSITORY

WHOLE, CLIENT = (tomllib.loads((REPOSITORY / it / "pyproject.toml").read_text())["project"] for it in (".", "client"))
DISTRIBUTIONS = {"google": "protobuf", "grpc": "grpcio"}


def test_the_client_has_the_versions_and_floors_of_the_whole():
    assert (CLIENT["version"], CLIENT["requires-python"]) == (WHOLE["version"], WHOLE["requires-python"])
    assert set(CLIENT["dependencies"]) <= set(WHOLE["dependencies"])
    assert CLIENT["optional-dependencies"] == {it: WHOLE["optional-dependencies"][it] for it in ("cuda12", "cuda13")}


def test_all_is_every_extra_but_cuda_and_test():
    extras = WHOLE["optional-dependencies"]
    included = extras.keys() - {"all", "cuda12", "cuda13", "test"}
    assert set(extras["all"]) == {requirement for name in included for requirement in extras[name]}


def test_no_name_of_ours_is_asked_of_an_index():
    for project in (WHOLE, CLIENT):
        assert "shardfeed" not in str([project["dependencies"], project["optional-dependencies"]])


def test_the_client_declares_just_what_it_imports():
    modules = set()
    for path in (REPOSITORY / "client/shardfeed").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules |= {node.module} if isinstance(node, ast.ImportFrom) else {it.name for it in node.names}
    packages = {module.partition(".")[0] for module in modules} - {"shardfeed", *sys.stdlib_module_names}
    assert {DISTRIBUTIONS.get(it, it) for it in packages} == {Requirement(it).name for it in CLIENT["dependencies"]}
