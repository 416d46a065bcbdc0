"""`derive` beside `datasets.map` at its best, batched or not and with any number of processes.

Both take a table of documents that they have already opened, and store a new column on disk. cheap: the number of
words, a few microseconds a document. dear: an id for each pair of neighbouring words, a hundred times that.
`datasets.map` forks its processes, and drops the old columns, so that it writes no more than `derive` does. No round
reuses another's work.
"""

import itertools
import os
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import shardfeed
from benchmarks import command, files, race, report
from benchmarks.report import Target
from shardfeed import transforms

_TARGET = 1.2
_CHECKED = 200


def count_words(text: str) -> int:
    return len(text.split())


def hash_pairs(text: str) -> list[int]:
    return [zlib.crc32(f"{first} {second}".encode()) % 50_000 for first, second in itertools.pairwise(text.split())]


# By workload: the function, the documents, and the mean number of words in one.
WORKLOADS = {"cheap": (count_words, 600_000, 30), "dear": (hash_pairs, 12_000, 600)}


def documents(count: int, words: int, data: Path) -> Path:
    def write(folder: Path) -> None:
        random = np.random.default_rng(0)
        vocabulary = np.array([f"{number:x}" for number in random.integers(0, 1 << 20, 20_000)], object)
        lengths = random.integers(words // 2, words * 3 // 2, count)
        texts = [" ".join(vocabulary[random.integers(0, len(vocabulary), length)]) for length in lengths]
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "documents.parquet")

    return files.once(data / f"documents-{count}-{words}", write) / "documents.parquet"


def compare(name: str, feed: shardfeed.Feed, options) -> list[dict]:
    import datasets
    import multiprocess

    multiprocess.set_start_method("fork", force=True)
    datasets.disable_progress_bars()
    function, count, words = WORKLOADS[name]
    path = documents(count := max(8, int(count * options.scale)), words, options.data)
    cache = Path(os.environ["SHARDFEED_HOME"]) / f"datasets-{name}"
    ours, theirs = feed.register(path), datasets.Dataset.from_parquet(str(path), cache_dir=str(cache))
    versions = itertools.count()

    def one(sample: dict) -> dict:
        return {"made": function(sample["text"])}

    def many(batch: dict) -> dict:
        return {"made": list(map(function, batch["text"]))}

    def derive() -> shardfeed.Dataset:
        return ours.derive([transforms.Map(one)], version=str(next(versions)))

    def mapping(batched: bool, processes: int | None) -> Callable[[], datasets.Dataset]:
        def run() -> datasets.Dataset:
            (folder := cache / "mapped" / str(next(versions))).mkdir(parents=True)
            stored = {"cache_file_name": str(folder / "made.arrow"), "remove_columns": ["text"]}
            return theirs.map(many if batched else one, batched=batched, num_proc=processes, **stored)

        return run

    runs = {("shardfeed", ""): derive}
    for batched, processes in [
        (False, command.CPUS),
        *((True, each) for each in (None, command.CPUS, command.CPUS + 1)),
    ]:
        runs["datasets.map", f"batched={batched}, num_proc={processes}"] = mapping(batched, processes)
    results = {key: race.Result(key[1]) for key in runs}
    checked = np.unique(np.linspace(0, count - 1, _CHECKED).astype(int)).tolist()
    expected = [function(text) for text in theirs[checked]["text"]]
    for _ in range(options.rounds):
        for key, run in runs.items():
            start = time.perf_counter()
            made = run()
            results[key].rounds.append({"rate": count / (time.perf_counter() - start)})
            if len(made) != count or [np.asarray(made[row]["made"]).tolist() for row in checked] != expected:
                raise AssertionError(f"{name}: {key[0]} stored the wrong values")
        shutil.rmtree(cache / "mapped")
        fastest = max(results[key].median() for key in runs if key[0] != "shardfeed")
        runs = {key: run for key, run in runs.items() if key[0] == "shardfeed" or results[key].median() > fastest / 3}
    best = {key[0]: result for key, result in sorted(results.items(), key=lambda pair: pair[1].median())}
    return report.compare(name, best, {"shardfeed": Target(["datasets.map"], _TARGET)})


def main() -> None:
    options = command.parser(__doc__, seconds=0, rounds=3, workload=list(WORKLOADS)).parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    with command.recorded("derive", options) as rows, shardfeed.local() as feed:
        for name in options.workload:
            rows += compare(name, feed, options)
        report.print_table(rows)


if __name__ == "__main__":
    main()
