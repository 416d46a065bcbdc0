"""Draws a view, and works out beside it which samples it holds."""

from dataclasses import dataclass, field

import numpy as np

import shardfeed
from tests.together.sources import Source

PLAIN = ["chats", "flawed-chats", "preferences", "narrow", "wide", "flat", "wall"]
PLAIN += ["photos", "flawed-photos", "deep-photos", "datums", "scenes"]
MIXES = [
    ("narrow", "wide"),
    ("flat", "wide", "narrow"),
    ("chats", "flawed-chats"),
    ("chats", "texts"),
    ("photos", "deep-photos"),
    ("flawed-photos", "photos"),
]


@dataclass
class Model:
    """The product's `view`, and how it was made. Member i is the samples of sources[i] with the ids members[i]."""

    view: object
    recipe: str
    sources: list
    members: list
    weights: list = field(default_factory=list)
    by_tokens: bool = False

    @property
    def mixed(self):
        return len(self.members) > 1

    def samples(self):
        return [source.samples[n] for source, ids in zip(self.sources, self.members, strict=True) for n in ids]


def draw_view(sources, random):
    kind = random.choices(["plain", "zip", "mix"], [10, 2, 6])[0]
    if kind == "plain":
        name = random.choice(PLAIN)
        return _whole(name, sources[name]) if name == "wall" else _narrowed(name, sources[name], random)
    if kind == "zip":
        name = random.choice(["photos", "flawed-photos"])
        samples = [
            {"image": one["image"], "image_label": one["label"], "mask": other["image"], "mask_label": other["label"]}
            for one, other in zip(sources[name].samples, sources["masks"].samples, strict=True)
        ]
        pairs = shardfeed.zip(image=sources[name].dataset, mask=sources["masks"].dataset[::-1])
        return _narrowed(f"zip(image={name}, mask=masks[::-1])", Source(pairs, samples, "image_label"), random)
    names = random.choice(MIXES)
    parts = [_narrowed(name, sources[name], random) for name in names]
    weights = [random.choice([1, 1, 2, 0.7]) for _ in names]
    by = "samples" if "photos" in names else random.choice(["samples", "tokens"])
    view = shardfeed.mix([part.view for part in parts], weights, by=by)
    recipe = f"mix([{', '.join(part.recipe for part in parts)}], {weights}, by={by!r})"
    members = [part.members[0] for part in parts]
    return Model(view, recipe, [_as_mixed(sources[name], names) for name in names], members, weights, by == "tokens")


def _as_mixed(source, names):
    """Plain text beside chats is trained on in full."""
    if "texts" not in names:
        return source
    samples = [
        {"input_ids": one["input_ids"], "labels": one.get("labels", one["input_ids"]), "n": one["n"]}
        for one in source.samples
    ]
    return Source(source.dataset, samples, source.sound)


def _whole(name, source):
    return Model(source.dataset, name, [source], [list(range(len(source.samples)))])


def _narrowed(recipe, source, random):
    view, ids = source.dataset, list(range(len(source.samples)))
    for _ in range(random.choice([0, 1, 1, 2])):
        kind = random.choice(["slice", "select", "split"])
        if len(ids) < 20:
            break
        if kind == "slice":
            first, last, step = random.randrange(4), len(ids) - 1 - random.randrange(4), random.choice([1, 2])
            cut = random.choice([slice(first, last, step), slice(last, first, -step)])
            view, ids, recipe = view[cut], ids[cut], f"{recipe}[{cut.start}:{cut.stop}:{cut.step}]"
        elif kind == "select":
            chosen = random.choices(range(len(ids)), k=random.randint(12, 30))
            view, ids, recipe = view.select(chosen), [ids[n] for n in chosen], f"{recipe}.select({chosen})"
        elif len(set(ids)) == len(ids) and ".select" not in recipe:
            options = {"seed": random.randrange(3), "by": random.choice(["position", "key"])}
            sides = view.split([0.75, 0.25], **options)
            held = [side.get(np.arange(len(side)), fields=source.sound).ids.tolist() for side in sides if len(side)]
            assert sorted(n for side in held for n in side) == sorted(ids), f"{recipe}.split({options})"
            view, ids, recipe = sides[0], held[0], f"{recipe}.split([0.75, 0.25], **{options})[0]"
    return Model(view, recipe, [source], [ids])
