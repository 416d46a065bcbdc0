import pytest

from shardfeed.errors import AccessError, DataError
from tests.formats.making import plain, png, sample, write_images
from tests.formats.scanning import scan

NAMES = ["a.jpg", "my photos/b 2.jpg", "café.png"]
CLEAN = "a.jpg 0\nmy photos/b 2.jpg 17\ncafé.png -1\n"


def listed(folder, text, encoding="utf-8"):
    (write_images(folder, NAMES) / "list.txt").write_bytes(text.encode(encoding))
    return folder / "list.txt"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "  \n", "\t\n", "\n\n \n")),
        *(CLEAN.replace("g ", f"g{separator}") for separator in ("\t", "   ", " \t", ",", ", ", ";", "\xa0")),
        CLEAN.replace(" 17", " 17.0").replace(" 0", " 0E+00"),
        '"a.jpg","0"\n"my photos/b 2.jpg" 17\n"café.png"\t"-1"\n',
        CLEAN.replace("/", "\\"),
        CLEAN.replace("é", "e\u0301"),
    ],
)
def test_every_way_of_writing_a_list_gives_the_same_samples(tmp_path, text):
    found = scan(listed(tmp_path, text))
    assert (found["image"], plain(found["label"])) == ([png(0), png(1), png(2)], [0, 17, -1])


@pytest.mark.parametrize(
    "line", ["a.jpg", "a.jpg cat", "a.jpg 1 2", "a.jpg\t1\t2", "a.jpg 0.5", "path label", "Total 20"]
)
def test_an_ambiguous_line_is_named(tmp_path, line):
    with pytest.raises(DataError, match="line 5"):
        scan(listed(tmp_path, f"{CLEAN}\n{line}\n"))


def test_the_sample_that_lacks_labels_names_line_12():
    with pytest.raises(DataError, match=r"line 12: .* no label"):
        scan(sample("filelist-missing-labels/image_list.txt"))


def test_the_sample_with_text_labels(tmp_path):
    path = sample("lmdb-ocr-mmocr/old_label.txt")
    with pytest.raises(DataError, match=r"line 1 names .* pass root="):
        scan(path)
    found = scan(path, root=str(write_images(tmp_path, path.read_text().split()[::2])))
    assert " ".join(found["label"]) == "GRAND HOTEL HOTEL PACIFIC 03/09/2009 ANING Virgin america ATTACK DAVIDSON"


def test_other_kinds_of_label(tmp_path):
    assert scan(listed(tmp_path, "my photos/b 2.jpg NEW YORK\n"))["label"] == ["NEW YORK"]
    assert scan(listed(tmp_path, "a.jpg 007\n"), labels="text")["label"] == ["007"]
    assert plain(scan(listed(tmp_path, "a.jpg 0.5\n"), labels="float")["label"]) == [0.5]
    assert list(scan(listed(tmp_path, "\n".join(NAMES))).fields) == ["image"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    with pytest.raises(DataError, match="encoding="):
        scan(listed(tmp_path, CLEAN, encoding))
    assert scan(tmp_path / "list.txt", encoding=encoding).keys == NAMES


def test_a_missing_file_is_a_bad_sample(tmp_path):
    assert plain(scan(listed(tmp_path, "gone.jpg 1\na.jpg 2\n"))["image"]) == [None, png(0)]


def test_an_entry_may_not_leave_the_roots(tmp_path):
    with pytest.raises(AccessError):
        scan(listed(tmp_path / "root", "../a.jpg 1\n"), roots=[tmp_path / "root"])


def table(folder, text, name="list.csv", **options):
    (write_images(folder, ["0.jpg", "1.jpg"]) / name).write_text(text)
    found = scan(folder / name, **options)
    assert (found.format, found["image"]) == ("filelist", [png(0), png(1)])
    return {name: plain(values) for name, values in found.values.items() if name != "image"}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ('0.jpg,"a cat, ""Tom""\nasleep"\n1.jpg,a dog\n', ['a cat, "Tom"\nasleep', "a dog"]),
        ('0.jpg\t"a ""cat"""\n1.jpg\ta dog\n', ['a "cat"', "a dog"]),
        ('0.jpg\t"CAT"\n1.jpg\tDOG\n', ['"CAT"', "DOG"]),
        ("0.jpg,a dog\n1.jpg,a cat, asleep\n", ["a dog", "a cat, asleep"]),
        ("0.jpg,a dog, awake\n1.jpg,a cat, asleep\n", ["a dog, awake", "a cat, asleep"]),
        ("0.jpg like 1.jpg but red\n1.jpg a copy of 0.jpg\n", ["like 1.jpg but red", "a copy of 0.jpg"]),
        ("0.jpg 007\n1.jpg 12\n", ["007", "12"]),
        ("0.jpg 0.5\n1.jpg 1.5\n", [0.5, 1.5]),
        ("0.jpg;0,5\n1.jpg;1,5\n", [0.5, 1.5]),
        ("0.jpg 1 0 1\n1.jpg 0 0 1\n", [[1, 0, 1], [0, 0, 1]]),
        ("0.jpg 3 7\n1.jpg 1 2 4\n", [[3, 7], [1, 2, 4]]),
        ("0.jpg,0.5,1\n1.jpg,2,0.25\n", [[0.5, 1], [2, 0.25]]),
        ("0.jpg 1.jpg\n1.jpg 0.jpg\n", [png(1), png(0)]),
        ("My photos\n\n0.jpg,4\n1.jpg,2\n", [4, 2]),
        ("sep=;\n0.jpg;4\n1.jpg;2\n", [4, 2]),
    ],
)
def test_labels(tmp_path, text, labels):
    assert table(tmp_path, text) == {"label": labels}


@pytest.mark.parametrize("separator", [",", "\t", ";", " ", ", "])
def test_further_columns_are_fields(tmp_path, separator):
    text = "0.jpg,4,train\n1.jpg,2,test\n".replace(",", separator)
    assert table(tmp_path, text) == {"label": [4, 2], "column_3": ["train", "test"]}


def test_a_header_names_further_columns(tmp_path):
    assert table(tmp_path, "path label\n0.jpg 4\n1.jpg 2\n", "list.txt") == {"label": [4, 2]}
    assert table(tmp_path, "file,width,label\n0.jpg,9,4\n1.jpg,8,2\n", root=".") == {"label": [4, 2], "width": [9, 8]}


def test_columns_are_not_glued_where_a_line_lacks_one(tmp_path):
    with pytest.raises(DataError, match=r"line 1: '4,train' is several columns"):
        table(tmp_path, "0.jpg,4,train\n1.jpg,2\n")


@pytest.mark.parametrize(
    ("text", "fingerprint"),
    [
        (CLEAN, "bd4566be446dace9716ebdfc50b32814"),
        (CLEAN.replace("g ", "g,"), "bd4566be446dace9716ebdfc50b32814"),
        ("a.jpg,a cat, asleep\ncafé.png,DOG\n", "f2e5e6b3b2c9c764c93bad9fb36083c3"),
        ('a.jpg\t"CAT"\ncafé.png\tit\'s "so"\n', "05fe9a2852654362c7eaa4ec0d1a187c"),
    ],
)
def test_fingerprints_are_those_of_the_first_release(tmp_path, text, fingerprint):
    assert scan(listed(tmp_path, text)).fingerprint == fingerprint
