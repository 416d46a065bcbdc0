"""Text tables through a real cluster."""

import csv
import gzip
import json
import subprocess
import sys

import pytest

import shardfeed
from shardfeed.errors import DataError

ROWS = [{"id": id, "text": f'{id}: "caf\u00e9"\n\U0001f600\\n' * 9 if id % 3 else f"plain {id}"} for id in range(24)]
CHAT = [{"role": "user", "content": 'Say "hi"\n'}, {"role": "assistant", "content": "hi"}]


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def rows_of(batches):
    return [{"id": id, "text": text} for it in batches for id, text in zip(it["id"].tolist(), it["text"], strict=True)]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_shards_of_several_kinds_shuffle_and_resume(feed, tmp_path, transport):
    (tmp_path / "0.jsonl").write_text(lines(ROWS[:8]))
    (tmp_path / "1.jsonl.gz").write_bytes(gzip.compress(lines(ROWS[8:16]).encode()))
    with (tmp_path / "2.csv").open("w", newline="") as file:
        csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS[16:])])
    data = feed.register(sorted(tmp_path.iterdir()))
    options = {"shuffle": True, "seed": len(transport), "transport": transport}
    with data.loader(4, **options) as loader:
        seen = rows_of([next(iter(loader))])
        state = loader.state_dict()
    with data.loader(4, **options) as loader:
        loader.load_state_dict(state)
        seen += rows_of(loader)
    assert sorted(seen, key=lambda row: row["id"]) == ROWS
    assert data.lengths("text").tolist() == [len(row["text"].encode()) for row in ROWS]
    mixed = shardfeed.mix([feed.register(tmp_path / name) for name in ("0.jsonl", "2.csv")], [1, 1])
    assert all(row in ROWS for row in rows_of(mixed.loader(4, **options)))


def test_a_request_is_unescaped_in_several_stretches(feed, tmp_path):
    texts = [None if id == 3 else f'{id} "caf\u00e9"\n' * size for id, size in enumerate([9, 70_000, 0, 1, 30_000] * 3)]
    (tmp_path / "a.jsonl").write_text(lines({"text": each} for each in texts))
    data = feed.register(tmp_path / "a.jsonl")
    [batch] = data.loader(len(texts), shuffle=False)
    assert batch["text"] == texts
    assert data.lengths("text").tolist()[4:] == [len(each.encode()) for each in texts[4:]]


def test_a_scan_does_not_wait_for_pandas_to_be_imported(tmp_path, pytestconfig):
    (tmp_path / "a.jsonl").write_text(lines([*ROWS, {"sure": True, "score": 0.5}]))
    (tmp_path / "a.csv").write_text('id,text,sure,score\n1,"a, b",true,0.5\n2,c,,NA\n')
    code = "import sys, tests.formats.scanning as it; [*map(it.scan, sys.argv[1:])]; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *tmp_path.iterdir()], cwd=pytestconfig.rootpath, check=True)


def test_chats_nulls_and_a_broken_line(feed, tmp_path):
    rows = [{"messages": CHAT, "note": "a\tb", "ids": [1, 2, 3]}, {"messages": CHAT[:1], "ids": [4]}]
    (tmp_path / "a.jsonl").write_text(lines(rows) + '{"messages": [\n')
    data = feed.register(tmp_path / "a.jsonl")
    [batch] = data.loader(3, shuffle=False, fields=["messages", "ids"], on_error="mask")
    assert [json.loads(each) for each in batch["messages"][:2]] == [CHAT, CHAT[:1]]
    assert ([data[0]["note"], data[1]["note"]], batch["ids"][:2].tolist()) == (["a\tb", None], [[1, 2, 3], [4, 0, 0]])
    with pytest.raises(DataError, match="line 3 is not valid JSON"):
        data[2]
