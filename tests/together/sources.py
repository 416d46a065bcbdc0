"""Writes small datasets, and keeps what each sample holds as plain values."""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from tests.formats.making import npy_bytes, write_megatron, write_tar
from tests.support.lmdbs import write_datums


@dataclass
class Source:
    """`samples` are dicts, by id. A picture is C x H x W, and a value that cannot be read is None."""

    dataset: object
    samples: list
    sound: str
    """A field that can be read in every sample."""


def write_sources(feed, folder):
    random, sources = np.random.default_rng(0), {}

    def add(name, path, samples, sound, **options):
        sources[name] = Source(feed.register(str(path), **options), samples, sound)

    def tokens(shortest, longest, dtype, top=60_000):
        return random.integers(2, top, random.integers(shortest, longest + 1)).astype(dtype)

    def chat(n):
        ids = tokens(1, 14, "int32")
        answer = np.arange(len(ids)) >= random.integers(len(ids))
        return {
            "input_ids": ids,
            "labels": np.where(answer, ids, -100).astype(np.int64),
            "attention_mask": np.ones(len(ids), np.int8),
            "assistant_masks": answer.astype(np.int32),
            "n": np.int64(n),
            "text": "é" * (n % 5) + str(n),
        }

    def preference(n):
        halves = {"chosen": chat(n), "rejected": chat(n)}
        names = ("input_ids", "labels", "attention_mask")
        return {f"{half}_{name}": halves[half][name] for half in halves for name in names} | {"n": np.int64(n)}

    def pixels(dtype="uint8", channels=3):
        return random.integers(0, np.iinfo(dtype).max, (channels, *random.integers(4, 8, 2))).astype(dtype)

    def pictures(name, images, bad=()):
        samples = []
        for n, image in enumerate(images):
            label = 2 * n // len(images)
            (folder / name / "ab"[label]).mkdir(parents=True, exist_ok=True)
            (folder / name / "ab"[label] / f"{n:03d}.png").write_bytes(_png(image)[: 45 if n in bad else None])
            decoded = image if image.ndim == 2 else np.broadcast_to(image, (3, *image.shape[1:]))
            samples.append({"image": None if n in bad else decoded, "label": np.int64(label)})
        add(name, folder / name, samples, "label")

    flawed, wall = [chat(n) for n in range(47)], [chat(n) for n in range(330)]
    for n in (0, 9, 20, 21, 22, 23, 24, 25, 26, 46):
        flawed[n]["labels" if n == 9 else "input_ids"] = None
    for sample in wall[100:210]:
        sample["input_ids"] = None
    texts = [{"input_ids": tokens(3, 30, "uint16"), "n": np.int64(n)} for n in range(31)]
    tables = {"chats": [chat(n) for n in range(58)], "flawed-chats": flawed, "wall": wall}
    for name, samples in tables.items():
        (folder / name).mkdir()
        for shard, part in enumerate((samples[:17], samples[17:18], samples[18:])):
            pyarrow.parquet.write_table(_table(part), folder / name / f"{shard}.parquet", row_group_size=16)
        add(name, folder / name, samples, "n")
    for name, samples in {"texts": texts, "preferences": [preference(n) for n in range(37)]}.items():
        with pyarrow.ipc.new_stream(str(folder / f"{name}.arrow"), _table(samples).schema) as stream:
            stream.write_table(_table(samples), 12)
        add(name, folder / f"{name}.arrow", samples, "n")

    narrow = [tokens(0, 9, "uint16") for _ in range(64)]
    wide = [tokens(5, 40, "int32", 200_000) for _ in range(29)]
    for name, rows, code in (("narrow", narrow, 8), ("wide", wide, 4)):
        write_megatron(folder / name, rows, rows[0].dtype.name, code)
        add(name, folder / f"{name}.idx", [{"tokens": row} for row in rows], "tokens")
    (flat := tokens(250, 250, "uint16")).tofile(folder / "flat.bin")
    rows = [{"tokens": flat[start : start + 7]} for start in range(0, 244, 6)]
    add("flat", folder / "flat.bin", rows, "tokens", dtype="uint16", length=7, overlap=1)

    photos = [pixels() for _ in range(34)]
    pictures("photos", photos)
    pictures("flawed-photos", photos, bad=(3, 12, 13, 14, 15, 16, 33))
    pictures("masks", [random.integers(0, 5, photo.shape[1:], np.uint8) for photo in photos])
    pictures("deep-photos", [pixels("uint16", 1) if n % 3 else pixels() for n in range(22)])
    datums = [{"image": random.integers(0, 256, (3, 6, 5), np.uint8), "label": np.int64(n % 4)} for n in range(41)]
    write_datums(folder / "datums", *zip(*(sample.values() for sample in datums), strict=True))
    add("datums", folder / "datums", datums, "label")

    scenes, members = [], []
    for n in range(30):
        image = pixels()
        mask = random.choice(np.array([0, 3, 200], np.uint8), image.shape[1:])
        frames = random.random((random.integers(1, 7), 2), np.float32)
        scenes.append({"image": image, "mask": mask, "frames": frames, "cls": np.int64(n), "txt": f"scene {n}"})
        files = {"png": _png(image), "mask.npy": npy_bytes(mask), "frames.npy": npy_bytes(frames)}
        files |= {"cls": b"%d" % n, "txt": b"scene %d" % n}
        if n in (7, 18):
            scenes[n]["frames"] = None
            del files["frames.npy"]
        members.append([(f"{n:03d}.{extension}", data) for extension, data in files.items()])
    write_tar(folder / "scenes-0.tar", [member for sample in members[:16] for member in sample])
    write_tar(folder / "scenes-1.tgz", [member for sample in members[16:] for member in sample])
    rename = {"png": "image", "mask.npy": "mask", "frames.npy": "frames"}
    add("scenes", folder / "scenes-*", scenes, "cls", rename=rename)
    return sources


def _png(image):
    stored = image if image.ndim == 2 else image[0] if len(image) == 1 else image.transpose(1, 2, 0)
    Image.fromarray(stored).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _table(samples):
    return pyarrow.table({name: [sample[name] for sample in samples] for name in samples[0]})
