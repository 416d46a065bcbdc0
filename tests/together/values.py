"""What a batch must hold, given the samples that it names. It follows the manual, and imports none of the product."""

import itertools

import numpy as np
from PIL import Image

IGNORED = -100


def is_labels(name):
    return name.endswith("labels")


def is_mask(name):
    return name.endswith(("mask", "masks"))


def counts_in_loss(name):
    return is_labels(name) or name == "assistant_masks"


def is_bad(sample, options):
    return any(sample[name] is None for name in options["fields"])


def named(batch):
    """The (member, id) of each row, or of each segment of a packed batch."""
    members = [0] * len(batch.ids) if batch.sources is None else batch.sources.tolist()
    return list(zip(members, batch.ids.tolist(), strict=True))


def sample_of(model, key):
    return model.sources[key[0]].samples[key[1]]


def outcomes(sample, options):
    """Every result that the transforms can give. The fields of one entry share each draw."""
    results = [{name: sample[name] for name in options["fields"]}]
    for names, operations in options["transform"].items():
        for operation, argument in operations:
            results = [
                result | dict(zip(names, arrays, strict=True))
                for result in results
                for arrays in zip(*(_results(operation, argument, result[name]) for name in names), strict=True)
            ]
    return results


def _results(operation, argument, array):
    if operation == "truncate":
        return [array[:argument]]
    if operation == "flip":
        return [array, array[..., ::-1]]
    if operation == "invert":
        return [np.iinfo(array.dtype).max - array]
    if operation == "normalize":
        mean, deviation = np.reshape(argument, (2, 3, 1, 1))
        return [((array / 255 - mean) / deviation).astype(np.float32)]
    height, width = (argument, argument) if isinstance(argument, int) else argument
    if operation == "bilinear" and array.ndim == 3:
        return [np.stack([Image.fromarray(plane).resize((width, height), Image.BILINEAR) for plane in array])]
    if operation in ("nearest", "bilinear"):  # a mask gains no classes
        numbers = np.arange(array.shape[-2] * array.shape[-1], dtype=np.int32).reshape(array.shape[-2:])
        taken = np.asarray(Image.fromarray(numbers).resize((width, height), Image.NEAREST))
        return [array.reshape(*array.shape[:-2], -1)[..., taken]]
    room = array.shape[-2] - height, array.shape[-1] - width
    corners = itertools.product(range(room[0] + 1), range(room[1] + 1))
    if operation == "center":
        corners = [(round(room[0] / 2), round(room[1] / 2))]
    return [array[..., top : top + height, left : left + width] for top, left in corners]


def unpadded(batch, name, row, options):
    if isinstance(batch[name], list):
        return batch[name][row]
    return batch[name][row][_place(batch.shapes[name][row], batch[name].shape[1:], name, options)]


def check_batch(batch, model, options):
    """Checks a padded batch. Gives the number of the outcome of each row that had a choice."""
    assert list(batch) == options["fields"]
    rows, draws = [], []
    for row, key in enumerate(named(batch)):
        assert key[1] in model.members[key[0]], f"row {row} is not of the view"
        assert model.mixed or model.members[0][batch.positions[row]] == key[1], f"row {row} has another position's id"
        assert not is_bad(sample_of(model, key), options), f"row {row} names a bad sample"
        possible = outcomes(sample_of(model, key), options)
        drawn = [name for name in ("image", "mask") if name in batch] if len(possible) > 1 else []
        found = {name: unpadded(batch, name, row, options) for name in drawn}
        fitting = (n for n, one in enumerate(possible) if all(_close(found[f], one[f], f, options) for f in drawn))
        number = next(fitting, None)
        assert number is not None, f"no draw gives row {row}: {found}"
        rows.append(possible[number])
        draws += [number] * (len(possible) > 1 and bool(batch.valid[row]))
    for name in batch:
        values = [row[name] for row in rows]
        if isinstance(values[0], str):
            assert batch[name] == values, name
            continue
        wanted, mask = _padded(values, batch.valid, name, model, options)
        assert batch[name].dtype == wanted.dtype, f"{name} is {batch[name].dtype}, not {wanted.dtype}"
        assert _close(batch[name], wanted, name, options), f"{name} is\n{batch[name]}\nand not\n{wanted}"
        assert batch.shapes[name].tolist() == [list(value.shape) for value in values], f"the shapes of {name}"
        assert np.array_equal(batch.mask(name), mask), f"the mask of {name}"
    return draws


def _close(found, wanted, name, options):
    done = [op for names, ops in options["transform"].items() if name in names for op, _ in ops]
    slack = 1e-5 if "normalize" in done else 1 if "bilinear" in done and name == "image" else 0
    return found.shape == wanted.shape and bool((np.abs(found.astype(float) - wanted) <= slack).all())


def _setting(options, option, name, default, reached=True):
    """An option for one field. A single value counts only for the fields that it `reached`."""
    given = options.get(option)
    return given.get(name, default) if isinstance(given, dict) else given if given is not None and reached else default


def _place(shape, room, name, options):
    left = _setting(options, "pad_side", name, "right") == "left"
    return tuple(slice(have - size, have) if left else slice(size) for size, have in zip(shape, room, strict=True))


def stored(model, name):
    """A field's values in all of the sources, where they can be read."""
    return [one[name] for source in model.sources for one in source.samples if one[name] is not None]


def dtype_of(values, model, name, options):
    """A mix holds all its sources' arrays in one type. Images are as deep as the deepest of their batch."""
    alike = values if name == "image" else stored(model, name)
    own = np.result_type(*{value.dtype for value in alike})
    return np.dtype(_setting(options, "dtype", name, own, reached=values[0].ndim > 0))


def _padded(values, valid, name, model, options):
    axes = {"image": [1, 2], "mask": [0, 1]}.get(name, [0] if values[0].ndim else [])
    room = np.max([value.shape for value in values], axis=0).astype(int)
    room[axes] = _setting(options, "pad_to", name, room[axes])
    multiple = _setting(options, "pad_multiple", name, 1)
    room[axes] = -(-room[axes] // multiple) * multiple
    plain = not is_labels(name) and not is_mask(name)
    pad = _setting(options, "pad_value", name, IGNORED if is_labels(name) else 0, reached=plain)
    out = np.full((len(values), *room), pad, dtype_of(values, model, name, options))
    mask = np.zeros((len(values), *room[axes]), bool)
    for row, value in enumerate(values):
        place = _place(value.shape, room, name, options)
        out[(row, *place)] = value
        mask[(row, *(place[axis] for axis in axes))] = valid[row]
        if counts_in_loss(name) and not valid[row]:
            out[row] = pad if is_labels(name) else 0
    return out, mask
