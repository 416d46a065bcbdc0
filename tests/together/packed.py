"""What packed rows must hold, token by token. It follows the manual, and imports none of the product."""

import numpy as np

from tests.together.values import IGNORED, counts_in_loss, dtype_of, is_labels, named, outcomes, sample_of


def check_packed(steps, model, options):
    """Checks an epoch, given as each step's batches by rank. Gives the samples that it holds, in order."""
    width, tokens = options["pack"], options["fields"][0]
    begun, rest, short = [], None, False
    for batches in steps:
        last = None
        for batch in batches:
            assert list(batch) == [*options["fields"], "segment_ids", "position_ids"]
            keys = named(batch)
            assert len(keys) == batch["segment_ids"].max(1).sum(), "ids does not list the segments"
            rows = []
            for valid, count in zip(batch.valid, batch["segment_ids"].max(1), strict=True):
                own, keys = keys[:count], keys[count:]
                if not valid:
                    assert own == [key for key, _ in last], "filler does not repeat the last row"
                    rows.append(last)
                    continue
                assert not short, "a concatenated row before the last is short"
                last, room = [], width
                for key in own:
                    if rest is None:
                        begun.append(key)
                        rest = key, _with_separator(sample_of(model, key), options)
                    assert rest[0] == key and room, f"{key} is listed, and {rest[0]} comes next with room for {room}"
                    left = rest[1]
                    last.append((key, {name: values[:room] for name, values in left.items()}))
                    taken = min(room, len(left[tokens]))
                    room -= taken
                    if options.get("pack_overlap") and not room:
                        taken -= 1
                    rest = (key, {name: v[taken:] for name, v in left.items()}) if taken < len(left[tokens]) else None
                    assert rest is None or options["pack_mode"] == "concatenate", f"best fit cuts {key}"
                short = room > 0 and options["pack_mode"] == "concatenate"
                rows.append(last)
            _check_rows(batch, rows, model, options)
    unread = len(rest[1][tokens]) - options.get("pack_overlap", False) if rest else 0
    assert not unread or options["last_batch"] == "drop", f"the end of {rest[0]} is lost"
    return begun


def _with_separator(sample, options):
    (fields,) = outcomes(sample, options)
    lists = {name: values.tolist() for name, values in fields.items()}
    assert all(lists.values()), "a sample with no tokens is in a row"
    if (separator := options["pack_separator"]) is not None:
        for name, values in lists.items():
            follows = is_labels(name) and values[-1] == IGNORED
            values.append(values[-1] if follows or "mask" in name else separator)
    return lists


def _check_rows(batch, rows, model, options):
    tokens = options["fields"][0]
    lengths = [[len(segment[tokens]) for _, segment in row] for row in rows]
    wanted = {
        "segment_ids": [[n for n, length in enumerate(row, 1) for _ in range(length)] for row in lengths],
        "position_ids": [[n for length in row for n in range(length)] for row in lengths],
    }
    for name in options["fields"]:
        wanted[name] = [[value for _, segment in row for value in segment[name]] for row in rows]
    for name, lists in wanted.items():
        pad = IGNORED if is_labels(name) else 0
        array = np.array([values + [pad] * (options["pack"] - len(values)) for values in lists])
        if counts_in_loss(name):
            array[(batch["position_ids"] == 0) | ~batch.valid[:, None]] = pad
        dtype = dtype_of([array], model, name, options) if name in options["fields"] else np.int32
        assert batch[name].dtype == dtype, f"{name} is {batch[name].dtype}, not {dtype}"
        assert np.array_equal(batch[name], array), f"{name} is\n{batch[name]}\nand not\n{array}"
        assert np.array_equal(batch.mask(name), (batch["segment_ids"] > 0) & batch.valid[:, None]), f"{name}'s mask"
