import gzip
import json
import os
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.formats.text import blocks
from shardfeed_services.worker.formats.text.json_table import JsonTable
from tests.formats.making import plain, png, write_images
from tests.formats.scanning import Bad, scan

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
CHAT = [{"role": "user", "content": 'Say "hi"\n'}, {"role": "assistant", "content": None, "tool_calls": [{"id": 1}]}]
RECORDS = [
    {"text": "plain", "n": 1, "ids": [1, 2], "meta": {"url": "a/b", "in": {"ok": True}}, "messages": CHAT},
    {
        "n": 2.5,
        "text": 'caf\u00e9 \U0001f600\n"\\',
        "ids": [],
        "meta": {"url": "", "in": {"ok": False}},
        "messages": [],
    },
    {
        "text": "2024-01-01",
        "n": -3,
        "ids": [7],
        "meta": {"in": {"ok": True}, "url": "c"},
        "messages": CHAT,
        "late": "x",
    },
]
LINES = "".join(f"{json.dumps(each)}\n" for each in RECORDS).encode()
ARRAY = json.dumps(RECORDS, indent=2, ensure_ascii=False).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def written(folder, data, name="a.jsonl"):
    (folder / name).write_bytes(data if isinstance(data, bytes) else "\n".join(map(json.dumps, data)).encode())
    return folder / name


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr("shardfeed_services.worker.formats.parsing.compression._PIECE_BYTES", 32)


@pytest.mark.parametrize(
    ("name", "data"),
    {
        "a.jsonl": LINES,
        "windows.jsonl": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n \r\n").rstrip(),
        "lines.json": LINES,
        "array.json": ARRAY,
        "compact.json": json.dumps(RECORDS).encode(),
        "indented.jsonl": "\n".join(json.dumps(each, indent=1) for each in RECORDS).encode(),
        "a.json.gz": gzip.compress(LINES[:50], mtime=0) + gzip.compress(LINES[50:], mtime=0),
        "a.jsonl.zst": b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd(LINES[:50]) + zstd(LINES[50:]),
        "array.json.zst": zstd(ARRAY),
    }.items(),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_every_way_of_writing_records_gives_the_same_fields(tmp_path, small_blocks, name, data):
    found = scan(written(tmp_path, data, name))
    assert list(found.fields) == ["text", "n", "ids", "meta.url", "meta.in.ok", "messages", "late"]
    assert found["text"] == [each["text"] for each in RECORDS]
    assert (plain(found["n"]), plain(found["ids"])) == ([1, 2.5, -3], [[1, 2], [], [7]])
    assert (found["meta.url"], plain(found["meta.in.ok"])) == (["a/b", "", "c"], [True, False, True])
    assert [json.loads(each) for each in found["messages"]] == [CHAT, [], CHAT]
    assert (found.fields["messages"].encoding, plain(found["late"])) == ("JSON", [None, None, "x"])


@pytest.mark.parametrize(
    "values",
    [[1, "1"], [2**64, 1], [[1], 1], [[1], [[1]]], [True, 1], [{"a": 1}, 2], [["a"], []], [{}, {}],
     [{str(key): 1} for key in range(300)]],
)  # fmt: skip
def test_values_of_no_one_type_are_json(tmp_path, small_blocks, values):
    found = scan(written(tmp_path, [{"x": each} for each in values]))
    assert [json.loads(each) for each in found["x"]] == values


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "is not valid JSON"),
        (b'{"text": "a"} {"text": "b"}', "is not valid JSON"),
        (b"[1]", "is not a JSON object"),
        (b'{"text": "caf\xe9"}', "is not UTF-8"),
        (b'{"text": ' + b"[" * 100_000, "is nested deeper than the limit of 60"),
        (json.dumps(dict.fromkeys(range(2000))).encode(), "has more than the limit of 1024 keys"),
    ],
    ids=range(6),
)
def test_a_broken_line_is_a_bad_sample_with_its_number(tmp_path, line, cause):
    found = scan(written(tmp_path, b'{"text": "a"}\n\n' + line + b'\n{"text": "b"}\n'))
    first, bad, last = found["text"]
    assert (first, last, bad.cause.startswith(f"line 3 {cause}")) == ("a", "b", True)


def test_a_broken_item_of_an_array_is_a_bad_sample(tmp_path):
    found = scan(written(tmp_path, b'[\n{"a": "x"},\n{"a": y},\n{"a": "z"},\n]\n', "a.json"))
    assert found["a"] == ["x", Bad("line 3 is not valid JSON"), "z"]


@pytest.mark.parametrize(
    "data", [ARRAY[:-1], ARRAY[:-9], ARRAY + ARRAY, gzip.compress(LINES)[:-9], zstd(LINES)[:-9]], ids=range(5)
)
def test_a_cut_file_is_refused(tmp_path, data):
    with pytest.raises(DataError, match="truncated"):
        scan(written(tmp_path, data, "a.json"))


def test_a_long_array_is_read_to_its_end(tmp_path):
    path = written(tmp_path, json.dumps([{"n": n} for n in range(40_000)]).encode(), "a.json")
    table = JsonTable(lambda: iter([path.read_bytes()]), "a")
    assert [n for rows in table.rows() for n in rows.batch["n"].to_pylist()] == list(range(40_000))


def test_no_text_of_a_plain_file_is_copied(tmp_path):
    rows = [{"text": f'"{n}"\n' + "caf\u00e9 " * 20_000, "messages": CHAT * 500} for n in range(20)]
    found = scan(written(tmp_path, rows))
    assert (found["text"], found.dataset.sources[0].unpacked_bytes) == ([row["text"] for row in rows], 0)


def test_a_fill_is_not_unescaped(tmp_path):
    assert scan(written(tmp_path, [{"t": "a\n"}, {"t": None}]), fill={"t": "\\n"})["t"] == ["a\n", "\\n"]


@pytest.mark.parametrize(
    "last", [{"x": 0.5}, {"x": 1, "late": 1}, {"x": 1, "m": {"b": "c"}}, {"x": 1, "m": 1}, {"x": "1"}]
)
def test_a_late_change_gives_what_one_block_would(tmp_path, request, last):
    path = written(tmp_path, [{"x": 1, "m": {"a": 1}}] * 30 + [last])
    whole = scan(path)
    request.getfixturevalue("small_blocks")
    assert (scan(path).fingerprint, scan(path, columns=list(last)).dataset.count) == (whole.fingerprint, 31)


def test_options(tmp_path):
    write_images(tmp_path, ["\u00e9.png"])
    path = written(tmp_path, [{"id": "\u00e9", "m": {"a": 1, "b": 2}, "k": {"z": 1}, "t": None}] * 2)
    found = scan(
        path,
        columns=["k", "t"],
        as_json=["k"],
        fill={"t": "\\n"},
        files={"image": "{id}.png"},
        stack={"v": ["m.a", "m.b"]},
    )
    assert {name: plain(values)[0] for name, values in found.values.items()} == {
        "k": '{"z": 1}', "t": "\\n", "image": png(0), "v": [1, 2]
    }  # fmt: skip
    assert list(scan(path, columns=["m"]).fields) == ["m.a", "m.b"]
    with pytest.raises(ValueError, match=r"no columns \['nope'\]; choose among \['id', 'm'"):
        scan(path, columns=["nope"])


def test_another_encoding_must_be_named(tmp_path):
    path = written(tmp_path, LINES.decode().encode("utf-16"))
    with pytest.raises(DataError, match="encoding="):
        scan(path)
    assert scan(path, encoding="utf-16")["text"] == [each["text"] for each in RECORDS]


def test_a_folder_of_shards_leaves_out_what_describes_them(tmp_path):
    written(tmp_path, b'{"n": 1}\n{"n": 2}\n', "part-0.json")
    written(tmp_path, b'{"n": 0.5, "late": "x"}\n', "part-1.json")
    written(tmp_path, b'{"rows": 3}\n', "info.json")
    assert plain(scan(tmp_path)["n"]) == [1, 2, 0.5]


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="1024 fields"):
        scan(written(tmp_path, [{str(key): 1} for key in range(1100)]))
    monkeypatch.setattr("shardfeed_services.worker.index.inputs.FREE_BYTES", 0)
    with pytest.raises(LimitError, match="max_expansion"):
        scan(written(tmp_path, zstd(b"\n" * (8 << 20))))
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="line 2: the record is longer"):
        scan(written(tmp_path, [{"a": ""}, {"a": "x" * (5 << 20)}]))


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    monkeypatch.setattr(blocks, "cpu_count", lambda: 1)

    def peak(count):
        tracemalloc.start()
        rows = sum(len(each.lines) for each in JsonTable(lambda: iter([LINES * 200] * count), "a").rows())
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert rows == 600 * count
        return found

    peak(1)
    assert peak(40) < 2 * peak(4)


def some_value(chance, depth):
    kind = chance.randrange(7 if depth else 4)
    if kind < 4:
        text = "".join(
            chance.choices('a"\\/\n\0\u00e9\u20ac\U0001f600{[,', k=chance.randrange(4))
        ) + "a" * chance.choice([0, 15, 40])
        return [
            chance.choice([None, True, 2**63 - 1, 2**63, -np.inf]),
            chance.randrange(-9, 99),
            chance.random() * 1e20,
            text,
        ][kind]
    items = [some_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return items if kind < 6 else dict(zip("p\u00e9", items, strict=False))


def mutated(line, chance):
    at = chance.randrange(len(line))
    return (
        line[:at]
        + bytes(chance.choices(b'"\\{}[],:0-.eu \t\xff', k=chance.randrange(2)))
        + line[at + chance.randrange(2) :]
    )


def test_any_line_is_read_as_json_loads_reads_it():
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        lines = [
            json.dumps({key: some_value(chance, 3) for key in "abc"}, ensure_ascii=seed % 2).encode()
            for _ in range(chance.choice([1, 2, 30]))
        ]
        lines = [b'{"z": 0}', *(mutated(each, chance) if chance.random() < 0.5 else each for each in lines)]
        table = JsonTable(lambda lines=lines: iter([b"\n".join(lines)]), "a")
        [rows] = table.rows()
        for row, (line, found) in enumerate(zip(lines, rows.batch.to_pylist(), strict=True)):
            try:
                record = json.loads(line.decode())
            except ValueError:
                assert row in rows.bad, line
                continue
            assert row not in rows.bad, line
            for column, value in found.items():
                expected = record
                for key in table._columns[column]:
                    expected = expected.get(key) if isinstance(expected, dict) else None
                value = json.loads(value) if value and table.types[column] is None else value
                assert alike(value, expected), (line, column)
            assert all(key.encode(errors="replace").decode() in table.keys for key in record)


def alike(value, expected):
    if isinstance(value, list):
        return len(value) == len(expected) and all(map(alike, value, expected))
    if isinstance(value, str) and value != expected:
        return value == expected.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value == (float(expected) if isinstance(value, float) else expected)


@pytest.mark.parametrize("line", ['[{"role": "user"}]', "[1, 2]"])
def test_an_array_on_each_line_is_named(tmp_path, line):
    (tmp_path / "a.jsonl").write_text(f"{line}\n{line}\n")
    with pytest.raises(DataError, match="an array on each line"):
        scan(tmp_path / "a.jsonl")
