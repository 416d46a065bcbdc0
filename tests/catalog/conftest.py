from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from shardfeed.cluster.connection import Connection
from shardfeed_services.worker.catalog.service import Catalog
from shardfeed_services.worker.formats import all_formats
from shardfeed_services.worker.index.writer import IndexWriter
from shardfeed_services.worker.storage.roots import Roots
from tests.catalog.toy import Scripted, Toy
from tests.formats.scanning import Scanned, scan


@pytest.fixture(autouse=True)
def install(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., None]]:
    """Installs a package whose entry points name these formats. The toy ones are always there."""

    def install(package: str, **formats: str) -> None:
        site = tmp_path_factory.mktemp("site")
        info = site / f"{package}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        lines = "".join(f"{name} = {target}\n" for name, target in formats.items())
        (info / "entry_points.txt").write_text(f"[shardfeed.formats]\n{lines}")
        monkeypatch.syspath_prepend(site)
        all_formats.cache_clear()

    install("toys", toy="tests.catalog.toy:Toy", scripted="tests.catalog.toy:Scripted")
    Toy.scans.clear()
    yield install
    all_formats.cache_clear()


@pytest.fixture
def worker(tmp_path):
    """Makes the catalog of a worker that starts now."""
    catalogs = weakref.WeakSet()

    def start(home="home", root="data"):
        catalogs.add(catalog := Catalog(tmp_path / home, Roots([tmp_path / root]), connection))
        return catalog

    with Connection([], "token") as connection:
        yield start
    for catalog in catalogs:
        for holding in catalog.holdings():
            catalog.forget(holding.dataset)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def scripted(tmp_path: Path) -> Callable[..., Scanned]:
    """Scans a file of the bytes 0 to 255 with a function."""

    def run(script: Callable[[Path, IndexWriter], None], **options: Any) -> Scanned:
        Scripted.script = script
        (tmp_path / "data").write_bytes(bytes(range(256)))
        return scan(tmp_path / "data", "scripted", roots=[tmp_path], **options)

    return run
