"""Draws a loader's options for a view, among those that the manual allows together.

A transform is drawn as plain data, {fields: [(name, argument), ...]}, which the oracle reads too.
"""

import numpy as np

from shardfeed import transforms as T
from tests.together.values import is_labels, is_mask

_OPERATIONS = {
    "truncate": T.Truncate,
    "center": T.CenterCrop,
    "crop": T.RandomCrop,
    "flip": T.RandomHorizontalFlip,
    "nearest": lambda size: T.Resize(size, interpolation="nearest"),
    "bilinear": T.Resize,
    "invert": lambda _: T.Plugin("invert"),
    "normalize": lambda arguments: T.Normalize(*arguments),
}


def for_loader(options):
    transform = {
        names if len(names) > 1 else names[0]: [_OPERATIONS[name](argument) for name, argument in operations]
        for names, operations in options["transform"].items()
    }
    return options | {"transform": transform}


def draw_options(model, random):
    samples = model.samples()
    example = {name: next(one[name] for one in samples if one[name] is not None) for name in samples[0]}
    tokens = next((name for name in ("tokens", "input_ids", "chosen_input_ids") if name in example), None)
    plans = ["plain", "plain"]
    if tokens and model.recipe != "wall":
        plans += ["buckets", "budget"] + ["pack", "pack"] * (tokens != "chosen_input_ids")
    plan = random.choice(plans)
    fields = [name for name in example if name in (tokens, "image") or random.random() < 0.85]
    if plan == "pack":
        fields = [name for name in fields if np.ndim(example[name])]
    if plan == "pack" and any(one[name] is None for one in samples for name in fields):
        plan = "buckets"
    options = {"fields": fields, "world_size": random.choice([1, 1, 2, 2, 3, 4]), "seed": random.randrange(1000)}
    options |= _transform(model, random, {name: example[name] for name in fields}, tokens)
    longest = max(len(one[tokens]) for one in samples if one[tokens] is not None) if tokens else 8
    cuts = [ops[0][1] for names, ops in options["transform"].items() if tokens in names]
    if plan != "pack":
        options |= _padding(model, random, options, example, plan, 40 if tokens else 9)
        flawed = any(one[name] is None for one in samples for name in fields)
        options["on_error"] = "mask" if random.random() < (0.85 if flawed else 0.2) else "raise"
    return options | _order(model, random, options, plan, tokens, min([longest, *cuts]))


def _transform(model, random, example, tokens):
    options, transform = {}, {}
    if tokens and random.random() < 0.45:
        names = tuple(name for name, value in example.items() if np.ndim(value))
        operations = [("truncate", random.choice([1, 4, 6, 11]))]
        transform = {names: operations} if random.random() < 0.5 else {(name,): operations for name in names}
    if "frames" in example and random.random() < 0.3:
        transform["frames",] = [("truncate", 3)]
    if "mask" in example and "zip" in model.recipe:
        options["decode"] = {"mask": "index"}
    if "image" in example:
        names = ("image", "mask") if "mask" in example else ("image",)
        bytes_only = "deep" not in model.recipe
        sizes = [("center", 4), ("crop", 3), ("crop", (4, 2)), ("nearest", (5, 9))]
        sizes += [("bilinear", (9, 6))] * bytes_only
        operations = [random.choice(sizes)] * (random.random() < 0.6) + [("flip", 0.5)] * (random.random() < 0.5)
        exact = not any(name == "bilinear" for name, _ in operations)
        operations += [("invert", None)] * (len(names) == 1 and random.random() < 0.2)
        if operations:
            transform[names] = operations
        if bytes_only and exact and random.random() < 0.3:
            transform["image",] = [*transform.get(("image",), []), ("normalize", ((0.5, 0.4, 0.3), (0.2, 0.25, 0.3)))]
    return options | {"transform": transform}


def _padding(model, random, options, example, plan, largest):
    sized = [name for name in options["fields"] if np.ndim(example[name])]
    plain = [name for name in sized if not is_labels(name) and not is_mask(name)]
    each = {name: -1 if is_labels(name) else random.choice([1, 77]) for name in sized if random.random() < 0.6}
    # Labels that a mix makes from its text follow the tokens' padding, so those are never padded apart.
    widened = sized if "texts" in model.recipe else plain[:1]
    choices = {
        "pad_value": [7, 100, each],
        "pad_side": ["left", {name: random.choice(["left", "right"]) for name in sized}],
        "pad_multiple": [2, 4],
        "pad_to": [] if plan == "budget" else [largest, dict.fromkeys(widened, largest + 2)],
        "dtype": [] if "image" in example else ["int64", {plain[0]: "float64"}],
    }
    return {name: random.choice(values) for name, values in choices.items() if values and random.random() < 0.35}


def _order(model, random, options, plan, tokens, longest):
    ranks, size = options["world_size"], len(model.view)
    order = {
        "batch_size": random.choice([1, 2, 3, 4, 6]),
        "shuffle": random.choice([True, True, True, False, "once", "blocks"]),
        "last_batch": random.choice(["partial", "partial", "fill", "drop"]),
    }
    if model.recipe == "wall":
        # More bad neighbours than may come in a row, which a shuffle parts.
        return order | {"batch_size": random.choice([1, 1, 2]), "shuffle": True, "epoch_size": 24}
    if size > 80 or random.random() < 0.3:
        order["epoch_size"] = random.choice([3, 13, 25, 50] + [0.4, 1.5] * (not model.mixed))
        order["sampling"] = random.choice(["continue", "continue", "fresh", "fixed"])
        if order["sampling"] == "fixed" and (model.mixed or epoch_length(model, order) > size):
            order["sampling"] = "continue"
    if plan == "buckets" or (plan == "budget" and (random.random() < 0.6 or tokens == "chosen_input_ids")):
        order["bucket_by"] = tokens
    if plan == "budget":
        return order | {"batch_size": None, "last_batch": "partial", "max_tokens": 4 * random.randint(1, 9) + longest}
    if plan == "pack":
        order |= {"pack_mode": random.choice(["concatenate", "best_fit"]), "pack_separator": random.choice([None, 1])}
        if order["pack_mode"] == "best_fit":
            order["pack"] = longest + random.randint(1, 9)
        else:
            order |= {"pack": random.choice([5, 8, 16, 33]), "pack_overlap": random.random() < 0.4}
        few_rows = epoch_length(model, order) * min(longest, 3) < 2 * order["pack"] * order["batch_size"] * ranks
        return order | ({"last_batch": "fill"} if few_rows and order["last_batch"] == "drop" else {})
    if epoch_length(model, order) < order["batch_size"] * ranks * (1 + model.by_tokens):
        order["last_batch"] = random.choice(["partial", "fill"])
    elif random.random() < 0.2 and order.get("sampling") != "fresh":
        return order | {"wrap": True}
    if plan == "plain" and not model.mixed:
        if random.random() < 0.2 and order.get("sampling") != "fixed":
            order["partition"] = random.choice(["sticky", "rotate"])
        elif random.random() < 0.15 and order["shuffle"] in (True, "once"):
            order["weights"] = [(1, 0, 2.5)[position % 3] for position in range(size)]
    return order


def epoch_length(model, options):
    size = options.get("epoch_size", len(model.view))
    return size if isinstance(size, int) else -(-round(10 * size) * len(model.view) // 10)


def draw_resize(options, random):
    """Other sizes that a state of these options may be loaded with."""
    if "partition" in options:
        return {}
    name = "max_tokens" if "max_tokens" in options else "batch_size"
    total, least = options[name] * options["world_size"], options[name] if name == "max_tokens" else 1
    if not options.keys() & {"wrap", "bucket_by", "pack", "max_tokens"} and options["last_batch"] != "drop":
        total = random.choice([total, total, random.randint(1, 8)])
    ranks = random.choice([ranks for ranks in range(1, 5) if total % ranks == 0 and total // ranks >= least])
    return {"world_size": ranks, name: total // ranks}
