"""Text that is served from its file, with its escapes, is the same as text that is stored."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardfeed_services.worker.catalog import fingerprint
from shardfeed_services.worker.formats.text import blocks
from tests.formats.scanning import Bad, scan

TEXTS = ['"Caf\u00e9", he said\r\n' * 9, "plain \\n " * 40 + ".", "", '"', '5"" disk', "a, b" * 50] * 20


def as_csv(texts, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([("id", "text"), *enumerate(texts)])
    return text.getvalue()


def as_jsonl(texts, **options):
    return "".join(json.dumps({"id": id, "text": text}, **options) + "\n" for id, text in enumerate(texts))


def scanned(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return scan(folder / name)


@pytest.mark.parametrize("whole_bytes", [1000, 1 << 20])
def test_the_fingerprint_is_that_of_the_values(tmp_path, monkeypatch, whole_bytes):
    monkeypatch.setattr(fingerprint, "WHOLE_BYTES", whole_bytes)
    monkeypatch.setattr(fingerprint, "SAMPLES", 2)
    files = {
        "a.csv": as_csv(TEXTS),
        "b.csv": "\ufeff" + as_csv(TEXTS, quoting=csv.QUOTE_ALL, lineterminator="\n"),
        "c.csv": as_csv(TEXTS).replace('"5"""" disk"', '5"" disk'),
        "d.csv.gz": gzip.compress(as_csv(TEXTS).encode()),
        "e.jsonl": as_jsonl(TEXTS),
        "f.jsonl.gz": gzip.compress(as_jsonl(TEXTS, ensure_ascii=False).encode()),
    }
    found = [scanned(tmp_path, *each) for each in files.items()]
    assert [each["text"] for each in found] == [TEXTS] * len(files)
    [expected] = {each.fingerprint for each in found}
    edited = [*TEXTS[:61], TEXTS[61].upper(), *TEXTS[62:]]
    assert scanned(tmp_path, "g.csv", as_csv(edited)).fingerprint != expected
    if whole_bytes > 1000:
        pq.write_table(pa.table({"id": range(len(TEXTS)), "text": TEXTS}), tmp_path / "h.parquet")
        assert scan(tmp_path / "h.parquet").fingerprint == expected


def test_long_cells_are_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    texts = [each * 300 for each in TEXTS]
    found = scanned(tmp_path, "a.csv", as_csv(texts) + "1,2,3\n" + as_csv(texts[:2]))
    assert isinstance(found["text"].pop(len(texts)), Bad)
    assert (found["text"], found.dataset.sources[0].unpacked_bytes) == (texts + texts[:2], 0)


def test_quotes_that_are_plain_text_stay(tmp_path):
    texts = ['"open "" ' + "a" * 100, "b" * 100]
    assert scanned(tmp_path, "a.tsv", f"id\ttext\n1\t{texts[0]}\n2\t{texts[1]}\n")["text"] == texts
