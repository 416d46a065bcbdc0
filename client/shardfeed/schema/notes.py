"""What a user should be told about a dataset."""

from __future__ import annotations

from shardfeed.schema.image_names import joined_across
from shardfeed.schema.nulls import gives_nulls
from shardfeed.v1.dataset_pb2 import Dataset


def notes_on(dataset: Dataset) -> list[str]:
    """The totals over all its sources, and then each of their own notes once."""
    notes = [
        f"{field.bad_count} of {dataset.count} samples have a missing or damaged {field.name!r}"
        for field in dataset.fields
        if field.bad_count
    ]
    if joined := joined_across(dataset.sources):
        notes.append(f"shards whose images have different extensions share a field: {joined}")
    served = {field.name for field in dataset.fields} | joined.keys()
    stored = [name for source in dataset.sources for name in source.null_fields]
    stored += [field.name for source in dataset.sources if source.count for field in source.fields if not field.hidden]
    notes += [
        f"the column {name!r} is left out, since it holds only nulls"
        for name in dict.fromkeys(stored)
        if name not in served and not any(each.startswith(f"{name}.") for each in served)
    ]
    notes += [
        f"{field.null_count} of {dataset.count} samples have a null {field.name!r}, which is served as "
        + ("NaN" if field.dtype else "None")
        for field in dataset.fields
        if field.null_count and gives_nulls(field)
    ]
    room = sum(source.unpacked_bytes for source in dataset.sources)
    # Labels and other scalars count as part of the index.
    if room > sum(field.total_bytes for field in dataset.fields if field.kind == field.ARRAY and not field.shape):
        notes.insert(
            0, f"what cannot be read in place is unpacked under SHARDFEED_HOME, and takes {room / 1e6:,.1f} MB"
        )
    return [*notes, *dict.fromkeys(note for source in dataset.sources for note in source.notes)]
