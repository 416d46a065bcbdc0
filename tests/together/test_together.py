"""Views, orders, padding, transforms, bad samples, transports and resumes, drawn together and checked by an oracle.

Each seed is one scenario, which a failure prints. For a long run, or to repeat one seed:

    TOGETHER_SEEDS=0:5000 pytest tests/together
    TOGETHER_SEEDS=1234:1235 pytest tests/together
"""

import json
import os
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

import numpy as np
import pytest

import shardfeed
from tests.together import order, thresholds
from tests.together.options import draw_options, draw_resize, for_loader
from tests.together.packed import check_packed
from tests.together.sources import write_sources
from tests.together.values import check_batch, is_bad, named, outcomes, sample_of, unpadded
from tests.together.views import draw_view

SEEDS = range(*map(int, os.environ.get("TOGETHER_SEEDS", "0:24").split(":")))
EPOCHS = 2


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Datasets on a cluster of their own, whose servers have tiny thresholds."""
    startup, receipts = Path(__file__).parent / "startup", tmp_path_factory.mktemp("receipts")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(startup), prepend=os.pathsep)
        patch.setenv("TOGETHER_RECEIPTS", str(receipts))
        patch.setenv("SHARDFEED_HOME", str(tmp_path_factory.mktemp("home")))
        patch.syspath_prepend(startup)
        feed = shardfeed.local(workers=2, plugins=["together_plugins"])
    with feed:
        written = write_sources(feed, tmp_path_factory.mktemp("data"))
        gone = thresholds.SERVERS.keys() - {path.name for path in receipts.iterdir()}
        assert not gone, f"the servers no longer have {sorted(gone)}; update thresholds.py"
        yield written


def read(model, options, random, state=None):
    """The batches by epoch, step and rank, and the states on the way. Thresholds and transports are drawn anew."""
    run, states = [], []
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        thresholds.apply(patch, thresholds.draw(thresholds.CLIENT, random))
        loaders = []
        for rank in range(options["world_size"]):
            own = {"rank": rank, "epoch": 0, "transport": random.choice(["auto", "grpc"]), "timeout": 60}
            loaders.append(stack.enter_context(model.view.loader(**for_loader(options), **own)))
            if state:
                loaders[-1].load_state_dict(json.loads(json.dumps(state)))
        for epoch in range(loaders[0].epoch, EPOCHS):
            lengths = {len(loader) for loader in loaders}
            run.append(steps := [])
            for step in zip(*loaders, strict=True):
                steps.append(step)
                states.append((epoch, len(steps), [loader.state_dict() for loader in loaders]))
            states.append((epoch + 1, 0, [loader.state_dict() for loader in loaders]))
            if not state:
                assert lengths == {len(steps)}, f"len is {lengths} for {len(steps)} steps"
                numbers = [{(batch.epoch, batch.step) for batch in step} for step in steps]
                assert numbers == [{(epoch, number)} for number in range(len(steps))]
    assert all(each == own[0] for _, _, own in states for each in own), "the ranks' states differ"
    return run, states


def check_values(run, model, options):
    """Gives the samples of each epoch."""
    if "pack" in options:
        return [check_packed(steps, model, options) for steps in run]
    draws = []
    for batch in order.flat(run):
        draws += check_batch(batch, model, options)
        order.check_filler(batch)
    assert len(draws) < 30 or len(set(draws)) > 1, "every sample took the same draw"
    return [order.delivered(steps) for steps in run]


def planned(model, options, random):
    """The same order over a field that is never bad, or None if that would be another order."""
    if options["transform"] and (model.by_tokens or options.keys() & {"bucket_by", "max_tokens"}):
        return None
    if "max_tokens" in options:
        return None
    contents = ("pad_value", "pad_side", "pad_multiple", "pad_to", "dtype", "decode", "on_error")
    bare = {name: value for name, value in options.items() if name not in contents}
    return read(model, bare | {"fields": [model.sources[0].sound], "transform": {}}, random)[0]


def rows_of(batches, options):
    """The valid rows, in a form that does not depend on which batch they are in."""
    rows = Counter()
    for batch in batches:
        for row in np.flatnonzero(batch.valid):
            values = [np.asarray(unpadded(batch, name, row, options)).tolist() for name in batch]
            rows[repr((values, None if "pack" in options else named(batch)[row]))] += 1
    return rows


def whole(batch):
    values = [*batch.values(), *batch.shapes.values(), batch.ids, batch.positions, batch.sources, batch.valid]
    plain = [(value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value for value in values]
    return batch.epoch, batch.step, list(batch), plain


def check_resume(run, states, model, options, random):
    epoch, done, saved = random.choice(states[:-1])
    sizes = draw_resize(options, random) if random.random() < 0.6 else {}
    print(f"resumed after {done} steps of epoch {epoch}, with {sizes}")
    rest, resized = [run[epoch][done:], *run[epoch + 1 :]], options | sizes
    resumed, _ = read(model, resized, random, saved[0])
    assert len(resumed) == len(rest), "the loop has another number of epochs left"
    if resized == options:
        assert list(map(whole, order.flat(resumed))) == list(map(whole, order.flat(rest)))
        return
    if "pack" not in options:
        check_values(resumed, model, resized)
    size = "max_tokens" if "max_tokens" in options else "batch_size"
    same_steps = resized[size] * resized["world_size"] == options[size] * options["world_size"]
    for now, before in zip(resumed, rest, strict=True):
        assert rows_of(order.flat([now]), options) == rows_of(order.flat([before]), options)
        if same_steps:
            assert [rows_of(step, options) for step in now[:-2]] == [rows_of(step, options) for step in before[:-2]]


@pytest.mark.parametrize("seed", SEEDS)
def test_batches_are_what_the_manual_says(sources, seed, monkeypatch):
    random = Random(seed)
    thresholds.apply(monkeypatch, thresholds.draw(thresholds.WINDOWS, random))
    model = draw_view(sources, random)
    options = draw_options(model, random)
    print(f"{model.recipe}.loader(**{options})")

    def absent(key):
        sample = sample_of(model, key)
        return is_bad(sample, options) or ("pack" in options and not len(outcomes(sample, options)[0][tokens]))

    tokens = order.tokens_of(options)
    flawed = any(is_bad(sample, options) for sample in model.samples())
    plan = planned(model, options, random) if flawed else None
    if flawed and options["on_error"] == "raise":
        if plan and any(absent(key) for batch in order.flat(plan) for key in named(batch)):
            with pytest.raises(shardfeed.DataError, match=r"on_error='mask'|it is null; .* fill="):
                read(model, options, random)
        options["on_error"] = "mask"

    run, states = read(model, options, random)
    epochs = check_values(run, model, options)
    for steps in run:
        order.check_sizes(steps, options, flawed)
    if plan:
        order.check_masking(run, plan, model, options)
        order.check_passes([order.delivered(steps) for steps in plan], model, options, lambda key: False)
    else:
        order.check_passes(epochs, model, options, absent)
    if "pack" not in options:
        order.check_places(run, model, options)
    check_resume(run, states, model, options, random)
