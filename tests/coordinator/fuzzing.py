"""Runs schemathesis against a coordinator."""

import importlib.util
import re
import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def fuzz(schema, token, folder, *flags):
    """The number of requests made. It fails on a server error, and on an answer outside the schema."""
    if not importlib.util.find_spec("schemathesis"):
        pytest.skip("schemathesis is not installed")
    command = [sys.executable, "-m", "schemathesis.cli", "run", schema, "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {token}", "--seed", "1", "--max-examples", "8"]
    command += ["--phases", "examples,fuzzing", "--generation-database", "none", *flags]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, env={"NO_PROXY": "*"}, timeout=170)
    assert run.returncode == 0, run.stdout + run.stderr
    return int(re.search(r"\b(\d+) generated", run.stdout)[1])
