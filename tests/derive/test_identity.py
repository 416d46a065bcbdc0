import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from shardfeed.derive.identity import identify

SCRIPT = """
import dataclasses, functools, re
import numpy as np

WORDS = {"red", "green", "blue"}
TABLE = np.arange(4)
PATTERN = re.compile("a+")

@functools.cache
def helper(x, power=2):
    return x**power

@dataclasses.dataclass
class Scale:
    by: int
    def __call__(self, x):
        return self.by * x + 1

def make(shift):
    scale = Scale(3)
    def function(sample):
        return [scale(helper(it)) + shift + TABLE[0] for it in PATTERN.findall(sample) if it in WORDS], np.pi
    return function

result = functools.partial(make(10), sample="given")
unrelated = 5
"""


def digest(text):
    names = {"__name__": "__main__"}
    exec(compile(text, f"<cell {len(text)}>", "exec"), names)
    identity = identify(names["result"])
    assert identity.doubts == []
    return identity.digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"blue"', '"grey"'),
        ("arange(4)", "arange(1, 5)"),
        ("a+", "b+"),
        ("power=2", "power=3"),
        ("x**power", "x*power"),
        ("x + 1", "x + 1.0"),
        ("Scale(3)", "Scale(4)"),
        ("make(10)", "make(11)"),
        ("np.pi", "np.e"),
        ('"given"', '"other"'),
    ],
)
def test_all_that_decides_the_result_changes_the_name(old, new):
    assert digest(SCRIPT.replace(old, new)) != digest(SCRIPT)


def test_comments_places_and_other_values_do_not():
    assert digest("# A comment.\n\n" + SCRIPT.replace("unrelated = 5", "unrelated = 6")) == digest(SCRIPT)


def test_another_run_gives_the_same_name():
    program = SCRIPT + "from shardfeed.derive.identity import identify; print(identify(result).digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert run.stdout.strip() == digest(SCRIPT)


@pytest.mark.parametrize(
    "script",
    ["import outer\nresult = lambda x: outer.f(x)", "def result(x):\n from outer import f\n return f(x)"],
)
def test_an_edit_deep_in_the_users_own_modules_changes_the_name(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer.py").write_text("import inner\ndef f(x): return inner.g(x)")
    names = set()
    for body in ("x + 1", "x + 100", "x + 1"):
        (tmp_path / "inner.py").write_text(f"def g(x): return {body}")
        names.add(digest(script))
        del sys.modules["outer"], sys.modules["inner"]
    assert len(names) == 2


def test_what_cannot_be_hashed_is_named(tmp_path):
    np.save(table := str(tmp_path / "table.npy"), [1])
    lock = threading.Lock()
    for function, doubt in [
        (lambda name: open(name), "uses open"),  # noqa: SIM115
        (lambda: os.environ["MODE"], "uses environ"),
        (lambda: np.load(table), f"names {table}"),
        (functools.partial(np.load, tmp_path / "later.npy"), "holds the path"),
        (lambda: lock, "holds a lock"),
    ]:
        assert any(doubt in each for each in identify(function).doubts)
