"""The preview of awkward data, read through real workers."""

import json

import numpy as np

from tests.coordinator.fuzzing import fuzz
from tests.support.cluster import http_get
from tests.support.corpus import Corpus

ROUTE = "/v1/datasets/{name}/preview"
LARGEST = np.finfo(np.float64).max
ARRAYS = {
    "not-finite": np.array([np.nan, np.inf, -np.inf]),
    "widest-floats": np.array([-LARGEST, *range(20), LARGEST]),
    "closest-floats": np.arange(12) * 5e-324,
    "halves": np.array([-65504, *range(20), 65504], np.float16),
    "widest-integers": np.array([-(2**63), *range(20), 2**63 - 1]),
    "unsigned": np.array([*range(20), 2**64 - 1], np.uint64),
    "flags": np.array([True, False]),
    "complex": np.arange(20) * (1 + 1j),
    "channels-first": np.zeros((2, 3, 5, 7), np.uint8),
    "one-pixel": np.zeros((1, 1, 1), np.uint8),
    "thin": np.zeros((2, 1, 5000), np.uint8),
}


def test_schemathesis_finds_no_server_error_in_previews_and_no_answer_outside_the_schema(feed, tmp_path):
    corpus = Corpus(tmp_path, np.random.default_rng(0))
    paths = {name: tmp_path / f"{name}.npy" for name in ARRAYS}
    for name, array in ARRAYS.items():
        np.save(paths[name], array)
    paths["table"] = corpus.table(text=["", "\0<b>", "\u00e9" * 500], lists=[[], [1], [2, 3]], gaps=[1.5, None, 2])
    paths["damaged"], files, _ = corpus.pictures(4)
    paths["changed"] = corpus.datums(4)[0]
    files[0].write_bytes(files[0].read_bytes()[:60])
    names = [feed.register(path, f"preview-{name}").name for name, path in paths.items()]
    (paths["changed"] / "data.mdb").write_bytes(b"")

    schema = json.loads(http_get(feed.http_address, "/openapi.json", feed.token))
    schema["paths"][ROUTE]["get"]["parameters"][0]["schema"]["examples"] = names
    (tmp_path / "openapi.json").write_text(json.dumps(schema))
    flags = ["--url", f"http://{feed.http_address}", "--include-path", ROUTE]
    assert fuzz("openapi.json", feed.token, tmp_path, *flags) > len(names)

    previews = {name: json.loads(http_get(feed.http_address, ROUTE.format(name=name), feed.token)) for name in names}
    assert {name for name in names if any(it["error"] for it in previews[name]["fields"])} == {"preview-changed"}
    assert len(previews["preview-damaged"]["fields"][0]["thumbnails"]) == 3
    for name in ("widest-floats", "closest-floats", "halves", "widest-integers", "unsigned"):
        assert sum(bar["count"] for bar in previews[f"preview-{name}"]["fields"][0]["histogram"]) == len(ARRAYS[name])
