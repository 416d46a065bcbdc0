import csv
import gzip
import io
import os
import random

import pyarrow as pa
import pytest

from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.formats.text import blocks
from shardfeed_services.worker.formats.text.csv_layout import Layout
from shardfeed_services.worker.formats.text.csv_table import Cells
from tests.formats.making import plain, png, write_images
from tests.formats.scanning import scan

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
CLEAN = 'zip,text,score,n\n01234,"a, ""b""\nc",1.5,1\n99999,NA,2,-2\n00001,caf\u00e9,1e3,3\n'
VALUES = {
    "zip": ["01234", "99999", "00001"],
    "text": ['a, "b"\nc', "NA", "caf\u00e9"],
    "score": [1.5, 2, 1000],
    "n": [1, -2, 3],
}


def rewritten(delimiter=",", end="\n", decimal=".", **dialect):
    rows = [[cell.replace(".", decimal) for cell in row] for row in csv.reader(io.StringIO(CLEAN))]
    csv.writer(text := io.StringIO(), delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue().replace("\r\n", end)


def read(folder, text, name="a.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return scan(folder / name, **options)


def values(*arguments, **options):
    return {name: plain(each) for name, each in read(*arguments, **options).values.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + rewritten(end="\r\n"),
        rewritten(end="\r", quoting=csv.QUOTE_ALL),
        *map(rewritten, "\t;|"),
        rewritten(";", decimal=","),
        "sep=:\n" + rewritten(":"),
        "Scores by zip code\n\n" + CLEAN,
        "Scores,,,\n,,,\n# exported today\n" + CLEAN,
        rewritten(end="\n\n,,,\n  \n"),
        rewritten(end=",,\n"),
        CLEAN.replace(",1\n", ",1,\n"),
        rewritten("|").replace('|"', ',"').replace("|", ", "),
        rewritten("|").replace("|", " , ").replace("1.5", " 1.5"),
        ",zip,text,score,n\n0," + CLEAN.split("\n", 1)[1].replace("\n9", "\n1,9").replace("\n0", "\n2,0"),
        CLEAN.replace("\n99999", "\nzip,text,score,n\n99999"),
        gzip.compress(CLEAN.encode(), mtime=0),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    ],
)
def test_every_way_of_writing_a_table_gives_the_same_fields(tmp_path, text):
    assert values(tmp_path, text) == VALUES


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1"] * 40 + ["0.5"], [1] * 40 + [0.5]),
        (["1"] * 40 + ["007"], ["1"] * 40 + ["007"]),
        (["+1", "NA", "", "#DIV/0!"], [1, None, None, None]),
        (["True", "FALSE"], [True, False]),
        (["1", "98765432109876543210"], ["1", "98765432109876543210"]),
        (["1 0 1", "2", "[3, 4]", "[]"], [[1, 0, 1], [2], [3, 4], []]),
        (["[ 0.5 1. ]", "[2 3]"], [[0.5, 1], [2, 3]]),
        (["1,234", "2024-01-01", ""], ["1,234", "2024-01-01", ""]),
    ],
)
def test_a_type_holds_every_cell_of_its_column(tmp_path, monkeypatch, cells, expected):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 128)
    monkeypatch.setattr("shardfeed_services.worker.formats.parsing.compression._PIECE_BYTES", 32)
    assert values(tmp_path, "id,x\n" + "".join(f'1,"{cell}"\n' for cell in cells))["x"] == expected


def test_the_cell_that_makes_numbers_text_is_named(tmp_path):
    assert "'id' is text, not numbers: line 4 has 'Total'" in read(tmp_path, "id,n\n1,5\n2,5\nTotal,10\n").notes[0]


def test_headers(tmp_path):
    assert values(tmp_path, "prompt,answer\nhi,hello\n") == {"prompt": ["hi"], "answer": ["hello"]}
    assert values(tmp_path, "text\nhi\nho\n") == {"text": ["hi", "ho"]}
    assert values(tmp_path, "hi,5\nho,3\n") == {"column_1": ["hi", "ho"], "column_2": [5, 3]}
    assert values(tmp_path, "ham,hi\nham,ho\n", names=["a", "b"]) == {"a": ["ham", "ham"], "b": ["hi", "ho"]}
    assert values(tmp_path, "name,2023,2024\nx,5,3\n", header=True, as_text=["2024"])["2024"] == ["3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,2023,2024\nx,5,3\n", "header=True"),
        ("w,h\nkg,cm\n" + "5,9\n" * 4, "line 2: .* row of units"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a;b\n1,5;1.234\n", "decimal="),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ("a,b\ncaf\u00e9,1\n".encode("cp1252"), "encoding="),
        ("a,b\nx,1\n".encode("utf-16"), "encoding="),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("line", ["x", "x,1,2", '"x,1', '"x"y,1'])
def test_a_broken_row_costs_only_itself(tmp_path, line):
    found = read(tmp_path, f'text,n\n"a\nb",1\n\n{line}\nc,2\n"d",3\n')
    assert plain(found["text"]) == ["a\nb", None, "c", "d"]
    assert found["n"][1].cause.startswith("line 5 has")


def test_quotes_in_a_tsv_that_never_quotes_are_text(tmp_path):
    found = values(tmp_path, 'text\tn\n"Hi"\t1\n"Go," he said\t2\n"open\t3\n', "a.tsv")
    assert found == {"text": ['"Hi"', '"Go," he said', '"open'], "n": [1, 2, 3]}


def test_a_sheet_of_images(tmp_path):
    write_images(tmp_path, ["007.png", "008.png"])
    assert values(tmp_path, "image,label\n007.png,4\n008.png,2\n")["image"] == [png(0), png(1)]
    found = values(tmp_path, "id,a,b\n007,1,0\n008,0,1\n", files={"image": "{id}.png"}, stack={"label": ["a", "b"]})
    assert (found["image"], found["label"]) == ([png(0), png(1)], [[1, 0], [0, 1]])


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="2000 columns"):
        read(tmp_path, ",".join(f"c{each}" for each in range(2000)))
    with pytest.raises(LimitError, match="first line"):
        read(tmp_path, "x" * 200_000)
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="line 3: the record is longer"):
        read(tmp_path, 'a,b\nx,1\n"open,1\n' + "x,1\n" * (2 << 20))
    monkeypatch.setattr("shardfeed_services.worker.index.inputs.FREE_BYTES", 0)
    with pytest.raises(LimitError, match="max_expansion"):
        read(tmp_path, gzip.compress(b"a,b\n" + b"\n" * (8 << 20)))


def cells_of(data, chance):
    cuts = sorted(chance.choices(range(len(data) + 1), k=4))
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    found = Cells(lambda: iter(pieces), "a", Layout(",", ["", ""], False, 1, False, "")).map(lambda rows: rows)
    return [
        (line, [*row.values()]) for rows in found for line, row in zip(rows.lines, rows.batch.to_pylist(), strict=True)
    ]


def test_rows_are_those_of_pythons_csv_wherever_blocks_end(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        rows = [
            ["".join(chance.choices('a ",\r\n\u00e9\t', [20, *[1] * 7], k=chance.choice([0, 1, 3, 40]))), "x"]
            for _ in range(4)
        ]
        csv.writer(text := io.StringIO()).writerows(rows)
        assert [cells for _, cells in cells_of(text.getvalue().encode(), chance)] == rows
        noise = bytes(chance.choices(b'aa ",,\r\n\0', k=30))
        assert cells_of(noise, chance) == cells_of(noise, chance)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a.csv", ["a cat; oil", "a dog; photo", "a fox; ink"]),
        ("a.csv", ["Drama", "Action|Drama", "Comedy|Drama", "Horror|War"]),
        ("a.csv", ["Heat|1995", "Up|2009"]),
        ("a.tsv", ["a cat, oil", "a dog, photo"]),
    ],
)
def test_one_column_is_not_split_at_what_its_cells_hold(tmp_path, name, cells):
    found = read(tmp_path, "\n".join(["x", *cells]), name)
    assert found.values == {"x": cells}
    assert "delimiter=" in found.notes[0]


def test_a_title_above_semicolons_is_still_a_title(tmp_path):
    assert values(tmp_path, "Scores\nname;n\nann;1\n") == {"name": ["ann"], "n": [1]}
    assert values(tmp_path, "Towns\n\nname;town\nann;Rome\n") == {"name": ["ann"], "town": ["Rome"]}


def test_text_above_text_is_a_header_as_in_pandas_and_a_note_says_so(tmp_path):
    text = "text,spam\na,spam\nb,ham\n"
    found = read(tmp_path, text)
    assert found.values == {"text": ["a", "b"], "spam": ["spam", "ham"]}
    assert "header=False" in found.notes[0]
    assert "header=False" in read(tmp_path, "Go.\tVa !\nHi.\tSalut !\n", "a.tsv").notes[0]
    named = read(tmp_path, text, names=["x", "y"])
    assert (len(named), "header=True" in named.notes[0]) == (3, True)
    assert not read(tmp_path, text, header=True).notes


def test_sparks_backslashes(tmp_path, monkeypatch):
    monkeypatch.setattr("shardfeed_services.worker.formats.parsing.compression._PIECE_BYTES", 3)
    text = "id,t\n" + r"""1,"he said \"hi\", ok"|2,"a,\\"|3,c:\\d|4,"5\""|""".replace("|", "\n")
    for options in ({}, {"escape": "\\"}):
        assert values(tmp_path, text, **options)["t"] == ['he said "hi", ok', "a,\\", r"c:\\d", '5"']
    long = "word " * 40
    assert values(tmp_path, "id,t\n" + f'1,"\\"{long}\\\\"\n' * 2)["t"] == [f'"{long}\\'] * 2
    assert values(tmp_path, 'id,t\n1,"c:\\"\n2,"d:\\"\n')["t"] == ["c:\\", "d:\\"]


def test_a_backslash_that_comes_late_is_named(tmp_path):
    text = "id,t\n" + f"1,{'x' * 1000}\n" * 130 + '2,"a \\"b\\" c"\n'
    assert r"escape='\\'" in read(tmp_path, text)["t"][-1].cause
    assert read(tmp_path, text, escape="\\")["t"][-1] == 'a "b" c'


def test_a_null_in_the_only_column_is_a_row(tmp_path):
    assert values(tmp_path, 'x\n1\n""\n\n2\n') == {"x": [1, None, 2]}
    assert values(tmp_path, 'x\na\n""\nb\n') == {"x": ["a", "", "b"]}


def test_shards_that_differ_in_leading_zeros_name_the_option(tmp_path):
    (tmp_path / "a.csv").write_text("zip,y\n01234,1\n")
    (tmp_path / "b.csv").write_text("zip,y\n54321,1\n")
    with pytest.raises(DataError, match="as_text="):
        scan(tmp_path)
    assert scan(tmp_path, as_text=["zip"])["zip"] == ["01234", "54321"]


def test_long_text_is_a_header_unless_the_text_below_it_is_long_too(tmp_path):
    long = "how was it " * 7 + "today?"
    survey = read(tmp_path, f"name,{long}\nann,good\nbob,poor\n")
    assert survey.values == {"name": ["ann", "bob"], long: ["good", "poor"]}
    assert "header=False" in survey.notes[0]
    posts = read(tmp_path, f"ann,{long}\nbob,so {long}\n")
    assert (posts["column_1"], "header=True" in posts.notes[0]) == (["ann", "bob"], True)


def test_a_title_that_may_be_the_only_columns_name_gives_the_option(tmp_path):
    text = "film\nHeat|crime\nUp|2009\n"
    assert "delimiter=','" in read(tmp_path, text).notes[1]
    assert values(tmp_path, text, delimiter=",") == {"film": ["Heat|crime", "Up|2009"]}
