"""What the commands that take data have in common: reaching a cluster, registering, and describing the result."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from shardfeed.dataset import Dataset
from shardfeed.feed import Feed, connect
from shardfeed.schema.notes import notes_on
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.cli import flags
from shardfeed_services.display import field_json

_CLASSES_SHOWN = 20


def remote(address: str, token_file: Path | None, tls_ca: Path | None) -> Feed:
    """A running cluster."""
    return connect(address, flags.secret("SHARDFEED_TOKEN", token_file), tls_ca=tls_ca)


def register(
    feed: Feed, paths: list[str], format: str | None, settings: list[str] | None, name: str | None = None
) -> Dataset:
    """Registers `paths` as one dataset. `settings` are the format's options as NAME=VALUE, in JSON or plain text."""
    parsed: dict[str, Any] = {}
    for setting in settings or []:
        key, equals, text = setting.partition("=")
        if not key or not equals:
            raise ValueError(f"--option {setting!r} should be NAME=VALUE, such as dtype=uint16")
        try:
            parsed[key] = json.loads(text)
        except json.JSONDecodeError:
            parsed[key] = text
    return feed.register(paths, name, format, **parsed)


def describe(data: Dataset) -> dict[str, Any]:
    """A dataset's format, count and fields, as JSON values."""
    sources = data.view.branches[0].datasets[0].sources
    return {
        "name": data.name,
        "formats": sorted({source.format for source in sources}),
        "sources": len(sources),
        "count": len(data),
        "fields": {name: field_json(field) for name, field in data.view.fields.items()},
        "notes": notes_on(data.view.branches[0].datasets[0]),
    }


def print_description(description: dict[str, Any]) -> None:
    """Shows what `describe` gave, but for the notes, which registering has logged."""
    formats, sources = ", ".join(description["formats"]), description["sources"]
    lines = [f"{description['name']}: {description['count']:,} samples, {formats}"]
    lines[0] += f", in {sources:,} sources" if sources > 1 else ""
    width = max(map(len, description["fields"]), default=0)
    for name, field in description["fields"].items():
        shape = " x ".join("?" if size < 0 else str(size) for size in field["shape"] or [])
        line = f"  {name:{width}}  {field['dtype'] or field['kind']}" + (f" [{shape}]" if shape else "")
        if classes := field["classes"]:
            line += f", {len(classes):,} classes: {', '.join(classes[:_CLASSES_SHOWN])}"
            line += ", ..." if len(classes) > _CLASSES_SHOWN else ""
        lines.append(line)
    for line in lines:
        print(printable(line))


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that data cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def square_images(data: Dataset, size: int) -> dict[Any, Any]:
    """The `transform` that brings every encoded image to one size, as training would."""
    from shardfeed.transforms import CenterCrop, Resize

    images = [name for name, field in data.view.fields.items() if field.kind == Field.IMAGE]
    return {name: [Resize(size), CenterCrop(size)] for name in images}
