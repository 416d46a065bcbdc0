"""Stores what a release writes, in a folder beside this file, for the tests of later code to open.

Run it from the root of this repository, with a checkout of the release first on the path:

    git worktree add ../release COMMIT
    PYTHONPATH=../release/client:../release/services python -m tests.released.record

It makes a folder named after that commit, which the tests find by themselves:

    data.tar.xz     small datasets in every format
    home.tar.xz     the home that `serve` and then `local()` left: Redis's log, the indexes and the record of splits
    expected.json   loader states, and what the release gave for each state, dataset, saved view and job

Record a release once. If a test fails later, it is the code that must change.
"""

import io
import itertools
import json
import os
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

import shardfeed
from tests.formats.making import example, framed, npy_bytes, write_megatron, write_tar
from tests.released import cases
from tests.released.restoring import DATA, HOME, RECORDED_MTIME_NS, empty_site, serving, set_times, write_large
from tests.support.lmdbs import write_datums

# Other sizes that a state is also resumed with.
RESIZED = {
    "datums": {"world_size": 3, "batch_size": 5},
    "short-epochs": {"world_size": 1, "batch_size": 3},
    "wrap": {"world_size": 1, "batch_size": 8},
    "buckets": {"world_size": 1, "batch_size": 8},
    "budget": {"world_size": 1, "max_tokens": 96},
    "concatenate": {"world_size": 1, "batch_size": 8},
    "best-fit": {"world_size": 1, "batch_size": 4},
    "truncated-by-tokens": {"world_size": 1, "batch_size": 7},
    "rebuilt": {"world_size": 1, "batch_size": 6},
}


def write_data():
    random = np.random.default_rng(0)

    def png(*shape, top=256):
        Image.fromarray(random.integers(0, top, shape, np.uint8)).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    def sequences(count, shortest, longest):
        return [random.integers(2, 500, size).tolist() for size in random.integers(shortest, longest + 1, count)]

    def members(numbers):
        for n in numbers:
            parts = {"png": png(4, 5, 3), "cls": b"%d" % (n % 4), "txt": f"né {n}".encode()}
            parts["npy"] = npy_bytes(random.random(n % 3 + 1, np.float32))
            yield from ((f"{n:03d}.{extension}", data) for extension, data in parts.items())

    def write(path, data):
        (DATA / path).parent.mkdir(parents=True, exist_ok=True)
        (DATA / path).write_bytes(data)

    names = [f"{'abc'[n % 3]}/{n:02d}.png" for n in range(27)]
    for name in names:
        size = random.integers(4, 9, 2)
        write(f"photos/{name}", png(*size, 3))
        write(f"masks/{name}", png(*size, top=5))
    write("listed.txt", "".join(f"photos/{name} {n % 5}\n" for n, name in enumerate(names)).encode())
    write_datums(DATA / "datums", random.integers(0, 256, (61, 3, 4, 4), np.uint8), np.arange(61) % 7)
    (DATA / "shards").mkdir()
    for shard in range(3):
        write_tar(DATA / f"shards/part-{shard}.tar", members(range(15 * shard, 15 * shard + 15)))
    write_tar(DATA / "zipped.tgz", members(range(26)))
    np.savez_compressed(DATA / "arrays.npz", x=random.random((29, 3), np.float32), y=np.arange(29))
    write_megatron(DATA / "short", sequences(70, 1, 12), "uint16", 8)
    write_megatron(DATA / "long", sequences(33, 6, 40), "uint16", 8)
    write("flat.bin", random.integers(0, 500, 250).astype("<u2").tobytes())
    write("records.tfrecord", framed(example({"ids": row, "n": [len(row)]}) for row in sequences(28, 1, 6)))
    rows = sequences(45, 2, 14)
    labels = [[-100] * (len(row) // 2) + row[len(row) // 2 :] for row in rows]
    chats = pyarrow.table({"input_ids": rows, "labels": labels, "attention_mask": [[1] * len(row) for row in rows]})
    pyarrow.parquet.write_table(chats, DATA / "chats.parquet", row_group_size=20)
    texts = pyarrow.table({"input_ids": sequences(30, 3, 15)})
    with pyarrow.ipc.new_stream(str(DATA / "texts.arrow"), texts.schema) as stream:
        stream.write_table(texts, 12)
    write("many.npy", npy_bytes((np.arange(3001) % 251).astype(np.uint8)))
    write_large(DATA)
    for folder in ("grown", "grown-locally"):
        write(f"{folder}/part-0.npy", npy_bytes(random.integers(0, 99, (20, 2))))
    set_times(DATA, RECORDED_MTIME_NS)


def grow(folder):
    np.save(DATA / folder / "part-1.npy", np.load(DATA / folder / "part-0.npy")[:9] + 100)
    set_times(DATA / folder, RECORDED_MTIME_NS)


def record_checkpoints(data, name):
    """States within epoch 2, after its last batch and after its loop, each with what follows it."""
    if name == "rebuilt":
        for _ in range(2):
            with cases.make_loader(data, cases.LOADERS[name]) as loader:
                list(loader)
    with cases.make_loader(data, cases.LOADERS[name], **({} if name == "rebuilt" else {"epoch": 2})) as loader:
        states = [loader.state_dict() for _ in loader]
        stops = {"within": states[(len(states) - 1) // 2], "last": states[-1], "after": loader.state_dict()}
    assert len(states) > 1 and stops["within"]["epoch"] == 2, name
    resumes = [(stop, {}) for stop in stops] + ([("within", RESIZED[name])] if name in RESIZED else [])
    return [
        {"stop": stop, "state": stops[stop], "sizes": sizes, "then": cases.resumed(data, name, stops[stop], **sizes)}
        for stop, sizes in resumes
    ]


def record_job(server, data, name):
    loaders = [cases.make_loader(data, cases.JOBS[name], rank=rank, job=name, epoch=0) for rank in range(2)]
    for loader in loaders:
        list(loader)
    for loader in loaders:
        list(itertools.islice(loader, 2))
    for loader in loaders:
        loader.close()
    return {"record": cases.job_record(server.get, name), "steps": cases.job_steps(server.get, name)}


def record_served(server):
    data = cases.opener(server.feed, DATA, named=True)
    for name in cases.DATASETS:
        data(name)
    for name in cases.VIEWS:
        data(name).save(name)
    server.feed.register(f"{DATA}/grown/*.npy", name="grown").split([0.5, 0.5])[0].save("before-growth")
    grow("grown")
    server.feed.register(f"{DATA}/grown/*.npy", name="grown")
    names = [*cases.DATASETS, *cases.VIEWS, "grown", "before-growth"]
    return {
        "names": {name: cases.contents(server.feed.dataset(name)) for name in names},
        "jobs": {name: record_job(server, data, name) for name in cases.JOBS},
    }


def record_local():
    with shardfeed.local() as feed:
        feed.register(f"{DATA}/grown-locally/*.npy").split([0.5, 0.5])
        grow("grown-locally")
        data = cases.opener(feed, DATA)
        return {"checkpoints": {name: record_checkpoints(data, name) for name in cases.LOADERS}}


def pack(folder, archive):
    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return None if member.name == "./large.npy" else member

    with tarfile.open(archive, "w:xz") as files:
        files.add(folder, ".", filter=anonymous)


def as_lines(expected):
    """JSON with a line for each case."""
    sections = []
    for title, section in expected.items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in section.items())
        sections.append(f'"{title}": {{\n{lines}\n}}')
    return "{\n" + ",\n".join(sections) + "\n}\n"


def main():
    checkout = Path(shardfeed.__file__).parent
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=checkout, text=True).strip()
    out = Path(__file__).parent / commit
    os.environ["SHARDFEED_HOME"] = str(HOME)
    began = time.time()
    with empty_site():
        write_data()
        with serving(HOME) as server:
            expected = record_served(server)
        expected |= record_local() | {"times": {"began": began, "ended": time.time()}}
        out.mkdir()
        pack(DATA, out / "data.tar.xz")
        pack(HOME, out / "home.tar.xz")
    (out / "expected.json").write_text(as_lines(expected))


if __name__ == "__main__":
    main()
