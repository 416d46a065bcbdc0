"""`shardfeed inspect`: what is in a file or a folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from shardfeed.dataset import Dataset
from shardfeed.errors import DataError
from shardfeed.local import local
from shardfeed_services.cli import datasets, flags
from shardfeed_services.cli.flags import flag

_VALUES_SHOWN = 8
_CHARACTERS_SHOWN = 60


def inspect(
    paths: Annotated[list[str], typer.Argument(help="Paths, globs or brace patterns, read as one dataset.")],
    samples: Annotated[int, flag("--samples", "How many of the first samples to show.", min=0, max=1000)] = 3,
    sheet: Annotated[
        Path | None, flag("--sheet", "Write a contact sheet of its images to this PNG or JPEG file.", dir_okay=False)
    ] = None,
    format: flags.Format = None,
    format_options: flags.FormatOptions = None,
    plugins: flags.Plugins = None,
    as_json: flags.Json = False,
) -> None:
    """Show the format, count, fields and first samples of some data. It needs no running cluster."""
    with local(plugins=flags.importable(plugins)) as feed:
        data = datasets.register(feed, paths, format, format_options)
        description = datasets.describe(data)
        first = [_sample(data, position) for position in range(min(samples, len(data)))]
        if sheet:
            from shardfeed_services.cli.contact_sheet import contact_sheet

            contact_sheet(data).save(sheet)
    if as_json:
        print(json.dumps(description | {"samples": first}))
        return
    datasets.print_description(description)
    for position, sample in enumerate(first):
        print(datasets.printable(f"sample {position}: {sample['key']}"))
        for name, text in (sample.get("values") or {"error": sample["error"]}).items():
            print(datasets.printable(f"  {name}: {text}"))
    if sheet:
        print(f"Wrote {sheet}.")


def _sample(data: Dataset, position: int) -> dict[str, Any]:
    key = data.sample_keys([position])[0]
    try:
        values = data[position]
    except DataError as error:
        return {"key": key, "error": str(error)}
    return {"key": key, "values": {name: _preview(values[name], data.view.fields[name].classes) for name in values}}


def _preview(value: Any, classes: Any) -> str:
    if isinstance(value, str | bytes):
        more = f"... ({len(value):,} in all)" if len(value) > _CHARACTERS_SHOWN else ""
        return repr(value[:_CHARACTERS_SHOWN]) + more
    array = np.asarray(value)
    if array.ndim == 0:
        named = array.dtype.kind in "iu" and 0 <= int(array) < len(classes)
        return f"{array} ({classes[int(array)]})" if named else str(array)
    start = " ".join(str(number) for number in array.flat[:_VALUES_SHOWN])
    return f"{array.dtype} [{' x '.join(map(str, array.shape))}] {start}{' ...' if array.size > _VALUES_SHOWN else ''}"
