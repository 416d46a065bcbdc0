"""Samples/s over shuffled epochs of MDS shards, beside MosaicML Streaming, whose writer makes them.

Both have read one epoch before, which is checked. Streaming pins its own versions of common packages, so install
mosaicml-streaming in another virtualenv, and name its interpreter with --python. It comes with cloud clients, so it
runs with made-up keys, in a network namespace that has only loopback.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import shardfeed
from benchmarks import command, files, race, report, timing
from benchmarks.mds_samples import BATCH_SIZE, WORKLOADS, check_epoch
from benchmarks.race import Result
from benchmarks.report import Target
from shardfeed.feed import Feed

SAMPLES = 40_000
TARGETS = {"shardfeed": Target(["streaming"], 5)}

_NO_CLOUD = {
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GCS_KEY", "GCS_SECRET"), "made-up"),
    "AWS_EC2_METADATA_DISABLED": "true",
    "S3_ENDPOINT_URL": "http://127.0.0.1:9",
    "HF_HUB_OFFLINE": "1",
}


@contextmanager
def peer(python: str) -> Iterator[Callable]:
    """Gives a way to call the functions of `benchmarks.contestants.mosaic`."""
    with subprocess.Popen(
        [*race._ONLY_LOOPBACK, python, "-m", "benchmarks.contestants.mosaic"],
        cwd=Path(__file__).parent.parent,
        env={"PATH": os.environ["PATH"]} | race._PEER_ENVIRONMENT | _NO_CLOUD,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def call(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"error: Streaming ended; {python} must have it, and `unshare` and `ip` must work")
            return json.loads(answer)

        yield call


def measure(name: str, feed: Feed, call: Callable, scratch: str, options) -> dict[str, Result]:
    count = max(int(SAMPLES * options.scale), 4 * BATCH_SIZE)
    folder = files.once(options.data / f"mds-{name}-{count}", functools.partial(call, "write", name, count))
    variants = [("StreamingDataset", command.CPUS)]
    if name != "zstd":  # LocalDataset is faster, but cannot read compressed shards
        variants += [("LocalDataset", 0), ("LocalDataset", command.CPUS)]
    ours, theirs = Result(""), {variant: Result("{} workers={}".format(*variant)) for variant in variants}
    for variant in variants:
        call("start", name, count, folder, scratch, *variant)
    with feed.register(folder).loader(BATCH_SIZE, seed=list(WORKLOADS).index(name)) as loader:
        check_epoch(name, count, loader)
        batches = ((len(batch.valid),) for batch in loader.stream())
        for _ in range(options.rounds):
            ours.rounds.append(timing.steady(batches, options.seconds))
            for variant, result in theirs.items():
                result.rounds.append(call("time", name, options.seconds, *variant))
    return {"shardfeed": ours, "streaming": max(theirs.values(), key=Result.median)}


def main() -> None:
    flags = command.parser(__doc__, seconds=0.6, rounds=3, workload=list(WORKLOADS))
    flags.add_argument("--python", default=sys.executable, help="an interpreter with Streaming; default: this one")
    options = flags.parse_args()
    with (
        command.recorded("mds", options) as rows,
        tempfile.TemporaryDirectory(dir=options.data) as scratch,
        shardfeed.local() as feed,
        peer(options.python) as call,
    ):
        for name in options.workload:
            rows += report.compare(name, measure(name, feed, call, scratch, options), TARGETS)
        report.print_table(rows)


if __name__ == "__main__":
    main()
