"""A trainer: `python -m tests.faults.trainer DATASET OPTIONS_AS_JSON [fork | forks | cycles]`.

It takes a few batches, says "begun", waits for a line, ends the epoch, and prints its digests and statistics.
"""

import gc
import itertools
import json
import os
import signal
import sys

import shardfeed
from shardfeed.transforms import Plugin
from tests.support.corpus import digest


def fork(feed, dataset, batches, kept, options):
    """What a child saw. It reads an epoch of its own, and lives on while the parent overwrites its buffers."""
    results, results_in = os.pipe()
    release, release_in = os.pipe()
    if not (child := os.fork()):
        try:
            next(batches)
        except shardfeed.ConflictError as error:
            refusal = str(error)
        own = [digest(batch) for batch in feed.dataset(dataset).loader(**options)]
        os.read(release, 1)
        with open(results_in, "w") as pipe:
            json.dump({"refusal": refusal, "own": own, "kept": list(map(digest, kept))}, pipe)
        os._exit(0)
    os.close(results_in)

    def collect():
        os.write(release_in, b".")
        with open(results) as pipe:
            seen = json.load(pipe)
        os.waitpid(child, 0)
        return seen

    return collect


def forks(data, options):
    """The exit statuses of children that read one sample, each forked as a loader has just begun to fetch."""
    statuses = []
    with data.loader(**options) as loader:
        for _ in range(40):
            batches = iter(loader)
            list(itertools.islice(batches, 5))
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(int(data.get([3]).ids[0] != 3))
            statuses.append(os.waitpid(child, 0)[1])
            if statuses[-1]:
                break
    return statuses


def cycles(data, options):
    """The library's objects that only the collector of cycles would free, once loaders were read in part and closed."""
    for _ in range(5):
        with data.loader(**options) as loader:
            list(itertools.islice(loader, 200))
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    return sorted({type(each).__name__ for each in gc.garbage if type(each).__module__.startswith("shardfeed")})


def main(dataset, options, mode=""):
    gc.disable()  # as trainers do, so that all ranks pause at once
    options = json.loads(options)
    if gate := options.pop("gate", None):
        options["transform"] = {"value": [Plugin("held", gate=gate)]}
    with shardfeed.connect() as feed, feed.dataset(dataset).loader(**options) as loader:
        batches = iter(loader)
        kept = list(itertools.islice(batches, 5))
        digests = list(map(digest, kept))
        print("begun", flush=True)
        input()
        collect = fork(feed, dataset, batches, kept, options) if mode == "fork" else dict
        kept.clear()
        digests += map(digest, batches)
        last = {"forks": forks, "cycles": cycles}.get(mode)
        seen = last(feed.dataset(dataset), options) if last else collect()
        print(json.dumps({"digests": digests, "seen": seen, **vars(loader.stats())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
