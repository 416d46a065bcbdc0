"""Real tokens/s, padding not counted, beside a torch DataLoader that groups by length; and the first batch of 10M.

Every contestant's batch holds about 65,536 tokens.
"""

import argparse
import statistics
import time
from collections.abc import Iterator

import shardfeed
from benchmarks import command, files, report, workloads
from benchmarks.entry import Entry
from benchmarks.race import race
from benchmarks.report import Figure, Target


def plans(field: str) -> dict[str, dict]:
    return {
        "shardfeed-buckets": {"batch_size": 256, "bucket_by": field},
        "shardfeed-budget": {"batch_size": None, "max_tokens": 65536, "bucket_by": field},
        "shardfeed-pack": {"batch_size": 32, "pack": 2048},
        "shardfeed-best-fit": {"batch_size": 32, "pack": 2048, "pack_mode": "best_fit"},
    }


def first_batches(options: argparse.Namespace) -> Iterator[Figure]:
    """Planning reads only lengths, so the tokens themselves are a sparse file."""
    count = max(int(10_000_000 * options.scale), 1000)
    folder = files.once(
        options.data / f"megatron-{count}", lambda path: files.write_megatron(path / "text", workloads.lengths(count))
    )
    with shardfeed.local() as feed:
        data = feed.register(folder / "text.idx")
        data.get([0, 1])
        choices = {name: (data, plan) for name, plan in plans("tokens").items() if name in options.contestant}
        choices["mix"] = shardfeed.mix(data.split([0.9, 0.1]), [0.7, 0.3], by="tokens"), {"batch_size": 256}
        for name, (view, plan) in choices.items():
            times = []
            for seed in range(options.rounds):
                start = time.perf_counter()
                with view.loader(seed=seed, **plan) as loader:
                    next(iter(loader))
                    times.append(time.perf_counter() - start)
            yield Figure(f"{name}, of {count:,} samples", statistics.median(times), "s", at_most=2)


def main() -> None:
    ours = plans("value")
    choices = {"item": ["throughput", "first-batch"], "contestant": [*ours, "torch"]}
    options = command.parser(__doc__, seconds=0.75, rounds=5, **choices).parse_args()
    entries = [Entry(name, "ours", plan | {"in_tokens": True}, in_tokens=True) for name, plan in ours.items()]
    for workers in sorted({0, command.CPUS // 2, command.CPUS}):
        entries.append(Entry("torch", "torch_loader", {"workers": workers, "grouped": True}, in_tokens=True))
    entries = [entry for entry in entries if entry.name in options.contestant]
    with command.recorded("sequences", options) as rows:
        if "throughput" in options.item:
            results = race(command.workload("tokens", options), entries, options.rounds, options.seconds)
            rows += report.compare("tokens", results, dict.fromkeys(ours, Target(["torch"], 2)))
            report.print_table(rows, "real tokens/s")
        if "first-batch" in options.item:
            rows += report.list_figures("first-batch", lambda: first_batches(options))


if __name__ == "__main__":
    main()
