"""What the manual promises of an order, whichever permutation it takes. A run is batches by epoch, step and rank."""

import math
from collections import Counter

import numpy as np

from tests.together.options import epoch_length
from tests.together.values import is_bad, named, sample_of


def delivered(steps):
    """The (member, id) of the valid rows of padded batches, in order."""
    return [key for step in steps for batch in step for key, ok in zip(named(batch), batch.valid, strict=True) if ok]


def tokens_of(options):
    return next((name for name in ("tokens", "input_ids", "chosen_input_ids") if name in options["fields"]), None)


def check_sizes(steps, options, masked):
    """`masked` says that bad samples may have become filler."""
    for number, step in enumerate(steps):
        for batch in step:
            rows, size = len(batch.valid), options["batch_size"]
            if size is None:
                assert rows and batch[tokens_of(options)].size <= options["max_tokens"], "over the budget"
                continue
            whole = options["last_batch"] != "partial" or number < len(steps) - 2
            assert rows == size if whole else 0 < rows <= size, f"step {number} has {rows} rows"
            may_fill = number >= len(steps) - {"partial": 1, "fill": 2, "drop": 0}[options["last_batch"]]
            assert batch.valid.all() or may_fill or masked, f"step {number} has filler"


def check_filler(batch):
    keys = named(batch)
    good = [key for key, ok in zip(keys, batch.valid, strict=True) if ok]
    assert not good or all(ok or key == good[-1] for key, ok in zip(keys, batch.valid, strict=True)), "other filler"


def check_masking(run, plan, model, options):
    """`plan` is the same order over a field that is never bad. Exactly its bad samples must have become filler."""
    for batch, planned in zip(*(flat(each) for each in (run, plan)), strict=True):
        good = planned.valid & [not is_bad(sample_of(model, key), options) for key in named(planned)]
        assert batch.valid.tolist() == good.tolist(), f"valid at step {batch.step} of epoch {batch.epoch}"
        assert batch.positions[good].tolist() == planned.positions[good].tolist()


def flat(run):
    return [batch for steps in run for step in steps for batch in step]


def check_places(run, model, options):
    """The options that say where in the view a row may lie."""
    size, ranks = len(model.view), options["world_size"]
    for epoch, steps in enumerate(run):
        for rank, batches in enumerate(zip(*steps, strict=True)):
            positions = np.concatenate([batch.positions[batch.valid] for batch in batches])
            if "weights" in options:
                assert all(options["weights"][position] for position in positions), "drawn with no weight"
            if "partition" in options:
                own = (rank + epoch * (options["partition"] == "rotate")) % ranks
                assert all(own * size // ranks <= n < (own + 1) * size // ranks for n in positions), "not its slice"


def check_passes(epochs, model, options, absent):
    """`epochs` has the samples of each, from the first on. Those for which `absent` holds are planned but not seen."""
    ranks, size, length = options["world_size"], len(model.view), epoch_length(model, options)
    step = (options["batch_size"] or 0) * ranks
    members = [Counter((number, n) for n in ids) for number, ids in enumerate(model.members)]
    complete = not any(absent(key) for member in members for key in member)
    drops = options["last_batch"] == "drop"
    # Under Truncate, a mix by tokens takes other numbers of samples than its `len` counts.
    known = not (model.by_tokens and options["transform"]) or "epoch_size" in options
    for epoch, keys in enumerate(epochs):
        count = length // step * step if drops else length
        if "partition" in options:
            each = -(-length // ranks) if "epoch_size" in options else size // ranks
            whole = each // options["batch_size"] * step
            count = whole if drops else each * ranks if "epoch_size" in options else size
        elif options.get("wrap") and options["last_batch"] == "fill":
            count = (math.ceil((epoch + 1) * length / step) - math.ceil(epoch * length / step)) * step
        if complete and known and not (drops and "pack" in options):
            assert len(keys) == count, f"epoch {epoch} has {len(keys)} samples, not {count}"
        if complete and model.mixed and not (drops and "pack" in options):
            _check_shares(keys, model, options)
    if "weights" in options or ("partition" in options and "epoch_size" in options):
        return
    if options["shuffle"] is False and complete and not model.mixed and not options.keys() & _REARRANGING:
        for epoch, keys in enumerate(epochs):
            start = epoch * length * (options.get("sampling") != "fresh")
            assert keys == [(0, model.members[0][(start + n) % size]) for n in range(len(keys))], "not in view order"
    if options.get("sampling") == "fixed" and not drops and not options.get("wrap"):
        assert Counter(epochs[0]) == Counter(epochs[1]), "the fixed subset changed"
    gaps = drops or (options.get("wrap") and options["last_batch"] == "partial")
    one_pass = length == size and not model.mixed and not options.get("wrap")
    stretches = epochs if one_pass or options.get("sampling") == "fresh" else [epochs[0]]
    if not gaps and options.get("sampling", "continue") == "continue":
        stretches = [*stretches, [key for keys in epochs for key in keys]]
    if model.mixed and options["shuffle"] in (False, "once"):  # the mix starts over, in the middle of its views' passes
        stretches = [epochs[0]] if known and length <= size and not options.get("wrap") else []
    for keys in stretches:
        seen = Counter(keys)
        for member in members:
            # A selection may hold a sample several times, and then a pass gives it as often.
            passes = [seen[key] / times for key, times in member.items() if not absent(key)]
            if not drops:
                assert math.ceil(max(passes)) - math.floor(min(passes)) <= 1, "a pass began before the last had ended"
            if one_pass and keys in epochs:
                assert max(passes) <= 1 and (drops or min(passes) == 1), "not every sample exactly once"
            elif "epoch_size" not in options and not gaps and not options.get("wrap"):
                assert min(passes) >= 1, "the epoch lacks a sample"


_REARRANGING = {"bucket_by", "partition", "wrap", "pack", "sampling"}


def _check_shares(keys, model, options):
    shares = np.array(model.weights, float)
    if model.by_tokens:
        name = tokens_of(options)
        cut = min((ops[0][1] for names, ops in options["transform"].items() if name in names), default=None)
        for number, (source, ids) in enumerate(zip(model.sources, model.members, strict=True)):
            rows = [source.samples[n][name] for n in ids]
            shares[number] /= np.mean([0 if row is None else len(row[:cut]) for row in rows])
    counts = np.bincount([member for member, _ in keys], minlength=len(shares))
    wanted = len(keys) * shares / shares.sum()
    # The manual's bound, and the rounding of each view's count in a mix of `len` samples.
    slack = math.ceil(math.log2(len(shares))) + len(shares) * len(keys) / len(model.view)
    assert np.abs(counts - wanted).max() <= slack, f"the sources gave {counts} samples, not about {wanted}"
