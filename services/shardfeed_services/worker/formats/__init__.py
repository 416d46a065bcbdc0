"""Finds the formats: each module or subpackage here lists its own in `FORMATS`, as may a plugin module.

Other packages name theirs by entry point.
"""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import logging
import pkgutil
from pathlib import Path
from types import ModuleType
from typing import Any

from shardfeed_services.worker.code_version import code_version, folder_version
from shardfeed_services.worker.formats.base import Format

ENTRY_POINTS = "shardfeed.formats"

_SCANNING_CODE = ("formats", "index", "catalog", "storage")
_OWN_VERSION = " ".join(folder_version(Path(__file__).parents[1] / name) for name in _SCANNING_CODE)

log = logging.getLogger(__name__)

_from_plugins: list[Format[Any]] = []


def add_formats_of(plugin: ModuleType) -> None:
    """Adds the `FORMATS` of a plugin module, if it has any."""
    _from_plugins.extend(each for each in getattr(plugin, "FORMATS", ()) if isinstance(each, Format))
    for each in _from_plugins:
        _version(each)
    all_formats.cache_clear()


@functools.cache
def all_formats() -> dict[str, Format[Any]]:
    """Every format by name, in the order in which they are asked to recognise a path."""
    found = list(_from_plugins)
    for module in pkgutil.iter_modules(__path__):
        found += getattr(importlib.import_module(f"{__name__}.{module.name}"), "FORMATS", ())
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            found.append(entry.load()())
        except Exception:
            log.exception("the format %s could not be loaded from %s", entry.name, entry.value)
    for each in found:
        _version(each)
    return {each.name: each for each in sorted(found, key=lambda each: (-each.priority, each.name))}


def scanner_version(name: str) -> str:
    """Changes with any edit to the code that scans a format, ours or a plugin's."""
    return _version(format_named(name))


def _version(scanner: Format[Any]) -> str:
    """Asked for as soon as the code is loaded, since its files may be edited while it runs."""
    ours = scanner.__module__.startswith(f"{__name__}.")
    return _OWN_VERSION if ours else f"{_OWN_VERSION} {code_version(type(scanner))}"


def format_named(name: str) -> Format[Any]:
    """The format of this name."""
    formats = all_formats()
    if name not in formats:
        raise ValueError(f"there is no format {name!r}; choose one of {', '.join(sorted(formats))}")
    return formats[name]
