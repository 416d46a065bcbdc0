"""Real LMDBs, against the answers that are listed with them."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.formats.scanning import Bad, scan
from tests.support.lmdbs import read_lmdb

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real sample files are not here")


def sizes(files):
    return " ".join("{1}x{0}".format(*Image.open(io.BytesIO(file)).size) for file in files)


def test_ocr_images_and_labels():
    scanned = scan(SAMPLES / "lmdb-ocr-mmocr/imgs.lmdb")
    assert " ".join(scanned["label"]) == "GRAND HOTEL HOTEL PACIFIC 03/09/2009 ANING Virgin america ATTACK DAVIDSON"
    assert sizes(scanned["image"]) == "26x67 17x37 19x35 26x58 25x119 30x35 78x72 20x114 18x53 18x46"


def test_ocr_labels_alone():
    scanned = scan(SAMPLES / "lmdb-ocr-mmocr/label.lmdb")
    assert (len(scanned), list(scanned.fields)) == (10, ["label"])
    assert json.loads(scanned["label"][0]) == {"filename": "1223731.jpg", "text": "GRAND"}
    older = scan(SAMPLES / "lmdb-ocr-mmocr/label-2021.lmdb")
    assert (len(older), older["value"][0]) == (10, b"1223731.jpg GRAND\n")


def test_a_broken_image_in_a_sound_database_registers():
    scanned = scan(SAMPLES / "lmdb-ocr-mmocr/broken.lmdb")
    assert (scanned["label"], len(scanned["image"][0])) == (["broken"], 512)


@pytest.mark.parametrize(("name", "expected"), [("gt", "480x492 360x240"), ("lq", "120x123 90x60")])
def test_basicsr(name, expected):
    scanned = scan(SAMPLES / f"lmdb-basicsr/{name}.lmdb")
    assert (scanned.keys, sizes(scanned["image"])) == (["baboon", "comic"], expected)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [("cdvae.0001", {}, (50, 3244, 168_073)), ("oqmd", {"layout": "plain"}, (200, 960, 204_651))],
)
def test_pickles_as_bytes(name, options, expected):
    scanned = scan(SAMPLES / f"lmdb-pickle-matsciml/{name}.lmdb", **options)
    assert (len(scanned), len(scanned["value"][0]), sum(map(len, scanned["value"]))) == expected
    assert scanned.keys == [str(n) for n in range(len(scanned))]


def test_plain_pickles_as_fields():
    path = SAMPLES / "lmdb-pickle-matsciml/oqmd.lmdb"
    scanned, records = scan(path), read_lmdb(path)
    expected = [pickle.loads(records[b"%d" % n]) for n in range(200)]
    assert scanned["name"] == [record["name"] for record in expected]
    assert scanned["prototype"] == [record["prototype"] or "" for record in expected]
    np.testing.assert_equal(scanned["band_gap"], np.array([record["band_gap"] for record in expected], float))
    assert not any(isinstance(value, Bad) for values in scanned.values.values() for value in values)


def test_plain_bytes():
    assert b"".join(scan(SAMPLES / "lmdb-plain-tfio")["value"]) == b"abcdefghij"
