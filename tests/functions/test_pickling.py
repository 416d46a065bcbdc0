"""What travels with a function: its modules' values, its generators, its caches, and today's bytecode."""

import importlib
import random
import sys

import numpy as np
import pytest

from shardfeed import transforms as T
from shardfeed.derive.identity import identify
from tests.functions.test_sending import run_cell
from tests.functions.test_stages import batch_of

SETTINGS = """
import functools, os, threading
N = int(os.environ.get("SHARDFEED_TEST_N", 1))
TABLE = {"n": N}
LOCK = threading.Lock()
_UNSET = object()
class Limits:
    n = N
    def __call__(self, _):
        return self.n
def plain(_, given=_UNSET):
    with LOCK:
        return N if given is _UNSET else -1
def default(_, n=N):
    return n
@functools.cache
def cached():
    return N
"""
USES = [
    "lambda _: settings.N",
    "lambda _: settings.TABLE['n']",
    "lambda _: getattr(settings, 'N')",
    "lambda _: settings.cached()",
    "settings.plain",
    "settings.default",
    "settings.Limits()",
    "importing",
]


@pytest.fixture
def numbers(feed, corpus):
    return feed.register(corpus.table(n=range(200)))


def script(text):
    run_cell(text, names := {"__name__": "__main__"})
    return names


@pytest.fixture
def settings(tmp_path, monkeypatch, request):
    """Imports a module afresh, and gives it with a stage for each way to use it."""
    name = f"settings_{request.node.name}"
    (tmp_path / f"{name}.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(tmp_path)

    def imported():
        sys.modules.pop(name, None)
        text = f"import {name} as settings\ndef importing(_):\n from {name} import N\n return N\n"
        uses = script(f"{text}uses = [{', '.join(USES)}]")["uses"]
        return importlib.import_module(name), [T.On("n", use, to=way) for way, use in zip(USES, uses, strict=True)]

    yield imported
    del sys.modules[name]


def values(data, **options):
    batch = batch_of(data, **options)
    return {way: int(batch[way][0]) for way in USES}


def test_workers_see_what_a_script_sets_in_a_module(numbers, settings):
    module, stages = settings()
    with numbers[:2].loader(2, transform=stages) as earlier:
        module.N = module.TABLE["n"] = module.Limits.n = 3
        module.default.__defaults__ = (3,)
        assert (
            values(numbers[:2], transform=stages)
            == values(numbers[:2].derive(stages, version="1"))
            == dict.fromkeys(USES, 3)
        )
        assert [earlier.peek()[way][0] for way in USES] == [1] * len(USES)
    module.N = 4
    assert batch_of(numbers[:2].derive(stages[2:3]))[USES[2]][0] == 4


def test_derive_stores_what_the_clients_environment_gave_a_module(numbers, settings, monkeypatch):
    for n in (5, 6):
        monkeypatch.setenv("SHARDFEED_TEST_N", str(n))
        assert values(numbers[:2].derive(settings()[1], version="1")) == dict.fromkeys(USES, n)


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_private_generator_is_seeded_for_each_sample(numbers, kind):
    first, second = kind(), kind()
    stage = T.Map(lambda it: {"x": [first.random(), second.random()] if it["n"] > 1 else [0.0, 0.0]})
    for deterministic in (True, False):
        batch = batch_of(numbers, transform=stage, deterministic=deterministic)
        seeds = batch.seeds[2:].tolist()
        expected = [{kind((seed + k * 0x9E3779B9) % 2**32).random() for k in (1, 2)} for seed in seeds]
        assert list(map(set, batch["x"][2:].tolist())) == expected
    with pytest.raises(ValueError, match="differs between two runs"):
        numbers.derive([stage])


def test_a_cached_function_of_a_script_is_sent(numbers):
    text = "import functools\n@functools.lru_cache(8)\ndef fib(n):\n return 1 if n < 2 else fib(n - 1) + fib(n - 2)\n"
    stage = T.On("n", script(f"{text}step = lambda n: fib(int(n))")["step"])
    assert batch_of(numbers[:6], transform=stage)["n"].tolist() == [1, 1, 2, 3, 5, 8]
    assert numbers[:6].derive([stage]).column("n").tolist() == [1, 1, 2, 3, 5, 8]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_lazy_annotations_and_constant_slices_are_sent_and_named(numbers):
    text = """
import dataclasses
@dataclasses.dataclass
class Cut:
    by: int
    hint: Unknown | None = None
    def __call__(self, n: Unknown) -> Unknown:
        return [n, self.by, 7][1:3]
class Plain:
    size: int = 2
"""
    names = script(text)
    before = identify((names["Cut"](4), names["Plain"]))
    assert batch_of(numbers[:1], transform={"n": names["Cut"](4)})["n"].tolist() == [[4, 7]]
    assert names["Plain"].__annotations__ == {"size": int}
    assert identify((names["Cut"](4), names["Plain"])) == before
    assert identify((script(text.replace("1:3", "0:2"))["Cut"](4), names["Plain"])) != before
